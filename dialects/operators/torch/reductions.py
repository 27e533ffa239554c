"""Operators that combine the elements along some dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from tensorscript.dialects.formula import Expr, Op, Operand, Size, cast, linear_index, product, select
from tensorscript.dialects.operators.core import (
    Index,
    Tensor,
    call,
    compute,
    fold,
    named_result,
    operator,
    replaced,
    require,
    stage,
    wrap_dims,
)
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.terms import Record

Dims: TypeAlias = int | Sequence[int] | None
LONGEST_FLOAT32_SUM = 4096
"""More terms than this are added in float64, since a running float32 total loses them."""


def reduced_dims(input: Tensor, dim: Dims) -> tuple[int, ...]:
    """As most reductions have it, no dimensions means all."""
    return tuple(sorted(wrap_dims(None if isinstance(dim, Sequence) and not dim else dim, input.rank)))


def reduction(
    input: Tensor,
    dims: Sequence[int],
    keepdim: bool,
    dtype: DType,
    combine: Callable[[Sequence[Size], Callable[[Index], Expr], Index], Operand],
) -> Tensor:
    """Each element is `combine(extents, read, index)`, where `read(k)` is the input at `k` along `dims`."""
    kept = [d for d in range(input.rank) if keepdim or d not in dims]
    extents = [input.shape[d] for d in dims]

    def element(index: Index) -> Operand:
        outer = replaced([0] * input.rank, dict(zip(kept, index)))
        return combine(extents, lambda k: input.at(replaced(outer, dict(zip(dims, k)))), index)

    return compute([1 if d in dims else input.shape[d] for d in kept], dtype, element)


def summed_as(count: Size, dtype: DType) -> DType:
    """The type in which so many terms of `dtype` are added."""
    is_long = not isinstance(count, int) or count > LONGEST_FLOAT32_SUM
    return FLOAT64 if is_long and dtype.computed_as is FLOAT32 else dtype.computed_as


def total(extents: Sequence[Size], term: Callable[[Index], Expr], dtype: DType) -> Expr:
    """A sum of terms that are converted to `dtype`, as accurate as PyTorch's."""
    wide = summed_as(product(extents), dtype)
    return fold(Op.ADD, extents, lambda k: cast(cast(term(k), dtype), wide))


def _accumulated_dtype(input: Tensor, dtype: DType | None) -> DType:
    return dtype or (input.dtype if input.dtype.is_floating_point else INT64)


@operator("sum")
def sum_(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    result = _accumulated_dtype(input, dtype)
    return reduction(input, reduced_dims(input, dim), keepdim, result, lambda n, read, _: total(n, read, result))


@operator()
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    result = dtype or input.dtype
    require(
        result.is_floating_point, f"mean(): could not infer output dtype. Input must be floating point, got {result}"
    )
    dims = reduced_dims(input, dim)
    return reduction(input, dims, keepdim, result, lambda n, read, _: total(n, read, result) / product(n))


@operator()
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    result = _accumulated_dtype(input, dtype)

    def combine(extents: Sequence[Size], read: Callable[[Index], Expr], _: Index) -> Expr:
        return fold(Op.MUL, extents, lambda k: cast(read(k), result.computed_as))

    return reduction(input, reduced_dims(input, dim), keepdim, result, combine)


def extreme(kind: Op, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = reduced_dims(input, dim)
    error = "RuntimeError" if dim is None or dim == [] else "IndexError"
    for d in dims:
        require(input.shape[d] > 0, f"{kind[:3]}(): Expected reduction dim {d} to have non-zero size.", error)
    return reduction(input, dims, keepdim, input.dtype, lambda extents, read, _: fold(kind, extents, read))


def position_of(input: Tensor, found: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    """The first position along `dim` that holds the element of `found`, or a NaN."""

    def first(extents: Sequence[Size], read: Callable[[Index], Expr], index: Index) -> Expr:
        count = product(extents)
        narrow = INT32 if isinstance(count, int) and count < INT32.highest else INT64

        def candidate(k: Index) -> Expr:
            matches = (read(k) == found.at(index)) | (read(k) != read(k))
            return select(matches, cast(linear_index(k, dense_strides(extents)), narrow), narrow.highest)

        return fold(Op.MINIMUM, extents, candidate)

    return reduction(input, reduced_dims(input, dim), keepdim, INT64, first)


def _elements_at(input: Tensor, positions: Tensor, dim: int, keepdim: bool) -> Tensor:
    def pick(extents: Sequence[Size], read: Callable[[Index], Expr], index: Index) -> Expr:
        return read([positions.at(index)] if extents else [])

    return reduction(input, reduced_dims(input, dim), keepdim, input.dtype, pick)


def _extremes(name: str, kind: Op) -> None:
    pair = named_result(name, "values", "indices")

    @operator(f"a{name}")
    def values(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return extreme(kind, input, dim, keepdim)

    @operator(f"arg{name}")
    def indices(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        require(input.dtype is not BOOL, f"arg{name}(): does not support bool input")
        require(dim is not None or input.count > 0, f"arg{name}(): the input has no elements", "IndexError")
        return position_of(input, extreme(kind, input, dim, keepdim), dim, keepdim)

    @operator(name)
    def of_two(input: Tensor, other: Tensor) -> Tensor:
        return call(kind, input, other)

    @operator(name)
    def along(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Record:
        found = extreme(kind, input, dim, keepdim)
        if dim is None:
            return found
        positions = position_of(input, found, dim, keepdim)
        # Of equal extremes, only the first gets a gradient.
        return pair(_elements_at(input, positions, dim, keepdim) if stage().is_recording() else found, positions)


def _quantifier(name: str, kind: Op) -> None:
    @operator(name)
    def body(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        result = UINT8 if input.dtype is UINT8 else BOOL
        dims = wrap_dims(dim, input.rank)
        return reduction(input, dims, keepdim, result, lambda n, read, _: fold(kind, n, lambda k: read(k) != 0))


_extremes("max", Op.MAXIMUM)
_extremes("min", Op.MINIMUM)
_quantifier("any", Op.MAXIMUM)
_quantifier("all", Op.MINIMUM)
