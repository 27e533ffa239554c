"""The least keys of a row, by quicksort and heaps.

These orders are not stable. They take the same steps as PyTorch and GNU's C++ library do, so that equal keys come out
as in eager: `topk` of a gate that starts at zero, say, picks the same experts.
"""

from __future__ import annotations

from tensorscript.backend.native.language import Array, reinterpret
from tensorscript.backend.runtime import libc, tensors
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.dialects.abi import Ordering

HEAP_RATIO = 64
"""A heap finds the wanted keys if there are so many times as many to choose from."""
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


def _heap_sort(keys: Array[int], row: Array[int], length: int, wanted: int) -> None:
    _heap_of_least(keys, row, length, wanted)
    for size in range(wanted - 1, 0, -1):
        _take_top(keys, row, size, size)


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
        _swap(row, 0, length // 2 if b < c else length - 1 if a < c else 1)
    else:
        _swap(row, 0, 1 if a < c else length - 1 if b < c else length // 2)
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
        _heap_sort(keys, row, length, length)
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


def least(keys: Tensor, method: int, positions: Tensor) -> bool:
    """Fill each row of `positions` with where the least keys of that row are."""
    length, wanted = keys.layout[keys.rank - 1], positions.layout[positions.rank - 1]
    if not wanted:
        return True
    row = reinterpret(Array[int], libc.malloc(8 * length))
    if not row:
        return False
    for number in range(tensors.count_of(positions) // wanted):
        row_keys = reinterpret(Array[int], keys.data) + number * length
        for position in range(length):
            row[position] = position
        if method == Ordering.KTH:
            _select_kth(row_keys, row, length, wanted - 1)
        elif method == Ordering.ALL:
            _quicksort(row_keys, row, length, _most_partitions(length))
        elif wanted * HEAP_RATIO <= length:
            _heap_sort(row_keys, row, length, wanted)
        else:
            _quickselect(row_keys, row, length, wanted - 1, _most_partitions(length))
            if method == Ordering.SORTED_TOP:
                _quicksort(row_keys, row, wanted - 1, _most_partitions(wanted - 1))
        libc.memmove(reinterpret(Array[int], positions.data) + number * wanted, row, 8 * wanted)
    libc.free(row)
    return True
