"""Putting strings together, as the builtins and the messages of errors do."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects import prim
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr
from tensorscript.passes.specialize import boxing
from tensorscript.passes.specialize.machine import Machine
from tensorscript.passes.specialize.values import Text, Value


def concatenate(m: Machine, parts: Sequence[Value]) -> str | Text:
    result: str | Text = ""
    for part in parts:
        if isinstance(result, str) and isinstance(part, str):
            result += part
        elif result == "" or part == "":
            result = part if result == "" else result
        else:
            sources: list[Value] = [getattr(side, "free", frozenset()) for side in (result, part)]
            joined = m.runtime("strings.concatenate", (boxing.lower(m, result), boxing.lower(m, part)), prim.STR)
            result = Text(joined, None if None in sources else sources[0] | sources[1])
    return result


def number_text(m: Machine, number: Expr) -> Value:
    if number.dtype is BOOL:
        return m.branch(number, lambda: "True", lambda: "False")
    function = "numerals.from_float" if number.dtype.is_floating_point else "numerals.from_int"
    return Text(m.runtime(function, m.numbers(number), prim.STR), number.free)
