"""Guards for `mode is DEFAULT` on strings.

Compiled code compares the two texts. That is Python's answer if each string with that text is the interned one, as
literals are. So a copy, such as one that was read from JSON, is refused wherever the code could read it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable

from tensorscript.backend.runtime.guards import Step
from tensorscript.dialects.errors import CompileError, Place
from tensorscript.dialects.interface import Sentinel
from tensorscript.jit.guard_table import GuardTable
from tensorscript.jit.objects import leaves


class Sentinels:
    """If the code relies on no sentinel, this adds no rows."""

    def __init__(self, table: GuardTable, sentinels: Iterable[Sentinel]) -> None:
        self._table = table
        self._places = {each.text: Place(each.file, each.line, each.column, each.function) for each in sentinels}

    def _is_copy(self, value: object) -> bool:
        return type(value) is str and value in self._places and sys.intern(value) is not value

    def _has_copy(self, keys: Iterable[object]) -> bool:
        return any(map(self._is_copy, leaves(tuple(keys))))

    def check(self, value: object) -> None:
        """Refuse a copy in a value that cannot change, and so needs no row."""
        if not self._places:
            return
        for leaf in filter(self._is_copy, leaves(value)):
            raise CompileError(
                f"compiled code cannot tell whether two strings {leaf!r} are one object, since one that it reads "
                "is not interned: use `==`, or `sys.intern` that string",
                [self._places[str(leaf)]],
            )

    def guard_constant(self, row: int, text: str) -> None:
        if text in self._places:
            self.check(text)
            self._table.add(Step.IS, row, text)

    def guard_input(self, row: int, text: str) -> None:
        """For a string that may have any text in later calls."""
        if self._places:
            self.check(text)
            self._table.add(Step.IS, self._table.apply(row, self._is_copy), False)

    def guard_keys(self, row: int, keys: tuple[object, ...]) -> None:
        """For a dict or a set, whose keys another row has found equal to these."""
        if self._places and any(type(leaf) is str and leaf in self._places for leaf in leaves(keys)):
            self.check(keys)
            self._table.add(Step.IS, self._table.apply(row, self._has_copy), False)
