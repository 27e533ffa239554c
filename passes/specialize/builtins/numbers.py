"""Python's int, float and bool. An int has 64 bits, and raises OverflowError rather than wrap."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.dialects.abi import INT_LIMIT, LARGEST_EXACT_INT
from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, INT64
from tensorscript.dialects.errors import REFUSAL
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Operand,
    any_of,
    apply,
    as_expr,
    cast,
    minimum,
    plain,
    select,
    symbol,
)
from tensorscript.dialects.formula.expr import INT_RANGE
from tensorscript.dialects.formula.index import factors_of, opaque, terms_of
from tensorscript.dialects.formula.ops import MATH_FUNCTIONS
from tensorscript.dialects.operators.core import Raise, Tensor, require, stage
from tensorscript.dialects.operators.torch.arithmetic import float_floor_division, float_remainder
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.values import Text, Value, is_integer, is_number, kind_of
from tensorscript.passes.specialize.builtins.general import has_method
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe
from tensorscript.passes.specialize.core.registry import builtin, fold
from tensorscript.passes.specialize.language import objects

OVERFLOW = "the result does not fit in the 64 bits of a compiled int"
_COMPLEX_POWER = "a negative number to a fractional power is complex, which is not supported"
DEEPEST_FORMULA = 40


def _fits(value: Expr) -> bool:
    return INT_RANGE[0] <= value.low and value.high <= INT_RANGE[1]


def as_number(value: Operand, dtype: Any) -> Expr:
    require(not isinstance(value, int) or dtype is FLOAT64 or _fits(as_expr(value, INDEX)), OVERFLOW, "OverflowError")
    return cast(fold(float, value) if dtype is FLOAT64 and isinstance(value, int) else value, dtype)


def _checked(name: str, a: Expr, b: Expr) -> Expr:
    result = apply(Op(name), a, b)
    if _fits(result):
        return result
    require(~apply(Op(f"{name}_overflows"), a, b), OVERFLOW, "OverflowError")
    # Products of sizes stay open to algebra; for other ints a reordered sum might overflow.
    of_sizes = all(factor.low >= 0 for monomial in terms_of(result) for factor in factors_of(monomial))
    return result if of_sizes and len(terms_of(result)) == 1 else opaque(result)


def _integer_power(a: Expr, b: Expr) -> Expr:
    if b.op is Op.CONST and 0 <= b.data <= 4:
        result = as_expr(1)
        for _ in range(b.data):
            result = _checked("mul", result, a)
        return result
    if b < 0:
        return _float_operation("pow", cast(a, FLOAT64), cast(b, FLOAT64))
    estimate, exact = apply(Op.POW, cast(a, FLOAT64), b), cast(apply(Op.POW, cast(a, INT64), b), INDEX)
    require(abs(estimate - cast(exact, FLOAT64)) < 2.0**62, OVERFLOW, "OverflowError")
    return exact


def _integer_operation(name: str, a: Expr, b: Expr) -> Expr:
    match name:
        case "add" | "sub" | "mul":
            return _checked(name, a, b)
        case "floordiv" | "mod":
            require(b != 0, "integer division or modulo by zero", "ZeroDivisionError")
            if name == "floordiv":
                require((a != INT_RANGE[0]) | (b != -1), OVERFLOW, "OverflowError")
            return opaque(apply(Op(name), a, b)) if not _fits(apply(Op(name), a, b)) else apply(Op(name), a, b)
        case "pow":
            return _integer_power(a, b)
        case "lshift" | "rshift":
            require(b >= 0, "negative shift count", "ValueError")
            count = minimum(b, 63)
            if name == "rshift":
                return a >> count
            require((a == 0) | ((b < 64) & ((a << count) >> count == a)), OVERFLOW, "OverflowError")
            return a << count
    return apply(Op(name), a, b)


def refuse_nan(values: Sequence[Value], action: str) -> None:
    """Where all of these are NaN, Python's result depends on which objects they are, or on its algorithm."""
    if all(kind_of(value) == "float" for value in values):
        require(any_of(value == value for value in values), f"compiled code cannot {action}", REFUSAL)


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def _float_operation(name: str, a: Expr, b: Expr) -> Expr:
    if name in ("truediv", "floordiv", "mod"):
        require(b != 0, "division by zero", "ZeroDivisionError")
        if name == "mod":
            return select(float_remainder(a, b) == 0, apply(Op.COPYSIGN, 0.0, b), float_remainder(a, b))
        return a / b if name == "truediv" else float_floor_division(a, b)
    if name != "pow":
        return apply(Op(name), a, b)
    require((a != 0) | ~(b < 0) | (b == -math.inf), "0.0 cannot be raised to a negative power", "ZeroDivisionError")
    is_real = ~(a < 0) | ~is_finite(a) | ~is_finite(b) | (apply(Op.FLOOR, b) == b)
    require(is_real, _COMPLEX_POWER, REFUSAL)
    result = stage().evaluate(apply(Op.POW, a, b))
    require(is_finite(result) | ~is_finite(a) | ~is_finite(b), "Numerical result out of range", "OverflowError")
    return result


def _settled(value: Expr) -> Value:
    return plain(stage().evaluate(value) if value.depth > DEEPEST_FORMULA else value)


def arithmetic(name: str, a: Operand, b: Operand) -> Value:
    """A binary operator on two numbers."""
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        is_huge = name in ("pow", "lshift") and isinstance(a, int) and isinstance(b, int) and b > 4096 and abs(a) > 1
        require(not is_huge, OVERFLOW, "OverflowError")
        result = fold(getattr(operator, f"__{name}__"), a, b)
        require(not isinstance(result, complex), _COMPLEX_POWER, REFUSAL)
        return result
    is_bitwise = name in ("and", "or", "xor", "lshift", "rshift")
    if name == "matmul" or (is_bitwise and not (is_integer(a) and is_integer(b))):
        raise Raise("TypeError", f"unsupported operand type(s) for {name}: '{kind_of(a)}' and '{kind_of(b)}'")
    if name in ("and", "or", "xor") and kind_of(a) == kind_of(b) == "bool":
        return _settled(apply(Op(name), a, b))
    if is_integer(a) and is_integer(b) and name != "truediv":
        return _settled(_integer_operation(name, as_number(a, INDEX), as_number(b, INDEX)))
    return _settled(_float_operation(name, as_number(a, FLOAT64), as_number(b, FLOAT64)))


def _is_exact_as_float(number: Operand) -> bool:
    if not is_integer(number) or kind_of(number) == "bool":
        return True
    low, high = (number.low, number.high) if isinstance(number, Expr) else (number, number)
    return bool(low >= -LARGEST_EXACT_INT and high <= LARGEST_EXACT_INT)


def binary(m: Machine, name: str, a: Operand, b: Operand) -> Value:
    """As `arithmetic`, but ints that no float holds are divided without being rounded first."""
    is_dynamic_ratio = name == "truediv" and is_integer(a) and is_integer(b) and Expr in (type(a), type(b))
    if not is_dynamic_ratio or (_is_exact_as_float(a) and _is_exact_as_float(b)):
        return arithmetic(name, a, b)
    dividend, divisor = as_number(a, INDEX), as_number(b, INDEX)
    require(divisor != 0, "division by zero", "ZeroDivisionError")
    return symbol(m.runtime(Routine.NUMERALS_DIVIDE, m.numbers(dividend, divisor)), FLOAT64)


def compare(name: str, a: Operand, b: Operand) -> Value:
    """A comparison of two numbers. As in Python, an int is not rounded to be compared with a float."""
    holds = getattr(operator, name)
    if is_integer(a) == is_integer(b) or Expr not in (type(a), type(b)):
        return plain(fold(holds, a, b))
    whole, real = (a, b) if is_integer(a) else (b, a)
    if _is_exact_as_float(whole) or (isinstance(real, float) and abs(real) < LARGEST_EXACT_INT):
        return plain(holds(a, b))
    # Rounding keeps the order, except that it can make a tie. The float is then a whole number.
    rounded = as_number(whole, FLOAT64)
    if isinstance(whole, Expr):
        is_beyond = rounded >= INT_LIMIT
        excess = select(is_beyond, -1.0, cast(whole - cast(select(is_beyond, 0.0, rounded), INDEX), FLOAT64))
    else:
        excess = as_expr(float(whole - int(float(whole))))
    is_tie = rounded == real
    left, right = select(is_tie, excess, rounded), select(is_tie, 0.0, real)
    return plain(holds(left, right) if is_integer(a) else holds(right, left))


def unary(name: str, value: Operand) -> Value:
    if not isinstance(value, Expr):
        return fold(getattr(operator, name), value)
    if name == "invert" and not is_integer(value):
        raise Raise("TypeError", "bad operand type for unary ~: 'float'")
    number = cast(value, INDEX) if value.dtype is BOOL else value
    if number.dtype is INDEX and name in ("neg", "abs"):
        require(number != INT_RANGE[0], OVERFLOW, "OverflowError")
    result = number if name == "pos" else apply(Op({"invert": "not"}.get(name, name)), number)
    return plain(result if result.dtype is not INDEX or _fits(result) else opaque(result))


def scalar(m: Machine, value: Value, *methods: str) -> Value:
    """A number from a number, a tensor of one element, or an object that has one of these methods."""
    value = narrow(m, value)
    if isinstance(value, Tensor):
        error = "ValueError" if value.flavor == "torch" else "TypeError"
        require(value.count == 1, "only one element tensors can be converted to Python scalars", error)
        return tensors.call_operator(m, "item", [value], {})
    for name in methods:
        if has_method(m, value, name):
            return calls.call_method(m, value, name)
    info = objects.class_of(m, value)
    if info is not None and info.is_enum and "builtins:int" in info.lineage:
        return objects.get_field(m, value, "value")
    return value


def real(m: Machine, value: Value) -> Operand:
    number = scalar(m, value, "__float__", "__index__")
    if not is_number(number):
        raise Raise("TypeError", f"must be real number, not {objects.type_name(m, number)}")
    return number  # type: ignore[no-any-return]


@builtin("operator.index")
def index(m: Machine, value: Value) -> Any:
    number = scalar(m, value, "__index__")
    if not is_integer(number):
        raise Raise("TypeError", f"'{objects.type_name(m, number)}' object cannot be interpreted as an integer")
    return plain(cast(number, INDEX)) if isinstance(number, Expr) else int(number)


def _to_integer(number: Operand, rounding: str) -> Value:
    if not isinstance(number, Expr):
        return fold({"roundeven": round}.get(rounding) or getattr(math, rounding), number)
    if is_integer(number):
        return cast(number, INDEX)
    require(number == number, "cannot convert float NaN to integer", "ValueError")
    require(
        (number >= -(2.0**63)) & (number < 2.0**63), "cannot convert this float to a 64-bit integer", "OverflowError"
    )
    return _settled(cast(apply(Op(rounding), number), INDEX))


@builtin("int")
def int_(m: Machine, value: Value = 0, base: Value = 10) -> Value:
    number = scalar(m, value, "__int__", "__index__")
    if isinstance(number, str):
        return fold(int, number, observe(m, base))
    if isinstance(number, Text):
        return call_builtin(m, "str.to_int", [number, base], {})
    return _to_integer(real(m, number), "trunc")


@builtin("float")
def float_(m: Machine, value: Value = 0.0) -> Value:
    number = scalar(m, value, "__float__")
    if isinstance(number, Text):
        return call_builtin(m, "str.to_float", [number], {})
    return (
        cast(number, FLOAT64)
        if isinstance(number, Expr)
        else fold(float, number if isinstance(number, str) else real(m, number))
    )


def _round_integer(number: Operand, digits: int) -> Value:
    """Halves go to the even multiple."""
    if digits >= 0:
        return number
    unit = 10 ** min(-digits, 19)
    quotient, remainder = arithmetic("floordiv", number, unit), arithmetic("mod", number, unit)
    rounds_up = remainder + quotient % 2 > unit // 2
    return arithmetic("mul", arithmetic("add", quotient, rounds_up), unit)


@builtin("int.bit_length", "bool.bit_length")
def bit_length(m: Machine, number: Value) -> Value:
    if not isinstance(number, Expr):
        return number.bit_length()
    return symbol(m.runtime(Routine.NUMERALS_BIT_LENGTH, m.numbers(index(m, number))), INDEX, (0, 64))


@builtin("float.is_integer", *(("int.is_integer", "bool.is_integer") if hasattr(int, "is_integer") else ()))
def has_no_fraction(m: Machine, number: Value) -> Value:
    if is_integer(number):
        return True
    if not isinstance(number, Expr):
        return number.is_integer()
    return is_finite(number) & (apply(Op.FLOOR, number) == number)


@builtin("round")
def round_(m: Machine, number: Value, ndigits: Value = None) -> Value:
    number, digits = narrow(m, number), narrow(m, ndigits)
    if has_method(m, number, "__round__"):
        return calls.call_method(m, number, "__round__", [] if digits is None else [digits])
    if digits is not None and isinstance(number, Tensor) and number.flavor == "numpy_scalar":
        return tensors.call_operator(m, "numpy.round", [number, digits], {})
    value = real(m, number)
    if digits is None:
        return _to_integer(value, "roundeven")
    if not isinstance(value, Expr) and not isinstance(digits, Expr):
        return fold(round, value, digits)
    if is_integer(value):
        return _round_integer(index(m, value), observe(m, index(m, digits)))
    return stage().routine(Routine.NUMERALS_ROUND, value, index(m, digits))


@builtin("divmod")
def divmod_(m: Machine, a: Value, b: Value) -> tuple[Value, Value]:
    return call_builtin(m, "floordiv", [a, b], {}), call_builtin(m, "mod", [a, b], {})


def _math(name: str, dynamic: Callable[..., Operand]) -> None:
    @builtin(f"math.{name}")
    def function(m: Machine, *arguments: Value) -> Value:
        numbers = [real(m, argument) for argument in arguments]
        if not any(isinstance(number, Expr) for number in numbers):
            return fold(getattr(math, name), *numbers)
        return plain(dynamic(*numbers))


def _c_function(name: str, *numbers: Operand) -> Expr:
    """As Python wraps C: NaN or infinity from ordinary operands is an error."""
    operands = [as_number(number, FLOAT64) for number in numbers]
    if name == "log" and len(operands) == 2:
        return _float_operation("truediv", *[_c_function("log", operand) for operand in operands])
    if name == "hypot" and len(operands) != 2:
        return _c_function(name, _c_function(name, *operands[:-1]) if len(operands) > 2 else 0.0, operands[-1])
    if name == "pow":
        require((operands[0] != 0) | ~(operands[1] < 0) | ~is_finite(operands[1]), "math domain error", "ValueError")
    result = stage().evaluate(apply(Op({"fabs": "abs", "gamma": "tgamma", "fmod": "rem"}.get(name, name)), *operands))
    require(
        (result == result) | (operands[0] != operands[0]) | (operands[-1] != operands[-1]),
        "math domain error",
        "ValueError",
    )
    is_range = name in ("exp", "exp2", "expm1", "sinh", "cosh", "pow", "hypot")
    message, error = ("math range error", "OverflowError") if is_range else ("math domain error", "ValueError")
    require(is_finite(result) | ~is_finite(operands[0]) | ~is_finite(operands[-1]), message, error)
    return result


for _name in (*MATH_FUNCTIONS, "fabs", "gamma", "fmod"):
    if _name in ("floor", "ceil", "trunc"):
        _math(_name, lambda x, rounding=_name: _to_integer(x, rounding))
    elif hasattr(math, _name):
        _math(_name, lambda *numbers, name=_name: _c_function(name, *numbers))
_math("isnan", lambda x: x != x)
_math("isinf", lambda x: abs(cast(x, FLOAT64)) == math.inf)
_math("isfinite", lambda x: is_finite(cast(x, FLOAT64)))
_math("degrees", lambda x: cast(x, FLOAT64) * (180 / math.pi))
_math("radians", lambda x: cast(x, FLOAT64) * (math.pi / 180))
