"""Notices writes that go straight to the `__dict__`, `_parameters`, `_buffers` or `_modules` of a frozen module.

The code of a frozen module has no guard for each attribute: `__setattr__` and its kin drop the code instead. But
`torch.func.functional_call`, for one, goes round those. So each call compares the version tags of these four dicts.
A module that has been changed in that way is no longer watched, and gets guards like one that is not frozen.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensorscript.frontend.trace.preconditions import PRECONDITIONS
from tensorscript.jit.objects import attribute_tables
from tensorscript.jit.words import expect_present, version_of

_BOOKKEEPING = ("_tensorscript", PRECONDITIONS)


def _entries(table: dict[str, object]) -> list[tuple[str, object]]:
    return [(name, value) for name, value in list(table.items()) if not str(name).startswith(_BOOKKEEPING)]


class _Table:
    """A dict, and what it held when watching began."""

    def __init__(self, table: dict[str, object]) -> None:
        self.table, self._entries = table, _entries(table)

    def is_unchanged(self) -> bool:
        now = _entries(self.table)
        return len(now) == len(self._entries) and all(
            name == old_name and value is old_value for (name, value), (old_name, old_value) in zip(now, self._entries)
        )


class RegistryWatch:
    """The watched modules of one frozen tree. Hold the lock on compiling."""

    def __init__(self) -> None:
        self.spans = b""
        """The version tags at the last review."""
        self.tables: list[dict[str, object]] = []
        """The dicts that those lie in."""
        self._watched: dict[int, list[_Table]] = {}
        self._given_up: set[int] = set()
        """Both by the id of a module."""

    def __contains__(self, module: object) -> bool:
        return id(module) in self._watched

    def watch(self, modules: Iterable[object]) -> None:
        for module in modules:
            if module not in self and id(module) not in self._given_up and version_of(vars(module)) is not None:
                self._watched[id(module)] = [_Table(table) for table in attribute_tables(module)]

    def give_up(self, module_ids: Iterable[int]) -> None:
        """The code that relies on these modules must be dropped too."""
        for key in module_ids:
            self._given_up.add(key)
            self._watched.pop(key, None)

    def restart(self) -> None:
        """For a change that was announced, and that has dropped all code."""
        self._watched.clear()

    def review(self) -> bool:
        """Tell whether a watched module has changed. A value that was replaced and put back again is no change."""
        # The tags are read first, so that a write from here on shows in the next call.
        spans = {
            key: expect_present(filter(None, (version_of(each.table) for each in tables)))
            for key, tables in self._watched.items()
        }
        changed = [key for key, tables in self._watched.items() if not all(each.is_unchanged() for each in tables)]
        self.give_up(changed)
        self.spans = b"".join(spans[key] for key in self._watched)
        self.tables = [each.table for tables in self._watched.values() for each in tables]
        return bool(changed)
