"""Calling a function that is left to Python, or an operator that is left to torch.

`jit.callbacks` is the other side.
"""

from __future__ import annotations

from functools import partial
from typing import TypeGuard

from tensorscript.dialects import abi, rt
from tensorscript.dialects.interface import options_of
from tensorscript.dialects.operators import in_torch
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Builtin, Opaque, Token
from tensorscript.passes.specialize import autograd, calls, tensors
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import Mutable, Object, Record, Value, expect_tuple, is_mutable
from tensorscript.passes.specialize.builtins.identity import is_
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.core.session import AttributeKey

DEEPEST_COPY = 8
"""Containers can hold themselves, so copying has to stop somewhere."""
_CONTIGUOUS = Token("memory_format", "contiguous_format")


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


def _expected(m: Machine, value: Value, kind: in_torch.Kind) -> Value:
    """A result with the type that its fake kernel gives. If that is wrong, the call is deoptimized."""
    if kind is None:
        return value
    if isinstance(kind, in_torch.TensorKind):
        tensor = m.attempt(lambda: narrow(m, value, abi.tensor_tag(kind.dtype, kind.rank, "torch")))
        if not kind.is_complex:
            return tensor
        dense = m.attempt(partial(tensors.call_operator, m, "clone", [tensor], {"memory_format": _CONTIGUOUS}))
        return m.attempt(partial(tensors.call_operator, m, "view_as_complex", [dense], {}))
    parts = narrow(m, value, types.TupleType(None, (types.ANYTHING,) * len(kind.items)).tag)
    if type(parts) is not tuple or len(parts) != len(kind.items):
        return parts
    items = tuple(map(partial(_expected, m), parts, kind.items))
    return items if kind.cls is None else Record(kind.cls, items)


@builtin("call_torch")
def call_torch(m: Machine, missing: Value, arguments: Value, keywords: Value) -> Value:
    """Call an operator that has no definition. `keywords` are pairs."""
    assert isinstance(missing, Opaque)
    given = [narrow(m, each) for each in expect_tuple(arguments)]
    named = {str(name): narrow(m, value) for name, value in map(expect_tuple, expect_tuple(keywords))}
    found = in_torch.find(missing.operator) if options_of(m.program.source).calls_torch else None
    if found is None or "out" in named or m.rule_starts or m.session.autograd.keeps_grads:
        raise Unsupported.of(missing)
    # torch changes copies, so that each write is one of the program's own, which can be undone and differentiated.
    keys = found.written(len(given), list(named))
    targets = {key: each for key in keys if (each := given[key] if isinstance(key, int) else named[key]) is not None}
    if not all(isinstance(target, Tensor) for target in targets.values()):
        raise Unsupported(f"{missing.description}, and it changes an argument that is not a single real tensor")
    kinds = found.result_kinds(
        [tensors.export(m, each) for each in given], {name: tensors.export(m, each) for name, each in named.items()}
    )
    m.sharing.boundary.in_torch[found.name] = None
    autograd.start_tracking(m)
    operands: Value = (tuple(targets), in_torch.complex_places(kinds), *[_copied(m, each) for each in given])
    question = (Token(in_torch.TOKEN, found.name), operands, _copied(m, m.new_dict(named.items())), (), (), ())
    answer = m.runtime(
        Routine.CALLS_CALL_PYTHON, (boxing.box(m, (*question, bool(m.handlers), autograd.is_grad_enabled(m))),)
    )
    result, *changed = (
        boxing.adopt(m, m.runtime(Routine.LISTS_GET, (answer, *m.numbers(position))), types.ANYTHING)
        for position in range(1 + len(targets))
    )
    for target, value in zip(targets.values(), changed):
        assert isinstance(target, Tensor)
        copy = _expected(m, value, in_torch.TensorKind(target.dtype, target.rank))
        m.attempt(partial(tensors.call_operator, m, "tensor.copy_", [target, copy], {}))
    if targets and found.gives_its_argument:
        return next(iter(targets.values()))
    return m.attempt(partial(_expected, m, result, kinds))
