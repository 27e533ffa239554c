"""Calling a function that is left to Python. `jit.callbacks` is the other side."""

from __future__ import annotations

from tensorscript.dialects import rt
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Builtin, Ref
from tensorscript.passes.specialize import autograd, calls
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import Heap, Object, Value
from tensorscript.passes.specialize.builtins import general
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.registry import builtin

SITE = "assigned by Python"
"""What is observed here are the attributes, as pairs of instance and name, that a callback has assigned."""


def _is_container(value: Value) -> bool:
    return isinstance(value, Object | Heap) and value.kind in ("list", "dict", "set")


def _copied(m: Machine, value: Value, depth: int = 8) -> Value:
    """A container crosses the border once in a call, so Python gets a new one each time."""
    value = boxing.current(m, value)
    if isinstance(value, tuple):
        return tuple([_copied(m, item, depth - 1) for item in value])
    if not _is_container(value) or depth < 0:
        return value
    contents = m.contents(value)
    if contents is None or value.kind == "set":
        return m.attempt(lambda: calls.call(m, Builtin(value.kind), [value], {}))
    if value.kind == "list":
        return m.allocate("list", _copied(m, tuple(contents), depth))
    return m.allocate("dict", {key: _copied(m, pair, depth) for key, pair in contents.items()})


def _changed_containers(m: Machine) -> tuple[tuple[str, Value], ...]:
    """The caller's containers that the code may have changed so far, by name."""
    return tuple(
        (name, value)
        for name, value in m.inputs.values.items()
        if isinstance(name, str)
        and _is_container(value)
        and (value in m.state.heap if isinstance(value, Object) else value.summary.root.is_mutated)
    )


@builtin("call_python")
def call_python(m: Machine, function: Value, arguments: Value, keywords: Value) -> Value:
    spilled = m.sharing.spilled
    assigned = sorted({key for found in m.session.observed.get(SITE, ()) for key in found})
    assigned = [key for key in assigned if key[0] in m.program.symbols]
    m.sharing.calls_python = True
    # Python's results may require grad.
    autograd.start_tracking(m)
    if missing := {*assigned, *m.sharing.written} - spilled:
        m.sharing.spill(missing)
    holders = {key: inputs.value_of(m, Ref(key[0])) for key in sorted(spilled)}
    attributes = tuple((key, inputs.read_attribute(m, holder, key[1])) for key, holder in holders.items())
    copies = _copied(m, (arguments, keywords, _changed_containers(m)))
    question = (function, *copies, attributes, tuple(assigned), bool(m.handlers), autograd.is_grad_enabled(m))
    answer = m.runtime(Routine.CALLS_CALL_PYTHON, (boxing.box(m, question),))
    unexpected, result, *values = (
        boxing.adopt(m, m.runtime(Routine.LISTS_GET, (answer, *m.numbers(position))), types.ANYTHING)
        for position in range(2 + len(assigned))
    )
    as_expected = m.numbers(general.is_(m, unexpected, None))
    m.builder.op(rt.AssumeOp, (*as_expected, boxing.box(m, unexpected)), site=SITE)
    for key, value in zip(assigned, values):
        inputs.write_attribute(m, holders[key], key[1], value)
    return result
