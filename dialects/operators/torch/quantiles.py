"""Statistics of how values are ranked and how often they occur."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorscript.dialects.abi import Ordering
from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INDEX, INT64
from tensorscript.dialects.formula import Expr, Op, Size, cast, maximum, minimum, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    Value,
    call,
    call_for_tuple,
    compute,
    likely,
    named_result,
    operator,
    require,
    stage,
    with_gradient,
    with_zero_gradient,
    wrap_dim,
    wrap_dims,
    write,
)
from tensorscript.dialects.operators.torch.elementwise import is_finite
from tensorscript.dialects.operators.torch.sorting import (
    at_least_1d,
    insertion_points,
    keys_of,
    ordered,
    require_numbers,
)
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Record


def _rows(input: Tensor, dim: int, name: str) -> Tensor:
    rows = at_least_1d(input).movedim(wrap_dim(dim, input.rank), -1)
    require(rows.shape[-1] > 0, f"{name}(): Expected reduction dim {dim} to have non-zero size.", "IndexError")
    return rows


def _reduced(parts: Sequence[Tensor], input: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """Rows of one element each, in the shape of a reduction of `input`."""
    return [part.movedim(-1, dim) if keepdim and input.rank else part.squeeze(-1) for part in parts]


def _median(name: str, skips_nan: bool) -> None:
    pair = named_result(name, "values", "indices")

    def find(input: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
        require_numbers(input, name)
        rows = _rows(input, dim, name)
        size = rows.shape[-1]

        def rank(numbers: Expr) -> Expr:
            if skips_nan:
                return (select(numbers == 0, size, numbers) - 1) // 2
            return select(numbers < size, numbers, (numbers - 1) // 2)

        numbers = rows.eq(rows).sum(-1, True)
        positions = compute(numbers.shape, INT64, lambda index: rank(numbers.at(index)))
        stage().routine(Routine.SELECTION_LOCATE_RANKS, keys_of(rows), positions)
        return _reduced([rows.gather(-1, positions), positions], input, dim, keepdim)

    @operator(name)
    def along(input: Tensor, dim: int, keepdim: bool = False) -> Record:
        return pair(*find(input, dim, keepdim))

    @operator(name)
    def overall(input: Tensor) -> Tensor:
        if not likely(input.count > 0):
            # For integers eager converts a NaN, which x86 does through at least 32 bits.
            is_wide_integer = input.dtype.is_integer and input.dtype.bits >= 32
            filler = input.dtype.lowest if is_wide_integer else math.nan
            return with_zero_gradient(compute([], input.dtype, lambda _: filler), input)

        def rule(gradient: Tensor, median: Tensor) -> list[Tensor]:
            """All elements that equal the median share its gradient."""
            is_median = input.eq(median) | (input.isnan() & median.isnan())
            return [(gradient / is_median.sum()).where(is_median, 0)]

        return with_gradient(lambda: find(input.reshape(input.count), 0, keepdim=False)[0], [input], rule)


_MODE = named_result("mode", "values", "indices")


@operator()
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Record:
    values, positions = ordered(_rows(input, dim, "mode"), -1, method=Ordering.ALL)
    starts, ends = (insertion_points(keys_of(values), keys_of(values), right) for right in (False, True))
    # A NaN equals nothing, so it occurs once.
    longest = (ends - starts).masked_fill(values.ne(values), 1).argmax(-1, True)
    last = ends.gather(-1, longest) - 1
    return _MODE(*_reduced([part.gather(-1, last) for part in (values, positions)], input, dim, keepdim))


def _quantile(name: str, skips_nan: bool) -> None:
    @operator(name)
    def body(
        input: Tensor, q: Value, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
    ) -> Tensor:
        require(
            input.dtype in (FLOAT32, FLOAT64) and input.count > 0, f"{name}() needs a non-empty float or double tensor"
        )
        roundings = {"linear": None, "midpoint": None, "lower": "floor", "higher": "ceil", "nearest": "round"}
        require(interpolation in roundings, f"{name}() interpolation must be one of {', '.join(roundings)}")
        require(not isinstance(q, Tensor) or q.dtype is input.dtype, f"{name}() q must have the dtype of the input")
        fractions = call("as_tensor", q, input.dtype).double()
        require(fractions.rank < 2, f"{name}() q must be a scalar or 1D tensor")
        require(((fractions >= 0) & (fractions <= 1)).all().item(), f"{name}() q values must be in the range [0, 1]")
        values, _ = ordered(_rows(input.reshape(input.count) if dim is None else input, dim or 0, name), -1)
        numbers, last = values.eq(values).sum(-1, True), values.shape[-1] - 1
        ranks = (at_least_1d(fractions) * (numbers - 1)).clamp_min(0)
        if not skips_nan:
            ranks = ranks.masked_fill(numbers <= last, last)
        if rounding := roundings[interpolation]:
            ranks = call(rounding, ranks)
        below, above = (values.gather(-1, rank.long().clamp_max(last)) for rank in (ranks, ranks.ceil()))
        weights = 0.5 if interpolation == "midpoint" else ranks.frac().to(input.dtype)
        result = below if rounding else below.lerp(above, weights)
        dims = wrap_dims(dim, input.rank)
        shape = [1 if d in dims else size for d, size in enumerate(input.shape) if keepdim or d not in dims]
        return result.movedim(-1, 0).reshape([*fractions.shape, *shape])


@operator()
def histc(input: Tensor, bins: Size = 100, min: Number = 0, max: Number = 0) -> Tensor:
    require(input.dtype.is_floating_point, f"histc is not implemented for {input.dtype}", "NotImplementedError")
    require(bins > 0, "bins must be > 0")
    low, high = (cast(bound, input.dtype.computed_as) for bound in (min, max))
    if (low == high) & (input.count > 0):
        low, high = (cast(bound.item(), low.dtype) for bound in call_for_tuple("aminmax", input))
    # Around a single value, the range is wider where adding 1 would be lost.
    margin = select(low == high, maximum(abs(low) * 2.0 ** (-52 if low.dtype is FLOAT64 else -23), 1), 0)
    low, high = low - margin, high + margin
    require(is_finite(low) & is_finite(high) & (low < high), "torch.histc: the range must be finite, and not empty")
    counts = compute([bins], INT64, lambda _: 0)

    def bin_of(index: Index) -> Index:
        return [minimum(maximum(cast(cast((input.at(index) - low) * bins / (high - low), INT64), INDEX), 0), bins - 1)]

    write(counts, input.shape, lambda _: 1, bin_of, lambda i: (input.at(i) >= low) & (input.at(i) <= high), Op.ADD)
    return counts.to(input.dtype)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)
_quantile("quantile", skips_nan=False)
_quantile("nanquantile", skips_nan=True)
