"""Running totals, in place, along the middle dimension of a contiguous float64 or int64 tensor of three."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from tensorscript.backend.native.language import Array, extern, reinterpret
from tensorscript.backend.runtime.structs import Tensor


@extern
def exp(x: float) -> float: ...
@extern
def log1p(x: float) -> float: ...


def accumulate(multiplies: int, are_floats: int, tensor: Tensor) -> bool:
    step, span = tensor.layout[2], tensor.layout[1] * tensor.layout[2]
    floats, ints = reinterpret(Array[float], tensor.data), reinterpret(Array[int], tensor.data)
    for block in range(tensor.layout[0]):
        if step == 1 and are_floats and not multiplies:
            # The commonest case keeps its total in a register.
            total = -0.0
            for at in range(block * span, block * span + span):
                total += floats[at]
                floats[at] = total
            continue
        for at in range(block * span + step, block * span + span):
            if are_floats:
                floats[at] = floats[at - step] * floats[at] if multiplies else floats[at - step] + floats[at]
            else:
                ints[at] = ints[at - step] * ints[at] if multiplies else ints[at - step] + ints[at]
    return True


def accumulate_logarithms(tensor: Tensor) -> bool:
    step, span = tensor.layout[2], tensor.layout[1] * tensor.layout[2]
    for block in range(tensor.layout[0]):
        data = reinterpret(Array[float], tensor.data) + block * span
        for at in range(step, span):
            high, low = data[at - step], data[at]
            if low > high:
                high, low = low, high
            data[at] = high + log1p(1.0 if low == high else exp(low - high))
    return True


def locate_maxima(keys: Tensor, positions: Tensor) -> bool:
    """For each key, the last position so far that holds the greatest."""
    step, span = keys.layout[2], keys.layout[1] * keys.layout[2]
    for block in range(keys.layout[0]):
        data = reinterpret(Array[int], keys.data) + block * span
        found = reinterpret(Array[int], positions.data) + block * span
        for at in range(span):
            best = found[at - step] if at >= step else 0
            found[at] = at // step if data[at] >= data[best * step + at % step] else best
    return True
