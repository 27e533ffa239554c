"""Functions that combine, or order, the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INT64, UINT8, UINT64, DType
from tensorscript.dialects.errors import AXIS_ERROR
from tensorscript.dialects.formula import Op, Size, product
from tensorscript.dialects.operators.core import (
    Tensor,
    Unsupported,
    call,
    call_for_tuple,
    copy,
    fold,
    require,
    wrap_dims,
)
from tensorscript.dialects.operators.numpy.definition import function, require_writable
from tensorscript.dialects.operators.numpy.elementwise import ufunc
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, DTypeLike, array, as_dtype
from tensorscript.dialects.operators.numpy.shapes import along
from tensorscript.dialects.operators.torch.reductions import position_of, reduction, total
from tensorscript.dialects.operators.torch.statistics import moments, without_dims

Axes: TypeAlias = int | Sequence[int] | None


def _axes(source: Tensor, axis: Axes) -> list[int]:
    return sorted(wrap_dims(axis, source.rank))


def _count(source: Tensor, axis: Axes) -> Size:
    return product([source.shape[d] for d in _axes(source, axis)])


def _accumulated(source: Tensor, dtype: DTypeLike) -> DType:
    return as_dtype(dtype, {"float": source.dtype, "unsigned": UINT64}.get(source.dtype.kind, INT64))


def inexact_dtype(source: Tensor, dtype: DTypeLike = None) -> DType:
    return as_dtype(dtype, source.dtype if source.dtype.is_floating_point else FLOAT64)


def _fold(kind: Op, source: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    return reduction(source, _axes(source, axis), keepdims, source.dtype, lambda n, read, _: fold(kind, n, read))


@function(method=True, scalars=True)
def sum_(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tensor:
    source = array(a)
    result = _accumulated(source, dtype)
    return reduction(source, _axes(source, axis), keepdims, result, lambda n, read, _: total(n, read, result))


@function(method=True, scalars=True)
def prod(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tensor:
    source = array(a)
    return _fold(Op.MUL, array(source, _accumulated(source, dtype)), axis, keepdims)


@function(method=True, scalars=True)
def mean(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tensor:
    source = array(a)
    result = inexact_dtype(source, dtype)
    axes = _axes(source, axis)
    return reduction(source, axes, keepdims, result, lambda n, read, _: total(n, read, result) / product(n))


@function(method=True, scalars=True)
def var(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    source = array(a)
    axes = _axes(source, axis)
    _, variance = moments(source if source.dtype.is_floating_point else array(source, FLOAT64), axes, FLOAT64, ddof)
    return array(variance if keepdims else without_dims(variance, axes), inexact_dtype(source, dtype))


@function(method=True, scalars=True)
def std(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    variance = var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return array(ufunc("sqrt", variance), variance.dtype)


def extreme(kind: Op, source: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    require(_count(source, axis) > 0, f"zero-size array to reduction operation {kind} which has no identity")
    return _fold(kind, source, axis, keepdims)


def _extremes(name: str, kind: Op) -> None:
    @function(name, f"a{name}", method=True, scalars=True)
    def values(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return extreme(kind, array(a), axis, keepdims)

    @function(f"arg{name}", method=True, scalars=True)
    def positions(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        source = array(a)
        source = array(source, UINT8) if source.dtype is BOOL else source
        return position_of(source, extreme(kind, source, axis, keepdims), axis, keepdims)


def _quantifier(name: str, kind: Op) -> None:
    @function(name, method=True, scalars=True)
    def body(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return _fold(kind, array(a, BOOL), axis, keepdims)


@function(scalars=True)
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return sum_(array(array(a), BOOL), axis, keepdims=keepdims)


@function("linalg.norm", scalars=True)
def norm(x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    source = array(x)
    sizes, rank = ufunc("absolute", array(source, inexact_dtype(source))), len(_axes(source, axis))
    require(rank in (1, 2) or (ord is None and axis is None), "Improper number of dimensions to norm.")
    if ord is None or ord == (2 if rank == 1 else "fro"):
        return ufunc("sqrt", sum_(sizes * sizes, axis, keepdims=keepdims))
    if rank == 2 or isinstance(ord, str):
        require(rank == 2, f"Invalid norm order '{ord}' for vectors")
        raise Unsupported("of the norms of matrices, only Frobenius's is supported")
    if ord == math.inf:
        return ufunc("maximum", _fold(Op.MAXIMUM, sizes, axis, keepdims), 0)
    if ord == -math.inf:
        return extreme(Op.MINIMUM, sizes, axis, keepdims)
    if ord == 0:
        return sum_(sizes.ne(0), axis, sizes.dtype, keepdims=keepdims)
    return sum_(sizes**ord, axis, keepdims=keepdims) ** (1 / ord)


def _running(name: str) -> None:
    @function(name, method=True)
    def body(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Tensor:
        source, d = along(a, axis)
        return call(name, source, d, dtype=_accumulated(source, dtype))


@function()
def diff(a: ArrayLike, n: int = 1, axis: int = -1) -> Tensor:
    return call("diff", array(a), n, axis) if n else array(a)


@function()
def sort(a: ArrayLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    require(axis is None or array(a).rank > 0, "a 0-d array has no axis to sort", AXIS_ERROR)
    return call_for_tuple("sort", *along(a, axis), stable=True)[0]


@function("tensor.sort")
def sort_in_place(a: Tensor, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
    require_writable(a)
    copy(a, sort(a, axis))


@function(method=True)
def argsort(a: ArrayLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    return call("argsort", *along(a, axis), stable=True).contiguous()


_extremes("max", Op.MAXIMUM)
_extremes("min", Op.MINIMUM)
_quantifier("any", Op.MAXIMUM)
_quantifier("all", Op.MINIMUM)
_running("cumsum")
_running("cumprod")
