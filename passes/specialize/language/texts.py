"""Putting strings together, as the builtins and the messages of errors do."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr, Operand
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize.abstract.values import String, Text, expect_string
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine


def concatenate(m: Machine, parts: Sequence[String]) -> String:
    result: String = ""
    for part in parts:
        if isinstance(result, str) and isinstance(part, str):
            result += part
        elif result == "":
            result = part
        elif part != "":
            left, right = _sources(result), _sources(part)
            joined = m.runtime(Routine.STRINGS_CONCATENATE, (boxing.lower(m, result), boxing.lower(m, part)))
            result = Text(joined, None if left is None or right is None else left | right)
    return result


def _sources(text: String) -> frozenset[Expr] | None:
    return frozenset() if isinstance(text, str) else text.free


def choose_text(
    m: Machine, condition: Operand, if_true: Callable[[], String], if_false: Callable[[], String]
) -> String:
    return expect_string(m.branch(condition, if_true, if_false))


def number_text(m: Machine, number: Expr) -> String:
    if number.dtype is BOOL:
        return choose_text(m, number, lambda: "True", lambda: "False")
    function = Routine.NUMERALS_FROM_FLOAT if number.dtype.is_floating_point else Routine.NUMERALS_FROM_INT
    return Text(m.runtime(function, m.numbers(number)), number.free)
