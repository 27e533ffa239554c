"""Routines that order rows of int64 keys, and search them. Their tensors are contiguous."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, reinterpret, stack
from tensorscript.backend.runtime import libc, rows, tensors
from tensorscript.backend.runtime.structs import Tensor

SHORTEST_BY_RADIX = 96


def _merge_sort(keys: Array[int], length: int, result: Array[int], spare: Array[int]) -> None:
    source, target, width = result, spare, 1
    for position in range(length):
        source[position] = position
    while width < length:
        start = 0
        while start < length:
            middle, end = min(start + width, length), min(start + 2 * width, length)
            left, right = start, middle
            for place in range(start, end):
                if right == end or (left < middle and keys[source[left]] <= keys[source[right]]):
                    target[place] = source[left]
                    left += 1
                else:
                    target[place] = source[right]
                    right += 1
            start = end
        source, target, width = target, source, 2 * width
    libc.memmove(result, source, 8 * length)


def _radix_sort(keys: Array[int], length: int, result: Array[int], spare: Array[int]) -> None:
    """By one byte after another of each key's distance from the least, skipping those in which no keys differ."""
    least, differing = keys[0], 0
    for position in range(length):
        least = min(least, keys[position])
    source, target = result, spare
    source_keys, target_keys, starts = spare + length, spare + 2 * length, stack(Array[int], 256)
    for position in range(length):
        source[position], source_keys[position] = position, keys[position] - least
        differing |= source_keys[position]
    for shift in range(0, 64, 8):
        if differing >> shift & 255:
            libc.memset(starts, 0, 8 * 256)
            for position in range(length):
                starts[source_keys[position] >> shift & 255] += 1
            total = 0
            for digit in range(256):
                starts[digit], total = total, total + starts[digit]
            for position in range(length):
                key = source_keys[position]
                place = starts[key >> shift & 255]
                starts[key >> shift & 255] = place + 1
                target[place], target_keys[place] = source[position], key
            source, target, source_keys, target_keys = target, source, target_keys, source_keys
    libc.memmove(result, source, 8 * length)


def _order_row(keys: Tensor, _: int, positions: Tensor, number: int, spare: Array[int]) -> None:
    length = rows.length_of(keys)
    if length < SHORTEST_BY_RADIX:
        _merge_sort(rows.ints(keys, number), length, rows.ints(positions, number), spare)
    else:
        _radix_sort(rows.ints(keys, number), length, rows.ints(positions, number), spare)


def order(keys: Tensor, positions: Tensor) -> bool:
    """Fill each row of `positions` with where the keys of that row are, from the least. Equal keys keep their order."""
    length = rows.length_of(keys)
    return not length or rows.share(_order_row, keys, 0, positions, rows.count_of(keys), 30 * length, 3 * length)


def search(keys: Tensor, right: int, values: Tensor) -> bool:
    """Replace each value by how many keys of its row are less, or with `right`, not greater."""
    count, found = tensors.count_of(values), reinterpret(Array[int], values.data)
    each = count // max(rows.count_of(keys), 1)
    for offset in range(count):
        row, low, high = rows.ints(keys, offset // each), 0, rows.length_of(keys)
        while low < high:
            middle = (low + high) // 2
            if row[middle] < found[offset] or (right != 0 and row[middle] == found[offset]):
                low = middle + 1
            else:
                high = middle
        found[offset] = low
    return True
