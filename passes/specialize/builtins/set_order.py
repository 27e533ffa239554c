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
from tensorscript.passes.specialize.abstract.values import (
    FROZENSET,
    Entries,
    Heap,
    Mutable,
    Object,
    Value,
    expect_size,
    is_mutable,
    key_of,
    kind_of,
    static_value,
    tuple_items,
)
from tensorscript.passes.specialize.builtins import dicts, iteration, sequences
from tensorscript.passes.specialize.builtins.iteration import position_of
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
    contents: Entries = {key_of(item): (item, None) for item in items}
    return m.allocate("set", Members(contents, Layout.of(list(contents), positions, 0)), FROZENSET)


def _leaves(key: Value) -> list[Value]:
    items = tuple_items(key)
    return [key] if items is None else [leaf for part in items for leaf in _leaves(part)]


def _enum_values(m: Machine, members: Mutable) -> list[Value]:
    """The ints and strings that members of enums in a set also are."""
    if (entries := m.entries(members)) is not None:
        held = [leaf for key, _ in entries.values() for leaf in _leaves(key)]
    else:
        leaves = types.leaves_of(boxing.materialize(m, members).summary.part("key"))
        held = [static_value(leaf) for leaf in leaves if isinstance(leaf, types.StaticType)]
    return [value for member in held if (value := objects.enum_value(m, member)) is not member]


def _require_order(m: Machine, members: Mutable) -> None:
    if any(kind_of(value) == "int" for value in _enum_values(m, members)):
        raise Unsupported("compiled code does not know the order of a set that holds an IntEnum: use `sorted`")


def in_any_order(m: Machine, iterable: Value) -> Value:
    """The same items, for a use in which the order of a set cannot show."""
    iterable = narrow(m, iterable)
    return dicts.iterate(m, iterable) if is_mutable(iterable, "set") else iterable


def members_of(m: Machine, iterable: Value) -> Value:
    """The same items, to be put into another set: that is checked when its own order is needed."""
    if not is_mutable(iterable, "set"):
        return iterable
    return iteration.new_iterator(m, "set_iterator", table=iterable, slot=0, size=dicts.length(m, iterable))


@builtin("set.__iter__")
def iterate(m: Machine, members: Mutable) -> Value:
    _require_order(m, members)
    return members_of(m, members)


def _runtime_slot(m: Machine, function: Routine, heap: Heap, *arguments: Size) -> Size:
    found = m.runtime(function, (heap.ssa, *m.numbers(*arguments)))
    slot = symbol(found, INDEX, (NO_MEMORY, MAX_SIZE))
    require(slot != NO_MEMORY, "the table of a set could not be allocated", "MemoryError")
    return slot


def _taken_slots(contents: Entries, start: int) -> list[int]:
    slots = slots_of(contents) if start != NO_SLOT else ()
    return [slot for slot in range(max(start, 0), len(slots)) if not isinstance(slots[slot], Vacant)]


def _member_at(m: Machine, members: Mutable, slot: Size) -> Value:
    if (contents := m.entries(members)) is not None and isinstance(slot, int):
        return contents[slots_of(contents)[slot]][0]
    return boxing.fetch(m, Routine.SETS_MEMBER_AT, boxing.materialize(m, members), slot, "key")


@builtin("set_iterator.has_next")
def _has_next(m: Machine, iterator: Mutable) -> Operand:
    members, slot, size = (
        dicts.table_of(m, iterator),
        position_of(m, iterator, "slot"),
        position_of(m, iterator, "size"),
    )
    require((slot == NO_SLOT) | (dicts.length(m, members) == size), "Set changed size during iteration")
    if (contents := m.entries(members)) is not None and isinstance(slot, int):
        left = _taken_slots(contents, slot)
        loops.report_remaining(m, len(left), must_unroll=True)
        slot = left[0] if left else NO_SLOT
    else:
        slot = _runtime_slot(m, Routine.SETS_NEXT_SLOT, boxing.materialize(m, members), slot)
    objects.set_field(m, iterator, "slot", slot)
    return plain(slot >= 0)


@builtin("set_iterator.advance")
def _advance(m: Machine, iterator: Mutable) -> Value:
    members, slot = dicts.table_of(m, iterator), position_of(m, iterator, "slot")
    member = _member_at(m, members, slot)
    objects.set_field(m, iterator, "slot", loops.successor(slot))
    return member


@builtin("set.pop")
def pop(m: Machine, members: Mutable) -> Value:
    _require_order(m, members)
    require(plain(dicts.length(m, members) > 0), "pop from an empty set", "KeyError")
    if (contents := dicts.editable(m, members)) is None:
        heap = sequences.mutable(m, members)
        slot = expect_size(m.attempt(lambda: _runtime_slot(m, Routine.SETS_SLOT_TO_POP, heap)))
    elif (layout := layout_of(contents)) is None:
        slot = 0
    else:
        slot = (_taken_slots(contents, layout.finger % len(layout.slots)) or _taken_slots(contents, 0))[0]
        dicts.store(m, members, Members(contents, replace(layout, finger=slot + 1)))
    member = _member_at(m, members, slot)
    m.attempt(lambda: dicts.discard(m, members, member))
    return member


def _rearrange(
    m: Machine, members: Mutable, change: Callable[[Layout], Layout], function: Routine, *numbers: Size
) -> None:
    contents = dicts.editable(m, members)
    if contents is None or not all(isinstance(number, int) for number in numbers):
        m.perform(function, (sequences.mutable(m, members).ssa, *m.numbers(*numbers)))
    elif layout := layout_of(contents):
        dicts.store(m, members, Members(contents, change(layout)))


def reserve(m: Machine, members: Mutable, more: Size) -> None:
    _rearrange(m, members, lambda layout: layout.reserved(int(more)), Routine.SETS_RESERVE, more)


def purge(m: Machine, members: Mutable) -> None:
    _rearrange(m, members, Layout.purged, Routine.SETS_PURGE)


def add_each(m: Machine, members: Mutable, iterable: Value) -> None:
    iteration.visit(m, members_of(m, iterable), lambda item: dicts.assign(m, members, item))


def _take_from(m: Machine, function: Routine, members: Mutable, other: Mutable) -> None:
    # A copy stands in for a set whose members are known, so that they stay known.
    known = m.entries(other)
    source = boxing.materialize(m, other if known is None else m.allocate("set", known))
    heap, key = sequences.mutable(m, members), source.summary.part("key")
    m.lattice.widen(heap.summary, "key", key)
    m.lattice.widen(heap.summary, "value", types.StaticType(None))
    if types.may_reach(key, heap.summary):
        m.perform(Routine.CYCLES_WATCH, (boxing.box(m, heap),))
    m.perform(function, (heap.ssa, source.ssa))


def merge(m: Machine, members: Mutable, other: Mutable) -> None:
    """Add the members of another set."""
    ours, theirs = dicts.editable(m, members), m.entries(other)
    if members is other:
        return
    is_unhashed = theirs is not None and not has_fixed_hash(tuple(theirs))
    if is_unhashed or _enum_values(m, members) or _enum_values(m, other):
        add_each(m, members, other)
    elif ours is None or theirs is None:
        _take_from(m, Routine.SETS_MERGE, members, other)
    elif (layout := layout_of(ours)) and (added := layout_of(theirs)):
        joined = {**ours, **{key: pair for key, pair in theirs.items() if key not in ours}}
        dicts.store(m, members, Members(joined, layout.merged(added)))
    else:
        reserve(m, members, len(theirs))
        add_each(m, members, other)


def take_over(m: Machine, members: Mutable, other: Mutable) -> None:
    """Have the members of another set in their slots, and no others."""
    ours, theirs = dicts.editable(m, members), m.entries(other)
    if ours is None or theirs is None:
        _take_from(m, Routine.SETS_REPLACE, members, other)
    else:
        layout, finger = layout_of(theirs), (layout_of(ours) or Layout()).finger
        dicts.store(m, members, laid_out(dict(theirs), layout and replace(layout, finger=finger)))
