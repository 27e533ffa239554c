"""The order of a set: that of the slots of CPython's table. `specialize.set_layout` is the same for the compiler.

Members are stored and found as the keys of a dict. They get their slots only when something depends on those, so a
set that is just filled and searched pays nothing. A slot borrows its member from the entries.
"""

from __future__ import annotations

from tensorscript.backend.native.language import Array, Value, reinterpret, shift_right, size_of
from tensorscript.backend.runtime import dicts, hashes, libc, ordering, values
from tensorscript.backend.runtime.structs import Table
from tensorscript.dialects.abi import NO_MEMORY, NO_SLOT, REMOVED_SLOT, Kind, SetTable

REMOVED = Value(Kind.UNDEFINED, 1)


def _probe(table: Table, member: Value) -> int:
    """The slot that holds a member; else the last removed one on the way to an empty one, or that."""
    perturb = hashes.of(member, 0)
    start, reusable = perturb & table.mask, NO_SLOT
    while True:
        last = start + SetTable.LINEAR_PROBES if start + SetTable.LINEAR_PROBES <= table.mask else start
        for slot in range(start, last + 1):
            held = table.slots[slot]
            if held.tag != Kind.UNDEFINED:
                if not ordering.compare(held, member):
                    return slot
            elif held.bits == REMOVED.bits:
                reusable = slot
            else:
                return slot if reusable == NO_SLOT else reusable
        perturb = shift_right(perturb, SetTable.PERTURB_SHIFT)
        start = (start * 5 + 1 + perturb) & table.mask


def _resize(table: Table, more_than: int) -> bool:
    size, old, old_size = int(SetTable.SMALLEST), table.slots, table.mask + 1 if table.slots else 0
    while size <= more_than:
        size *= 2
    slots = reinterpret(Array[Value], libc.calloc(size, size_of(Value)))
    if not slots:
        return False
    table.slots, table.mask, table.filled = slots, size - 1, table.placed
    for slot in range(old_size):
        if old[slot].tag != Kind.UNDEFINED:
            slots[_probe(table, old[slot])] = old[slot]
    libc.free(old)
    return True


def _grow(table: Table) -> bool:
    return _resize(table, table.placed * (2 if table.placed > SetTable.LARGE else 4))


def _is_crowded(table: Table, more: int) -> bool:
    return (table.filled + more) * 5 >= table.mask * 3


def arrange(table: Table) -> bool:
    """Give the members that have been added their slots."""
    if not table.slots and not _resize(table, 0):
        return False
    while table.placed < table.length and not table.is_unhashed:
        member = table.entries[2 * (table.used - table.length + table.placed)]
        if hashes.of(member, 0) == hashes.NO_HASH:
            table.is_unhashed = True
        else:
            slot = _probe(table, member)
            was_empty = table.slots[slot].bits != REMOVED.bits
            table.slots[slot], table.placed, table.filled = member, table.placed + 1, table.filled + int(was_empty)
            if was_empty and _is_crowded(table, 0) and not _grow(table):
                return False
    return True


def _slot_count(table: Table) -> int:
    return table.used if table.is_unhashed else table.mask + 1


def _member(table: Table, slot: int) -> Value:
    return table.entries[2 * slot] if table.is_unhashed else table.slots[slot]


def member_at(table: Table, slot: int) -> Value:
    return values.kept(_member(table, slot))


def next_slot(table: Table, start: int) -> int:
    """The first slot from `start` on that holds a member. After the end there is none."""
    if not arrange(table):
        return NO_MEMORY
    for slot in range(start, _slot_count(table) if start != NO_SLOT else start):
        if _member(table, slot).tag != Kind.UNDEFINED:
            return slot
    return NO_SLOT


def slot_to_pop(table: Table) -> int:
    if not arrange(table):
        return NO_MEMORY
    slot = next_slot(table, table.finger % _slot_count(table))
    if slot == NO_SLOT:
        slot = next_slot(table, 0)
    table.finger = slot + 1
    return slot


def discard(table: Table, member: Value) -> bool:
    if not arrange(table):
        return False
    if not table.is_unhashed and dicts.find(table, member) >= 0:
        table.slots[_probe(table, member)] = REMOVED
        table.placed -= 1
    return dicts.discard(table, member)


def reserve(table: Table, more: int) -> bool:
    """Before the members of another set or the keys of a dict are added."""
    if not arrange(table):
        return False
    if table.is_unhashed or not _is_crowded(table, more):
        return True
    table.is_changed = True
    return _resize(table, 2 * (table.length + more))


def purge(table: Table) -> bool:
    """After many members may have been removed."""
    if not arrange(table):
        return False
    if table.is_unhashed or table.filled - table.placed <= table.mask // 4:
        return True
    table.is_changed = True
    return _grow(table)


def _copy_slots(table: Table, other: Table) -> bool:
    """Into an empty set whose table has the same size."""
    for entry in range(other.used):
        member = other.entries[2 * entry]
        if member.tag != Kind.UNDEFINED and not dicts.set(table, member, values.NONE):
            return False
    libc.memmove(table.slots, other.slots, (other.mask + 1) * size_of(Value))
    table.placed, table.filled, table.is_unhashed = other.placed, other.filled, other.is_unhashed
    return True


def merge(table: Table, other: Table) -> bool:
    if table == other or not other.length:
        return True
    if not (arrange(other) and reserve(table, other.length)):
        return False
    is_blank = not (table.filled or table.is_unhashed)
    if is_blank and not other.is_unhashed and table.mask == other.mask and other.filled == other.length:
        return _copy_slots(table, other)
    for slot in range(_slot_count(other)):
        member = _member(other, slot)
        if member.tag != Kind.UNDEFINED and not dicts.set(table, member, values.NONE):
            return False
    return True


def replace(table: Table, other: Table) -> bool:
    """Take over the members of another set, in their slots."""
    return dicts.clear(table) and arrange(other) and _resize(table, other.mask) and _copy_slots(table, other)


def start_layout(table: Table, size: int, finger: int) -> bool:
    """For a set that the compiler has known so far. `place` fills the slots; without any, it is unhashed."""
    table.finger, table.is_unhashed = finger, not size
    return _resize(table, size - 1)


def place(table: Table, slot: int, position: int) -> bool:
    table.slots[slot] = REMOVED if position == REMOVED_SLOT else table.entries[2 * position]
    table.placed, table.filled = table.placed + int(position != REMOVED_SLOT), table.filled + 1
    return True
