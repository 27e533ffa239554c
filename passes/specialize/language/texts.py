"""Putting strings together, as the builtins and the messages of errors do."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize.abstract.values import Text, Value
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine


def concatenate(m: Machine, parts: Sequence[Value]) -> str | Text:
    result: str | Text = ""
    for part in parts:
        if isinstance(result, str) and isinstance(part, str):
            result += part
        elif result == "" or part == "":
            result = part if result == "" else result
        else:
            sources: list[Value] = [getattr(side, "free", frozenset()) for side in (result, part)]
            joined = m.runtime(Routine.STRINGS_CONCATENATE, (boxing.lower(m, result), boxing.lower(m, part)))
            result = Text(joined, None if None in sources else sources[0] | sources[1])
    return result


def number_text(m: Machine, number: Expr) -> Value:
    if number.dtype is BOOL:
        return m.branch(number, lambda: "True", lambda: "False")
    function = Routine.NUMERALS_FROM_FLOAT if number.dtype.is_floating_point else Routine.NUMERALS_FROM_INT
    return Text(m.runtime(function, m.numbers(number)), number.free)
