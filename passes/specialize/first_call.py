"""One program for a first call that sets some state, and for the calls that find it set.

    def forward(self, x):
        if self.table is None:          # the span of `table`
            self.table = make_table()   #
        return self.body(x) + self.table

A first run of the evaluator shows that `table` becomes a tensor, and of which type: that is the *forecast*. A second
run evaluates the *span* of the code that cares twice, once for each state, under a branch on the slot `IS_FIRST`. On
both sides all is known that two programs would know. Where they meet, `table` is a tensor of one type, so the rest of
the program exists once. Containers and objects would have to enter the runtime there, so their span covers all uses.

The caller makes two variants of the program. That of the later state has no output for `table`, so it is pure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, module, prim, rt
from tensorscript.dialects.interface import Anticipated, Interface
from tensorscript.dialects.ir.builder import create
from tensorscript.dialects.routines import EFFECTS
from tensorscript.dialects.terms import Container, Input, Ref, subterms
from tensorscript.passes.specialize.abstract.program import Program
from tensorscript.passes.specialize.abstract.values import Heap, Mutable, Object, Record, Value, expect_tuple, is_static
from tensorscript.passes.specialize.core import inputs
from tensorscript.passes.specialize.core.machine import Frame, Machine
from tensorscript.passes.specialize.core.session import (
    Anticipation,
    AttributeKey,
    CannotAnticipate,
    Forecast,
    Session,
    attribute_slot,
)
from tensorscript.passes.specialize.forecast import most_repeated

Runner: TypeAlias = Callable[[Operation], None]
"""Evaluates one operation."""


def is_simple(session: Session) -> bool:
    """Whether the main function alone deals with the state."""
    return not (
        session.sharing.calls_python
        or session.sharing.boundary.in_torch
        or session.sharing.spilled
        or session.recursive
        or session.autograd.keeps_grads
    )


def add_objects(program: Program, forecast: Forecast) -> None:
    """To later calls, the objects that the first one makes are instances like any other."""
    for name, (cls, state) in forecast.objects.items():
        program.symbols[name] = create(module.InstanceOp, sym=Ref(name), cls=cls, state=tuple(state.items()))


def _has_effect(op: Operation) -> bool:
    if isinstance(op, aten.WriteOp):
        return isinstance(aten.family_of(op.operands[0]).owner, rt.InputOp)
    return isinstance(op, rt.CallOp) and op.routine in EFFECTS


def _used_after(span: Sequence[Operation]) -> list[SSAValue]:
    inside = {inner for op in span for inner in op.walk()}
    return [result for op in span for result in op.results if any(use.operation not in inside for use in result.uses)]


def _mutables_in(m: Machine, values: Iterable[Value]) -> set[Mutable]:
    """The containers and objects that these values are or hold, as far as that is known. Instances do not count."""
    found, pending = set[Mutable](), list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, tuple | Record):
            pending += value if isinstance(value, tuple) else value.items
        elif isinstance(value, Object | Heap) and not is_static(value) and value not in found:
            found.add(value)
            contents = m.contents(value) or ()
            pending += contents.values() if isinstance(contents, dict) else contents
    return found


def _extend(m: Machine, frame: Frame, span: list[Operation], keys: Iterable[AttributeKey], run: Runner) -> None:
    """Go on for as long as a variable that is still used holds a container or an object of these attributes."""
    state = _mutables_in(
        m, [inputs.assigned_to(m, inputs.instance_named(m, holder)).get(name) for holder, name in keys]
    )
    while state and state & _mutables_in(m, [frame.values[result] for result in _used_after(span)]):
        if (op := span[-1].next_op) is None or isinstance(op, prim.YieldOp):
            return
        span.append(op)
        run(op)


def _run_span(m: Machine, anticipation: Anticipation, frame: Frame, span: list[Operation], run: Runner) -> None:
    unmerged = anticipation.forecast.unmerged
    anticipation.used.clear()

    def in_one_state() -> Value:
        is_first, start = m.decide(inputs.is_first(m)), len(m.builder.log)
        try:
            for op in span:
                run(op)
            if is_first:
                _extend(m, frame, span, unmerged & anticipation.used, run)
        finally:
            # Effects are declared for the whole program, so later calls would take a lock for them.
            if is_first and any(map(_has_effect, m.builder.log[start:])):
                raise CannotAnticipate
        for holder, name in unmerged & anticipation.used:
            instance = inputs.instance_named(m, holder)
            m.store(instance, {key: value for key, value in inputs.assigned_to(m, instance).items() if key != name})
        return tuple([frame.values[result] for result in _used_after(span)])

    try:
        merged = expect_tuple(m.attempt(in_one_state))
        frame.values.update(zip(_used_after(span), merged, strict=True))
    finally:
        anticipation.retired |= unmerged & anticipation.used


def outside_spans(m: Machine, frame: Frame, ops: Iterator[Operation], run: Runner) -> Iterator[Operation]:
    """The operations of a block, except those of its spans. Each of those is evaluated here, by `run`, in its turn."""
    anticipation = m.session.anticipation
    assert anticipation is not None
    for op in ops:
        if (last := anticipation.forecast.spans.get(op)) is None or m.known(inputs.is_first(m)) is not None:
            yield op
            continue
        span = [op]
        while span[-1] is not last:
            span.append(next(ops))
        planned = len(span)
        _run_span(m, anticipation, frame, span, run)
        for _ in span[planned:]:
            next(ops)


def _has_open_sizes(m: Machine) -> bool:
    return any(isinstance(op, aten.NewTensorOp) and None in op.results[0].type.data.shape for op in m.builder.log)  # type: ignore[attr-defined]


def _writes_after_merge(m: Machine) -> bool:
    """Such a write is taken to reach any input that has come through a branch."""
    targets = (aten.family_of(op.operands[0]).owner for op in m.builder.log if isinstance(op, aten.WriteOp))
    return any(not isinstance(target, aten.NewTensorOp | rt.InputOp) for target in targets)


def require_no_worse(both: Machine, single: Machine, forecast: Forecast) -> None:
    """The code for both states must serve later calls as well as code of their own would."""
    fields = [term for _, state in forecast.objects.values() for term in state.values()]
    parts = list(subterms((*forecast.later.values(), *fields)))
    own_names = {*forecast.objects, *(part.name for part in parts if isinstance(part, Container))}
    is_open = any(
        isinstance(part, Input) and (part.sizes or not isinstance(part.type, aten.TensorType)) for part in parts
    )
    emitted = len(single.builder.log)
    if (
        not is_simple(both.session)
        or any(output.holder in own_names for output in both.boundary.outputs.values())
        or any((holder, "__dict__") in both.boundary.reads for holder, _ in forecast.later)
        or both.inputs.replaced
        or len(both.builder.log) > emitted + 2 * most_repeated(emitted)
        or (_has_open_sizes(both) and not is_open and not _has_open_sizes(single))
        or (_writes_after_merge(both) and not _writes_after_merge(single))
    ):
        raise CannotAnticipate


def declared(interface: Interface, anticipation: Anticipation) -> Interface:
    """The interface, with what the caller must know of the later state."""
    forecast, anticipated = anticipation.forecast, []
    for name, (cls, state) in forecast.objects.items():
        anticipated += [Anticipated(name, field, term) for field, term in {"__class__": cls, **state}.items()]
    anticipated += [Anticipated(*key, term) for key, term in forecast.later.items()]
    assigned = [attribute_slot(*member) for member in interface.assigned]
    first_outputs = tuple(slot for slot in assigned if slot not in anticipation.later_outputs)
    return replace(interface, anticipated=tuple(anticipated), first_outputs=first_outputs)
