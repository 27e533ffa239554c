"""Where paths meet: what they agree on stays known, and the rest becomes arguments of a new block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from xdsl.dialects import cf
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects.formula import Expr, Op, const
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.passes.specialize.abstract.set_layout import laid_out, layout_of
from tensorscript.passes.specialize.abstract.types import Anything, NumberType, StaticType, Type, Union, members_of
from tensorscript.passes.specialize.abstract.values import (
    Heap,
    Object,
    Record,
    Tagged,
    Value,
    is_number,
    is_same,
    is_static,
)
from tensorscript.passes.specialize.core import boxing, inputs
from tensorscript.passes.specialize.core.machine import Edge, Machine, PathEnded, State
from tensorscript.passes.specialize.core.plans import Fresh, Keep, Parts, Pass, Plan, Shape

T = TypeVar("T")


def on(m: Machine, edge: Edge, action: Callable[[], T]) -> T:
    """Do something at the end of a path that waits."""
    m.resume(edge)
    result = action()
    edge.block, edge.state = m.builder.block, m.state
    return result


def _outline(value: Value) -> Any:
    if isinstance(value, tuple | Record):
        return ("tuple", getattr(value, "cls", None), len(value if isinstance(value, tuple) else value.items))
    return None


def _children(m: Machine, holder: Value, outline: Any) -> Sequence[Value]:
    if outline[0] == "tuple":
        return holder.items if isinstance(holder, Record) else holder
    contents = m.stored(holder)
    if outline[0] == "list":
        return contents  # type: ignore[no-any-return]
    if outline[0] == "object":
        missing = (
            (lambda name: inputs.initial_attribute(m, holder, name)) if holder.is_instance else lambda _: UNDEFINED
        )
        return [contents[name] if name in contents else missing(name) for name in outline[1]]
    return [part for pair in contents.values() for part in pair]


def _assemble(outline: Any, parts: list[Value]) -> Any:
    if outline[0] == "tuple":
        return tuple(parts) if outline[1] is None else Record(outline[1], tuple(parts))
    if outline[0] == "list":
        return tuple(parts)
    if outline[0] == "object":
        return dict(zip(outline[1], parts))
    return laid_out(dict(zip(outline[1], zip(parts[::2], parts[1::2]))), outline[2])


class _Analysis:
    """Finds the plan for some edges. `stamp` is the time at which they parted, or an earlier one."""

    def __init__(self, m: Machine, edges: Sequence[Edge], stamp: int) -> None:
        self.m, self.edges, self.stamp = m, edges, stamp
        self.objects: dict[Object, Shape] = {}
        self.kept: set[Object] = set()
        self.fresh: dict[tuple[Object, ...], Fresh] = {}
        self.partners: dict[Object, tuple[Object, ...]] = {}

    def each(self, action: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
        return [on(self.m, edge, lambda row=row: action(*row)) for edge, *row in zip(self.edges, *arguments)]  # type: ignore[misc]

    def plan(self) -> Plan:
        values = [self.shape(column) for column in zip(*(edge.values for edge in self.edges))]
        first = self.edges[0].state.heap
        for edge in self.edges[1:]:
            if (heap := edge.state.heap) is not first:
                changed = [item for item, contents in heap.items() if first.get(item) is not contents]
                for item in changed + [item for item in first if item not in heap]:
                    if item.born <= self.stamp:
                        self.keep(item)
        return Plan(values, self.objects)

    def keep(self, value: Value) -> None:
        """All paths have this value: see to the objects in it."""
        if outline := _outline(value):
            for part in _children(self.m, value, outline):
                self.keep(part)
        elif isinstance(value, Object) and value not in self.kept:
            self.kept.add(value)
            group = (value,) * len(self.edges)
            self.claim(group)
            stored = self.each(self.m.stored, group)
            if value.born > self.stamp or any(contents is not stored[0] for contents in stored):
                self.objects[value] = self.contents(group) or self.passed(group, keep_if_same=True)

    def claim(self, group: tuple[Object, ...]) -> None:
        """An object that would stand for two different ones after the merge must live in the runtime."""
        for item in group:
            if (earlier := self.partners.setdefault(item, group)) != group and not item.is_instance:
                for objects in (group, earlier):
                    self.each(lambda each: boxing.materialize(self.m, each), objects)

    def contents(self, group: Sequence[Object]) -> Parts | None:
        stored, kind = self.each(self.m.stored, group), group[0].kind
        if any(isinstance(contents, Heap) for contents in stored):
            return None
        if kind == "object":
            outline: Any = (kind, tuple(dict.fromkeys(name for fields in stored for name in fields)))
        elif len(outlines := {(len(c) if kind == "list" else tuple(c), layout_of(c)) for c in stored}) == 1:
            outline = (kind, *outlines.pop())
        else:
            return None
        return self.parts(group, outline)

    def parts(self, holders: Sequence[Value], outline: Any) -> Parts:
        rows = self.each(lambda holder: _children(self.m, holder, outline), holders)
        return Parts(outline, [self.shape(column) for column in zip(*rows)])

    def passed(self, values: Sequence[Value], keep_if_same: bool = False) -> Shape:
        types = self.each(lambda value: boxing.type_of(self.m, value), values)
        # A member of a union may come from one path alone, whose symbols are not defined where the paths meet.
        shared = frozenset.intersection(*map(boxing.symbols_in, types))
        type_ = boxing.lasting(self.m, self.m.lattice.join_all(types), shared)
        if not keep_if_same:
            return Pass(type_, sources=self.sources(values, types) if isinstance(type_, Union) else {})
        heaps = self.each(self.m.stored, values)
        if all(heap is heaps[0] for heap in heaps):
            return Keep(heaps[0])
        return Pass(type_, heaps[0].started_as if all(h.started_as is heaps[0].started_as for h in heaps) else None)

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
        if all(self.is_fresh(value) and (value.kind, value.cls) == (first.kind, first.cls) for value in values):
            group = tuple(values)
            if group not in self.fresh:
                self.claim(group)
                fresh = self.fresh[group] = Fresh(first)
                fresh.contents = self.contents(group)
                if fresh.contents is None:
                    del self.fresh[group]
            if group in self.fresh:
                return self.fresh[group]
        return self.passed(values)

    def is_fresh(self, value: Value) -> bool:
        return isinstance(value, Object) and value.born > self.stamp and value.external is None


def make_plan(m: Machine, edges: Sequence[Edge], stamp: int) -> Plan:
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
        fields = m.stored(item) if item.born <= stamp and item.kind == "object" and not item.is_instance else None
        if isinstance(shape, Parts) and isinstance(fields, dict) and tuple(fields) == shape.outline[1]:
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

    def build(shape: Shape) -> Any:
        if isinstance(shape, Keep):
            return shape.value
        if isinstance(shape, Parts):
            return _assemble(shape.outline, [build(part) for part in shape.parts])
        if isinstance(shape, Pass):
            value = boxing.adopt(m, arguments[shape], shape.type)
            if isinstance(value, Tagged):
                value.sources.update(shape.sources)
            return value if shape.started_as is None else Heap(value.ssa, value.summary, shape.started_as)
        if shape not in made and shape.contents:
            made[shape] = m.allocate(shape.like.kind, None, shape.like.cls)
            made[shape].initial = build(shape.contents)
        return made[shape]

    values = tuple([build(shape) for shape in plan.values])
    heap = {item: build(shape) for item, shape in plan.objects.items()}
    m.state = State({**state.heap, **heap}, m.state.facts, state.forks)
    return values


def connect(m: Machine, plan: Plan, edge: Edge, block: Block) -> None:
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

    for shape, value in (*zip(plan.values, edge.values), *((shape, item) for item, shape in plan.objects.items())):
        send(shape, value)
    m.builder.op(cf.BranchOp, [arguments[shape] for shape in _passes(plan)], (), (), [block])


def common_facts(edges: Sequence[Edge]) -> dict[Any, Any]:
    facts = edges[0].state.facts
    for edge in edges[1:]:
        if (other := edge.state.facts) is not facts:
            if any(isinstance(key, Tensor) and other.get(key) is not facts.get(key) for key in (*facts, *other)):
                raise Unsupported("the shape of a tensor is changed in place on only some paths")
            facts = {key: value for key, value in facts.items() if key in other and is_same(other[key], value)}
    return facts


def merge(m: Machine, edges: Sequence[Edge], stamp: int) -> tuple[Value, ...]:
    """Go on where these paths meet, with the merged values. With no path, nothing goes on."""
    if not edges:
        raise PathEnded
    if len(edges) == 1:
        m.resume(edges[0])
        return edges[0].values
    plan = make_plan(m, edges, stamp)
    state = State(edges[0].state.heap, common_facts(edges), max(edge.state.forks for edge in edges))
    block = open_block(m, plan)
    for edge in edges:
        connect(m, plan, edge, block)
    merged = enter(m, plan, block, state)
    _note_origins(m, edges, merged)
    return merged


def _note_origins(m: Machine, edges: Sequence[Edge], merged: Sequence[Value]) -> None:
    """For each number that some paths brought as a constant, remember what those paths alone knew."""
    common = m.state.facts

    def own_conditions(edge: Edge) -> dict[Expr, bool]:
        facts = edge.state.facts.items()
        return {key: held for key, held in facts if isinstance(key, Expr) and type(held) is bool and key not in common}

    for number, brought in zip(merged, zip(*(edge.values for edge in edges))):
        if isinstance(number, Expr) and number.op is Op.SYMBOL and any(isinstance(value, int) for value in brought):
            constants = [const(value, number.dtype) if isinstance(value, int) else None for value in brought]
            m.learn(("origins", number), tuple(zip(constants, map(own_conditions, edges))))
