"""Equality, hashes and order of tagged values, as Python has them."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, Value, reinterpret, shift_right, size_of
from tensorscript.backend.runtime import libc, strings
from tensorscript.backend.runtime.structs import Sequence, String
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import INT_LIMIT, Comparison, Kind

INCOMPARABLE, UNORDERED = Comparison.INCOMPARABLE, Comparison.UNORDERED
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


def _compare_numbers(first: Value, second: Value) -> int:
    a, b, is_first_float = first.bits, second.bits, kind_of(first) == Kind.FLOAT
    if is_first_float or kind_of(second) == Kind.FLOAT:
        x, y = real(first), real(second)
        if x != y or first.tag == second.tag:
            return int(x > y) - int(x < y) if x == x and y == y else UNORDERED
        # An int has been rounded to this very float, so the two are compared as ints.
        if x == INT_LIMIT:
            return 1 if is_first_float else -1
        a, b = int(x) if is_first_float else a, b if is_first_float else int(y)
    return int(a > b) - int(a < b)


def _compare(first: Value, second: Value, depth: int) -> int:
    kind = kind_of(first)
    if is_number(first) and is_number(second):
        return _compare_numbers(first, second)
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
    if kind == Kind.FLOAT and -INT_LIMIT <= real(value) < INT_LIMIT and real(value) == int(real(value)):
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
) -> int:
    left, middle, end = start, min(start + width, count), min(start + 2 * width, count)
    right = middle
    for position in range(start, end):
        takes_right = left == middle
        if left < middle and right < end:
            order = compare(keys[source[right]], keys[source[left]])
            if order >= INCOMPARABLE:
                return order
            takes_right = order == -sign
        target[position] = source[right if takes_right else left]
        left, right = left + int(not takes_right), right + int(takes_right)
    return 0


def sort(sequence: Sequence, keys: Sequence, descending: bool) -> int:
    """Sort stably by the keys, which are overwritten. Gives 0, or the `Comparison` of two that have no order."""
    count, width, failure = sequence.length, 1, 0
    memory = reinterpret(Array[int], libc.malloc(2 * count * size_of(int) + 1))
    if not memory or keys.length != count:
        libc.free(memory)
        return INCOMPARABLE
    source, target = memory, memory + count
    for position in range(count):
        source[position] = position
    while width < count and not failure:
        for start in range(0, count, 2 * width):
            if not failure:
                failure = _merge(source, target, keys.items, start, width, count, -1 if descending else 1)
        source, target, width = target, source, 2 * width
    if not failure:
        # The keys have served, so their array takes the items in order, and gives its own up.
        for position in range(count):
            item = sequence.items[source[position]]
            sequence.items[source[position]], keys.items[position] = keys.items[position], item
        sequence.items, keys.items = keys.items, sequence.items
        sequence.capacity, keys.capacity = keys.capacity, sequence.capacity
        sequence.front, keys.front = keys.front, sequence.front
        sequence.is_changed = True
    libc.free(memory)
    return failure
