"""Dicts, in insertion order. A set is a dict whose values are None, with an order of its own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tensorscript.dialects.abi import has_fixed_hash
from tensorscript.dialects.formula import Expr, Operand, Size, plain, symbol
from tensorscript.dialects.operators.core import Raise, Unsupported, require
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.set_layout import Layout, Members, laid_out, layout_of
from tensorscript.passes.specialize.abstract.values import (
    FROZENSET,
    NOT_IMPLEMENTED,
    ORDERED_DICT,
    VIEW,
    DynamicKey,
    Entries,
    Heap,
    Items,
    Mutable,
    Object,
    Record,
    Value,
    declared_class,
    expect_mutable,
    expect_number,
    expect_object,
    expect_tuple,
    is_number,
    is_string,
    key_of,
    kind_of,
    static_value,
    symbols_of,
    tuple_items,
)
from tensorscript.passes.specialize.builtins import general, iteration, numbers, sequences, unpacking
from tensorscript.passes.specialize.builtins.iteration import field_of, position_of
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import MOST_FORCED_ITERATIONS, Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, run_builtin
from tensorscript.passes.specialize.language import exceptions, loops, objects


def editable(m: Machine, table: Mutable) -> Entries | None:
    """The entries of a dict or set that may be changed in the compiler."""
    return m.entries(table) if sequences.is_editable(m, table) else None


def store(m: Machine, table: Mutable, entries: Entries) -> None:
    """Change a table that is `editable`."""
    m.store(expect_object(table), entries)


def _hashable(m: Machine, key: Value) -> Value:
    key = narrow(m, key)
    if declared_class(key) == FROZENSET:
        raise Unsupported("a frozenset cannot be a key in compiled code: use a sorted tuple")
    if kind_of(key) == "slice" and sys.version_info >= (3, 12):
        raise Unsupported("a slice cannot be a key in compiled code: use a tuple")
    if kind_of(key) in ("list", "dict", "set", "ndarray", "slice"):
        raise Raise("TypeError", f"unhashable type: '{kind_of(key)}'")
    if general.has_method(m, key, "__eq__") or general.has_method(m, key, "__hash__"):
        raise Unsupported("an object that defines __eq__ or __hash__ cannot be a key in compiled code")
    items = [_hashable(m, item) for item in tuple_items(key) or ()]
    return tuple(items) if isinstance(key, tuple) else key


def _held_keys(m: Machine, table: Mutable) -> tuple[list[Value], bool]:
    """The keys that the compiler knows the table may hold, and whether it may hold numbers or strings."""
    if (entries := m.entries(table)) is not None:
        held = [key for key, _ in entries.values()]
        return held, any(is_number(key) or is_string(key) for key in held)
    options = types.known_members(boxing.materialize(m, table).summary.part("key"))
    statics = [static_value(option) for option in options if isinstance(option, types.StaticType)]
    return statics, any(isinstance(option, types.NumberType | types.StringType) for option in options)


def _key_for(m: Machine, table: Mutable, key: Value, is_stored: bool = False) -> Value:
    """The key as this table would hold it: a member of an IntEnum or a StrEnum equals its value."""
    key = _hashable(m, key)
    if is_stored:
        for part in tuple_items(key) or [key]:
            numbers.refuse_nan([part], "use NaN as a key")
    held, has_plain = _held_keys(m, table)
    # What compiled code cannot use may equal a number or a string.
    if has_plain and isinstance(key, Opaque):
        raise Unsupported(key.description)
    if is_number(key) or is_string(key):
        for rival in held:
            if isinstance(rival, Opaque):
                raise Unsupported(rival.description)
    members = [other for other in held if isinstance(other, Object) and objects.enum_value(m, other) is not other]
    value = objects.enum_value(m, key)
    if not (members or value is not key) or not (is_number(value) or is_string(value)):
        return key
    if has_plain and (members or is_stored):
        raise Unsupported("members of an enum and the plain values that they equal cannot be keys of one dict or set")
    for member in members:
        if key is member or m.decide(expect_number(run_builtin(m, "eq", member, value))):
            return member
    return value if has_plain else key


def _is_decided_now(m: Machine, key: Value, entries: Entries) -> bool:
    """Whether the compiler can look the key up in these entries. If not, the runtime must."""
    try:
        key_of(key)
    except DynamicKey:
        is_varied = sequences.is_varied([value for _, value in entries.values()])
        m.needs_constant(symbols_of(key), MOST_FORCED_ITERATIONS if is_varied else sequences.SHORT)
        return False
    return True


def _find(m: Machine, table: Mutable, key: Value) -> Expr:
    """The number of the key's entry in the runtime, or -1."""
    operands = (boxing.materialize(m, table).ssa, boxing.box(m, key))
    return symbol(m.runtime(Routine.DICTS_FIND, operands))


def _look_up(m: Machine, table: Mutable, key: Value, if_missing: Callable[[Value], Value]) -> Value:
    key, entries = _key_for(m, table, key), m.entries(table)
    if entries is not None and _is_decided_now(m, key, entries):
        return entries[filed][1] if (filed := key_of(key)) in entries else if_missing(key)
    entry, heap = _find(m, table, key), boxing.materialize(m, table)
    return m.branch(
        entry >= 0, lambda: boxing.fetch(m, Routine.DICTS_VALUE_OF, heap, entry, "value"), lambda: if_missing(key)
    )


@builtin("dict.get")
def get(m: Machine, table: Mutable, key: Value, default: Value = None) -> Value:
    return _look_up(m, table, key, lambda _: default)


@builtin("dict.__getitem__")
def subscript(m: Machine, table: Mutable, key: Value) -> Value:
    return _look_up(m, table, key, lambda lost: exceptions.throw(m, exceptions.new_exception(m, "KeyError", lost)))


@builtin("dict.__contains__", "set.__contains__")
def contains(m: Machine, table: Mutable, key: Value) -> Operand:
    key, entries = _key_for(m, table, key), m.entries(table)
    return (
        key_of(key) in entries
        if entries is not None and _is_decided_now(m, key, entries)
        else _find(m, table, key) >= 0
    )


def _about_to_change(m: Machine, table: Mutable, key: Value, change: Callable[[Entries], Entries]) -> Heap:
    """The runtime's table, in which the entry of one key is about to be changed.

    The caller's dict must be current whenever the call ends, so it is changed in the runtime. The compiler follows
    that change, and so goes on knowing the type and the sizes of each value, and not just what all have in common.
    """
    entries = m.entries(table)
    if not isinstance(table, Object) or table.external is None or table.kind != "dict" or entries is None:
        return sequences.mutable(m, table)
    if not isinstance(key, str) or len(entries) >= sequences.SHORT:
        return sequences.mutable(m, table)
    # Any other name for this dict knows nothing of its entries, and a change through one marks the summary.
    heap = replace(boxing.materialize(m, table), started_as=change(entries))
    m.store(table, heap)
    return heap


def _without(entries: Entries, key: Value) -> Entries:
    return {filed: pair for filed, pair in entries.items() if filed != key_of(key)}


@builtin("dict.__setitem__", "set.add")
def assign(m: Machine, table: Mutable, key: Value, value: Value = None) -> None:
    key, entries = _key_for(m, table, key, is_stored=True), editable(m, table)
    if entries is not None and _is_decided_now(m, key, entries):
        filed, layout = key_of(key), layout_of(entries)
        # A table keeps the key that came first: 1 stays 1 when 1.0 is assigned.
        stored = {**entries, filed: (entries[filed][0] if filed in entries else key, value)}
        store(m, table, laid_out(stored, layout.added(filed) if layout and has_fixed_hash(filed) else None))
        return
    heap = _about_to_change(m, table, key, lambda known: {**known, key_of(key): (key, value)})
    operands = (heap.ssa, boxing.put(m, heap.summary, "key", key), boxing.put(m, heap.summary, "value", value))
    m.perform(Routine.DICTS_SET, operands)


@builtin("set.discard")
def discard(m: Machine, table: Mutable, key: Value) -> None:
    key, entries = _key_for(m, table, key), editable(m, table)
    if entries is None or not _is_decided_now(m, key, entries):
        routine = Routine.SETS_DISCARD if table.kind == "set" else Routine.DICTS_DISCARD
        heap = _about_to_change(m, table, key, lambda known: _without(known, key))
        m.perform(routine, (heap.ssa, boxing.box(m, key)))
    elif (filed := key_of(key)) in entries:
        layout = layout_of(entries)
        store(m, table, laid_out(_without(entries, key), layout and layout.removed(filed)))


@builtin("dict.__delitem__", "set.remove")
def delete(m: Machine, table: Mutable, key: Value) -> None:
    pop(m, table, key)


@builtin("dict.pop")
def pop(m: Machine, table: Mutable, key: Value, default: Value = UNDEFINED) -> Value:
    key = _key_for(m, table, key)
    value = subscript(m, table, key) if default is UNDEFINED else get(m, table, key, default)
    discard(m, table, key)
    return value


@builtin("dict.popitem")
def popitem(m: Machine, table: Mutable, last: Value = True) -> Value:
    size = length(m, table)
    require(size > 0, "popitem(): dictionary is empty", "KeyError")
    position = plain(size - 1) if m.decide(general.truth(m, last)) else 0
    key, value = expect_tuple(_entry(m, table, position, "items"))
    m.attempt(lambda: discard(m, table, key))
    return key, value


@builtin("dict.move_to_end")
def move_to_end(m: Machine, table: Mutable, key: Value, last: Value = True) -> None:
    to_front = not m.decide(general.truth(m, last))
    value = m.attempt(lambda: pop(m, table, key))
    others = to_dict(m, table) if to_front else ()
    if to_front:
        clear(m, table)
    m.attempt(lambda: assign(m, table, key, value))
    update(m, table, others)


@builtin("dict.setdefault")
def setdefault(m: Machine, table: Mutable, key: Value, default: Value = None) -> Value:
    key = _hashable(m, key)

    def add() -> Value:
        assign(m, table, key, default)
        return default

    return m.branch(contains(m, table, key), lambda: subscript(m, table, key), add)


@builtin("dict.clear", "set.clear")
def clear(m: Machine, table: Mutable) -> None:
    if (contents := editable(m, table)) is not None:
        finger = (layout_of(contents) or Layout()).finger
        store(m, table, Members({}, Layout(finger=finger)) if table.kind == "set" else {})
    else:
        m.perform(Routine.DICTS_CLEAR, (sequences.mutable(m, table).ssa,))


@builtin("dict.__len__", "set.__len__")
def length(m: Machine, table: Mutable) -> Size:
    contents = m.entries(table)
    return sequences.runtime_size(m, Routine.DICTS_LENGTH, table) if contents is None else len(contents)


def _entry(m: Machine, table: Mutable, position: Size, what: str) -> Value:
    """The item at a position of the table's "keys", "values" or "items"."""
    if what == "items":
        return _entry(m, table, position, "keys"), _entry(m, table, position, "values")
    entries = m.entries(table)
    if entries is not None and isinstance(position, int):
        key, value = list(entries.values())[position]
        return key if what == "keys" else value
    routine, part = (Routine.DICTS_KEY_AT, "key") if what == "keys" else (Routine.DICTS_VALUE_AT, "value")
    return boxing.fetch(m, routine, boxing.materialize(m, table), position, part)


@builtin("dict.__iter__")
def iterate(m: Machine, table: Mutable, what: str = "keys") -> Value:
    return iteration.new_iterator(m, f"dict_{what}", table=table, position=0, size=length(m, table))


def _define_view(what: str) -> None:
    builtin(f"dict.{what}")(lambda m, table: Record(VIEW, (table, Builtin(what))))

    @builtin(f"dict_{what}.has_next")
    def has_next(m: Machine, iterator: Mutable) -> Operand:
        table, position, size = table_of(m, iterator), position_of(m, iterator), position_of(m, iterator, "size")
        require(length(m, table) == size, f"{table.kind} changed size during iteration")
        loops.report_remaining(m, plain(size - position), must_unroll=m.entries(table) is not None)
        return plain(position < size)

    @builtin(f"dict_{what}.advance")
    def advance(m: Machine, iterator: Mutable) -> Value:
        table, position = table_of(m, iterator), position_of(m, iterator)
        objects.set_field(m, iterator, "position", loops.successor(position))
        return _entry(m, table, position, what)


def table_of(m: Machine, iterator: Mutable) -> Mutable:
    return expect_mutable(field_of(m, iterator, "table"))


def viewed_table(m: Machine, view: Record) -> Mutable:
    return expect_mutable(narrow(m, view.items[0]))


def viewed_part(m: Machine, view: Record) -> str:
    """One of "keys", "values" and "items"."""
    part = narrow(m, view.items[1])
    assert isinstance(part, Builtin)
    return part.name


@builtin("dict_view.__iter__")
def iterate_view(m: Machine, view: Record) -> Value:
    return iterate(m, viewed_table(m, view), viewed_part(m, view))


@builtin("dict_view.__len__")
def view_length(m: Machine, view: Record) -> Size:
    return length(m, viewed_table(m, view))


@builtin("dict.update", "dict.__init__")
def update(m: Machine, table: Mutable, source: Value = (), /, **keywords: Value) -> None:
    source = narrow(m, source)
    is_mapping = general.has_method(m, source, "keys")

    def add(item: Value) -> None:
        key, value = (item, sequences.getitem(m, source, item)) if is_mapping else unpacking.unpack(m, item, 2)
        m.attempt(lambda: assign(m, table, key, value))

    if is_mapping or kind_of(source) == "dict":
        iteration.visit(m, calls.call_method(m, source, "keys" if is_mapping else "items"), add)
    else:
        iteration.visit(m, source, add)
    for key, value in keywords.items():
        assign(m, table, key, value)


@builtin("dict")
def to_dict(m: Machine, source: Value = (), /, **keywords: Value) -> Object:
    update(m, table := m.allocate("dict", {}), source, **keywords)
    return table


@builtin(ORDERED_DICT.name)
def to_ordered_dict(m: Machine, source: Value = (), /, **keywords: Value) -> Object:
    update(m, table := m.allocate("dict", {}, ORDERED_DICT), source, **keywords)
    return table


@builtin("dict.copy")
def copy(m: Machine, table: Mutable) -> Object:
    return to_ordered_dict(m, table) if objects.is_ordered_dict(m, table) else to_dict(m, table)


@builtin("make_dict")
def make_dict(m: Machine, *pairs: tuple[Value, Value]) -> Object:
    table = m.allocate("dict", {})
    for key, value in pairs:
        m.attempt(partial(assign, m, table, key, value))
    return table


@builtin("dict.__ior__")
def merge_in_place(m: Machine, table: Mutable, other: Value) -> Value:
    update(m, table, other)
    return table


@builtin("dict.__or__")
def merge(m: Machine, a: Mutable, b: Value) -> Value:
    if kind_of(b) != "dict":
        return NOT_IMPLEMENTED
    is_ordered = objects.is_ordered_dict(m, a) or objects.is_ordered_dict(m, b)
    return merge_in_place(m, to_ordered_dict(m, a) if is_ordered else to_dict(m, a), b)


def static_pairs(m: Machine, mapping: Value) -> list[Items]:
    """The entries of `**mapping`."""
    pairs = unpacking.static_items(m, run_builtin(m, "dict.items", to_dict(m, mapping)))
    return [expect_tuple(narrow(m, pair)) for pair in pairs]


for _what in ("keys", "values", "items"):
    _define_view(_what)
