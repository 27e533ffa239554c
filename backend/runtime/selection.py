"""Routines that pick elements by their values. Their tensors are contiguous."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, reinterpret
from tensorscript.backend.runtime import tensors
from tensorscript.backend.runtime.structs import Tensor


def nonzero(flags: Tensor, positions: Tensor) -> bool:
    """Fill `positions`, which has a row for each true flag, with their indices."""
    row, rank = reinterpret(Array[int], positions.data), flags.rank
    for offset in range(tensors.count_of(flags)):
        if flags.data[offset]:
            rest = offset
            for dimension in range(rank - 1, 0, -1):
                row[dimension], rest = rest % flags.layout[dimension], rest // flags.layout[dimension]
            if rank:
                row[0] = rest
            row += rank
    return True
