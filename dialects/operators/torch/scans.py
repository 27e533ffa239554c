"""Running totals along a dimension, and differences, which undo them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INT64, UINT8, DType
from tensorscript.dialects.formula import Expr, Size, cast, product, select
from tensorscript.dialects.operators.core import (
    Number,
    Tensor,
    Value,
    call,
    compute,
    copy,
    empty,
    likely,
    named_result,
    operator,
    replaced,
    require,
    stage,
    with_gradient,
    wrap_dim,
    wrap_dims,
)
from tensorscript.dialects.operators.torch.sorting import at_least_1d, keys_of, require_numbers, sort_key
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Record


def _blocks(dense: Tensor, dim: int) -> Tensor:
    """A view with three dimensions, of which `dim` is the middle one."""
    d, shape = wrap_dim(dim, dense.rank), at_least_1d(dense).shape
    return dense.view(product(shape[:d]), shape[d], product(shape[d + 1 :]))


def _carried_back(terms: Tensor, factors: Tensor) -> Tensor:
    """`sums[k] = terms[k] + factors[k] * sums[k + 1]`, along the middle one of three dimensions."""
    sums, steps = terms.clone(), factors.shape[1]

    def step(iteration: Size) -> tuple[()]:
        k = steps - 1 - iteration
        copy(sums.select(1, k), terms.select(1, k) + factors.select(1, k) * sums.select(1, k + 1))
        return ()

    stage().repeat(steps, step)
    return sums


def _accumulation(name: str, multiplies: bool) -> None:
    def accumulate(input: Tensor, dim: int, dtype: DType) -> Tensor:
        def rule(gradient: Tensor, totals: Tensor) -> list[Tensor]:
            if not multiplies:
                return [gradient.flip(dim).cumsum(dim).flip(dim)]
            # Nothing is divided, so zeros need no care.
            factors, products = _blocks(input.to(dtype).contiguous(), dim), _blocks(totals, dim)
            before = call("cat", [factors.new_ones(factors[:, :1].shape), products[:, :-1]], 1)
            return [(before * _carried_back(_blocks(gradient, dim), factors[:, 1:])).view(input.shape)]

        return with_gradient(lambda: scan(input, dim, dtype), [input], rule)

    def scan(input: Tensor, dim: int, dtype: DType) -> Tensor:
        stored = dtype.computed_as if dtype.is_floating_point else INT64
        if input.dtype is dtype is stored and input.order == tuple(range(input.rank)):
            terms, totals = input, empty(input.shape, stored)
        else:
            terms = totals = compute(input.shape, stored, lambda index: cast(input.at(index), dtype))
        stage().routine(Routine.SCANS_ACCUMULATE, _blocks(terms, dim), int(multiplies), totals)
        return totals.to(dtype)

    @operator(name)
    def body(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
        return accumulate(input, dim, dtype or (input.dtype if input.dtype.is_floating_point else INT64))

    @operator(f"{name}_")
    def in_place(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
        require(dtype in (None, input.dtype), f"{name}_: the dtype must be that of the tensor")
        return copy(input, accumulate(input, dim, input.dtype))


@operator()
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    require(input.dtype.is_floating_point, f"logcumsumexp is not implemented for {input.dtype}")

    def scan() -> Tensor:
        totals = compute(input.shape, FLOAT64, input.at)
        stage().routine(Routine.SCANS_ACCUMULATE_LOGARITHMS, _blocks(totals, dim))
        return totals.to(input.dtype)

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        totals = _blocks(result, dim)
        sums = _carried_back(_blocks(gradient, dim), (totals[:, :-1] - totals[:, 1:]).exp())
        return [(input - result).exp() * sums.view(input.shape)]

    return with_gradient(scan, [input], rule)


def _running_extreme(name: str, key: Callable[[Expr], Expr]) -> None:
    pair = named_result(name, "values", "indices")

    @operator(name)
    def body(input: Tensor, dim: int) -> Record:
        positions = empty(input.shape, INT64)
        stage().routine(Routine.SCANS_LOCATE_MAXIMA, _blocks(keys_of(input, key), dim), positions)
        return pair(input.gather(dim, positions), positions)


@operator()
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    require(input.rank > 0, "diff expects input to be at least one-dimensional")
    require(n >= 0, f"order must be non-negative but got {n}")
    if n == 0:
        return input.clone()
    parts = [part for part in (prepend, input, append) if part is not None]
    require(all(part.rank == input.rank for part in parts), "diff expects prepend and append of the input's rank")
    result = call("cat", parts, dim) if len(parts) > 1 else input
    for _ in range(n):
        later, earlier = call("slice", result, dim, 1), call("slice", result, dim, 0, -1)
        result = later.ne(earlier) if result.dtype is BOOL else later - earlier
    return result


@operator()
def gradient(
    input: Tensor,
    *,
    spacing: Value | Sequence[Value] | None = None,
    dim: int | Sequence[int] | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    dims = wrap_dims(dim, input.rank)
    spacing = 1 if spacing is None else spacing
    steps = spacing if isinstance(spacing, Sequence) else [spacing] * len(dims)
    require(len(steps) == len(dims), "torch.gradient expected one spacing for each dimension")
    require(input.dtype not in (BOOL, UINT8), f"torch.gradient does not support {input.dtype.name} input.")
    require(edge_order in (1, 2), "torch.gradient only supports edge_order=1 and edge_order=2.")
    slopes = (_slopes(input.movedim(d, -1), step, edge_order).movedim(-1, d) for d, step in zip(dims, steps))
    return tuple(slope.contiguous() for slope in slopes)


def _slopes(rows: Tensor, spacing: Value, edge_order: int) -> Tensor:
    """Of the parabola through each point and its neighbours."""
    require(rows.shape[-1] > edge_order, "torch.gradient expected each dimension size to be at least edge_order+1")
    if isinstance(spacing, Tensor) and spacing.rank > 0:
        fits = spacing.rank == 1 and spacing.shape[0] == rows.shape[-1]
        require(fits, "torch.gradient expected one coordinate for each element along the dimension")
        widths = diff(spacing)
        left, right = widths[:-1], widths[1:]
        weights = -right / (left * (left + right)), (right - left) / (left * right), left / (right * (left + right))
        inner = weights[0] * rows[..., :-2] + weights[1] * rows[..., 1:-1] + weights[2] * rows[..., 2:]
    else:
        # The point itself has no weight here, and so may be a NaN.
        widths = rows.new_ones([rows.shape[-1] - 1]) * spacing
        inner = (rows[..., 2:] - rows[..., :-2]) / spacing / 2
    chords = diff(rows) / widths
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        bends = diff(chords) / (widths[1:] + widths[:-1])
        first, last = first - bends[..., :1] * widths[0], last + bends[..., -1:] * widths[-1]
    return call("cat", [first, inner, last], -1)


def _trapezoids(y: Tensor, x: Tensor | None, dx: Number, dim: int) -> Tensor:
    d = wrap_dim(dim, y.rank)
    require_numbers(y, "trapezoid")
    widths: Value = dx
    if x is not None:
        require_numbers(x, "trapezoid")
        require(x.rank != 1 or x.shape[0] == y.shape[d], "trapezoid: There must be one `x` value for each sample point")
        along = x.view(replaced([1] * y.rank, {d: x.shape[0]})) if x.rank == 1 else x[(None,) * (y.rank - x.rank)]
        widths = diff(along, dim=d)
    return (call("slice", y, d, 1) + call("slice", y, d, 0, -1)) * widths / 2


@operator("trapezoid", "trapz")
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number = 1, dim: int = -1) -> Tensor:
    areas = _trapezoids(y, x, dx, dim).sum(dim)
    # Without points, eager gives zeros of the dtype of `y`.
    return areas if areas.dtype is y.dtype or likely(y.shape[dim] > 0) else areas.to(y.dtype)


@operator()
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number = 1, dim: int = -1) -> Tensor:
    return _trapezoids(y, x, dx, dim).cumsum(dim)


_accumulation("cumsum", False)
_accumulation("cumprod", True)
_running_extreme("cummax", sort_key)
_running_extreme("cummin", lambda x: select(x != x, sort_key(x), ~sort_key(x)))
