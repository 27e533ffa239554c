"""The operations on a set that decide its order, or depend on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tensorscript.dialects.abi import NO_MEMORY, NO_SLOT, has_fixed_hash
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import MAX_SIZE, Operand, Size, plain, symbol
from tensorscript.dialects.operators.core import Unsupported, require
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.set_layout import Layout, Members, Vacant, laid_out, layout_of, slots_of
from tensorscript.passes.specialize.abstract.types import Class
from tensorscript.passes.specialize.abstract.values import FROZENSET, Heap, Object, Value, key_of, kind_of
from tensorscript.passes.specialize.builtins import dicts, iteration, sequences
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import loops, objects


def new(m: Machine, cls: Class | None = None) -> Object:
    return m.allocate("set", Members({}, Layout()), cls)


@builtin("constant_set")
def constant(m: Machine, items: tuple[Value, ...], positions: tuple[int, ...]) -> Object:
    """The frozenset that Python has made of a display of constants."""
    contents = {key_of(item): (item, None) for item in items}
    return m.allocate("set", Members(contents, Layout.of(list(contents), positions, 0)), FROZENSET)


def _statics_in(type_: types.Type) -> list[Value]:
    if isinstance(type_, types.TupleType | types.Union):
        parts = type_.items if isinstance(type_, types.TupleType) else type_.members
        return [value for part in parts for value in _statics_in(part)]
    return [type_.value] if isinstance(type_, types.StaticType) else []


def _leaves(key: Value) -> list[Value]:
    return [leaf for part in key for leaf in _leaves(part)] if isinstance(key, tuple) else [key]


def _enum_values(m: Machine, members: Value) -> list[Value]:
    """The ints and strings that members of enums in a set also are."""
    contents = m.contents(members)
    held = (
        _statics_in(boxing.materialize(m, members).summary.part("key")) if contents is None else _leaves((*contents,))
    )
    return [value for member in held if (value := objects.enum_value(m, member)) is not member]


def _require_order(m: Machine, members: Value) -> None:
    if any(kind_of(value) == "int" for value in _enum_values(m, members)):
        raise Unsupported("compiled code does not know the order of a set that holds an IntEnum: use `sorted`")


def in_any_order(m: Machine, iterable: Value) -> Value:
    """The same items, for a use in which the order of a set cannot show."""
    iterable = narrow(m, iterable)
    return dicts.iterate(m, iterable) if kind_of(iterable) == "set" else iterable


def members_of(m: Machine, iterable: Value) -> Value:
    """The same items, to be put into another set: that is checked when its own order is needed."""
    if kind_of(iterable) != "set":
        return iterable
    return iteration.new_iterator(m, "set_iterator", table=iterable, slot=0, size=dicts.length(m, iterable))


@builtin("set.__iter__")
def iterate(m: Machine, members: Value) -> Value:
    _require_order(m, members)
    return members_of(m, members)


def _runtime_slot(m: Machine, function: Routine, heap: Heap, *arguments: Size) -> Size:
    found = m.runtime(function, (heap.ssa, *m.numbers(*arguments)))
    slot = symbol(found, INDEX, (NO_MEMORY, MAX_SIZE))
    require(slot != NO_MEMORY, "the table of a set could not be allocated", "MemoryError")
    return slot


def _taken_slots(contents: Value, start: int) -> list[int]:
    slots = slots_of(contents) if start != NO_SLOT else ()
    return [slot for slot in range(max(start, 0), len(slots)) if not isinstance(slots[slot], Vacant)]


def _member_at(m: Machine, members: Value, slot: Size) -> Value:
    if (contents := m.contents(members)) is not None and isinstance(slot, int):
        return contents[slots_of(contents)[slot]][0]
    return boxing.fetch(m, Routine.SETS_MEMBER_AT, boxing.materialize(m, members), slot, "key")


@builtin("set_iterator.has_next")
def _has_next(m: Machine, iterator: Value) -> Operand:
    members, slot, size = iteration.fields_of(m, iterator, "table", "slot", "size")
    require((slot == NO_SLOT) | (dicts.length(m, members) == size), "Set changed size during iteration")
    if (contents := m.contents(members)) is not None and isinstance(slot, int):
        left = _taken_slots(contents, slot)
        loops.report_remaining(m, len(left), must_unroll=True)
        slot = left[0] if left else NO_SLOT
    else:
        slot = _runtime_slot(m, Routine.SETS_NEXT_SLOT, boxing.materialize(m, members), slot)
    objects.set_field(m, iterator, "slot", slot)
    return plain(slot >= 0)  # type: ignore[no-any-return]


@builtin("set_iterator.advance")
def _advance(m: Machine, iterator: Value) -> Value:
    members, slot = iteration.fields_of(m, iterator, "table", "slot")
    member = _member_at(m, members, slot)
    objects.set_field(m, iterator, "slot", loops.successor(slot))
    return member


@builtin("set.pop")
def pop(m: Machine, members: Value) -> Value:
    _require_order(m, members)
    require(plain(dicts.length(m, members) > 0), "pop from an empty set", "KeyError")
    if (contents := sequences.editable(m, members)) is None:
        heap = sequences.mutable(m, members)
        slot = m.attempt(lambda: _runtime_slot(m, Routine.SETS_SLOT_TO_POP, heap))
    elif (layout := layout_of(contents)) is None:
        slot = 0
    else:
        slot = (_taken_slots(contents, layout.finger % len(layout.slots)) or _taken_slots(contents, 0))[0]
        m.store(members, Members(contents, replace(layout, finger=slot + 1)))
    member = _member_at(m, members, slot)
    m.attempt(lambda: dicts.discard(m, members, member))
    return member


def _rearrange(
    m: Machine, members: Value, change: Callable[[Layout], Layout], function: Routine, *numbers: Size
) -> None:
    contents = sequences.editable(m, members)
    if contents is None or not all(isinstance(number, int) for number in numbers):
        m.runtime(function, (sequences.mutable(m, members).ssa, *m.numbers(*numbers)))
    elif layout := layout_of(contents):
        m.store(members, Members(contents, change(layout)))


def reserve(m: Machine, members: Value, more: Size) -> None:
    _rearrange(m, members, lambda layout: layout.reserved(int(more)), Routine.SETS_RESERVE, more)


def purge(m: Machine, members: Value) -> None:
    _rearrange(m, members, Layout.purged, Routine.SETS_PURGE)


def add_each(m: Machine, members: Value, iterable: Value) -> None:
    iteration.for_each(m, members_of(m, iterable), lambda _, item: dicts.assign(m, members, item) or ())


def _take_from(m: Machine, function: Routine, members: Value, other: Value) -> None:
    # A copy stands in for a set whose members are known, so that they stay known.
    known = m.contents(other)
    source = boxing.materialize(m, other if known is None else m.allocate("set", known))
    heap, key = sequences.mutable(m, members), source.summary.part("key")
    m.lattice.widen(heap.summary, "key", key)
    m.lattice.widen(heap.summary, "value", types.StaticType(None))
    if types.may_reach(key, heap.summary):
        m.runtime(Routine.CYCLES_WATCH, (boxing.box(m, heap),))
    m.runtime(function, (heap.ssa, source.ssa))


def merge(m: Machine, members: Value, other: Value) -> None:
    """Add the members of another set."""
    ours, theirs = sequences.editable(m, members), m.contents(other)
    if members is other:
        return
    is_unhashed = theirs is not None and not has_fixed_hash(tuple(theirs))
    if is_unhashed or _enum_values(m, members) or _enum_values(m, other):
        add_each(m, members, other)
    elif ours is None or theirs is None:
        _take_from(m, Routine.SETS_MERGE, members, other)
    elif (layout := layout_of(ours)) and (added := layout_of(theirs)):
        joined = {**ours, **{key: pair for key, pair in theirs.items() if key not in ours}}
        m.store(members, Members(joined, layout.merged(added)))
    else:
        reserve(m, members, len(theirs))
        add_each(m, members, other)


def take_over(m: Machine, members: Value, other: Value) -> None:
    """Have the members of another set in their slots, and no others."""
    ours, theirs = sequences.editable(m, members), m.contents(other)
    if ours is None or theirs is None:
        _take_from(m, Routine.SETS_REPLACE, members, other)
    else:
        layout, finger = layout_of(theirs), (layout_of(ours) or Layout()).finger
        m.store(members, laid_out(dict(theirs), layout and replace(layout, finger=finger)))
