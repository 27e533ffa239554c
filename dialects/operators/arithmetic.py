"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorscript.dialects.dtypes import BOOL, UINT8, DType
from tensorscript.dialects.formula import Expr, Operand, apply, cast, is_constant, maximum, minimum, select
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Raise,
    Tensor,
    Value,
    alias,
    as_float,
    broadcast_shapes,
    broadcast_to,
    compute,
    fold,
    item,
    operator,
    pointwise,
    require,
    result_type,
)
from tensorscript.dialects.operators.core.layout import result_order

LARGEST_FLOAT = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float32": 3.4028234663852886e38,
    "float64": 1.7976931348623157e308,
}


def binary(*names: str, function: Callable[[Expr, Expr], Operand], result: DType | None = None) -> None:
    @operator(*names, in_place=True)
    def body(input: Value, other: Value) -> Tensor:
        return pointwise(function, input, other, result=result)


def of_two_tensors(name: str, function: Callable[[Expr, Expr], Operand], result: DType | None = None) -> None:
    """Like `binary`, for an operator that takes no Python number."""

    @operator(name, in_place=result is BOOL)
    def body(input: Tensor, other: Tensor) -> Tensor:
        return pointwise(function, input, other, result=result)


def float_function(*names: str, function: Callable[[Expr], Operand] | None = None) -> None:
    """An operator of one tensor, which turns integers into floats. By default it is the formula of that name."""

    @operator(*names, in_place=True)
    def body(input: Tensor) -> Tensor:
        return pointwise(function or (lambda x: apply(names[0], x)), input, dtype=as_float(input.dtype))


def any_element(tensor: Tensor, test: Callable[[Expr], Expr]) -> Number:
    """Whether `test` holds for some element, as a Python bool."""
    found = compute([], BOOL, lambda _: fold("maximum", tensor.shape, lambda index: test(tensor.at(index))))
    return item(found.at([]))


@operator(in_place=True)
def add(input: Value, other: Value, *, alpha: Number = 1) -> Tensor:
    return pointwise(lambda a, b: a + b * cast(alpha, b.dtype), input, other)


@operator("sub", "subtract", in_place=True)
def sub(input: Value, other: Value, *, alpha: Number = 1) -> Tensor:
    has_bool = any(isinstance(value, Tensor) and value.dtype is BOOL for value in (input, other))
    require(not has_bool, "Subtraction, the `-` operator, with a bool tensor is not supported")
    return pointwise(lambda a, b: a - b * cast(alpha, b.dtype), input, other)


def _integer_division(function: Callable[[Expr, Expr], Expr], input: Value, other: Value) -> Tensor:
    dtype = result_type(input, other)
    require(dtype is not BOOL, "division is not implemented for bool")
    result = pointwise(function, input, other)
    has_zero = any_element(other, lambda x: x == 0) if isinstance(other, Tensor) else other == 0
    require((cast(has_zero, BOOL) == False) | (result.count == 0), "ZeroDivisionError")  # noqa: E712
    return result


def float_remainder(a: Expr, b: Expr) -> Expr:
    """Python's `%`: the result has the sign of the divisor."""
    rest = apply("rem", a, b)
    return select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def float_floor_division(a: Expr, b: Expr) -> Expr:
    """Python's `//`, which is not `floor(a / b)`: 1 // 0.1 is 9."""
    rest = apply("rem", a, b)
    quotient = (a - rest) / b - cast((rest != 0) & ((rest < 0) != (b < 0)), a.dtype)
    rounded = apply("floor", quotient)
    rounded = select(quotient - rounded > 0.5, rounded + 1, rounded)
    return select(b == 0, a / b, select(quotient == 0, apply("copysign", 0.0, a / b), rounded))


@operator("div", "divide", "true_divide", in_place=True)
def div(input: Value, other: Value, *, rounding_mode: str | None = None) -> Tensor:
    dtype = result_type(input, other)
    if rounding_mode is None:
        return pointwise(lambda a, b: a / b, input, other, dtype=as_float(dtype))
    require(rounding_mode in ("floor", "trunc"), f"div expected rounding_mode 'trunc' or 'floor', not {rounding_mode}")
    if not dtype.is_floating_point:
        name = "floordiv" if rounding_mode == "floor" else "truncdiv"
        return _integer_division(lambda a, b: apply(name, a, b), input, other)
    return pointwise(
        float_floor_division if rounding_mode == "floor" else lambda a, b: apply("trunc", a / b), input, other
    )


@operator(in_place=True)
def floor_divide(input: Value, other: Value) -> Tensor:
    return div(input, other, rounding_mode="floor")


@operator(in_place=True)
def remainder(input: Value, other: Value) -> Tensor:
    if result_type(input, other).is_floating_point:
        return pointwise(float_remainder, input, other)
    return _integer_division(lambda a, b: a % b, input, other)


@operator(in_place=True)
def fmod(input: Value, other: Value) -> Tensor:
    divide = pointwise if result_type(input, other).is_floating_point else _integer_division
    return divide(lambda a, b: apply("rem", a, b), input, other)


def power(base: Expr, exponent: Expr) -> Expr:
    if exponent.op == "const" and exponent.data in (0, 1, 2, 3, 4):
        square = base * base
        return [cast(1, base.dtype), base, square, square * base, square * square][int(exponent.data)]
    if not base.dtype.is_floating_point:
        return apply("pow", base, exponent)
    if exponent.op == "const" and exponent.data in (0.5, -0.5, -1, -2):
        positive = apply("sqrt", base) if abs(exponent.data) == 0.5 else power(base, -exponent)
        return positive if exponent.data > 0 else 1 / positive
    return apply("pow", base, exponent)


@operator("pow", in_place=True)
def pow_(input: Value, exponent: Value) -> Tensor:
    if not isinstance(exponent, Tensor) and not result_type(input, exponent).is_floating_point:
        require(exponent >= 0, "Integers to negative integer powers are not allowed.")
    return pointwise(power, input, exponent)


@operator("neg", "negative", in_place=True)
def neg(input: Tensor) -> Tensor:
    require(input.dtype is not BOOL, "Negation, the `-` operator, on a bool tensor is not supported")
    return pointwise(lambda x: -x, input)


@operator("abs", "absolute", in_place=True)
def abs_(input: Tensor) -> Tensor:
    return pointwise(abs, input)


@operator(in_place=True)
def square(input: Tensor) -> Tensor:
    return pow_(input, 2)


@operator("clamp", "clip", in_place=True)
def clamp(input: Tensor, min: Value | None = None, max: Value | None = None) -> Tensor:
    if min is None:
        if max is None:
            raise Raise("RuntimeError", "torch.clamp: At least one of 'min' or 'max' must not be None")
        return pointwise(minimum, input, max)
    if max is None:
        return pointwise(maximum, input, min)
    return pointwise(lambda x, low, high: minimum(maximum(x, low), high), input, min, max)


@operator(in_place=True)
def clamp_min(input: Tensor, min: Value) -> Tensor:
    return clamp(input, min=min)


@operator(in_place=True)
def clamp_max(input: Tensor, max: Value) -> Tensor:
    return clamp(input, max=max)


@operator()
def where(condition: Tensor, input: Value, other: Value) -> Tensor:
    require(
        condition.dtype in (BOOL, UINT8), f"where expected condition to be a boolean tensor, but got {condition.dtype}"
    )
    dtype = result_type(input, other)
    shape = broadcast_shapes(*[value.shape for value in (condition, input, other) if isinstance(value, Tensor)])
    spread = [broadcast_to(value, shape) if isinstance(value, Tensor) else value for value in (condition, input, other)]

    def element(index: Index) -> Expr:
        test, a, b = (value.at(index) if isinstance(value, Tensor) else value for value in spread)
        return select(test, cast(a, dtype.computed_as), cast(b, dtype.computed_as))

    strides = [value.strides for value in spread if isinstance(value, Tensor) and value.has_known_strides]
    return compute(shape, dtype, element, result_order(shape, strides))


@operator("tensor.where")
def where_method(input: Tensor, condition: Tensor, other: Value) -> Tensor:
    return where(condition, input, other)


@operator(in_place=True)
def masked_fill(input: Tensor, mask: Tensor, value: Number) -> Tensor:
    require(mask.dtype is BOOL, f"masked_fill only supports boolean masks, but got dtype {mask.dtype}")
    require_representable(value, input.dtype)
    shape = broadcast_shapes(input.shape, mask.shape)
    source, chosen = broadcast_to(input, shape), broadcast_to(mask, shape)
    fill = cast(value, input.dtype.computed_as)
    return compute(shape, input.dtype, lambda index: select(chosen.at(index), fill, source.at(index)))


def require_representable(value: Number, dtype: DType) -> None:
    """PyTorch refuses to fill a tensor with a number that its dtype cannot hold."""
    if dtype is BOOL or natural_dtype(value) is BOOL:
        return
    if dtype.is_integer:
        fits = (value >= (dtype.lowest or -min(dtype.highest, 2**63 - 1))) & (value <= min(dtype.highest, 2**63 - 1))
    else:
        fits = not is_constant(value) or not LARGEST_FLOAT[dtype.name] < abs(float(value)) < math.inf
    require(fits, f"value cannot be converted to type {dtype.name} without overflow")


def _rounding(name: str, function: str) -> None:
    @operator(name, in_place=True)
    def body(input: Tensor) -> Tensor:
        return pointwise(lambda x: apply(function, x) if input.dtype.is_floating_point else x, input)


@operator("round", in_place=True)
def round_(input: Tensor, *, decimals: int = 0) -> Tensor:
    def rounded(x: Expr) -> Expr:
        scale = float(f"1e{abs(decimals)}")
        return apply("roundeven", x * scale) / scale if decimals >= 0 else apply("roundeven", x / scale) * scale

    return pointwise(rounded if input.dtype.is_floating_point else lambda x: x, input)


def _bitwise(name: str, function: str) -> None:
    @operator(f"bitwise_{name}", in_place=True)
    def body(input: Value, other: Value) -> Tensor:
        require(not result_type(input, other).is_floating_point, f"bitwise_{name} is not implemented for floats")
        return pointwise(lambda a, b: apply(function, a, b), input, other)


@operator(in_place=True)
def bitwise_not(input: Tensor) -> Tensor:
    require(not input.dtype.is_floating_point, "bitwise_not is only implemented on integer and bool tensors")
    return pointwise(lambda x: ~x, input)


@operator(in_place=True)
def logical_not(input: Tensor) -> Tensor:
    return pointwise(lambda x: x == 0, input, result=BOOL)


def logistic(x: Expr) -> Expr:
    return 1 / (1 + apply("exp", -x))


binary("mul", "multiply", function=lambda a, b: a * b)
of_two_tensors("maximum", function=maximum)
of_two_tensors("minimum", function=minimum)
binary("eq", function=lambda a, b: a == b, result=BOOL)
binary("ne", "not_equal", function=lambda a, b: a != b, result=BOOL)
binary("lt", "less", function=lambda a, b: a < b, result=BOOL)
binary("le", "less_equal", function=lambda a, b: a <= b, result=BOOL)
binary("gt", "greater", function=lambda a, b: a > b, result=BOOL)
binary("ge", "greater_equal", function=lambda a, b: a >= b, result=BOOL)
of_two_tensors("logical_and", function=lambda a, b: (a != 0) & (b != 0), result=BOOL)
of_two_tensors("logical_or", function=lambda a, b: (a != 0) | (b != 0), result=BOOL)
of_two_tensors("logical_xor", function=lambda a, b: (a != 0) ^ (b != 0), result=BOOL)
for _name, _function in {"and": "and", "or": "or", "xor": "xor", "left_shift": "shl", "right_shift": "shr"}.items():
    _bitwise(_name, _function)
for _name in ("floor", "ceil", "trunc"):
    _rounding(_name, _name)
for _name in ("sqrt", "exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "erf", "erfc", "lgamma"):
    float_function(_name)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    float_function(_name)
    float_function(f"a{_name}", f"arc{_name}")
float_function("rsqrt", function=lambda x: 1 / apply("sqrt", x))
float_function("reciprocal", function=lambda x: 1 / x)
float_function("sigmoid", "special_expit", function=logistic)
alias("trunc", "fix")
