"""The least keys of a row, by quicksort and heaps.

These orders are not stable. They take the same steps as PyTorch and GNU's C++ library do, so that equal keys come out
as in eager: `topk` of a gate that starts at zero, say, picks the same experts.
"""

from __future__ import annotations

from tensorscript.backend.native.language import Array
from tensorscript.backend.runtime import libc, rows
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.dialects.abi import Ordering

HEAP_RATIO = 64
"""A heap finds the wanted keys if there are so many times as many to choose from."""
TRIAL_RATIO = 24
"""From this ratio on, a heap is tried first."""
SHORTEST_SORTED, SHORTEST_SELECTED = 17, 4
"""What is shorter is left to insertion."""


def _swap(row: Array[int], first: int, second: int) -> None:
    kept = row[first]
    row[first] = row[second]
    row[second] = kept


def _refill(keys: Array[int], heap: Array[int], size: int, top: int, position: int) -> None:
    """Replace `top` by `position`: the gap sinks along the greater children to a leaf, and then rises."""
    gap = top
    while 2 * gap + 1 < size:
        child = 2 * gap + 2
        if child == size or keys[heap[child]] < keys[heap[child - 1]]:
            child -= 1
        heap[gap] = heap[child]
        gap = child
    while gap > top and keys[heap[(gap - 1) // 2]] < keys[position]:
        heap[gap] = heap[(gap - 1) // 2]
        gap = (gap - 1) // 2
    heap[gap] = position


def _take_top(keys: Array[int], heap: Array[int], size: int, place: int) -> None:
    _swap(heap, 0, place)
    _refill(keys, heap, size, 0, heap[0])


def _heap_of_least(keys: Array[int], row: Array[int], length: int, wanted: int) -> None:
    for top in range(wanted // 2 - 1, -1, -1):
        _refill(keys, row, wanted, top, row[top])
    for place in range(wanted, length):
        if keys[row[place]] < keys[row[0]]:
            _take_top(keys, row, wanted, place)


def _sort_heap(keys: Array[int], heap: Array[int], length: int) -> None:
    for size in range(length - 1, 0, -1):
        _take_top(keys, heap, size, size)


def _insertion_sort(keys: Array[int], row: Array[int], length: int) -> None:
    for start in range(1, length):
        place = start
        while place > 0 and keys[row[place]] < keys[row[place - 1]]:
            _swap(row, place, place - 1)
            place -= 1


def _partition(keys: Array[int], row: Array[int], length: int) -> int:
    """Split around the median of three keys, and give the length of the lesser part."""
    a, b, c = keys[row[1]], keys[row[length // 2]], keys[row[length - 1]]
    if a < b:
        other = length - 1 if a < c else 1
        _swap(row, 0, length // 2 if b < c else other)
    else:
        other = length - 1 if b < c else length // 2
        _swap(row, 0, 1 if a < c else other)
    pivot, low, high = keys[row[0]], 0, length
    while low < high:
        low, high = low + 1, high - 1
        while keys[row[low]] < pivot:
            low += 1
        while pivot < keys[row[high]]:
            high -= 1
        if low < high:
            _swap(row, low, high)
    return low


def _most_partitions(length: int) -> int:
    """After so many in a row, a heap takes over, which bounds the worst case."""
    count = 0
    while length > 1:
        count, length = count + 2, length // 2
    return count


def _quicksort(keys: Array[int], row: Array[int], length: int, patience: int) -> None:
    if length < SHORTEST_SORTED:
        _insertion_sort(keys, row, length)
    elif not patience:
        _heap_of_least(keys, row, length, length)
        _sort_heap(keys, row, length)
    else:
        cut = _partition(keys, row, length)
        _quicksort(keys, row, cut, patience - 1)
        _quicksort(keys, row + cut, length - cut, patience - 1)


def _quickselect(keys: Array[int], row: Array[int], length: int, place: int, patience: int) -> None:
    """Put at `place` what a sort would, and nothing greater before it."""
    if length < SHORTEST_SELECTED:
        _insertion_sort(keys, row, length)
    elif not patience:
        _heap_of_least(keys, row, length, place + 1)
        _swap(row, 0, place)
    else:
        cut = _partition(keys, row, length)
        if cut <= place:
            _quickselect(keys, row + cut, length - cut, place - cut, patience - 1)
        else:
            _quickselect(keys, row, cut, place, patience - 1)


def _put_in_order(keys: Array[int], row: Array[int], first: int, second: int) -> None:
    if keys[row[first]] > keys[row[second]]:
        _swap(row, first, second)


def _select_kth(keys: Array[int], row: Array[int], length: int, place: int) -> None:
    """As `_quickselect`, with the pivots of `kthvalue`: the two keys beside the median stop the scans."""
    first, last = 0, length - 1
    while last - first > 1:
        _swap(row, (first + last) // 2, first + 1)
        _put_in_order(keys, row, first + 1, last)
        _put_in_order(keys, row, first, last)
        _put_in_order(keys, row, first + 1, first)
        pivot, low, high = keys[row[first]], first + 1, last
        while low <= high:
            low, high = low + 1, high - 1
            while keys[row[low]] < pivot:
                low += 1
            while pivot < keys[row[high]]:
                high -= 1
            if low <= high:
                _swap(row, low, high)
        _swap(row, first, high)
        first, last = low if high <= place else first, high - 1 if high >= place else last
    if first < last:
        _put_in_order(keys, row, first, last)


def _least_by_heap(keys: Array[int], heap: Array[int], length: int, wanted: int) -> None:
    """Sort the least keys, without listing the positions of the others."""
    for position in range(wanted):
        heap[position] = position
    _heap_of_least(keys, heap, wanted, wanted)
    limit = keys[heap[0]]
    for position in range(wanted, length):
        if keys[position] < limit:
            _refill(keys, heap, wanted, 0, position)
            limit = keys[heap[0]]
    _sort_heap(keys, heap, wanted)


def _finds_distinct(keys: Array[int], heap: Array[int], length: int, wanted: int) -> bool:
    """Without ties among the least keys and the next, every method gives the order of the heap, which is quickest."""
    _least_by_heap(keys, heap, length, wanted + 1)
    place = 0
    while place < wanted and keys[heap[place]] != keys[heap[place + 1]]:
        place += 1
    return place == wanted


def _least_by_partition(keys: Array[int], row: Array[int], length: int, wanted: int, method: int) -> None:
    for position in range(length):
        row[position] = position
    if method == Ordering.KTH:
        _select_kth(keys, row, length, wanted - 1)
    elif method == Ordering.ALL:
        _quicksort(keys, row, length, _most_partitions(length))
    else:
        _quickselect(keys, row, length, wanted - 1, _most_partitions(length))
        if method == Ordering.SORTED_TOP:
            _quicksort(keys, row, wanted - 1, _most_partitions(wanted - 1))


def _least_of_row(all_keys: Tensor, method: int, positions: Tensor, number: int, row: Array[int]) -> None:
    keys, length, wanted = rows.ints(all_keys, number), rows.length_of(all_keys), rows.length_of(positions)
    tries_heap = method == Ordering.SORTED_TOP and (wanted + 1) * TRIAL_RATIO <= length
    if method != Ordering.KTH and wanted * HEAP_RATIO <= length:
        _least_by_heap(keys, row, length, wanted)
    elif not (tries_heap and _finds_distinct(keys, row, length, wanted)):
        _least_by_partition(keys, row, length, wanted, method)
    libc.memmove(rows.ints(positions, number), row, 8 * wanted)


def least(keys: Tensor, method: int, positions: Tensor) -> bool:
    """Fill each row of `positions` with where the least keys of that row are."""
    length, count = rows.length_of(keys), rows.count_of(keys) if rows.length_of(positions) else 0
    return rows.share(_least_of_row, keys, method, positions, count, 10 * length, length)
