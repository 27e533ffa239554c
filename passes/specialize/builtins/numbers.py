"""Python's int, float and bool. An int has 64 bits, and raises OverflowError rather than wrap."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from tensorscript.dialects.abi import INT_LIMIT, LARGEST_EXACT_INT
from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, INT64, DType
from tensorscript.dialects.errors import REFUSAL
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Operand,
    Size,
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
from tensorscript.dialects.operators.core import Raise, Tensor, require, stage
from tensorscript.dialects.operators.torch.arithmetic import float_floor_division, float_remainder
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.values import (
    Text,
    Value,
    expect_number,
    expect_size,
    is_integer,
    is_mutable,
    is_number,
    is_numpy_scalar,
    kind_of,
)
from tensorscript.passes.specialize.builtins.general import has_method
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe, observe_int
from tensorscript.passes.specialize.core.registry import builtin, fold, run_builtin
from tensorscript.passes.specialize.language import objects

OVERFLOW = "the result does not fit in the 64 bits of a compiled int"
_COMPLEX_POWER = "a negative number to a fractional power is complex, which is not supported"
DEEPEST_FORMULA = 40
"""A deeper formula is computed on the spot, so that an unrolled loop does not make formulas ever larger."""
_UNROLLED_POWER = 4
"""Up to this exponent, a power is a product, which stays open to algebra."""
_HUGE_EXPONENT = 4096
"""Python would take long over a result that is far beyond 64 bits anyway."""
_INT_DIGITS = 19
"""Every int of 64 bits has at most so many decimal digits."""


def python_operator(name: str) -> Callable[..., Operand]:
    """Such as `operator.lt`. It works on constants and on formulas."""
    function: Callable[..., Operand] = getattr(operator, f"__{name}__")
    return function


def _fits(value: Expr) -> bool:
    return INT_RANGE[0] <= value.low and value.high <= INT_RANGE[1]


def as_number(value: Operand, dtype: DType) -> Expr:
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
    if b.op is Op.CONST and 0 <= b.data <= _UNROLLED_POWER:
        result = as_expr(1)
        for _ in range(b.data):
            result = _checked("mul", result, a)
        return result
    if b < 0:
        return float_operation("pow", cast(a, FLOAT64), cast(b, FLOAT64))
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
    floats = [value for value in values if is_number(value) and kind_of(value) == "float"]
    if len(floats) == len(values):
        require(any_of(value == value for value in floats), f"compiled code cannot {action}", REFUSAL)


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def float_operation(name: str, a: Expr, b: Expr) -> Expr:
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


def _settled(value: Expr) -> Operand:
    return plain(stage().evaluate(value) if value.depth > DEEPEST_FORMULA else value)


def arithmetic(name: str, a: Operand, b: Operand) -> Operand:
    """A binary operator on two numbers."""
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        is_huge = (
            name in ("pow", "lshift")
            and isinstance(a, int)
            and isinstance(b, int)
            and b > _HUGE_EXPONENT
            and abs(a) > 1
        )
        require(not is_huge, OVERFLOW, "OverflowError")
        result = fold(python_operator(name), a, b)
        require(not isinstance(result, complex), _COMPLEX_POWER, REFUSAL)
        return result
    is_bitwise = name in ("and", "or", "xor", "lshift", "rshift")
    if name == "matmul" or (is_bitwise and not (is_integer(a) and is_integer(b))):
        raise Raise("TypeError", f"unsupported operand type(s) for {name}: '{kind_of(a)}' and '{kind_of(b)}'")
    if name in ("and", "or", "xor") and kind_of(a) == kind_of(b) == "bool":
        return _settled(apply(Op(name), a, b))
    if is_integer(a) and is_integer(b) and name != "truediv":
        return _settled(_integer_operation(name, as_number(a, INDEX), as_number(b, INDEX)))
    return _settled(float_operation(name, as_number(a, FLOAT64), as_number(b, FLOAT64)))


def _is_exact_as_float(number: Operand) -> bool:
    if not is_integer(number) or kind_of(number) == "bool":
        return True
    low, high = (number.low, number.high) if isinstance(number, Expr) else (number, number)
    return bool(low >= -LARGEST_EXACT_INT and high <= LARGEST_EXACT_INT)


def binary(m: Machine, name: str, a: Operand, b: Operand) -> Operand:
    """As `arithmetic`, but ints that no float holds are divided without being rounded first."""
    is_dynamic_ratio = name == "truediv" and is_integer(a) and is_integer(b) and Expr in (type(a), type(b))
    if not is_dynamic_ratio or (_is_exact_as_float(a) and _is_exact_as_float(b)):
        return arithmetic(name, a, b)
    dividend, divisor = as_number(a, INDEX), as_number(b, INDEX)
    require(divisor != 0, "division by zero", "ZeroDivisionError")
    return symbol(m.runtime(Routine.NUMERALS_DIVIDE, m.numbers(dividend, divisor)), FLOAT64)


def compare(name: str, a: Operand, b: Operand) -> Operand:
    """A comparison of two numbers. As in Python, an int is not rounded to be compared with a float."""
    holds = python_operator(name)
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


def unary(name: str, value: Operand) -> Operand:
    if not isinstance(value, Expr):
        return fold(python_operator(name), value)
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
    if (
        is_mutable(value, "object")
        and objects.is_enum_member(m, value)
        and "builtins:int" in m.program.lineage(value.cls)
    ):
        return objects.get_field(m, value, "value")
    return value


def real(m: Machine, value: Value) -> Operand:
    number = scalar(m, value, "__float__", "__index__")
    if not is_number(number):
        raise Raise("TypeError", f"must be real number, not {objects.type_name(m, number)}")
    return number


@builtin("operator.index")
def index(m: Machine, value: Value) -> Size:
    number = scalar(m, value, "__index__")
    if not is_integer(number):
        raise Raise("TypeError", f"'{objects.type_name(m, number)}' object cannot be interpreted as an integer")
    return plain(cast(number, INDEX)) if isinstance(number, Expr) else int(number)


def to_integer(number: Operand, rounding: str) -> Size:
    if not isinstance(number, Expr):
        function: Callable[[float], int] = round if rounding == "roundeven" else getattr(math, rounding)
        return fold(function, number)
    if is_integer(number):
        return cast(number, INDEX)
    require(number == number, "cannot convert float NaN to integer", "ValueError")
    require(
        (number >= -(2.0**63)) & (number < 2.0**63), "cannot convert this float to a 64-bit integer", "OverflowError"
    )
    return expect_size(_settled(cast(apply(Op(rounding), number), INDEX)))


@builtin("int")
def int_(m: Machine, value: Value = 0, base: Value = 10) -> Size:
    number = scalar(m, value, "__int__", "__index__")
    if isinstance(number, str):
        return fold(int, number, observe(m, base))
    if isinstance(number, Text):
        return expect_size(run_builtin(m, "str.to_int", number, base))
    return to_integer(real(m, number), "trunc")


@builtin("float")
def float_(m: Machine, value: Value = 0.0) -> Operand:
    number = scalar(m, value, "__float__")
    if isinstance(number, Text):
        return expect_number(run_builtin(m, "str.to_float", number))
    if isinstance(number, Expr):
        return cast(number, FLOAT64)
    return fold(float, number if isinstance(number, str) else real(m, number))


def _round_integer(number: Operand, digits: int) -> Operand:
    """Halves go to the even multiple."""
    if digits >= 0:
        return number
    unit = 10 ** min(-digits, _INT_DIGITS)
    quotient, remainder = arithmetic("floordiv", number, unit), arithmetic("mod", number, unit)
    rounds_up = remainder + quotient % 2 > unit // 2
    return arithmetic("mul", arithmetic("add", quotient, rounds_up), unit)


@builtin("int.bit_length", "bool.bit_length")
def bit_length(m: Machine, number: Size) -> Operand:
    if not isinstance(number, Expr):
        return number.bit_length()
    return symbol(m.runtime(Routine.NUMERALS_BIT_LENGTH, m.numbers(index(m, number))), INDEX, (0, 64))


@builtin("float.is_integer", *(("int.is_integer", "bool.is_integer") if hasattr(int, "is_integer") else ()))
def has_no_fraction(m: Machine, number: Operand) -> Operand:
    if is_integer(number):
        return True
    if not isinstance(number, Expr):
        return float(number).is_integer()
    return is_finite(number) & (apply(Op.FLOOR, number) == number)


@builtin("round")
def round_(m: Machine, number: Value, ndigits: Value = None) -> Value:
    number, digits = narrow(m, number), narrow(m, ndigits)
    if has_method(m, number, "__round__"):
        return calls.call_method(m, number, "__round__", [] if digits is None else [digits])
    if digits is not None and is_numpy_scalar(number):
        return tensors.call_operator(m, "numpy.round", [number, digits], {})
    value = real(m, number)
    if digits is None:
        return to_integer(value, "roundeven")
    if not isinstance(value, Expr) and not isinstance(digits, Expr):
        return expect_number(fold(round, value, digits))
    if is_integer(value):
        return _round_integer(index(m, value), observe_int(m, index(m, digits)))
    return stage().routine(Routine.NUMERALS_ROUND, value, index(m, digits))


@builtin("divmod")
def divmod_(m: Machine, a: Value, b: Value) -> tuple[Value, Value]:
    return call_builtin(m, "floordiv", [a, b], {}), call_builtin(m, "mod", [a, b], {})
