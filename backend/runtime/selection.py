"""Routines that pick elements by their values. Their tensors are contiguous."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, reinterpret, shift_right
from tensorscript.backend.runtime import rows, tensors
from tensorscript.backend.runtime.structs import Tensor


def nonzero(flags: Tensor, positions: Tensor) -> bool:
    """Fill `positions`, which has a row for each true flag, with their indices."""
    row, rank = reinterpret(Array[int], positions.data), flags.rank
    end = row + tensors.count_of(positions)
    length = flags.layout[rank - 1] if rank else 1
    for line in range(tensors.count_of(flags) // max(length, 1)):
        first, data, rest = row, flags.data + line * length, line
        for position in range(length if rank else 0):
            # Without a branch, which would be hard to predict: a false flag's row is overwritten by the next.
            if row == end:
                break
            row[rank - 1] = position
            row += rank * data[position]
        for dimension in range(rank - 2, -1, -1):
            index, rest = rest % flags.layout[dimension], rest // flags.layout[dimension]
            place = first
            while place != row:
                place[dimension] = index
                place += rank
    return True


def _locate_rank(keys: Tensor, _: int, ranks: Tensor, number: int, spare: Array[int]) -> None:
    row, length, rank = rows.ints(keys, number), rows.length_of(keys), rows.ints(ranks, number)[0]
    source, target, other, chance = row, spare, spare + length, 1
    while True:
        # No order of the keys is slow for pivots that are drawn at random.
        chance = chance * 6364136223846793005 + 1442695040888963407
        pivot, low, high = source[shift_right(chance, 16) % length], 0, length - 1
        for position in range(length):
            # Without a branch: a key goes to both ends, and stays at the one that moves on.
            key = source[position]
            target[low], target[high] = key, key
            low, high = low + int(key < pivot), high - int(key > pivot)
        if low <= rank <= high:
            break
        if rank < low:
            source, length = target, low
        else:
            source, length, rank = target + high + 1, length - high - 1, rank - high - 1
        target, other = other, target
    place, equals = -1, rank - low
    while equals >= 0:
        place += 1
        equals -= int(row[place] == pivot)
    rows.ints(ranks, number)[0] = place


def locate_ranks(keys: Tensor, ranks: Tensor) -> bool:
    """Replace each row's one rank by the position of the key that a stable sort would put there."""
    length = rows.length_of(keys)
    return rows.share(_locate_rank, keys, 0, ranks, rows.count_of(keys), 10 * length, 2 * length)
