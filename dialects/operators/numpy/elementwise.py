"""Ufuncs, Python's operators, and the other functions that take each element alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorscript.dialects.dtypes import BOOL, FLOAT16, FLOAT64, INT64, UINT64, DType
from tensorscript.dialects.formula import Expr, Op, Operand, apply, cast, maximum, minimum, select
from tensorscript.dialects.operators.core import (
    Number,
    Raise,
    Tensor,
    Unsupported,
    Value,
    call,
    call_for_tuple,
    likely,
    pointwise,
    require,
)
from tensorscript.dialects.operators.numpy.definition import function, scalar_or_array
from tensorscript.dialects.operators.numpy.promotion import (
    ArrayLike,
    DTypeLike,
    array,
    as_dtype,
    common_dtype,
    converted,
    from_numpy,
    is_number,
    operand,
    own_dtype,
    to_numpy,
)
from tensorscript.dialects.operators.torch import arithmetic

_SYNTAX = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"},
    **{"remainder": "mod", "power": "pow", "left_shift": "lshift", "right_shift": "rshift"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"negative": "neg", "positive": "pos", "invert": "invert", "absolute": "abs"},
}
_COMPARISONS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_COMPARISONS |= {"greater": "gt", "greater_equal": "ge"}


def _is_float(x: Expr) -> bool:
    return x.dtype.is_floating_point


def _floor_divide(a: Expr, b: Expr) -> Expr:
    return arithmetic.float_floor_division(a, b) if _is_float(a) else select(b == 0, b, apply(Op.FLOORDIV, a, b))


def _remainder(a: Expr, b: Expr) -> Expr:
    return arithmetic.float_remainder(a, b) if _is_float(a) else select(b == 0, b, a % b)


def _power(a: Expr, b: Expr) -> Expr:
    # torch takes this one as 1 / sqrt, which differs at -0 and -inf.
    return apply(Op.POW, a, b) if b.op is Op.CONST and b.value == -0.5 else arithmetic.power(a, b)


def _rounding(function: Op, x: Expr) -> Expr:
    return apply(function, x) if _is_float(x) else x


def _logaddexp(a: Expr, b: Expr) -> Expr:
    return select(a == b, a + math.log(2), maximum(a, b) + apply(Op.LOG1P, apply(Op.EXP, -abs(a - b))))


def _is_infinite(x: Expr) -> Operand:
    return abs(x) == math.inf if _is_float(x) else False


def _is_finite(x: Expr) -> Operand:
    return abs(x) < math.inf if _is_float(x) else True


_SAME_NAME = (
    *(Op.SQRT, Op.CBRT, Op.EXP, Op.EXP2, Op.EXPM1, Op.LOG, Op.LOG2, Op.LOG10, Op.LOG1P, Op.HYPOT, Op.COPYSIGN),
    *(Op.SIN, Op.COS, Op.TAN, Op.SINH, Op.COSH, Op.TANH, Op.MAXIMUM, Op.MINIMUM),
)
_INVERSES = (Op.ASIN, Op.ACOS, Op.ATAN, Op.ASINH, Op.ACOSH, Op.ATANH, Op.ATAN2)
_FORMULAS: dict[str, Callable[..., Operand]] = {
    **{op.value: partial(apply, op) for op in _SAME_NAME},
    **{f"arc{op.removeprefix('a')}": partial(apply, op) for op in _INVERSES},
    **{op.value: partial(_rounding, op) for op in (Op.FLOOR, Op.CEIL, Op.TRUNC)},
    **{f"bitwise_{op}": partial(apply, op) for op in (Op.AND, Op.OR, Op.XOR)},
    "equal": partial(apply, Op.EQ),
    "not_equal": partial(apply, Op.NE),
    "less": partial(apply, Op.LT),
    "less_equal": partial(apply, Op.LE),
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "add": partial(apply, Op.ADD),
    "subtract": partial(apply, Op.SUB),
    "multiply": partial(apply, Op.MUL),
    "divide": partial(apply, Op.DIV),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": lambda a, b: apply(Op.REM, a, b) if _is_float(a) else select(b == 0, b, apply(Op.REM, a, b)),
    "power": _power,
    "square": lambda x: x * x,
    "negative": lambda x: -x,
    "positive": lambda x: x,
    "absolute": lambda x: abs(x) if x.dtype.is_signed else x,
    "fabs": abs,
    "sign": lambda x: select(x != x, x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype)),
    "rint": partial(apply, Op.ROUNDEVEN),
    "fmax": lambda a, b: select(a != a, b, select(b != b, a, maximum(a, b))),
    "fmin": lambda a, b: select(a != a, b, select(b != b, a, minimum(a, b))),
    "logaddexp": _logaddexp,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "invert": lambda x: ~x,
    "left_shift": partial(apply, Op.SHL),
    "right_shift": partial(apply, Op.SHR),
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "logical_not": lambda x: x == 0,
    "isnan": lambda x: x != x,
    "isinf": _is_infinite,
    "isfinite": _is_finite,
}


def _loop(name: str, values: list[Value], wanted: DType | None) -> tuple[DType, DType]:
    """The dtype that a ufunc converts these operands to, and that of its result."""
    weak: dict[DType, type] = {INT64: int, FLOAT64: float} if any(isinstance(v, Tensor) for v in values) else {}
    given: list[object] = [
        to_numpy(v.dtype) if isinstance(v, Tensor) else weak.get(own_dtype(v), to_numpy(own_dtype(v))) for v in values
    ]
    signature = {"signature": (*[None] * len(values), to_numpy(wanted))} if wanted else {}
    try:
        *inputs, output = map(from_numpy, getattr(np, name).resolve_dtypes((*given, None), **signature))
    except TypeError as error:
        raise Raise("TypeError", str(error)) from None
    if len(set(inputs)) > 1:
        raise Unsupported(f"numpy.{name} of {' and '.join(dtype.name for dtype in inputs)} is not supported")
    return inputs[0], output


def ufunc(name: str, *operands: ArrayLike, dtype: DType | None = None) -> Tensor:
    values = [operand(data) for data in operands]
    common, result = _loop(name, values, dtype)
    numbers = [value for value in values if not isinstance(value, Tensor)]
    if name in _COMPARISONS and numbers and common.is_integer:
        # An int that the array's dtype cannot hold still compares by its value.
        if common is not UINT64:
            common = INT64
        elif not likely(numbers[0] >= 0):
            common = FLOAT64
    values = converted(values, common)
    if name == "power" and common.kind == "signed":
        exponent = values[1]
        is_negative = (
            arithmetic.any_element(exponent, lambda x: x < 0) if isinstance(exponent, Tensor) else exponent < 0
        )
        require(~cast(is_negative, BOOL), "Integers to negative integer powers are not allowed.")
    return pointwise(_FORMULAS[name], *values, dtype=common, result=result)


def _define_ufunc(name: str) -> None:
    def unary(x: ArrayLike, /, *, dtype: DTypeLike = None) -> Tensor:
        return ufunc(name, x, dtype=as_dtype(dtype) if dtype else None)

    def binary(x1: ArrayLike, x2: ArrayLike, /, *, dtype: DTypeLike = None) -> Tensor:
        return ufunc(name, x1, x2, dtype=as_dtype(dtype) if dtype else None)

    is_binary = getattr(np, name).nin == 2
    syntax = [f"operator.{table[name]}" for table in (_SYNTAX, _COMPARISONS) if name in table]
    body = binary if is_binary else unary
    function(name, scalars=True)(body)
    if syntax:
        define = function(*syntax, scalars=True, in_place=is_binary and name in _SYNTAX, like=name)
        define(power_operator if name == "power" else body)


def power_operator(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x ** 2` is `np.square(x)`, which has another dtype than `np.power` for an array of bools."""
    is_bool_array = isinstance(x1, Tensor) and x1.dtype is BOOL and x1.flavor != "numpy_scalar"
    if is_bool_array and is_number(x2) and own_dtype(x2) is INT64 and x2 == 2:
        return ufunc("square", x1)
    return ufunc("power", x1, x2)


@function()
def where(condition: ArrayLike, /, *choices: ArrayLike) -> Tensor | tuple[Tensor, ...]:
    if not choices:
        return nonzero(condition)
    require(len(choices) == 2, "either both or neither of x and y should be given")
    values = [operand(choice) for choice in choices]
    dtype = common_dtype(*values)
    return call("where", array(condition, BOOL), *[array(array(v) if dtype.is_integer else v, dtype) for v in values])


@function(method=True)
def nonzero(a: ArrayLike) -> tuple[Tensor, ...]:
    source = array(a)
    require(source.rank > 0, "Calling nonzero on 0d arrays is not allowed")
    return call_for_tuple("nonzero", source, as_tuple=True)


@function(method=True, scalars=True)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Tensor:
    result = array(a)
    bounds = {"maximum": min if a_min is None else a_min, "minimum": max if a_max is None else a_max}
    given = {name: operand(bound) for name, bound in bounds.items() if bound is not None}
    dtype = common_dtype(result, *given.values())
    result = result.to(dtype, copy=True)
    for name, bound in given.items():
        if dtype.is_integer and not isinstance(bound, Tensor):
            # A bound beyond the range of the dtype never applies.
            bound = maximum(bound, dtype.lowest) if name == "maximum" else minimum(bound, _highest_int(dtype))
        result = ufunc(name, result, bound)
    return result


def _highest_int(dtype: DType) -> int:
    return int(min(dtype.highest, INT64.highest))


@function("round", "around", method=True, scalars=True)
def round_(a: ArrayLike, decimals: int = 0) -> Tensor:
    source = array(a)
    if source.dtype is BOOL:
        return ufunc("rint", source)
    if source.dtype.is_integer and decimals < 0:
        return array(array(source, FLOAT64).round(decimals=decimals), source.dtype)
    if source.dtype is FLOAT16 and decimals:
        # Each step is rounded to the array's dtype, which is not what it is computed in.
        there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
        scale = 10.0 ** min(abs(decimals), 9)
        return ufunc(back, ufunc("rint", ufunc(there, source, scale)), scale)
    return array(source.round(decimals=decimals))


@function(scalars=True)
def nan_to_num(x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    source = array(x)
    if not source.dtype.is_floating_point:
        return array(source.clone())
    largest = source.dtype.largest
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return pointwise(lambda v: select(v != v, nan, select(v == math.inf, high, select(v == -math.inf, low, v))), source)


@function()
def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    def close(x: Expr, y: Expr) -> Expr:
        near = (abs(x - y) <= abs(y) * rtol + atol) & _is_finite(y)
        return near | (x == y) | ((x != x) & (y != y) & equal_nan)

    left, right = operand(a), operand(b)
    is_inexact = own_dtype(right).is_floating_point or not isinstance(right, Tensor)
    dtype = common_dtype(left, right, 0.0) if is_inexact else FLOAT64
    return scalar_or_array(pointwise(close, left, right, dtype=dtype, result=BOOL))


@function()
def allclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Number:
    return isclose(a, b, rtol, atol, equal_nan).all().item()


@function()
def array_equal(a1: ArrayLike, a2: ArrayLike) -> Number:
    left, right = array(a1), array(a2)
    is_alike = left.rank == right.rank and all(ours == theirs for ours, theirs in zip(left.shape, right.shape))
    return is_alike and ufunc("equal", left, right).all().item()


for _name in _FORMULAS:
    _define_ufunc(_name)
