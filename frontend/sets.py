"""The hash table of one of Python's sets, which decides its order and that of the sets made from it."""

from __future__ import annotations

import ast
import ctypes
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from tensorscript.dialects.abi import EMPTY_SLOT, REMOVED_SLOT, has_fixed_hash

_HASH_OF_REMOVED = -1
_CONSTANT_NODES = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator, ast.Load)


class _Table(ctypes.Structure):
    """What follows the head of a `PySetObject`, as `cpython/setobject.h` declares it. A slot is a key and its hash."""

    _fields_ = (
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask")),
        ("slots", ctypes.POINTER(ctypes.c_ssize_t)),
        *((name, ctypes.c_ssize_t) for name in ("hash", "finger")),
    )


class Layout(NamedTuple):
    positions: tuple[int, ...]
    """For each slot: the position of its member in some list of them, `EMPTY_SLOT` or `REMOVED_SLOT`."""
    finger: int
    """Where `pop` starts to look."""

    def in_own_order(self) -> Layout:
        """The same, for the list that going through the set gives."""
        numbers = itertools.count()
        return Layout(tuple(next(numbers) if position >= 0 else position for position in self.positions), self.finger)


def layout_of(members: set[object] | frozenset[object]) -> Layout | None:
    """None if the order is random in each process."""
    if not has_fixed_hash(tuple(members)):
        return None
    table = _Table.from_address(id(members) + object.__basicsize__)
    # One expression without a call, so that no other thread can resize the table half way.
    words = table.slots[: 2 * (table.mask + 1)]
    kinds = [REMOVED_SLOT if code == _HASH_OF_REMOVED else 0 for code in words[1::2]]
    return Layout(
        tuple(kind if key else EMPTY_SLOT for key, kind in zip(words[::2], kinds)), table.finger
    ).in_own_order()


def _frozensets_in(code: CodeType) -> Iterator[frozenset[object]]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _frozensets_in(constant)
        elif isinstance(constant, frozenset):
            yield constant


def folded(display: ast.Set, is_iterated: bool, code: CodeType | None) -> frozenset[object] | None:
    """The constant that Python makes of a display when it compiles it, if it does."""
    if not all(isinstance(node, _CONSTANT_NODES) for item in display.elts for node in ast.walk(item)):
        return None
    source = f"for _ in {ast.unparse(display)}: pass" if is_iterated else f"_ = {ast.unparse(display)}"
    fresh = next(_frozensets_in(compile(source, "<set>", "exec")), None)
    if fresh is None or code is None:
        return fresh
    # One that was read from a .pyc file has been filled in another order.
    return next((own for own in _frozensets_in(code) if set(map(repr, own)) == set(map(repr, fresh))), fresh)
