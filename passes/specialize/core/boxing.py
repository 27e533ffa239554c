"""Moving values into the runtime and back. `box` pairs a value with the tag of its type, and `adopt` is its inverse."""

from __future__ import annotations

from typing import NoReturn

from xdsl.ir import Attribute, SSAValue

from tensorscript.dialects import abi, prim, rt
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import MAX_SIZE, Expr, Operand, Size, as_expr, symbol
from tensorscript.dialects.formula.expr import INT_RANGE, SIZE_RANGE
from tensorscript.dialects.interface import Output
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize.abstract import facts, types
from tensorscript.passes.specialize.abstract.set_layout import Layout, layout_of
from tensorscript.passes.specialize.abstract.types import (
    Anything,
    HeapType,
    NumberType,
    Single,
    StaticType,
    Summary,
    TensorType,
    TupleType,
    Type,
    Union,
)
from tensorscript.passes.specialize.abstract.values import (
    ORDERED_DICT,
    Entries,
    Heap,
    Mutable,
    Object,
    Record,
    Tagged,
    Text,
    Value,
    expect_mutable,
    is_static,
    static_type,
    static_value,
)
from tensorscript.passes.specialize.core.machine import Machine, PathEnded
from tensorscript.passes.specialize.core.session import container_slot
from tensorscript.passes.specialize.core.tables import Table


def type_of(m: Machine, value: Value) -> Type:
    """The type that a value has in the runtime. Any objects in it are moved there."""
    value = current(m, value)
    match value:
        case Tagged():
            return value.type if isinstance(value.type, Anything) else Union(possible_types(m, value))
        case bool() | int() | float() | Expr():
            number = as_expr(value)
            return NumberType(number.dtype, number.dtype is INDEX and number.low >= 0 and number.high <= MAX_SIZE)
        case str() | Text():
            return types.STRING
        case Tensor():
            return TensorType(value.info, value.shape)
        case tuple():
            return TupleType(None, tuple([type_of(m, item) for item in value]))
        case Record():
            return TupleType(value.cls, tuple([type_of(m, item) for item in value.items]))
        case Object() | Heap() if not is_static(value):
            return HeapType(materialize(m, value).summary)
    return static_type(value)


def symbols_in(type_: Type) -> frozenset[Expr]:
    """What the formulas for the sizes of the tensors in a type are made of."""
    sizes = [size for leaf in types.leaves_of(type_) if isinstance(leaf, TensorType) for size in leaf.sizes]
    return frozenset(leaf for size in sizes if isinstance(size, Expr) for leaf in size.free)


def lasting(m: Machine, type_: Type, shared: frozenset[Expr] = frozenset()) -> Type:
    """A type without the formulas that hold on this path only. The symbols in `shared` are known to outlast it."""
    if isinstance(type_, Union):
        return Union(tuple(_lasting_single(m, member, shared) for member in type_.members))
    return type_ if isinstance(type_, Anything) else _lasting_single(m, type_, shared)


def _lasting_single(m: Machine, type_: Single, shared: frozenset[Expr]) -> Single:
    def lasts(size: Size | None) -> bool:
        return not isinstance(size, Expr) or all(_is_read_at_start(m, leaf) for leaf in size.free - shared)

    if isinstance(type_, TensorType):
        return TensorType(type_.info, tuple(size if lasts(size) else None for size in type_.sizes))
    if isinstance(type_, TupleType):
        return TupleType(type_.cls, tuple(lasting(m, item, shared) for item in type_.items))
    return type_


def _is_read_at_start(m: Machine, leaf: Expr) -> bool:
    return m.is_main and leaf.data[0].owner.parent is m.prologue.block


def put(m: Machine, summary: Summary, part: str, value: Value) -> SSAValue:
    """A value, tagged, that is about to become this part of a container."""
    type_ = type_of(m, value)
    m.lattice.widen(summary, part, lasting(m, type_))
    boxed = box(m, value)
    # Attributes of instances and the parameters of recursive functions have summaries too, but are no containers.
    is_container = summary.kind != "object" or summary.cls is not None
    if is_container and types.may_reach(type_, summary):
        m.perform(Routine.CYCLES_WATCH, (boxed,))
    return boxed


def materialize(m: Machine, value: Mutable) -> Heap:
    """The runtime's copy of an object, which is the object from now on."""
    if isinstance(value, Heap):
        return value
    contents = m.stored(value)
    if isinstance(contents, Heap):
        return contents
    assert not value.is_instance
    summary = Summary(value.kind, value.cls, m.lattice.tick(), len(contents) if value.kind == "list" else None)
    ssa = m.runtime(Routine.DICTS_NEW if value.kind in ("dict", "set") else Routine.LISTS_NEW, ())
    heap = Heap(ssa, summary, contents)
    m.materializations += 1
    # It is stored before it is filled, since it may hold itself.
    m.store(value, heap)
    _fill(m, heap)
    if value.external is not None and value.cls == ORDERED_DICT:
        # In an exported library it stays in the state, where a later call may take it as an input.
        m.perform(Routine.DICTS_MARK_ORDERED_DICT, (ssa,))
    if value.external is not None:
        _attach(m, value.external, heap)
    return heap


def _fill(m: Machine, heap: Heap) -> None:
    """Put into a new container of the runtime what it held in the compiler."""
    ssa, summary = heap.ssa, heap.summary
    if heap.kind == "object":
        for name, field in (m.fields(heap) or {}).items():
            (position,) = m.numbers(m.lattice.field_position(heap.cls, name))
            m.perform(Routine.LISTS_SET_FIELD, (ssa, position, put(m, summary, name, field)))
    elif heap.kind == "list" and (table := Table.of(m, m.items(heap) or ())) is not None:
        m.lattice.widen(summary, "item", table.item_type)
        table.append_to(ssa)
    elif heap.kind == "list":
        for item in m.items(heap) or ():
            m.perform(Routine.LISTS_APPEND, (ssa, put(m, summary, "item", item)))
    else:
        entries = m.entries(heap) or {}
        for key, value in entries.values():
            m.perform(Routine.DICTS_SET, (ssa, put(m, summary, "key", key), put(m, summary, "value", value)))
        if heap.kind == "set":
            _pass_on_layout(m, ssa, entries)


def as_tuple(m: Machine, items: Object) -> Value:
    """A list that nothing else refers to, as a tuple."""
    if (known := m.items(items)) is not None:
        return known
    heap = materialize(m, items)
    summary = Summary("tuple", None, m.lattice.tick(), heap.summary.root.length)
    summary.parts["item"] = heap.summary.part("item")
    return Heap(heap.ssa, summary)


def _attach(m: Machine, name: str, heap: Heap) -> None:
    """Tell the caller which container of the runtime is its own, so that changes and identity get back."""
    slot = container_slot(name)
    m.boundary.outputs[slot] = Output(slot, name, None)
    m.sharing.attach_container(name)
    m.perform(Routine.LISTS_MARK_CLEAN, (box(m, heap),))
    m.builder.op(rt.StoreOp, (box(m, heap),), slot=slot)


def _pass_on_layout(m: Machine, table: SSAValue, contents: Entries) -> None:
    """Give a new set of the runtime the order that it had in the compiler, unless its members alone lead to that."""
    if (layout := layout_of(contents)) is None:
        if contents and abi.has_fixed_hash(tuple(contents)):
            m.perform(Routine.SETS_START_LAYOUT, (table, *m.numbers(0, 0)))
    elif layout != Layout().added(*contents):
        m.perform(Routine.SETS_START_LAYOUT, (table, *m.numbers(len(layout.slots), layout.finger)))
        for slot, position in enumerate(layout.positions(contents)):
            if position != abi.EMPTY_SLOT:
                m.perform(Routine.SETS_PLACE, (table, *m.numbers(slot, position)))


def lower(m: Machine, value: Value) -> SSAValue:
    """The untagged SSA value of a number, string, tensor, tuple or container."""
    match value:
        case int() if not INT_RANGE[0] <= value <= INT_RANGE[1]:
            raise Raise("OverflowError", f"{value} does not fit in the 64 bits of a compiled int")
        case bool() | int() | float() | Expr():
            return m.numbers(value)[0]
        case str():
            return m.builder.value(rt.StringOp, (), prim.STR, text=value)
        case Text():
            return value.ssa
        case Tensor() if value.is_reversed and m.frames:
            # Only the caller, which gets it once the entry point has returned, can take negative strides.
            raise Unsupported("a reversed view cannot be stored, or carried out of a branch or loop: use .copy()")
        case Tensor():
            ssa = value.materialize()
            if value in m.session.views:
                m.session.views[value].values.append(ssa)
            return ssa
        case tuple() | Record():
            sequence = m.runtime(Routine.LISTS_NEW, ())
            items = value if isinstance(value, tuple) else value.items
            if (table := Table.of(m, items)) is not None:
                table.append_to(sequence)
                return sequence
            for item in items:
                m.perform(Routine.LISTS_APPEND, (sequence, box(m, item)))
            return sequence
    return materialize(m, expect_mutable(value)).ssa


def box(m: Machine, value: Value, as_type: Type = types.ANYTHING) -> SSAValue:
    value = current(m, value)
    wanted = types.ir_type(as_type)
    if isinstance(value, Tagged):
        return value.ssa if value.ssa.type == wanted else m.builder.value(rt.CastOp, (value.ssa,), wanted)
    type_ = type_of(m, value)
    assert not isinstance(type_, Union | Anything)
    operands = () if isinstance(type_, StaticType) else (lower(m, value),)
    return m.builder.value(rt.BoxOp, operands, wanted, tag=m.lattice.register(type_))


def convert(m: Machine, value: Value, type_: Type) -> SSAValue:
    """A value as the SSA value that holds a wider type."""
    if isinstance(type_, Union | Anything | TupleType | StaticType):
        return box(m, value, type_ if isinstance(type_, Union) else types.ANYTHING)
    ssa, wanted = lower(m, current(m, value)), types.ir_type(type_)
    return ssa if ssa.type == wanted else m.builder.value(rt.CastOp, (ssa,), wanted)


def passed_as(type_: Type) -> Attribute:
    """The IR type that `convert` gives."""
    return prim.ANY if isinstance(type_, TupleType) else types.ir_type(type_)


def adopt(m: Machine, ssa: SSAValue, type_: Type, builder: Builder | None = None) -> Value:
    """The abstract value of an SSA value of this type, tagged or not."""
    builder = builder or m.builder
    if isinstance(type_, Union) and len(type_.members) < 2:
        type_ = type_.members[0] if type_.members else unreachable(m)
    if isinstance(type_, Union | Anything):
        return Tagged(ssa, type_, symbol(builder.value(rt.TagOp, (ssa,), INDEX.ir_type)))
    if isinstance(type_, StaticType):
        return static_value(type_)
    if rt.is_tagged(ssa.type):
        ssa = builder.value(rt.UnboxOp, (ssa,), types.ir_type(type_))
    match type_:
        case NumberType():
            return symbol(ssa, type_.dtype, SIZE_RANGE if type_.is_size else INT_RANGE)
        case TensorType():
            return Tensor.of(ssa, builder, type_.sizes).with_flavor(type_.info.flavor)
        case HeapType():
            return Heap(ssa, type_.summary)
        case TupleType():
            fields = [m.runtime(Routine.LISTS_GET, (ssa, *m.numbers(i))) for i in range(len(type_.items))]
            items = tuple([adopt(m, *field) for field in zip(fields, type_.items)])
            return items if type_.cls is None else Record(type_.cls, items)
    return Text(ssa)


def fetch(m: Machine, function: Routine, container: Heap, position: Operand, part: str) -> Value:
    """A part of a container, through a function of the runtime."""
    type_ = container.summary.part(part)
    result = types.ir_type(type_) if isinstance(type_, Union) else prim.ANY
    return adopt(m, m.runtime(function, (container.ssa, *m.numbers(position)), result), type_)


def unreachable(m: Machine) -> NoReturn:
    m.builder.op(rt.UnreachableOp)
    raise PathEnded


def possible_types(m: Machine, value: Tagged) -> tuple[Single, ...]:
    members = types.members_of(value.type)
    return tuple(member for member in members if facts.may_equal(m.state.facts, value.tag, member.tag))


def settle(m: Machine, value: Tagged, type_: Single) -> Value:
    """A tagged value as the type that this path has shown it to have."""
    settled = adopt(m, value.ssa, type_)
    m.learn(value, settled)
    return settled


def current(m: Machine, value: Value) -> Value:
    """A value as far as this path knows it, without asking."""
    if isinstance(value, Tensor):
        return m.fact(value, value)
    if not isinstance(value, Tagged):
        return value
    if value in m.state.facts:
        return current(m, m.fact(value))
    if isinstance(value.type, Union) and len(possible := possible_types(m, value)) == 1:
        return settle(m, value, possible[0])
    return value
