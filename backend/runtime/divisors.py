"""Euclid's algorithm over contiguous int64 tensors."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, reinterpret
from tensorscript.backend.runtime import tensors
from tensorscript.backend.runtime.structs import Tensor


def greatest_common(others: Tensor, numbers: Tensor) -> bool:
    """Replace each number by its greatest common divisor with the other, up to the sign."""
    ours, theirs = reinterpret(Array[int], numbers.data), reinterpret(Array[int], others.data)
    for offset in range(tensors.count_of(numbers)):
        a, b = ours[offset], theirs[offset]
        # The least integer traps when it is divided by -1.
        while b != 0 and b != -1:
            a, b = b, a % b
        ours[offset] = 1 if b else a
    return True
