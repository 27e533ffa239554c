"""Elementwise functions that are composed of the basic ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from tensorscript.dialects.formula import Expr, Op, Operand, apply, bitcast, cast, maximum, minimum, select
from tensorscript.dialects.operators.core import (
    Number,
    Tensor,
    Unsupported,
    Value,
    as_constant,
    as_float,
    call,
    call_for_tuple,
    compute,
    default_dtype,
    floating,
    fold,
    named_result,
    operator,
    pointwise,
    require,
    require_implemented,
    result_type,
    same_shape,
    stage,
    with_derivative,
)
from tensorscript.dialects.operators.torch.arithmetic import float_function, logistic, of_two_tensors, power
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Record


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def _predicate(name: str, test: Callable[[Expr], Operand], of_integers: bool = False) -> None:
    @operator(name)
    def body(input: Tensor) -> Tensor:
        return pointwise(test if input.dtype.is_floating_point else lambda _: of_integers, input, result=BOOL)


def _float_binary(
    *names: str, function: Callable[[Expr, Expr], Operand], takes_numbers: bool = False, takes_integers: bool = True
) -> None:
    @operator(*names, in_place=True)
    def body(input: Value, other: Value) -> Tensor:
        are_tensors = isinstance(input, Tensor) and isinstance(other, Tensor)
        require(are_tensors or takes_numbers, f"{names[0]}(): both arguments must be tensors", "TypeError")
        dtype = result_type(input, other)
        require_implemented(takes_integers or dtype.is_floating_point, names[0], dtype, input, other)
        return pointwise(function, input, other, dtype=None if dtype.is_floating_point else default_dtype())


@operator("sign", "sgn", in_place=True)
def sign(input: Tensor) -> Tensor:
    return pointwise(lambda x: x if x.dtype is BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype), input)


@operator()
def signbit(input: Tensor) -> Tensor:
    return pointwise(lambda x: apply(Op.COPYSIGN, 1.0, x) < 0, input, dtype=as_float(input.dtype), result=BOOL)


@operator()
def positive(input: Tensor) -> Tensor:
    require(input.dtype is not BOOL, "The `+` operator, on a bool tensor is not supported.")
    return input


@operator("conj", "conj_physical", "real", "property.real")
def real(input: Tensor) -> Tensor:
    return input


@operator(in_place=True)
def lerp(input: Tensor, end: Tensor, weight: Value) -> Tensor:
    require(input.dtype is end.dtype, f"lerp expected dtype {input.dtype} for `end`")
    fits = not isinstance(weight, Tensor) or not weight.rank or weight.dtype is input.dtype
    require(fits, f"lerp expected dtype {input.dtype} for `weight`")
    require_implemented(input.dtype.is_floating_point, "lerp", input.dtype, input, end, weight)

    def element(a: Expr, b: Expr, w: Expr) -> Expr:
        return select(abs(w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w))

    return pointwise(element, input, end, weight, dtype=result_type(input, end, weight))


@operator(in_place=True)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    dtype = result_type(input, tensor1, tensor2)
    require_implemented(dtype is not BOOL, "addcmul", dtype, input, tensor1, tensor2)
    return pointwise(lambda x, a, b: x + cast(value, x.dtype) * a * b, input, tensor1, tensor2)


@operator(in_place=True)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    require(result_type(tensor1, tensor2).is_floating_point, "Integer division with addcdiv is no longer supported")
    return pointwise(lambda x, a, b: x + cast(value, x.dtype) * a / b, input, tensor1, tensor2)


@operator()
def rsub(input: Tensor, other: Value, *, alpha: Number = 1) -> Tensor:
    return call("sub", other, input, alpha=alpha)


@operator(in_place=True)
def nan_to_num(
    input: Tensor, nan: Number | None = 0.0, posinf: Number | None = None, neginf: Number | None = None
) -> Tensor:
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = input.dtype.largest
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf

    def replace(x: Expr) -> Expr:
        return select(x != x, 0.0 if nan is None else nan, select(x == math.inf, high, select(x == -math.inf, low, x)))

    return pointwise(replace, input)


@operator()
def isclose(input: Tensor, other: Tensor, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False) -> Tensor:
    require(input.dtype is other.dtype, f"{input.dtype} did not match {other.dtype}")
    require((rtol >= 0) & (atol >= 0), "rtol and atol must be greater than or equal to zero")
    if not input.dtype.is_floating_point and (rtol == 0) & (atol == 0):
        # As floats, large integers that differ may be equal.
        return input.eq(other)

    def close(a: Expr, b: Expr) -> Expr:
        near = is_finite(a - b) & (abs(a - b) <= atol + abs(rtol * b))
        return (a == b) | near | ((a != a) & (b != b) & equal_nan)

    return pointwise(close, input, other, dtype=as_float(input.dtype), result=BOOL)


@operator()
def allclose(input: Tensor, other: Tensor, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False) -> Number:
    return isclose(input, other, rtol, atol, equal_nan).all().item()


@operator()
def equal(input: Tensor, other: Tensor) -> Number:
    if not same_shape(input.shape, other.shape):
        return False
    return input.eq(other).all().item()


@operator()
def isin(elements: Value, test_elements: Value, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    common = result_type(elements, test_elements)
    values, tests = (pointwise(lambda x: x, part, dtype=common) for part in (elements, test_elements))
    return compute(
        values.shape, BOOL, lambda i: fold(Op.MAXIMUM, tests.shape, lambda k: values.at(i) == tests.at(k)) ^ invert
    )


@operator("logit", "special_logit", in_place=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    def odds(x: Expr) -> Expr:
        p = x if eps is None or eps < 0 else select(x < eps, eps, minimum(x, 1 - cast(eps, x.dtype)))
        low, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
        slope = select((x < low) | (x > 1 - cast(low, x.dtype)), outside, 1 / (x * (1 - x)))
        return with_derivative(apply(Op.LOG, p / (1 - p)), (x, slope))

    return pointwise(odds, input, dtype=as_float(input.dtype))


@operator()
def float_power(input: Value, exponent: Value) -> Tensor:
    return pointwise(power, input, exponent, dtype=FLOAT64)


@operator(in_place=True)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    require(input.dtype is values.dtype, "heaviside is not yet implemented for tensors with different dtypes.")
    return pointwise(lambda x, at_zero: select(x == 0, at_zero, cast(x > 0, x.dtype)), input, values)


@operator(in_place=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    if result_type(input, other) not in (FLOAT32, FLOAT64):
        raise Unsupported("nextafter needs float32 or float64")
    return pointwise(partial(apply, Op.NEXTAFTER), input, other)


@operator(in_place=True)
def gcd(input: Tensor, other: Tensor) -> Tensor:
    dtype = result_type(input, other)
    require_implemented(dtype.is_integer, "gcd", dtype, input, other)
    numbers, others = (
        compute(part.shape, INT64, part.at) for part in call_for_tuple("broadcast_tensors", input, other)
    )
    stage().routine(Routine.DIVISORS_GREATEST_COMMON, others, numbers)
    return pointwise(abs, numbers, result=dtype)


@operator(in_place=True)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    return pointwise(lambda a, b, divisor: abs(a // maximum(divisor, 1) * b), input, other, gcd(input, other))


@operator(in_place=True)
def frac(input: Tensor) -> Tensor:
    return pointwise(lambda x: x - apply(Op.TRUNC, x), floating(input, "frac"))


@operator(in_place=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    if other.dtype.is_floating_point or not input.dtype.is_floating_point:
        return input * call("exp2", other)

    def scaled(x: Expr, n: Expr) -> Expr:
        """In three steps, since the power alone may overflow where the product does not."""
        exponent = minimum(maximum(n, -3000), 3000)
        third = apply(Op.TRUNC, exponent / 3)
        return x * apply(Op.EXP2, exponent - 2 * third) * apply(Op.EXP2, third) * apply(Op.EXP2, third)

    return pointwise(scaled, input, other, dtype=FLOAT64, result=input.dtype)


_FREXP = named_result("frexp", "mantissa", "exponent")


@operator()
def frexp(input: Tensor) -> Record:
    require(input.dtype.is_floating_point, "torch.frexp() only supports floating-point dtypes")

    def parts(x: Expr) -> tuple[Expr, Expr]:
        is_tiny, is_ordinary = abs(x) < 2.0**-1022, is_finite(x) & (x != 0)
        bits = bitcast(select(is_tiny, x * 2.0**64, x), INT64)
        exponent = ((bits >> 52) & 0x7FF) - select(is_tiny, 1022 + 64, 1022)
        mantissa = bitcast((bits & ~(0x7FF << 52)) | (1022 << 52), FLOAT64)
        exponent = select(is_ordinary, exponent, 0)
        slope = apply(Op.EXP2, -cast(exponent, FLOAT64))
        return with_derivative(select(is_ordinary, mantissa, x), (x, slope)), exponent

    mantissas = pointwise(lambda x: parts(x)[0], input, dtype=FLOAT64, result=input.dtype)
    return _FREXP(mantissas, pointwise(lambda x: parts(x)[1], input, dtype=FLOAT64, result=INT32))


def _log_of_sum(a: Expr, b: Expr, scale: float = 1.0) -> Expr:
    gap = select(a == b, 0, -abs(a - b))
    value = maximum(a, b) + apply(Op.LOG1P, apply(Op.EXP, gap * scale)) / scale
    return with_derivative(value, (a, logistic((a - b) * scale)), (b, logistic((b - a) * scale)))


def times_logarithm(x: Expr, y: Expr, name: Op = Op.LOG) -> Expr:
    logarithm, argument = apply(name, y), y if name is Op.LOG else y + 1
    value = select((x == 0) & (y == y), 0, x * logarithm)
    return with_derivative(value, (x, select((x == 0) & (argument <= 0), 0, logarithm)), (y, x / argument))


def _extreme_number(beats: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """The gradient is shared as that of `maximum` is, so a NaN gets it too."""
    share = select(a == b, 0.5, 1.0)
    value = select(beats(a, b) | (b != b), a, b)
    return with_derivative(value, (a, select(beats(b, a), 0, share)), (b, select(beats(a, b), 0, share)))


_predicate("isnan", lambda x: x != x)
_predicate("isinf", lambda x: abs(x) == math.inf)
_predicate("isposinf", lambda x: x == math.inf)
_predicate("isneginf", lambda x: x == -math.inf)
_predicate("isfinite", is_finite, of_integers=True)
_predicate("isreal", lambda _: True, of_integers=True)
of_two_tensors("fmax", function=partial(_extreme_number, lambda a, b: a > b))
of_two_tensors("fmin", function=partial(_extreme_number, lambda a, b: a < b))
_float_binary("atan2", "arctan2", function=partial(apply, Op.ATAN2))
_float_binary("copysign", function=partial(apply, Op.COPYSIGN), takes_numbers=True)
_float_binary("hypot", function=partial(apply, Op.HYPOT), takes_integers=False)
_float_binary("logaddexp", function=_log_of_sum, takes_integers=False)
_float_binary("logaddexp2", function=partial(_log_of_sum, scale=math.log(2)), takes_integers=False)
_float_binary("xlogy", "special_xlogy", function=times_logarithm, takes_numbers=True)
_float_binary("special_xlog1py", function=partial(times_logarithm, name=Op.LOG1P), takes_numbers=True)
float_function("deg2rad", function=lambda x: x * (math.pi / 180))
float_function("rad2deg", function=lambda x: x * (180 / math.pi))
float_function("angle", function=lambda x: as_constant(select(x != x, x, cast(x < 0, x.dtype) * math.pi)))
float_function("sinc", "special_sinc", function=lambda x: select(x == 0, 1, apply(Op.SIN, x * math.pi) / (x * math.pi)))
