"""The guards of a trace. `tensorscript.tracing` is the other side."""

from __future__ import annotations

import itertools

from tensorscript.dialects import rt
from tensorscript.dialects.errors import NotTraced
from tensorscript.dialects.formula import Operand, all_of, plain
from tensorscript.dialects.interface import options_of
from tensorscript.dialects.operators.core import Raise, Unsupported
from tensorscript.passes.specialize.abstract.values import METHOD, Heap, Object, Value, expect_tuple, is_record
from tensorscript.passes.specialize.builtins.attributes import has_field
from tensorscript.passes.specialize.builtins.general import negate
from tensorscript.passes.specialize.builtins.identity import is_
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import objects


def _is_entry(m: Machine, request: Value) -> bool:
    """Whether it is the very call from Python that a trace does not cover."""
    receiver, method, _ = expect_tuple(request)
    callee = inputs.value_of(m, m.program.entry.callee.data)
    if not is_record(callee, METHOD):
        return False
    called = "forward" if callee.items[1] == "__call__" else callee.items[1]
    return callee.items[0] is receiver and bool(method == called)


@builtin("expect_as_traced")
def expect_as_traced(m: Machine, condition: Operand, reason: str, request: Value) -> None:
    """A call that fails the guard is undone. `request` is what Python needs to trace it."""
    if m.decide(condition):
        return
    message = f"the trace does not cover this call: {reason}{m.whereabouts()}"
    if options_of(m.program.source).can_trace and not m.state.forks and _is_entry(m, request):
        raise NotTraced(message)
    m.builder.op(rt.AssumeOp, (*m.numbers(False), boxing.box(m, (message, request))), site=rt.UNTRACED)
    raise Raise("RuntimeError", "the call has failed a guard")


@builtin("object.layout")
def layout(m: Machine, value: Value) -> tuple[str, tuple[str, ...]] | None:
    """The names of an object's class and fields. None for any other value."""
    value = narrow(m, value)
    if not isinstance(value, Object | Heap) or (info := objects.class_of(m, value)) is None:
        return None
    names = [name for name in sorted(objects.field_names(m, value)) if m.decide(has_field(m, value, name))]
    return info.name, tuple(names)


@builtin("object.has_order")
def has_order(m: Machine, value: Value, names: Value) -> bool:
    """Whether the fields that an object is known to have stand in this order."""
    value, wanted = narrow(m, value), expect_tuple(names)
    assert isinstance(value, Object | Heap)
    return tuple(name for name in objects.field_names(m, value) if name in wanted) == wanted


@builtin("object.assemble")
def assemble(m: Machine, cls: Value, /, **fields: Value) -> Value:
    """An instance with these fields. No code of its class runs."""
    if (info := m.program.class_info(narrow(m, cls))) is None:
        raise Unsupported("only a class that is compiled has instances")
    return m.allocate("object", fields, info.ref)


@builtin("are_distinct")
def are_distinct(m: Machine, *values: Value) -> Operand:
    return plain(all_of([negate(is_(m, one, other)) for one, other in itertools.combinations(values, 2)]))
