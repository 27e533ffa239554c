"""Lists, tuples, and the fields of objects. Positions have been checked by the caller."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, Value, reinterpret, size_of
from tensorscript.backend.runtime import libc, values
from tensorscript.backend.runtime.structs import Container, Sequence
from tensorscript.dialects.abi import Kind


def new() -> Sequence:
    return reinterpret(Sequence, values.new_object(Kind.LIST, size_of(Sequence)))


def length(sequence: Sequence) -> int:
    return sequence.length


def get(sequence: Sequence, position: int) -> Value:
    return values.kept(sequence.items[position])


def field(sequence: Sequence, position: int) -> Value:
    return get(sequence, position) if position < sequence.length else values.UNDEFINED


def append(sequence: Sequence, item: Value) -> bool:
    if sequence.length == sequence.capacity:
        capacity = max(2 * sequence.capacity, 4)
        items = reinterpret(Array[Value], libc.realloc(sequence.items, capacity * size_of(Value)))
        if not items:
            return False
        sequence.items, sequence.capacity = items, capacity
    sequence.items[sequence.length] = values.kept(item)
    sequence.length += 1
    sequence.is_changed = True
    return True


def set_field(sequence: Sequence, position: int, item: Value) -> bool:
    while sequence.length <= position:
        if not append(sequence, values.UNDEFINED):
            return False
    values.assign(sequence.items + position, item)
    sequence.is_changed = True
    return True


def insert(sequence: Sequence, position: int, item: Value) -> bool:
    if not append(sequence, item):
        return False
    libc.memmove(
        sequence.items + position + 1, sequence.items + position, (sequence.length - 1 - position) * size_of(Value)
    )
    sequence.items[position] = item
    return True


def delete(sequence: Sequence, position: int) -> bool:
    item = sequence.items[position]
    sequence.length -= 1
    libc.memmove(
        sequence.items + position, sequence.items + position + 1, (sequence.length - position) * size_of(Value)
    )
    sequence.is_changed = True
    values.drop(item)
    return True


def clear(sequence: Sequence) -> bool:
    count = sequence.length
    sequence.length, sequence.is_changed = 0, True
    values.drop_all(sequence.items, count)
    return True


def reverse(sequence: Sequence) -> bool:
    items, last = sequence.items, sequence.length - 1
    for position in range(sequence.length // 2):
        items[position], items[last - position] = items[last - position], items[position]
    sequence.is_changed = True
    return True


def mark_clean(container: Value) -> bool:
    """A list, dict or set now equals the caller's, which needs no update unless it changes again."""
    reinterpret(Container, container.bits).is_changed = False
    return True
