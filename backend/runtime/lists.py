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


def take(sequence: Sequence, position: int) -> Value:
    """Hand over the list's own reference."""
    item = sequence.items[position]
    sequence.items[position] = values.UNDEFINED
    return item


def field(sequence: Sequence, position: int) -> Value:
    return get(sequence, position) if position < sequence.length else values.UNDEFINED


def _slide(sequence: Sequence, front: int) -> None:
    """Move the items within their block, so that `front` free places lie before them."""
    distance = front - sequence.front
    libc.memmove(sequence.items + distance, sequence.items, sequence.length * size_of(Value))
    sequence.items, sequence.capacity, sequence.front = sequence.items + distance, sequence.capacity - distance, front


def _grow(sequence: Sequence) -> bool:
    size = max(2 * (sequence.front + sequence.capacity), 4)
    block = reinterpret(Array[Value], libc.realloc(sequence.items + -sequence.front, size * size_of(Value)))
    if not block:
        return False
    sequence.items, sequence.capacity = block + sequence.front, size - sequence.front
    return True


def append(sequence: Sequence, item: Value) -> bool:
    if sequence.length == sequence.capacity:
        if sequence.front > sequence.length // 2:
            _slide(sequence, 0)
        elif not _grow(sequence):
            return False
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


def _prepend(sequence: Sequence, item: Value) -> bool:
    if not sequence.front:
        if sequence.capacity <= 2 * sequence.length and not _grow(sequence):
            return False
        _slide(sequence, (sequence.capacity - sequence.length + 1) // 2)
    sequence.items, sequence.capacity, sequence.front = sequence.items + -1, sequence.capacity + 1, sequence.front - 1
    sequence.items[0] = values.kept(item)
    sequence.length += 1
    sequence.is_changed = True
    return True


def insert(sequence: Sequence, position: int, item: Value) -> bool:
    if not position:
        return _prepend(sequence, item)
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
    following = sequence.items + position + 1
    if position or not sequence.length:
        libc.memmove(sequence.items + position, following, (sequence.length - position) * size_of(Value))
    else:
        sequence.items, sequence.capacity, sequence.front = following, sequence.capacity - 1, sequence.front + 1
    sequence.is_changed = True
    values.drop(item)
    return True


def clear(sequence: Sequence) -> bool:
    count = sequence.length
    sequence.length, sequence.is_changed = 0, True
    values.drop_all(sequence.items, count)
    if sequence.front:
        _slide(sequence, 0)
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
