"""The results that NumPy lays out like their input. That decides whether a later `reshape` or `ravel` is a view."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from tensorscript.dialects.formula import same
from tensorscript.dialects.operators.core import Tensor, compute
from tensorscript.dialects.operators.core.layout import has_order, result_order

T = TypeVar("T")
_REDUCTIONS = (
    *("sum", "prod", "mean", "var", "std", "max", "min", "amax", "amin", "any", "all", "count_nonzero"),
    *("linalg.norm", "median", "ptp", "average"),
)
_ALONG_AN_AXIS = ("cumsum", "cumprod", "roll")


def common_order(arrays: Sequence[Tensor]) -> tuple[int, ...]:
    """The order of dimensions in memory that arrays of one rank agree on, or C order."""
    rank = arrays[0].rank
    strides = [
        [0 if same(size, 1) else stride for size, stride in zip(array.shape, array.strides)]
        for array in arrays
        if array.has_known_strides
    ]
    forwards, backwards = (result_order([2] * rank, given) for given in (strides, strides[::-1]))
    return forwards if forwards == backwards else tuple(range(rank))


def laid_out(array: Tensor, order: Sequence[int]) -> Tensor:
    if has_order(array.shape, array.strides, order):
        return array
    return compute(array.shape, array.dtype, array.at, order)


def _is_fortran(array: Tensor) -> bool:
    return array.order == tuple(reversed(range(array.rank)))


def like_input(name: str, result: T, arguments: Mapping[str, object]) -> T | Tensor:
    """The result of `numpy.<name>` in NumPy's layout."""
    source, axis = next(iter(arguments.values()), None), arguments.get("axis")
    if not isinstance(source, Tensor) or not isinstance(result, Tensor) or min(source.rank, result.rank) < 2:
        return result
    order = common_order([source])
    if name in _REDUCTIONS and result.rank < source.rank and isinstance(axis, int | list):
        reduced = [d % source.rank for d in ([axis] if isinstance(axis, int) else axis)]
        kept = [d for d in range(source.rank) if d not in reduced]
        return laid_out(result, [kept.index(d) for d in order if d in kept])
    follows = name in _REDUCTIONS or (name in _ALONG_AN_AXIS and axis is not None)
    return laid_out(result, order) if follows or (name == "pad" and _is_fortran(source)) else result
