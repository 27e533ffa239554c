"""Equality, hashes and order of tagged values, as Python has them."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, Value, reinterpret, shift_right, size_of
from tensorscript.backend.runtime import libc, strings
from tensorscript.backend.runtime.structs import Sequence, String
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import Kind

INCOMPARABLE = 2
UNORDERED = 3
"""What `compare` gives beside -1, 0 and 1: for types without an order, and for NaN."""
DEEPEST = 1000
"""Sequences that are nested deeper have no order, as in Python, and the stack is safe."""
MIXER = 0x2545F4914F6CDD1D


def is_number(value: Value) -> bool:
    return Kind.BOOL <= kind_of(value) <= Kind.FLOAT


def real(value: Value) -> float:
    return reinterpret(float, value.bits) if kind_of(value) == Kind.FLOAT else float(value.bits)


def _compare_sequences(first: Sequence, second: Sequence, depth: int) -> int:
    if first == second or depth > DEEPEST:
        return 0 if first == second else INCOMPARABLE
    for position in range(min(first.length, second.length)):
        order = _compare(first.items[position], second.items[position], depth + 1)
        if order:
            return order
    return int(first.length > second.length) - int(first.length < second.length)


def compare(first: Value, second: Value) -> int:
    return _compare(first, second, 0)


def _compare(first: Value, second: Value, depth: int) -> int:
    kind = kind_of(first)
    if is_number(first) and is_number(second):
        if kind != Kind.FLOAT and kind_of(second) != Kind.FLOAT:
            return int(first.bits > second.bits) - int(first.bits < second.bits)
        a, b = real(first), real(second)
        return -1 if a < b else 1 if a > b else 0 if a == b else UNORDERED
    if kind != kind_of(second):
        return INCOMPARABLE
    if kind == Kind.STR:
        return strings.compare(reinterpret(String, first.bits), reinterpret(String, second.bits))
    if kind == Kind.TUPLE or kind == Kind.LIST:
        return _compare_sequences(reinterpret(Sequence, first.bits), reinterpret(Sequence, second.bits), depth)
    return 0 if first.tag == second.tag and first.bits == second.bits else INCOMPARABLE


def _mixed(state: int, number: int) -> int:
    product = (state ^ number) * MIXER
    return product ^ shift_right(product, 29)


def hash_of(value: Value) -> int:
    return _hash(value, 0)


def _hash(value: Value, depth: int) -> int:
    kind, state = kind_of(value), 0
    if kind == Kind.FLOAT and abs(real(value)) < 9e18 and real(value) == int(real(value)):
        return _mixed(0, int(real(value)))
    if kind == Kind.STR:
        text = reinterpret(String, value.bits)
        for position in range(text.length):
            state = _mixed(state + 1, text.points[position])
        return state
    if kind == Kind.TUPLE:
        items = reinterpret(Sequence, value.bits)
        for position in range(items.length if depth < DEEPEST else 0):
            state = _mixed(state + 1, _hash(items.items[position], depth + 1))
        return state
    return _mixed(0 if is_number(value) else value.tag, value.bits)


def _merge(
    source: Array[int], target: Array[int], keys: Array[Value], start: int, width: int, count: int, sign: int
) -> bool:
    left, middle, end = start, min(start + width, count), min(start + 2 * width, count)
    right = middle
    for position in range(start, end):
        takes_right = left == middle
        if left < middle and right < end:
            order = compare(keys[source[right]], keys[source[left]])
            if order == INCOMPARABLE:
                return False
            takes_right = order == -sign
        target[position] = source[right if takes_right else left]
        left, right = left + int(not takes_right), right + int(takes_right)
    return True


def sort(sequence: Sequence, keys: Sequence, descending: bool) -> bool:
    """Sort stably by the keys, which are overwritten. False if two of them have no order."""
    count, width, is_sorted = sequence.length, 1, True
    memory = reinterpret(Array[int], libc.malloc(2 * count * size_of(int) + 1))
    if not memory or keys.length != count:
        libc.free(memory)
        return False
    source, target = memory, memory + count
    for position in range(count):
        source[position] = position
    while width < count and is_sorted:
        for start in range(0, count, 2 * width):
            is_sorted = is_sorted and _merge(source, target, keys.items, start, width, count, -1 if descending else 1)
        source, target, width = target, source, 2 * width
    if is_sorted:
        # The keys have served, so their array takes the items in order, and gives its own up.
        for position in range(count):
            item = sequence.items[source[position]]
            sequence.items[source[position]], keys.items[position] = keys.items[position], item
        sequence.items, keys.items, sequence.capacity, keys.capacity = (
            keys.items,
            sequence.items,
            keys.capacity,
            sequence.capacity,
        )
        sequence.is_changed = True
    libc.free(memory)
    return is_sorted
