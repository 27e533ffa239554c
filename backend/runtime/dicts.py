"""Dicts and sets."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Value, reinterpret, size_of
from tensorscript.backend.runtime import libc, ordering, values
from tensorscript.backend.runtime.structs import Table
from tensorscript.dialects.abi import Kind


def new() -> Table:
    return reinterpret(Table, values.new_object(Kind.DICT, size_of(Table)))


def length(table: Table) -> int:
    return table.length


def is_ordered_dict(table: Table) -> bool:
    return table.is_ordered_dict != 0


def mark_ordered_dict(table: Table) -> bool:
    table.is_ordered_dict = True
    return True


def _probe(table: Table, key: Value) -> int:
    """The place in the index that holds the key's entry, or the empty one where that would go."""
    mask = 2 * table.capacity - 1
    place = ordering.hash_of(key) & mask
    while table.index[place] and ordering.compare(table.entries[2 * table.index[place] - 2], key):
        place = (place + 1) & mask
    return place


def find(table: Table, key: Value) -> int:
    """The number of the key's entry, or -1. It holds until the next change."""
    return table.index[_probe(table, key)] - 1 if table.length else -1


def compact(table: Table) -> None:
    """Close the gaps that removed entries left, and make the index anew."""
    libc.memset(table.index, 0, 2 * table.capacity * size_of(int))
    used, entries = table.used, table.entries
    table.used = 0
    for entry in range(used):
        if entries[2 * entry].tag != Kind.UNDEFINED:
            entries[2 * table.used], entries[2 * table.used + 1] = entries[2 * entry], entries[2 * entry + 1]
            table.index[_probe(table, entries[2 * entry])] = table.used + 1
            table.used += 1


def _make_room(table: Table) -> bool:
    if 2 * table.length >= table.capacity:
        capacity = max(2 * table.capacity, 8)
        entries = reinterpret(Array[Value], libc.realloc(table.entries, 2 * capacity * size_of(Value)))
        if not entries:
            return False
        table.entries = entries
        index = reinterpret(Array[int], libc.realloc(table.index, 2 * capacity * size_of(int)))
        if not index:
            return False
        table.index, table.capacity = index, capacity
    compact(table)
    return True


def set(table: Table, key: Value, value: Value) -> bool:
    if table.used == table.capacity and not _make_room(table):
        return False
    place = _probe(table, key)
    if not table.index[place]:
        table.entries[2 * table.used], table.entries[2 * table.used + 1] = values.kept(key), values.UNDEFINED
        table.used += 1
        table.length += 1
        table.index[place] = table.used
    values.assign(table.entries + (2 * table.index[place] - 1), value)
    table.is_changed = True
    return True


def discard(table: Table, key: Value) -> bool:
    entry = find(table, key)
    if entry >= 0:
        values.assign(table.entries + 2 * entry, values.UNDEFINED)
        values.assign(table.entries + (2 * entry + 1), values.UNDEFINED)
        table.length -= 1
        table.is_changed = True
    return True


def clear(table: Table) -> bool:
    values.drop_all(table.entries, 2 * table.used)
    table.used, table.length, table.is_changed = 0, 0, True
    libc.free(table.slots)
    table.slots, table.placed, table.is_unhashed = NULL, 0, False
    compact(table)
    return True


def value_of(table: Table, entry: int) -> Value:
    return values.kept(table.entries[2 * entry + 1])


def key_at(table: Table, position: int) -> Value:
    """By position in the order of insertion."""
    if table.used != table.length:
        compact(table)
    return values.kept(table.entries[2 * position])


def value_at(table: Table, position: int) -> Value:
    if table.used != table.length:
        compact(table)
    return value_of(table, position)
