"""Routines that pick elements by their values. Their tensors are contiguous."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, reinterpret
from tensorscript.backend.runtime import tensors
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
            row += rank * int(data[position] != 0)
        for dimension in range(rank - 2, -1, -1):
            index, rest = rest % flags.layout[dimension], rest // flags.layout[dimension]
            place = first
            while place != row:
                place[dimension] = index
                place += rank
    return True
