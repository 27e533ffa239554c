"""The caller's side of the program: arguments and state come in by slots, and changes go out by them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from xdsl.ir import Attribute

from tensorscript.dialects import aten, module, prim, rt, terms
from tensorscript.dialects.formula import MAX_SIZE, Operand, symbol
from tensorscript.dialects.interface import IS_FIRST, Output
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.dialects.terms import UNDEFINED, Builtin, Container, Input, Ref, Term, spell
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.set_layout import Layout, Members
from tensorscript.passes.specialize.abstract.types import BORN_OUTSIDE, HeapType, Named, StaticType, Summary, Type
from tensorscript.passes.specialize.abstract.values import (
    Entries,
    Fields,
    Items,
    Object,
    Record,
    Value,
    expect_number,
    expect_tuple,
    key_of,
)
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.session import Access, AttributeKey, CannotAnticipate, attribute_slot

_SCALARS: dict[Attribute, Type] = {
    **{prim.BOOL: types.BOOLEAN, prim.INT: types.INTEGER, prim.FLOAT: types.REAL},
    **{prim.STR: types.STRING, prim.NONE: StaticType(None)},
}


def value_of(m: Machine, term: Term) -> Value:
    """The value that a term stands for. An input is read on its first use, in the prologue of the output function."""
    match term:
        case tuple():
            return values_of(m, term)
        case terms.Record(Builtin("variable"), (Ref() as holder, str(name))):
            return read_attribute(m, instance_named(m, holder.symbol), name)
        case terms.Record():
            return Record(term.cls, values_of(m, term.items))
        case Ref(name) if isinstance(m.program.symbols.get(name), module.InstanceOp):
            return instance_named(m, name)
        case Container() | Input():
            if term.name not in m.inputs.values:
                m.inputs.values[term.name] = _read(m, term) if isinstance(term, Input) else _container(m, term)
            return m.inputs.values[term.name]
        case str():
            # So `is` can tell a string that Python has supplied from one that the evaluator has computed.
            return m.session.supplied.setdefault(term, term)
    if not isinstance(term, int | float | Named):
        raise Unsupported(f"{spell(term)} is no value that a program can use")
    return term


def values_of(m: Machine, parts: Iterable[Term]) -> Items:
    return tuple([value_of(m, part) for part in parts])


def _instance_op(m: Machine, name: str) -> module.InstanceOp:
    op = m.program.symbols[name]
    assert isinstance(op, module.InstanceOp)
    return op


def instance_named(m: Machine, name: str) -> Object:
    if name not in m.boundary.instances:
        m.boundary.instances[name] = Object("object", {}, 0, _instance_op(m, name).cls.data, name)
    return m.boundary.instances[name]


def _container(m: Machine, term: Container) -> Object:
    items = values_of(m, term.items)
    container = Object(term.kind, items if term.kind == "list" else _entries(term, items), 0, term.cls, term.name)
    if not m.is_main:
        m.sharing.share_container(term.name)
    return container


def _entries(term: Container, items: Items) -> Entries:
    pairs = [expect_tuple(item) if term.kind == "dict" else (item, None) for item in items]
    entries = {key_of(key): (key, value) for key, value in pairs}
    return entries if term.layout is None else Members(entries, Layout.of(list(entries), *term.layout))


def _declared_type(m: Machine, declared: Attribute, name: str) -> Type:
    if isinstance(declared, aten.TensorType):
        return types.TensorType(declared.data, declared.data.shape)
    if not isinstance(declared, prim.GenericType):
        return _SCALARS.get(declared, types.ANYTHING)
    parts = [_declared_type(m, part, f"{name}/{i}") for i, part in enumerate(declared.arguments)]
    if isinstance(declared, prim.UnionType):
        return m.lattice.join_all(parts)
    if isinstance(declared, prim.TupleType):
        return types.TupleType(None, tuple(parts))
    if name not in m.boundary.summaries:
        kind = declared.name.removeprefix("prim.")
        summary = m.boundary.summaries[name] = Summary(kind, None, BORN_OUTSIDE)
        summary.parts = dict(zip(("item",) if kind == "list" else ("key", "value"), [*parts, StaticType(None)]))
    return HeapType(m.boundary.summaries[name])


def _kinds_in(declared: Attribute) -> set[str]:
    parts = declared.arguments if isinstance(declared, prim.GenericType) else ()
    return {declared.name.partition(".")[2]}.union(*map(_kinds_in, parts))


def _read(m: Machine, term: Input) -> Value:
    type_ = _declared_type(m, term.type, term.name)
    ssa = m.prologue.value(rt.InputOp, (), types.ir_type(type_), slot=term.name, frozen=term.frozen)
    if isinstance(type_, HeapType) and "tensor" not in (kinds := _kinds_in(term.type)):
        m.boundary.plain_containers[term.name] = kinds
    if not isinstance(type_, types.TensorType):
        return boxing.adopt(m, ssa, type_, m.prologue)
    names = iter(term.sizes)
    sizes = []
    for dimension, size in enumerate(type_.info.shape):
        name = next(names, f"{term.name}/{dimension}") if size is None else ""
        if name and name not in m.inputs.sizes:
            read = m.prologue.value(aten.SizeOp, (ssa,), types.INTEGER.dtype.ir_type, dimension=dimension)
            # A size that is named with "+" is at least 2: 0 and 1 broadcast and reshape differently.
            m.inputs.sizes[name] = symbol(read, bounds=(2 if name.endswith("+") else 0, MAX_SIZE))
        sizes.append(m.inputs.sizes.get(name))
    tensor = Tensor.of(ssa, m.prologue, sizes)
    m.inputs.names[tensor] = term.name
    return tensor


def state_of(m: Machine, instance: Object) -> dict[str, Term]:
    return m.program.state_of(str(instance.external))


def assigned_to(m: Machine, instance: Object) -> Fields:
    """The attributes of an instance that this path has assigned."""
    return m.fields(instance) or {}


def is_first(m: Machine) -> Operand:
    """In a run with a forecast: whether the call finds the state as it was when compiling."""
    return expect_number(value_of(m, Input(IS_FIRST, prim.BOOL)))


def _note_access(m: Machine, key: AttributeKey, kind: Literal["initial", "assigned", "write"]) -> None:
    if (accesses := m.session.accesses) is not None:
        accesses.setdefault(key, []).append(Access(tuple([frame.op for frame in m.frames]), len(m.builder.log), kind))
    if (anticipation := m.session.anticipation) is not None:
        if key in anticipation.retired:
            raise CannotAnticipate
        anticipation.used.add(key)


def initial_attribute(m: Machine, instance: Object, name: str) -> Value:
    """What an attribute held when the call began; UNDEFINED if there was none."""
    key = (str(instance.external), name)
    _note_access(m, key, "initial")
    if (anticipation := m.session.anticipation) is not None and key in anticipation.forecast.later:
        if (is_as_compiled := m.known(is_first(m))) is None:
            raise CannotAnticipate
        if not is_as_compiled:
            m.boundary.reads[key] = None
            return value_of(m, anticipation.forecast.later[key])
    if key not in m.inputs.values:
        m.boundary.reads[key] = None
        m.inputs.values[key] = value_of(m, state_of(m, instance).get(name, UNDEFINED))
    return m.inputs.values[key]


def read_attribute(m: Machine, instance: Object, name: str) -> Value:
    key = (str(instance.external), name)
    if key in m.sharing.spilled:
        slot = attribute_slot(*key)
        return boxing.adopt(m, m.builder.value(rt.LoadOp, (), prim.ANY, slot=slot), _spill(m, slot).part(""))
    m.sharing.use_attribute(key, is_written=False, in_main=m.is_main)
    assigned = assigned_to(m, instance)
    if name not in assigned:
        return initial_attribute(m, instance, name)
    _note_access(m, key, "assigned")
    return assigned[name]


def write_attribute(m: Machine, instance: Object, name: str, value: Value) -> None:
    key = (str(instance.external), name)
    slot = attribute_slot(*key)
    m.boundary.outputs[slot] = Output(slot, *key)
    m.boundary.reads[key[0], "__class__"] = None
    _note_access(m, key, "write")
    if m.session.anticipation is not None and m.known(is_first(m)) is not True:
        m.session.anticipation.later_outputs.add(slot)
    if key in m.sharing.spilled:
        boxed = boxing.put(m, _spill(m, slot), "", value)
    else:
        m.sharing.use_attribute(key, is_written=True, in_main=m.is_main)
        m.store(instance, {**assigned_to(m, instance), name: value})
        boxed = boxing.box(m, value)
    m.builder.op(rt.StoreOp, (boxed,), slot=slot)


def replace_data(m: Machine, tensor: Tensor, replacement: Tensor) -> None:
    """Have the caller's tensor take the shape and the elements of another, by assigning its `.data`."""
    name = m.inputs.names[tensor]
    slot = attribute_slot(name, "data")
    m.boundary.outputs[slot] = Output(slot, name, "data")
    m.inputs.replaced.add(tensor)
    m.builder.op(rt.StoreOp, (boxing.box(m, replacement),), slot=slot)


def keep_replaced_apart(m: Machine) -> None:
    """Code that read another input did not expect that one to change too."""
    for tensor, name in m.inputs.names.items():
        alike = [other for other in m.inputs.replaced if other is not tensor and other.rank == tensor.rank]
        m.boundary.distinct.update({(name, m.inputs.names[other]): None for other in alike})


def _spill(m: Machine, slot: str) -> Summary:
    return m.boundary.summaries.setdefault(slot, Summary("object", None, BORN_OUTSIDE))


def start_spills(m: Machine) -> None:
    """Put the first value of each spilled attribute into its slot."""
    for instance, name in sorted(m.sharing.spilled):
        holder = instance_named(m, instance)
        write_attribute(m, holder, name, initial_attribute(m, holder, name))
