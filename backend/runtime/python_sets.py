"""The layout of a set as it crosses the border with Python, so that its order is the same on both sides."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, reinterpret, size_of
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import dicts, hashes, sets
from tensorscript.backend.runtime.cpython import Object, SetObject
from tensorscript.backend.runtime.structs import Table
from tensorscript.dialects.abi import EMPTY_SLOT, REMOVED_SLOT, Kind


def _position_in(item: SetObject, slot: int, earlier: int) -> int:
    """What a slot holds, after `earlier` members in the slots before it."""
    if not item.slots[2 * slot]:
        return EMPTY_SLOT
    return REMOVED_SLOT if item.slots[2 * slot + 1] == hashes.NO_HASH else earlier


def copy_layout(table: Table, item: SetObject) -> bool:
    """`table` has just got the members of `item`, in their order."""
    is_hashed = True
    for entry in range(table.length):
        is_hashed = is_hashed and hashes.of(table.entries[2 * entry], 0) != hashes.NO_HASH
    if not sets.start_layout(table, item.mask + 1 if is_hashed else 0, item.finger if is_hashed else 0):
        return False
    for slot in range(item.mask + 1 if is_hashed else 0):
        position = _position_in(item, slot, table.placed)
        if position != EMPTY_SLOT:
            sets.place(table, slot, position)
    return True


def has_layout(table: Table) -> bool:
    """Whether more decides the order than that of the entries."""
    return (bool(table.slots) or table.finger != 0) and sets.arrange(table) and not table.is_unhashed


def packed_layout(table: Table) -> Object:
    """Bytes that hold the finger, and for each slot the number of its entry."""
    packed = py.PyBytes_FromStringAndSize(NULL, (table.mask + 2) * size_of(int))
    if packed:
        words = reinterpret(Array[int], py.PyBytes_AsString(packed))
        words[0] = table.finger
        for slot in range(table.mask + 1):
            member = table.slots[slot]
            if member.tag != Kind.UNDEFINED:
                words[1 + slot] = dicts.find(table, member)
            else:
                words[1 + slot] = REMOVED_SLOT if member.bits == sets.REMOVED.bits else EMPTY_SLOT
    return packed


def is_laid_out(item: SetObject, packed: Object) -> bool:
    """Whether a set has a layout, given as by `packed_layout` for the members in their own order."""
    words, members = reinterpret(Array[int], py.PyBytes_AsString(packed)), 0
    if py.PyObject_Size(packed) != (item.mask + 2) * size_of(int) or words[0] != item.finger:
        return False
    for slot in range(item.mask + 1):
        if words[1 + slot] != _position_in(item, slot, members):
            return False
        members += int(words[1 + slot] >= 0)
    return True
