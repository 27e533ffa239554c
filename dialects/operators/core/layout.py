"""The strides that eager PyTorch would give a tensor. They decide when a reshape is a view."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.formula import Size, plain, same
from tensorscript.dialects.formula.index import factors_of, terms_of


def dense_strides(shape: Sequence[Size], order: Sequence[int] | None = None) -> tuple[Size, ...]:
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for dimension in reversed(range(len(shape)) if order is None else order):
        strides[dimension] = step
        size = shape[dimension]
        step = plain(step * (max(size, 1) if isinstance(size, int) else size))
    return tuple(strides)


def magnitude(value: Size) -> int:
    """A stand-in for a stride that ranks it among the others of its tensor: each unknown size counts as 3."""
    if isinstance(value, int):
        return abs(value)
    return abs(sum(c * 3 ** len(factors_of(monomial)) for monomial, c in terms_of(value).items()))


def has_order(shape: Sequence[Size], strides: Sequence[Size], order: Sequence[int]) -> bool:
    """Whether the elements are provably dense, with the dimensions in this order."""
    wanted = dense_strides(shape, order)
    return any(same(size, 0) for size in shape) or all(
        same(size, 1) or same(a, b) for size, a, b in zip(shape, strides, wanted)
    )


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def dense_order(shape: Sequence[Size], strides: Sequence[Size]) -> tuple[int, ...] | None:
    """The dimensions from outermost to innermost, if the elements are provably dense."""
    rank = len(shape)
    usual = [tuple(range(rank)), channels_last(rank)] if rank > 2 else [tuple(range(rank))]
    by_stride = tuple(sorted(range(rank), key=lambda d: -magnitude(strides[d])))
    return next((order for order in (*usual, by_stride) if has_order(shape, strides, order)), None)


def result_order(shape: Sequence[Size], operand_strides: Sequence[Sequence[Size]]) -> tuple[int, ...]:
    """The order of an elementwise result: that of its operands, of which the first that orders two dimensions wins."""
    ranked = [[0 if same(n, 1) else magnitude(s) for n, s in zip(shape, strides)] for strides in operand_strides]

    def is_outside(first: int, second: int) -> bool | None:
        verdicts = (s[first] > s[second] for s in ranked if s[first] and s[second] and s[first] != s[second])
        return next(verdicts, None)

    order: list[int] = []
    for dimension in range(len(shape)):
        place = len(order)
        for earlier in reversed(range(len(order))):
            verdict = is_outside(dimension, order[earlier])
            if verdict is False:
                break
            place = earlier if verdict else place
        order.insert(place, dimension)
    return tuple(order)
