"""Calling a function that is left to Python. `jit.callbacks` is the other side."""

from __future__ import annotations

from functools import partial
from typing import TypeGuard

from tensorscript.dialects import rt
from tensorscript.dialects.operators.core import Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Builtin
from tensorscript.passes.specialize import autograd, calls
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import Mutable, Object, Value, expect_tuple, is_mutable
from tensorscript.passes.specialize.builtins.identity import is_
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.core.session import AttributeKey

DEEPEST_COPY = 8
"""Containers can hold themselves, so copying has to stop somewhere."""


def _is_container(value: Value) -> TypeGuard[Mutable]:
    return is_mutable(value, "list", "dict", "set")


def _copied(m: Machine, value: Value, depth: int = DEEPEST_COPY) -> Value:
    """A container crosses the border once in a call, so Python gets a new one each time."""
    value = boxing.current(m, value)
    if isinstance(value, tuple):
        return tuple([_copied(m, item, depth - 1) for item in value])
    if not _is_container(value) or depth < 0:
        return value
    if value.kind == "list" and (items := m.items(value)) is not None:
        return m.allocate("list", tuple([_copied(m, item, depth - 1) for item in items]))
    if value.kind == "dict" and (entries := m.entries(value)) is not None:
        copies = {filed: (_copied(m, k, depth - 1), _copied(m, v, depth - 1)) for filed, (k, v) in entries.items()}
        return m.allocate("dict", copies)
    return m.attempt(partial(calls.call, m, Builtin(value.kind), [value], {}))


def _assigned_by_python(m: Machine) -> list[AttributeKey]:
    """The attributes that callbacks have assigned in earlier calls."""
    reports = [
        expect_tuple(report) for report in inputs.values_of(m, m.program.observed.get(rt.ASSIGNED_BY_PYTHON, ()))
    ]
    keys = {(str(holder), str(name)) for report in reports for holder, name in map(expect_tuple, report)}
    return sorted(key for key in keys if key[0] in m.program.symbols)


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
    if m.session.autograd.keeps_grads:
        raise Unsupported("a program that uses `grad` or `backward` cannot call a function that is left to Python")
    spilled = m.sharing.spilled
    assigned = _assigned_by_python(m)
    m.sharing.calls_python = True
    # Python's results may require grad.
    autograd.start_tracking(m)
    if missing := {*assigned, *m.sharing.written} - spilled:
        m.sharing.spill(missing)
    holders = {key: inputs.instance_named(m, key[0]) for key in sorted(spilled)}
    attributes = tuple((key, inputs.read_attribute(m, holder, key[1])) for key, holder in holders.items())
    copies = expect_tuple(_copied(m, (arguments, keywords, _changed_containers(m))))
    question = (function, *copies, attributes, tuple(assigned), bool(m.handlers), autograd.is_grad_enabled(m))
    answer = m.runtime(Routine.CALLS_CALL_PYTHON, (boxing.box(m, question),))
    unexpected, result, *values = (
        boxing.adopt(m, m.runtime(Routine.LISTS_GET, (answer, *m.numbers(position))), types.ANYTHING)
        for position in range(2 + len(assigned))
    )
    as_expected = m.numbers(is_(m, unexpected, None))
    m.builder.op(rt.AssumeOp, (*as_expected, boxing.box(m, unexpected)), site=rt.ASSIGNED_BY_PYTHON)
    for key, value in zip(assigned, values):
        inputs.write_attribute(m, holders[key], key[1], value)
    return result
