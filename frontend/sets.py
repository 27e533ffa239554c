"""The hash table of one of Python's sets, which decides its order and that of the sets made from it."""

from __future__ import annotations

import ast
import ctypes
from collections.abc import Iterator
from types import CodeType

from tensorscript.dialects.abi import EMPTY_SLOT, REMOVED_SLOT, has_fixed_hash

_CONSTANT_NODES = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator, ast.Load)


class _Slot(ctypes.Structure):
    _fields_ = (("key", ctypes.c_void_p), ("hash", ctypes.c_ssize_t))


class _Table(ctypes.Structure):
    """What follows the head of a `PySetObject`, as `cpython/setobject.h` declares it."""

    _fields_ = (
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask")),
        ("slots", ctypes.POINTER(_Slot)),
        *((name, ctypes.c_ssize_t) for name in ("hash", "finger")),
    )


def layout_of(members: frozenset[object]) -> tuple[int, ...]:
    """For each slot, the position of its member in the set's order. Empty if the order is random in each process."""
    if not has_fixed_hash(tuple(members)):
        return ()
    table = _Table.from_address(id(members) + object.__basicsize__)
    positions = {id(member): position for position, member in enumerate(members)}
    return tuple(
        positions.get(slot.key, REMOVED_SLOT) if slot.key else EMPTY_SLOT for slot in table.slots[: table.mask + 1]
    )


def _frozensets_in(code: CodeType) -> Iterator[frozenset[object]]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _frozensets_in(constant)
        elif isinstance(constant, frozenset):
            yield constant


def folded(display: ast.Set, is_iterated: bool) -> frozenset[object] | None:
    """The constant that Python makes of a display when it compiles it, if it does."""
    if not all(isinstance(node, _CONSTANT_NODES) for item in display.elts for node in ast.walk(item)):
        return None
    source = f"for _ in {ast.unparse(display)}: pass" if is_iterated else f"_ = {ast.unparse(display)}"
    return next(_frozensets_in(compile(source, "<set>", "exec")), None)
