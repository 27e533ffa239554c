"""The functions of `math` that C has too. The others are stand-ins."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tensorscript.dialects.dtypes import FLOAT64
from tensorscript.dialects.formula import Expr, Op, Operand, apply, cast, plain
from tensorscript.dialects.formula.ops import MATH_FUNCTIONS
from tensorscript.dialects.operators.core import require, stage
from tensorscript.passes.specialize.abstract.values import Value, expect_number
from tensorscript.passes.specialize.builtins import numbers
from tensorscript.passes.specialize.builtins.numbers import is_finite
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.registry import builtin, fold


def _math(name: str, dynamic: Callable[..., Operand]) -> None:
    @builtin(f"math.{name}")
    def function(m: Machine, *arguments: Value) -> Value:
        operands = [numbers.real(m, argument) for argument in arguments]
        if not any(isinstance(number, Expr) for number in operands):
            return expect_number(fold(getattr(math, name), *operands))
        return plain(dynamic(*operands))


def _c_function(name: str, *arguments: Operand) -> Expr:
    """As Python wraps C: NaN or infinity from ordinary operands is an error."""
    operands = [numbers.as_number(number, FLOAT64) for number in arguments]
    if name == "log" and len(operands) == 2:
        return numbers.float_operation("truediv", *[_c_function("log", operand) for operand in operands])
    if name == "hypot" and len(operands) != 2:
        return _c_function(name, _c_function(name, *operands[:-1]) if len(operands) > 2 else 0.0, operands[-1])
    if name == "pow":
        require((operands[0] != 0) | ~(operands[1] < 0) | ~is_finite(operands[1]), "math domain error", "ValueError")
    if name in ("gamma", "lgamma"):
        is_pole = (operands[0] <= 0) & (apply(Op.FLOOR, operands[0]) == operands[0]) & is_finite(operands[0])
        require(~is_pole, "math domain error", "ValueError")
    result = stage().evaluate(apply(Op({"fabs": "abs", "gamma": "tgamma", "fmod": "rem"}.get(name, name)), *operands))
    require(
        (result == result) | (operands[0] != operands[0]) | (operands[-1] != operands[-1]),
        "math domain error",
        "ValueError",
    )
    is_range = name in ("exp", "exp2", "expm1", "sinh", "cosh", "pow", "hypot", "gamma", "lgamma")
    message, error = ("math range error", "OverflowError") if is_range else ("math domain error", "ValueError")
    require(is_finite(result) | ~is_finite(operands[0]) | ~is_finite(operands[-1]), message, error)
    return result


for _name in (*MATH_FUNCTIONS, "fabs", "gamma", "fmod"):
    if _name in ("floor", "ceil", "trunc"):
        _math(_name, partial(numbers.to_integer, rounding=_name))
    elif hasattr(math, _name):
        _math(_name, partial(_c_function, _name))
_math("isnan", lambda x: x != x)
_math("isinf", lambda x: abs(cast(x, FLOAT64)) == math.inf)
_math("isfinite", lambda x: is_finite(cast(x, FLOAT64)))
_math("degrees", lambda x: cast(x, FLOAT64) * (180 / math.pi))
_math("radians", lambda x: cast(x, FLOAT64) * (math.pi / 180))
