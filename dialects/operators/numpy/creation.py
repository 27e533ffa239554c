"""New arrays, conversions, and what an array says about itself."""

from __future__ import annotations

import numpy as np

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, INT64, DType
from tensorscript.dialects.formula import Expr, Op, Size, apply, as_size, cast, maximum, plain, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Raise,
    Tensor,
    Unchecked,
    Value,
    broadcast_to,
    call,
    compute,
    empty,
    named_result,
    require,
)
from tensorscript.dialects.operators.core.arguments import convert
from tensorscript.dialects.operators.numpy.definition import function, scalar_or_array
from tensorscript.dialects.operators.numpy.promotion import (
    ArrayLike,
    DTypeLike,
    array,
    as_dtype,
    common_dtype,
    element,
    is_number,
    operand,
    own_dtype,
    promote,
    to_numpy,
)
from tensorscript.dialects.operators.numpy.shapes import Shape, listed
from tensorscript.dialects.operators.torch import properties
from tensorscript.dialects.operators.torch.conversion import order_like
from tensorscript.dialects.terms import Record

_FLOAT_LIMITS = ("eps", "max", "min", "tiny", "smallest_normal", "resolution")
_FINFO = named_result("numpy.finfo", "bits", *_FLOAT_LIMITS)
_IINFO = named_result("numpy.iinfo", "bits", "max", "min")


@function("asarray", "asanyarray")
def asarray(a: ArrayLike, dtype: DTypeLike = None) -> Tensor:
    result = array(a, as_dtype(dtype) if dtype else None)
    return result.clone() if result.flavor == "numpy_scalar" else result


@function()
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> Tensor:
    result = asarray(a, dtype)
    return result.contiguous() if result.rank else result.unsqueeze(0)


@function("array")
def array_(object: ArrayLike, dtype: DTypeLike = None, *, copy: bool | None = True) -> Tensor:
    result = asarray(object, dtype)
    require(copy is not False or result is object, "Unable to avoid copy while creating an array as requested.")
    return result.clone() if copy and result is object else result


@function()
def copy_(a: ArrayLike) -> Tensor:
    return array_(a)


def _scalar_if(source: Tensor, result: Tensor) -> Tensor:
    return scalar_or_array(result) if source.flavor == "numpy_scalar" else result


@function("tensor.copy")
def copy_method(a: Tensor) -> Tensor:
    return _scalar_if(a, compute(a.shape, a.dtype, a.at))


@function(method=True)
def astype(x: Tensor, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    return _scalar_if(x, x.to(as_dtype(dtype), copy=copy))


@function("operator.construct")
def construct(dtype: DType, value: ArrayLike = 0) -> Tensor:
    """`np.float32(value)`."""
    result = array(value, dtype)
    return scalar_or_array(result if result.rank else result.clone())


@function("dtype")
def dtype_(dtype: DTypeLike) -> DType:
    return as_dtype(dtype)


@function()
def result_type(*arrays_and_dtypes: Unchecked[Value | DTypeLike]) -> DType:
    values = [
        operand(given) if isinstance(given, Tensor) or is_number(given) else empty([], as_dtype(given))
        for given in arrays_and_dtypes
    ]
    return common_dtype(*values)


@function()
def finfo(dtype: DTypeLike) -> Record:
    chosen = as_dtype(dtype)
    require(chosen.is_floating_point, f"data type {chosen.name} not inexact")
    limits = np.finfo(to_numpy(chosen).name)
    return _FINFO(chosen.bits, *[construct(chosen, float(getattr(limits, name))) for name in _FLOAT_LIMITS])


@function()
def iinfo(int_type: DTypeLike) -> Record:
    chosen = as_dtype(int_type)
    require(chosen.is_integer, f"Invalid integer data type {chosen.name}")
    return _IINFO(chosen.bits, chosen.highest, chosen.lowest)


def _filled(shape: Shape, value: Value | None, dtype: DType, order: tuple[int, ...] | None = None) -> Tensor:
    sizes = listed(shape)
    for size in sizes:
        require(size >= 0, "negative dimensions are not allowed")
    if value is None:
        return empty(sizes, dtype, order)
    if not isinstance(value, Tensor):
        number = element(value, dtype) if own_dtype(value) is INT64 else value
        return compute(sizes, dtype, lambda _: number, order)
    return compute(sizes, dtype, broadcast_to(value, sizes).at, order)


@function()
def full(shape: Shape, fill_value: ArrayLike, dtype: DTypeLike = None) -> Tensor:
    value = operand(fill_value)
    return _filled(shape, value, as_dtype(dtype, own_dtype(value)))


def _filled_like(like: Tensor, value: Value | None, dtype: DTypeLike, shape: Shape | None) -> Tensor:
    sizes = like.shape if shape is None else listed(shape)
    return _filled(sizes, value, as_dtype(dtype, like.dtype), order_like(like) if len(sizes) == like.rank else None)


@function()
def full_like(a: ArrayLike, fill_value: ArrayLike, dtype: DTypeLike = None, *, shape: Shape | None = None) -> Tensor:
    return _filled_like(array(a), operand(fill_value), dtype, shape)


def _filler(name: str, value: int | None) -> None:
    @function(name)
    def fresh(shape: Shape, dtype: DTypeLike = None) -> Tensor:
        return _filled(shape, value, as_dtype(dtype))

    @function(f"{name}_like")
    def like(a: ArrayLike, dtype: DTypeLike = None, *, shape: Shape | None = None) -> Tensor:
        return _filled_like(array(a), value, dtype, shape)


def _scalar_arithmetic(name: str, a: Value, b: Value) -> Value:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return call(f"numpy.operator.{name}", a, b)
    if name == "truediv":
        return apply(Op.DIV, cast(a, FLOAT64), b)
    return a + b if name == "add" else a - b


def _float_count(steps: Number) -> Size:
    count = apply(Op.CEIL, cast(steps, FLOAT64))
    require(abs(count) < 2.0**62, "arange: cannot compute length")
    return cast(count, INDEX)


@function()
def arange(start: Value | None = None, stop: Value | None = None, step: Value = 1, dtype: DTypeLike = None) -> Tensor:
    first, last = (None, start) if stop is None else (start, stop)
    first = 0 if first is None else first
    if last is None:
        raise Raise("TypeError", "arange() requires stop to be specified.")
    given = (first, last, step)
    require(not any(isinstance(v, Tensor) and v.rank for v in given), "arange() takes scalars", "TypeError")
    require(convert(step, Number) != 0, "division by zero", "ZeroDivisionError")
    natural = promote(INT64, *map(own_dtype, given))
    # NumPy finds the length and the second element with the scalars' own arithmetic, which rounds and wraps.
    span = _scalar_arithmetic("sub", last, first)
    if natural is INT64:
        count: Size = cast(-(-convert(span, Number) // convert(step, Number)), INDEX)
    else:
        count = _float_count(convert(_scalar_arithmetic("truediv", span, step), Number))
    result = as_dtype(dtype, natural)
    require(result is not BOOL or count <= 2, "arange() of booleans has at most two elements", "TypeError")
    # It converts the first two elements, and steps by their difference.
    wide = INT64 if result is BOOL else result.computed_as
    pair = first, _scalar_arithmetic("add", first, step)
    origin, second = (cast(cast(convert(value, Number), result), wide) for value in pair)
    return compute([plain(maximum(count, 0))], result, lambda i: origin + cast(i[0], wide) * (second - origin))


@function()
def linspace(
    start: Number | Tensor, stop: Number | Tensor, num: Size = 50, endpoint: bool = True, *, dtype: DTypeLike = None
) -> Tensor:
    require(num >= 0, "Number of samples must be non-negative.")
    natural, result = common_dtype(start, stop, 0.0), as_dtype(dtype) if dtype else None
    first, last = array(start, natural), array(stop, natural)
    span = last - first
    first, last = broadcast_to(first, span.shape), broadcast_to(last, span.shape)

    def sample(index: Index) -> Expr:
        i, rest = index[0], index[1:]
        value = span.at(rest) / maximum(num - endpoint, 1) * i + first.at(rest)
        value = select((i == num - 1) & (num > 1), last.at(rest), value) if endpoint else value
        return apply(Op.FLOOR, value) if result and result.is_integer else value

    return compute([num, *span.shape], result or natural, sample)


@function()
def eye(N: Size, M: Size | None = None, k: Size = 0, dtype: DTypeLike = None) -> Tensor:
    return compute([N, N if M is None else M], as_dtype(dtype), lambda i: i[1] - i[0] == k)


@function()
def identity(n: Size, dtype: DTypeLike = None) -> Tensor:
    return eye(n, dtype=dtype)


@function("shape", "property.shape")
def shape_(a: ArrayLike) -> tuple[Size, ...]:
    return array(a).shape


@function("ndim", "property.ndim")
def ndim(a: ArrayLike) -> int:
    return array(a).rank


@function("size", "property.size")
def size_(a: ArrayLike) -> Size:
    return as_size(array(a).count)


@function("property.dtype")
def dtype_of(a: Tensor) -> DType:
    return a.dtype


@function("property.itemsize")
def itemsize(a: Tensor) -> int:
    return a.dtype.itemsize


@function("property.nbytes")
def nbytes(a: Tensor) -> Size:
    return as_size(a.count * a.dtype.itemsize)


function("tensor.item")(properties.item_)
function("tensor.tolist")(properties.tolist)
_filler("zeros", 0)
_filler("ones", 1)
_filler("empty", None)
