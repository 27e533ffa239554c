"""Where paths meet: what they agree on stays known, and the rest becomes arguments of a new block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from xdsl.dialects import cf
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects.formula import Expr, Op, const
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.passes.specialize.abstract.facts import Facts, Origin, Origins, agree
from tensorscript.passes.specialize.abstract.set_layout import laid_out, layout_of
from tensorscript.passes.specialize.abstract.types import Anything, NumberType, StaticType, Type, Union, members_of
from tensorscript.passes.specialize.abstract.values import (
    GRAD_CELL,
    Contents,
    Heap,
    Object,
    Record,
    Tagged,
    Value,
    expect_mutable,
    expect_object,
    is_number,
    is_same,
    is_static,
)
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Edge, Machine, PathEnded, State
from tensorscript.passes.specialize.core.plans import Fresh, Keep, Outline, Parts, Pass, Plan, Shape

T = TypeVar("T")
Argument = TypeVar("Argument")


def on(m: Machine, edge: Edge, action: Callable[[], T]) -> T:
    """Do something at the end of a path that waits."""
    m.resume(edge)
    result = action()
    edge.block, edge.state = m.builder.block, m.state
    return result


def _outline(value: Value) -> Outline | None:
    if isinstance(value, Record):
        return Outline("tuple", value.cls, len(value.items))
    return Outline("tuple", None, len(value)) if isinstance(value, tuple) else None


def _children(m: Machine, holder: Value, outline: Outline) -> Sequence[Value]:
    if isinstance(holder, tuple):
        return holder
    if isinstance(holder, Record):
        return holder.items
    item = expect_object(holder)
    if outline.kind == "list":
        return m.items(item) or ()
    if outline.kind != "object":
        return [part for pair in (m.entries(item) or {}).values() for part in pair]
    fields = m.fields(item) or {}
    if item.is_instance:
        return [fields[name] if name in fields else inputs.initial_attribute(m, item, name) for name in outline.names]
    return [fields.get(name, UNDEFINED) for name in outline.names]


def _assemble(outline: Outline, parts: list[Value]) -> Contents:
    """The inverse of `_children`, for the contents of an object."""
    if outline.kind == "list":
        return tuple(parts)
    if outline.kind == "object":
        return dict(zip(outline.names, parts))
    return laid_out(dict(zip(outline.keys, zip(parts[::2], parts[1::2]))), outline.layout)


class _Analysis:
    """Finds the plan for some edges. `stamp` is the time at which they diverged, or an earlier one."""

    def __init__(self, m: Machine, edges: Sequence[Edge], stamp: int) -> None:
        self.m, self.edges, self.stamp = m, edges, stamp
        self.objects: dict[Object, Shape] = {}
        self.kept: set[Object] = set()
        self.fresh: dict[tuple[Object, ...], Fresh] = {}
        self.partners: dict[Object, tuple[Object, ...]] = {}

    def each(self, action: Callable[[Argument], T], arguments: Sequence[Argument]) -> list[T]:
        """Do something at the end of each path, with the argument that belongs to that path."""
        return [on(self.m, edge, partial(action, argument)) for edge, argument in zip(self.edges, arguments)]

    def plan(self) -> Plan:
        values = [self.shape(column) for column in zip(*(edge.values for edge in self.edges))]
        first = self.edges[0].state.heap
        for edge in self.edges[1:]:
            if (heap := edge.state.heap) is not first:
                changed = [item for item, contents in heap.items() if first.get(item) is not contents]
                for item in changed + [item for item in first if item not in heap]:
                    if item.born <= self.stamp:
                        self.keep(item)
        for item, contents in first.items():
            if item.born <= self.stamp < item.changed and item not in self.objects and not isinstance(contents, Heap):
                # It is the same on all paths, but what it was given before they diverged need not be.
                for part in contents if isinstance(contents, tuple) else contents.values():
                    self.keep(part)
        return Plan(values, self.objects)

    def keep(self, value: Value) -> None:
        """All paths have this value: see to the objects in it."""
        if outline := _outline(value):
            for part in _children(self.m, value, outline):
                self.keep(part)
        elif isinstance(value, Tensor) and value.base in self.m.session.autograd.cells:
            _, cell = self.m.session.autograd.cells[value.base]
            if any(cell in edge.state.heap for edge in self.edges):
                self.keep(cell)
        elif isinstance(value, Object) and value not in self.kept:
            self.kept.add(value)
            group = (value,) * len(self.edges)
            self.claim(group)
            stored = self.each(self.m.stored, group)
            if value.born > self.stamp or any(contents is not stored[0] for contents in stored):
                self.objects[value] = self.contents(group) or self.moved_to_runtime(group)

    def claim(self, group: tuple[Object, ...]) -> None:
        """An object that would stand for two different ones after the merge must live in the runtime."""
        for item in group:
            if (earlier := self.partners.setdefault(item, group)) != group and not item.is_instance:
                for objects in (group, earlier):
                    self.each(lambda each: boxing.materialize(self.m, each), objects)

    def contents(self, group: Sequence[Object]) -> Parts | None:
        """How to merge the contents of these objects part by part, if that can be done."""
        stored, kind = self.each(self.m.stored, group), group[0].kind
        known = [contents for contents in stored if not isinstance(contents, Heap)]
        if len(known) < len(stored):
            return None
        if kind == "object":
            names = dict.fromkeys(str(name) for fields in known for name in fields)
            return self.parts(group, Outline(kind, names=tuple(names)))
        if kind == "list":
            outlines = {Outline(kind, length=len(items)) for items in known}
        else:
            outlines = {Outline(kind, keys=tuple(entries), layout=layout_of(entries)) for entries in known}
        return self.parts(group, outlines.pop()) if len(outlines) == 1 else None

    def parts(self, holders: Sequence[Value], outline: Outline) -> Parts:
        rows = self.each(lambda holder: _children(self.m, holder, outline), holders)
        return Parts(outline, [self.shape(column) for column in zip(*rows)])

    def common_type(self, values: Sequence[Value]) -> tuple[Type, list[Type]]:
        """The type that holds all these values in the runtime, and the type of each."""
        types = self.each(lambda value: boxing.type_of(self.m, value), values)
        # A member of a union may come from one path alone, whose symbols are not defined where the paths meet.
        shared = frozenset.intersection(*map(boxing.symbols_in, types))
        return boxing.lasting(self.m, self.m.lattice.join_all(types), shared), types

    def passed(self, values: Sequence[Value]) -> Pass:
        type_, types = self.common_type(values)
        return Pass(type_, sources=self.sources(values, types) if isinstance(type_, Union) else {})

    def moved_to_runtime(self, group: Sequence[Object]) -> Shape:
        """For one object whose contents differ in outline between the paths."""
        type_, _ = self.common_type(group)
        first, *others = self.each(lambda item: boxing.materialize(self.m, item), group)
        if all(heap is first for heap in others):
            return Keep(first)
        return Pass(type_, first.started_as if all(heap.started_as is first.started_as for heap in others) else None)

    def sources(self, values: Sequence[Value], types: Sequence[Type]) -> dict[int, Operation | None]:
        found: dict[int, Operation | None] = {}
        for edge, value, type_ in zip(self.edges, values, types):
            earlier = value.sources if isinstance(value, Tagged) else {}
            for member in members_of(type_):
                found.setdefault(member.tag, earlier.get(member.tag, edge.source))
        return found

    def shape(self, values: Sequence[Value]) -> Shape:
        first = values[0]
        if not all(is_same(first, value) for value in values):
            values = self.each(lambda value: boxing.current(self.m, value), values)
            first = values[0]
        if all(is_same(first, value) for value in values):
            self.keep(first)
            return Keep(first)
        if (outline := _outline(first)) and all(_outline(value) == outline for value in values):
            return self.parts(values, outline)
        return self.fresh_object(values) or self.passed(values)

    def fresh_object(self, values: Sequence[Value]) -> Fresh | None:
        """One object to stand for those that the paths have each made, if they are alike."""
        group = tuple(v for v in values if isinstance(v, Object) and v.born > self.stamp and v.external is None)
        if len(group) < len(values) or any((item.kind, item.cls) != (group[0].kind, group[0].cls) for item in group):
            return None
        if group not in self.fresh:
            self.claim(group)
            fresh = self.fresh[group] = Fresh(group[0])
            fresh.contents = self.contents(group)
            if fresh.contents is None:
                del self.fresh[group]
        return self.fresh.get(group)


def make_plan(m: Machine, edges: Sequence[Edge], stamp: int) -> Plan:
    """Planning can move an object into the runtime, which outdates what has been planned for it. So it repeats."""
    while True:
        before = m.materializations
        plan = _Analysis(m, edges, stamp).plan()
        if m.materializations == before:
            return plan


def _is_scalar(type_: Type) -> bool:
    return not isinstance(type_, Anything) and all(isinstance(t, NumberType | StaticType) for t in members_of(type_))


def guess_plan(m: Machine, earlier: Plan, values: Sequence[Value], stamp: int) -> Plan:
    """A plan for this path that passes the numbers which `earlier` did, also in objects as old as `stamp`."""

    def guess(shape: Shape, value: Value) -> Shape:
        if isinstance(shape, Pass) and _is_scalar(shape.type):
            if is_number(value) or is_static(value) or (isinstance(value, Tagged) and _is_scalar(value.type)):
                return Pass(m.lattice.join(shape.type, boxing.type_of(m, value)))
        return Keep(value)

    objects: dict[Object, Shape] = {}
    for item, shape in earlier.objects.items():
        fields = m.local_fields(item) if item.born <= stamp and item.kind == "object" and not item.is_instance else None
        if isinstance(shape, Parts) and fields is not None and tuple(fields) == shape.outline.names:
            objects[item] = Parts(shape.outline, list(map(guess, shape.parts, fields.values())))
    return Plan(list(map(guess, earlier.values, values)), objects)


def _passes(plan: Plan) -> Iterator[Pass]:
    seen: set[Fresh] = set()

    def walk(shape: Shape) -> Iterator[Pass]:
        if isinstance(shape, Fresh) and shape not in seen and shape.contents:
            seen.add(shape)
            yield from walk(shape.contents)
        elif isinstance(shape, Parts):
            for part in shape.parts:
                yield from walk(part)
        elif isinstance(shape, Pass):
            yield shape

    for shape in (*plan.values, *plan.objects.values()):
        yield from walk(shape)


def open_block(m: Machine, plan: Plan) -> Block:
    return m.new_block(*[boxing.passed_as(shape.type) for shape in _passes(plan)])


def enter(m: Machine, plan: Plan, block: Block, state: State) -> tuple[Value, ...]:
    """Go on in a block whose arguments follow `plan`; `state` holds what the plan does not mention."""
    m.builder.block, m.state = block, state
    arguments = dict(zip(_passes(plan), block.args))
    made: dict[Fresh, Object] = {}

    def build(shape: Shape) -> Value:
        if isinstance(shape, Keep):
            return shape.value
        if isinstance(shape, Parts):
            items = tuple([build(part) for part in shape.parts])
            return items if shape.outline.cls is None else Record(shape.outline.cls, items)
        if isinstance(shape, Pass):
            return _received(m, shape, arguments[shape])
        if shape not in made and shape.contents:
            # It is made before its contents, which may refer to it.
            made[shape] = m.allocate(shape.like.kind, (), shape.like.cls)
            made[shape].initial = build_contents(shape.contents)
        return made[shape]

    def build_contents(shape: Parts) -> Contents:
        return _assemble(shape.outline, [build(part) for part in shape.parts])

    values = tuple([build(shape) for shape in plan.values])
    heap = dict(state.heap)
    for item, shape in plan.objects.items():
        if isinstance(shape, Parts):
            heap[item], item.changed = build_contents(shape), m.lattice.clock
        else:
            heap[item] = boxing.materialize(m, expect_mutable(build(shape)))
    m.state = State(heap, m.state.facts, state.forks)
    return values


def _received(m: Machine, shape: Pass, argument: SSAValue) -> Value:
    value = boxing.adopt(m, argument, shape.type)
    if isinstance(value, Tagged):
        value.sources.update(shape.sources)
    if isinstance(value, Heap) and shape.started_as is not None:
        return Heap(value.ssa, value.summary, shape.started_as)
    return value


def connect(m: Machine, plan: Plan, edge: Edge, block: Block) -> None:
    """End a path with a branch to the block, which passes what the plan says."""
    m.resume(edge)
    arguments: dict[Pass, SSAValue] = {}
    seen: set[Fresh] = set()

    def send(shape: Shape, value: Value) -> None:
        if isinstance(shape, Fresh) and shape not in seen and shape.contents:
            seen.add(shape)
            send(shape.contents, value)
        elif isinstance(shape, Parts):
            holder = boxing.current(m, value)
            for part, child in zip(shape.parts, _children(m, holder, shape.outline), strict=True):
                send(part, child)
        elif isinstance(shape, Pass):
            arguments[shape] = boxing.convert(m, value, shape.type)

    for shape, value in zip(plan.values, edge.values):
        send(shape, value)
    for item, shape in plan.objects.items():
        send(shape, item)
    m.builder.op(cf.BranchOp, [arguments[shape] for shape in _passes(plan)], (), (), [block])


REBOUND_ON_SOME_PATHS = (
    "the shape of a tensor is changed in place on only some paths, or its `.data` is assigned: use `.data.copy_()`"
)


def rebind_alike(edges: Sequence[Edge]) -> bool:
    """Whether the paths agree on the tensors whose shape or `.data` has been changed in place."""
    first = edges[0].state.facts
    others = [edge.state.facts for edge in edges if edge.state.facts is not first]
    return all(
        other.get(key) is first.get(key) for other in others for key in (*first, *other) if isinstance(key, Tensor)
    )


def common_facts(edges: Sequence[Edge]) -> Facts:
    facts = edges[0].state.facts
    for edge in edges[1:]:
        if (other := edge.state.facts) is not facts:
            facts = {key: value for key, value in facts.items() if key in other and agree(other[key], value)}
    return facts


def merge(m: Machine, edges: Sequence[Edge], stamp: int) -> tuple[Value, ...]:
    """Go on where these paths meet, with the merged values. With no path, nothing goes on."""
    if not edges:
        raise PathEnded
    if len(edges) == 1:
        m.resume(edges[0])
        return edges[0].values
    if not rebind_alike(edges):
        for edge in edges:
            m.resume(edge)
            with suppress(PathEnded):
                m.refuse(REBOUND_ON_SOME_PATHS, "")
        raise PathEnded
    plan = make_plan(m, edges, stamp)
    heap = edges[0].state.heap
    if m.session.autograd.keeps_grads:
        # Cells are found by a search of the heap. The plan brings back those whose tensors outlast the merge.
        heap = {item: held for item, held in heap.items() if item.cls != GRAD_CELL or item.born <= stamp}
    state = State(heap, common_facts(edges), max(edge.state.forks for edge in edges))
    block = open_block(m, plan)
    for edge in edges:
        connect(m, plan, edge, block)
    merged = enter(m, plan, block, state)
    _remember_origins(m, edges, merged)
    return merged


def _remember_origins(m: Machine, edges: Sequence[Edge], merged: Sequence[Value]) -> None:
    """For each number that some paths brought as a constant, remember what those paths alone knew."""
    common = m.state.facts

    def own_conditions(edge: Edge) -> dict[Expr, bool]:
        facts = edge.state.facts.items()
        return {key: held for key, held in facts if isinstance(key, Expr) and type(held) is bool and key not in common}

    for number, brought in zip(merged, zip(*(edge.values for edge in edges))):
        if isinstance(number, Expr) and number.op is Op.SYMBOL and any(isinstance(value, int) for value in brought):
            constants = [const(value, number.dtype) if isinstance(value, int) else None for value in brought]
            m.learn(("origins", number), Origins(tuple(map(Origin, constants, map(own_conditions, edges)))))
