"""The guards of a trace. `tensorscript.tracing` is the other side."""

from __future__ import annotations

from tensorscript.dialects import rt
from tensorscript.dialects.formula import Operand
from tensorscript.dialects.operators.core import Raise
from tensorscript.passes.specialize.abstract.values import Value
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.registry import builtin


@builtin("expect_as_traced")
def expect_as_traced(m: Machine, condition: Operand, reason: str, request: Value) -> None:
    """A call that fails the guard is undone. `request` is what Python needs to trace it."""
    if m.decide(condition):
        return
    message = f"the trace does not cover this call: {reason}{m.whereabouts()}"
    m.builder.op(rt.AssumeOp, (*m.numbers(False), boxing.box(m, (message, request))), site=rt.UNTRACED)
    raise Raise("RuntimeError", "the call has failed a guard")
