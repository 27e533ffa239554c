"""The caller's side of the program: arguments and state come in by slots, and changes go out by them."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.ir import Attribute

from tensorscript.dialects import aten, module, prim, rt
from tensorscript.dialects.formula import MAX_SIZE, Expr, symbol
from tensorscript.dialects.interface import (
    Output,
)
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import UNDEFINED, Builtin, Container, Input, Record, Ref, Term, spell
from tensorscript.passes.specialize import boxing, types
from tensorscript.passes.specialize.machine import Machine, Restart
from tensorscript.passes.specialize.set_layout import Layout, Members
from tensorscript.passes.specialize.types import HeapType, StaticType, Summary, Type
from tensorscript.passes.specialize.values import Heap, Object, Value, key_of

_SCALARS: dict[Attribute, Type] = {
    **{prim.BOOL: types.BOOLEAN, prim.INT: types.INTEGER, prim.FLOAT: types.REAL},
    **{prim.STR: types.STRING, prim.NONE: StaticType(None)},
}


class SpillNeeded(Restart):
    """An attribute turned out to be assigned out of sight."""


def attribute_slot(instance: str, name: str) -> str:
    return f"attribute {spell((instance, name))}"


def container_slot(name: str) -> str:
    return f"container {spell(name)}"


@dataclass
class Boundary:
    """What the caller must know, shared by all output functions."""

    reads: dict[tuple[str, str], None] = field(default_factory=dict)
    """The attributes that the code was specialised on."""
    outputs: dict[str, Output] = field(default_factory=dict)
    distinct: dict[tuple[str, str], None] = field(default_factory=dict)
    """Pairs of input tensors that the code takes to be different objects."""
    instances: dict[str, Object] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)


class Inputs:
    """Reads inputs on first use, in the prologue of one output function."""

    def __init__(self, m: Machine, boundary: Boundary) -> None:
        self.m, self.boundary = m, boundary
        self._values: dict[object, Value] = {}
        self._sizes: dict[str, Expr] = {}
        self._states: dict[str, dict[str, Term]] = {}
        self.names: dict[Tensor, str] = {}
        self.new_parameters: set[Tensor] = set()
        self.replaced: set[Tensor] = set()

    def value_of(self, term: Term) -> Value:
        match term:
            case tuple():
                return tuple([self.value_of(part) for part in term])
            case Record(Builtin("variable"), (holder, name)):
                return self.read_attribute(self.value_of(holder), name)
            case Record():
                return Record(term.cls, self.value_of(term.items))
            case Ref(name) if isinstance(op := self.m.program.symbols.get(name), module.InstanceOp):
                if name not in self.boundary.instances:
                    self.boundary.instances[name] = Object("object", {}, 0, op.cls.data, name)
                return self.boundary.instances[name]
            case Container() | Input():
                if term.name not in self._values:
                    self._values[term.name] = self._read(term) if isinstance(term, Input) else self._container(term)
                return self._values[term.name]
        return term

    def values_by_name(self) -> list[tuple[str, Value]]:
        """The inputs and containers that have been read."""
        return [(name, value) for name, value in self._values.items() if isinstance(name, str)]

    def _container(self, term: Container) -> Object:
        items = self.value_of(term.items)
        if term.kind != "list":
            pairs = items if term.kind == "dict" else [(item, None) for item in items]
            items = {key_of(pair[0]): pair for pair in pairs}
        if term.layout is not None:
            items = Members(items, Layout.of(list(items), *term.layout))
        container = Object(term.kind, items, 0, term.cls, term.name)
        self.m.outlines.note_container(self.m, container)
        return container

    def type_of(self, declared: Attribute, name: str) -> Type:
        if isinstance(declared, aten.TensorType):
            return types.TensorType(declared.data, declared.data.shape)
        if not isinstance(declared, prim.GenericType):
            return _SCALARS.get(declared, types.ANYTHING)
        parts = [self.type_of(part, f"{name}/{i}") for i, part in enumerate(declared.arguments)]
        if isinstance(declared, prim.UnionType):
            return self.m.lattice.join_all(parts)
        if isinstance(declared, prim.TupleType):
            return types.TupleType(None, tuple(parts))
        if name not in self.boundary.summaries:
            kind = declared.name.removeprefix("prim.")
            summary = self.boundary.summaries[name] = Summary(kind, None, 1)
            summary.parts = dict(zip(("item",) if kind == "list" else ("key", "value"), [*parts, StaticType(None)]))
        return HeapType(self.boundary.summaries[name])

    def _read(self, term: Input) -> Value:
        m, type_ = self.m, self.type_of(term.type, term.name)
        ssa = m.prologue.value(rt.InputOp, (), types.ir_type(type_), slot=term.name, frozen=term.frozen)
        if not isinstance(type_, types.TensorType):
            return boxing.adopt(m, ssa, type_, m.prologue)
        names = iter(term.sizes)
        sizes = []
        for dimension, size in enumerate(type_.info.shape):
            name = next(names, f"{term.name}/{dimension}") if size is None else ""
            if name and name not in self._sizes:
                read = m.prologue.value(aten.SizeOp, (ssa,), types.INTEGER.dtype.ir_type, dimension=dimension)
                # A size that is named with "+" is at least 2: 0 and 1 broadcast and reshape differently.
                self._sizes[name] = symbol(read, bounds=(2 * name.endswith("+"), MAX_SIZE))
            sizes.append(self._sizes.get(name))
        tensor = Tensor.of(ssa, m.prologue, sizes)
        self.names[tensor] = term.name
        return tensor

    def state_of(self, instance: Object) -> dict[str, Term]:
        name = str(instance.external)
        if name not in self._states:
            op = self.m.program.symbols[name]
            assert isinstance(op, module.InstanceOp)
            self._states[name] = dict(op.state.data)
        return self._states[name]

    def slot(self, instance: Object, name: str) -> Value:
        """What an attribute held when the call began; UNDEFINED if there was none."""
        key = (str(instance.external), name)
        if key not in self._values:
            self.boundary.reads[key] = None
            self._values[key] = self.value_of(self.state_of(instance).get(name, UNDEFINED))
        return self._values[key]

    def read_attribute(self, instance: Object, name: str) -> Value:
        m, key = self.m, (str(instance.external), name)
        if key in m.session.spilled:
            slot = attribute_slot(*key)
            return boxing.adopt(m, m.builder.value(rt.LoadOp, (), prim.ANY, slot=slot), self._spill(slot).part(""))
        m.outlines.note_attribute(m, key, written=False)
        assigned = m.stored(instance)
        return assigned[name] if name in assigned else self.slot(instance, name)

    def write_attribute(self, instance: Object, name: str, value: Value) -> None:
        m, key = self.m, (str(instance.external), name)
        slot = attribute_slot(*key)
        self.boundary.outputs[slot] = Output(slot, *key)
        self.boundary.reads[key[0], "__class__"] = None
        if key in m.session.spilled:
            boxed = boxing.put(m, self._spill(slot), "", value)
        else:
            m.outlines.note_attribute(m, key, written=True)
            m.store(instance, {**m.stored(instance), name: value})
            boxed = boxing.box(m, value)
        m.builder.op(rt.StoreOp, (boxed,), slot=slot)

    def replace_data(self, tensor: Tensor, replacement: Tensor) -> None:
        """Have the caller's tensor take the shape and the elements of another, by assigning its `.data`."""
        m, name = self.m, self.names[tensor]
        slot = attribute_slot(name, "data")
        self.boundary.outputs[slot] = Output(slot, name, "data")
        self.replaced.add(tensor)
        m.builder.op(rt.StoreOp, (boxing.box(m, replacement),), slot=slot)

    def keep_replaced_apart(self) -> None:
        """Code that read another input did not expect that one to change too."""
        for tensor, name in self.names.items():
            alike = [other for other in self.replaced if other is not tensor and other.rank == tensor.rank]
            self.boundary.distinct.update({(name, self.names[other]): None for other in alike})

    def _spill(self, slot: str) -> Summary:
        return self.boundary.summaries.setdefault(slot, Summary("object", None, 1))

    def start_spills(self) -> None:
        for instance, name in sorted(self.m.session.spilled):
            holder = self.value_of(Ref(instance))
            self.write_attribute(holder, name, self.slot(holder, name))

    def attach(self, name: str, heap: Heap) -> None:
        """Tell the caller which container of the runtime is its own, so that changes and identity get back."""
        m, slot = self.m, container_slot(name)
        self.boundary.outputs[slot] = Output(slot, name, None)
        m.outlines.note_attached(name)
        m.runtime(Routine.LISTS_MARK_CLEAN, (boxing.box(m, heap),))
        m.builder.op(rt.StoreOp, (boxing.box(m, heap),), slot=slot)
