"""Elementwise arithmetic, comparisons and logic."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tensorscript.dialects.dtypes import BOOL, UINT8, DType
from tensorscript.dialects.formula import Expr, Op, Operand, all_of, apply, as_expr, cast, maximum, minimum, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    Value,
    alias,
    as_constant,
    as_float,
    broadcast_shapes,
    broadcast_to,
    compute,
    floating,
    fold,
    item,
    numeric,
    operator,
    pointwise,
    require,
    require_factor,
    require_implemented,
    require_representable,
    result_type,
    stage,
    with_derivative,
)
from tensorscript.dialects.operators.core.checks import require_filler
from tensorscript.dialects.operators.core.layout import result_order
from tensorscript.dialects.operators.core.overlap import require_apart
from tensorscript.dialects.operators.core.promotion import dtype_of
from tensorscript.dialects.operators.core.registry import store_result


def _comparison(*names: str, function: Callable[[Expr, Expr], Operand]) -> None:
    @operator(*names, in_place=True)
    def body(input: Value, other: Value) -> Tensor:
        return pointwise(function, input, other, result=BOOL)


def of_two_tensors(name: str, function: Callable[[Expr, Expr], Operand], result: DType | None = None) -> None:
    """An operator that takes no Python number."""

    @operator(name, in_place=result is BOOL)
    def body(input: Tensor, other: Tensor) -> Tensor:
        return pointwise(function, input, other, result=result)


def float_function(*names: str, function: Callable[[Expr], Operand]) -> None:
    """An operator of one tensor, which turns integers into floats."""

    @operator(*names, in_place=True)
    def body(input: Tensor) -> Tensor:
        return pointwise(function, input, dtype=as_float(input.dtype))


def any_element(tensor: Tensor, test: Callable[[Expr], Expr]) -> Number:
    """Whether `test` holds for some element, as a Python bool."""
    found = compute([], BOOL, lambda _: fold(Op.MAXIMUM, tensor.shape, lambda index: test(tensor.at(index))))
    return item(found.at([]))


@operator(in_place=True)
def add(input: Value, other: Value, *, alpha: Number = 1) -> Tensor:
    require_factor(alpha, "alpha", result_type(input, other))
    return pointwise(lambda a, b: a + b * cast(alpha, b.dtype), input, other)


@operator("sub", "subtract", in_place=True)
def sub(input: Value, other: Value, *, alpha: Number = 1) -> Tensor:
    message = "Subtraction, the `-` operator, with a bool tensor is not supported"
    require(BOOL not in (dtype_of(input), dtype_of(other)), message, "NotImplementedError")
    require_factor(alpha, "alpha", result_type(input, other))
    return pointwise(lambda a, b: a - b * cast(alpha, b.dtype), input, other)


@operator("mul", "multiply", in_place=True)
def mul(input: Value, other: Value) -> Tensor:
    """Unlike a term, a factor or a divisor is not rounded to half precision."""
    return pointwise(lambda a, b: a * b, input, other, dtype=result_type(input, other))


def _integer_division(function: Callable[[Expr, Expr], Expr], input: Value, other: Value) -> Tensor:
    dtype = result_type(input, other)
    require_implemented(dtype is not BOOL, "division", dtype, input, other)
    result = pointwise(function, input, other)

    def is_zero(divisor: Number) -> Expr:
        """It may wrap to zero as it is converted."""
        return cast(divisor, dtype) == 0

    has_zero = any_element(other, is_zero) if isinstance(other, Tensor) else is_zero(other)
    require(~cast(has_zero, BOOL) | (result.count == 0), "ZeroDivisionError")
    return result


def float_remainder(a: Expr, b: Expr) -> Expr:
    """Python's `%`: the result has the sign of the divisor."""
    rest = apply(Op.REM, a, b)
    return select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def float_floor_division(a: Expr, b: Expr) -> Expr:
    """Python's `//`, which is not `floor(a / b)`: 1 // 0.1 is 9."""
    rest = apply(Op.REM, a, b)
    quotient = (a - rest) / b - cast((rest != 0) & ((rest < 0) != (b < 0)), a.dtype)
    rounded = apply(Op.FLOOR, quotient)
    rounded = select(quotient - rounded > 0.5, rounded + 1, rounded)
    return select(b == 0, a / b, select(quotient == 0, apply(Op.COPYSIGN, 0.0, a / b), rounded))


@operator("div", "divide", "true_divide", in_place=True)
def div(input: Value, other: Value, *, rounding_mode: str | None = None) -> Tensor:
    dtype = result_type(input, other)
    if rounding_mode is None:
        return pointwise(lambda a, b: a / b, input, other, dtype=as_float(dtype))
    require(rounding_mode in ("floor", "trunc"), f"div expected rounding_mode 'trunc' or 'floor', not {rounding_mode}")
    if not dtype.is_floating_point:
        name = Op.FLOORDIV if rounding_mode == "floor" else Op.TRUNCDIV
        return _integer_division(lambda a, b: apply(name, a, b), input, other)
    quotient = float_floor_division if rounding_mode == "floor" else lambda a, b: apply(Op.TRUNC, a / b)
    return pointwise(lambda a, b: as_constant(quotient(a, b)), input, other, dtype=dtype)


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
    return divide(lambda a, b: apply(Op.REM, a, b), input, other)


def power(base: Expr, exponent: Expr) -> Expr:
    if exponent.op is Op.CONST and exponent.value in (0, 1, 2, 3, 4):
        square = base * base
        return [cast(1, base.dtype), base, square, square * base, square * square][int(exponent.value)]
    if not base.dtype.is_floating_point:
        return apply(Op.POW, base, exponent)
    if exponent.op is Op.CONST and exponent.value in (0.5, -0.5, -1, -2):
        positive = apply(Op.SQRT, base) if abs(exponent.value) == 0.5 else power(base, -exponent)
        return positive if exponent.value > 0 else 1 / positive
    return apply(Op.POW, base, exponent)


@operator("pow", in_place=True)
def pow_(input: Value, exponent: Value) -> Tensor:
    dtype = result_type(input, exponent)
    if isinstance(exponent, Tensor):
        require_implemented(dtype is not BOOL, "pow", dtype, input, exponent)
    elif not dtype.is_floating_point:
        require(exponent >= 0, "Integers to negative integer powers are not allowed.")
        require_representable(exponent, dtype)
    return pointwise(power, input, exponent, dtype=dtype)


@operator("neg", "negative", in_place=True)
def neg(input: Tensor) -> Tensor:
    return pointwise(lambda x: -x, numeric(input, "neg"))


@operator("abs", "absolute", in_place=True)
def abs_(input: Tensor) -> Tensor:
    return pointwise(abs, numeric(input, "abs"))


@operator(in_place=True)
def square(input: Tensor) -> Tensor:
    return pow_(input, 2)


@operator("clamp", "clip")
def clamp(input: Tensor, min: Value | None = None, max: Value | None = None) -> Tensor:
    bounds = [bound for bound in (min, max) if bound is not None]
    require(len(bounds) > 0, "torch.clamp: At least one of 'min' or 'max' must not be None")
    if not all(isinstance(bound, Tensor) for bound in bounds):
        is_scalar = not any(isinstance(bound, Tensor) and bound.rank for bound in bounds)
        require(is_scalar, "clamp(): 'min' and 'max' must be both tensors or both numbers", "TypeError")
        for bound in bounds:
            is_number = not isinstance(bound, Tensor) or ~as_expr(stage().requires_grad(bound))
            require(is_number, "clamp(): beside a number, a bound cannot be a tensor that requires grad", "TypeError")
        bounds = [item(bound.at([])) if isinstance(bound, Tensor) else bound for bound in bounds]
        dtype = result_type(input, *bounds)
        require_implemented(dtype is not BOOL, "clamp", dtype)
        for bound in bounds:
            require_representable(bound, dtype)
    has_numbers = not any(isinstance(bound, Tensor) for bound in bounds)

    def element(x: Expr, *limits: Expr) -> Expr:
        value = x if min is None else maximum(x, limits[0])
        value = value if max is None else minimum(value, limits[-1])
        if has_numbers:
            return with_derivative(value, (x, all_of(value != limit for limit in limits) & (x == x)))
        if len(limits) == 1 or not stage().is_recording():
            return value
        # At a tensor's bound, eager gives half of the gradient to each, unless the bounds are equal.
        low, high = limits
        return select(low == high, select(x < low, low, select(x > high, high, x)), value)

    return pointwise(element, input, *bounds)


@operator("clamp_", "clip_")
def clamp_(input: Tensor, min: Value | None = None, max: Value | None = None) -> Tensor:
    """Beside a number, a 0-d tensor is read as one beforehand, so it may be an element of `input`."""
    if all(isinstance(bound, Tensor | None) for bound in (min, max)):
        for bound in (min, max):
            require_apart(input, bound, may_coincide=True)
    return store_result(input, clamp(input, min, max))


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
    if dtype.is_integer:
        require_representable(input, dtype)
        require_representable(other, dtype)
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


@operator()
def masked_fill(input: Tensor, mask: Tensor, value: Value) -> Tensor:
    require(mask.dtype is BOOL, f"masked_fill only supports boolean masks, but got dtype {mask.dtype}")
    require_filler(value, input.dtype)
    shape = broadcast_shapes(input.shape, mask.shape)
    source, chosen = broadcast_to(input, shape), broadcast_to(mask, shape)

    def element(index: Index) -> Expr:
        fill = cast(value.at([]) if isinstance(value, Tensor) else value, input.dtype.computed_as)
        return select(chosen.at(index), fill, source.at(index))

    return compute(shape, input.dtype, element)


@operator()
def masked_fill_(input: Tensor, mask: Tensor, value: Value) -> Tensor:
    """The value is read beforehand, so it may be an element of `input`."""
    require_apart(input, mask, may_coincide=True)
    return store_result(input, masked_fill(input, mask, value))


def _rounding(function: Op) -> None:
    @operator(function.value, in_place=True)
    def body(input: Tensor) -> Tensor:
        return pointwise(lambda x: apply(function, x) if input.dtype.is_floating_point else x, numeric(input, function))


@operator("round", in_place=True)
def round_(input: Tensor, *, decimals: int = 0) -> Tensor:
    (floating if decimals else numeric)(input, "round")

    def rounded(x: Expr) -> Expr:
        scale = float(f"1e{abs(decimals)}")
        return apply(Op.ROUNDEVEN, x * scale) / scale if decimals >= 0 else apply(Op.ROUNDEVEN, x / scale) * scale

    return pointwise(rounded if input.dtype.is_floating_point else lambda x: x, input)


def _bitwise(name: str, function: Op) -> None:
    @operator(f"bitwise_{name}", in_place=True)
    def body(input: Value, other: Value) -> Tensor:
        dtype = result_type(input, other)
        has_bits = dtype.is_integer or (dtype is BOOL and "shift" not in name)
        require_implemented(has_bits, f"bitwise_{name}", dtype, input, other)
        return pointwise(lambda a, b: apply(function, a, b), input, other)


@operator(in_place=True)
def bitwise_not(input: Tensor) -> Tensor:
    require_implemented(not input.dtype.is_floating_point, "bitwise_not", input.dtype)
    return pointwise(lambda x: ~x, input)


@operator(in_place=True)
def logical_not(input: Tensor) -> Tensor:
    return pointwise(lambda x: x == 0, input, result=BOOL)


def logistic(x: Expr) -> Expr:
    value = 1 / (1 + apply(Op.EXP, -x))
    return with_derivative(value, (x, value * (1 - value)))


of_two_tensors("maximum", function=maximum)
of_two_tensors("minimum", function=minimum)
_comparison("eq", function=lambda a, b: a == b)
_comparison("ne", "not_equal", function=lambda a, b: a != b)
_comparison("lt", "less", function=lambda a, b: a < b)
_comparison("le", "less_equal", function=lambda a, b: a <= b)
_comparison("gt", "greater", function=lambda a, b: a > b)
_comparison("ge", "greater_equal", function=lambda a, b: a >= b)
of_two_tensors("logical_and", function=lambda a, b: (a != 0) & (b != 0), result=BOOL)
of_two_tensors("logical_or", function=lambda a, b: (a != 0) | (b != 0), result=BOOL)
of_two_tensors("logical_xor", function=lambda a, b: (a != 0) ^ (b != 0), result=BOOL)
for _function in (Op.AND, Op.OR, Op.XOR):
    _bitwise(_function.value, _function)
_bitwise("left_shift", Op.SHL)
_bitwise("right_shift", Op.SHR)
for _function in (Op.FLOOR, Op.CEIL, Op.TRUNC):
    _rounding(_function)
for _function in (
    *(Op.SQRT, Op.EXP, Op.EXPM1, Op.EXP2, Op.LOG, Op.LOG1P, Op.LOG2, Op.LOG10, Op.ERF, Op.ERFC),
    *(Op.SIN, Op.COS, Op.TAN, Op.SINH, Op.COSH, Op.TANH),
):
    float_function(_function.value, function=partial(apply, _function))
for _function in (Op.ASIN, Op.ACOS, Op.ATAN, Op.ASINH, Op.ACOSH, Op.ATANH):
    float_function(_function.value, f"arc{_function.removeprefix('a')}", function=partial(apply, _function))
float_function("rsqrt", function=lambda x: 1 / apply(Op.SQRT, x))
float_function("reciprocal", function=lambda x: 1 / x)
float_function("sigmoid", "special_expit", function=logistic)
alias("trunc", "fix")
