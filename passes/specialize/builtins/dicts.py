"""Dicts, in insertion order. A set is a dict whose values are None, with an order of its own."""

from __future__ import annotations

import sys
from typing import Any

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
    DynamicKey,
    Object,
    Record,
    Text,
    Value,
    is_number,
    is_string,
    key_of,
    kind_of,
    tuple_items,
)
from tensorscript.passes.specialize.builtins import general, iteration, numbers, sequences, unpacking
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import MOST_FORCED_ITERATIONS, Loop, Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import exceptions, loops, objects

VIEW = Builtin("dict_view")
_DYNAMIC = object()


def _hashable(m: Machine, key: Value) -> Value:
    key = narrow(m, key)
    if getattr(key, "cls", None) == FROZENSET:
        raise Unsupported("a frozenset cannot be a key in compiled code: use a sorted tuple")
    if kind_of(key) == "slice" and sys.version_info >= (3, 12):
        raise Unsupported("a slice cannot be a key in compiled code: use a tuple")
    if kind_of(key) in ("list", "dict", "set", "ndarray", "slice"):
        raise Raise("TypeError", f"unhashable type: '{kind_of(key)}'")
    if general.has_method(m, key, "__eq__") or general.has_method(m, key, "__hash__"):
        raise Unsupported("an object that defines __eq__ or __hash__ cannot be a key in compiled code")
    items = [_hashable(m, item) for item in tuple_items(key) or ()]
    return tuple(items) if isinstance(key, tuple) else key


def _key_for(m: Machine, table: Value, key: Value, is_stored: bool = False) -> Value:
    """The key as this table would hold it: a member of an IntEnum or a StrEnum equals its value."""
    key, contents = _hashable(m, key), m.contents(table)
    for part in (tuple_items(key) or [key]) if is_stored else ():
        numbers.refuse_nan([part], "use NaN as a key")
    if contents is not None:
        held = [other for other, _ in contents.values()]
        has_plain = any(is_number(other) or is_string(other) for other in held)
    else:
        part = boxing.materialize(m, table).summary.part("key")
        options = () if isinstance(part, types.Anything) else types.members_of(part)
        held = [option.value for option in options if isinstance(option, types.StaticType)]
        has_plain = any(isinstance(option, types.NumberType | types.StringType) for option in options)
    # What compiled code cannot use may equal a number or a string.
    rivals = [key] if has_plain else []
    for rival in [*rivals, *(held if is_number(key) or is_string(key) else ())]:
        if isinstance(rival, Opaque):
            raise Unsupported(rival.description)
    members = [other for other in held if isinstance(other, Object) and objects.enum_value(m, other) is not other]
    value = objects.enum_value(m, key)
    if not (members or value is not key) or not (is_number(value) or is_string(value)):
        return key
    if has_plain and (members or is_stored):
        raise Unsupported("members of an enum and the plain values that they equal cannot be keys of one dict or set")
    for member in members:
        if key is member or m.decide(call_builtin(m, "eq", [member, value], {})):
            return member
    return value if has_plain else key


def _filed_under(m: Machine, key: Value, contents: Any) -> Any:
    """The key of a dict that exists only in the compiler, or _DYNAMIC if the runtime must look."""
    try:
        return key_of(key) if contents is not None else _DYNAMIC
    except DynamicKey:
        values = [value for _, value in contents.values()]
        m.needs_constant(
            key.free if isinstance(key, Expr | Text) else None,
            MOST_FORCED_ITERATIONS if sequences.is_varied(values) else sequences.SHORT,
        )
        return _DYNAMIC


def _find(m: Machine, table: Value, key: Value) -> Any:
    operands = (boxing.materialize(m, table).ssa, boxing.box(m, key))
    return symbol(m.runtime(Routine.DICTS_FIND, operands))


@builtin("dict.get")
def get(m: Machine, table: Value, key: Value, default: Value = None) -> Value:
    key, contents = _key_for(m, table, key), m.contents(table)
    if (filed := _filed_under(m, key, contents)) is not _DYNAMIC:
        return contents[filed][1] if filed in contents else default
    entry = _find(m, table, key)
    heap = boxing.materialize(m, table)
    return m.branch(entry >= 0, lambda: boxing.fetch(m, Routine.DICTS_VALUE_OF, heap, entry, "value"), lambda: default)


def _missing(m: Machine, key: Value) -> Value:
    return exceptions.throw(m, exceptions.new_exception(m, "KeyError", key))


@builtin("dict.__getitem__")
def subscript(m: Machine, table: Value, key: Value) -> Value:
    key, contents = _key_for(m, table, key), m.contents(table)
    if (filed := _filed_under(m, key, contents)) is not _DYNAMIC:
        return contents[filed][1] if filed in contents else _missing(m, key)
    entry = _find(m, table, key)
    heap = boxing.materialize(m, table)
    return m.branch(
        entry >= 0, lambda: boxing.fetch(m, Routine.DICTS_VALUE_OF, heap, entry, "value"), lambda: _missing(m, key)
    )


@builtin("dict.__contains__", "set.__contains__")
def contains(m: Machine, table: Value, key: Value) -> Operand:
    key, contents = _key_for(m, table, key), m.contents(table)
    filed = _filed_under(m, key, contents)
    return _find(m, table, key) >= 0 if filed is _DYNAMIC else filed in contents


@builtin("dict.__setitem__", "set.add")
def assign(m: Machine, table: Value, key: Value, value: Value = None) -> None:
    key, contents = _key_for(m, table, key, is_stored=True), sequences.editable(m, table)
    if (filed := _filed_under(m, key, contents)) is not _DYNAMIC:
        layout = layout_of(contents)
        stored = {**contents, filed: (contents[filed][0] if filed in contents else key, value)}
        m.store(table, laid_out(stored, layout.added(filed) if layout and has_fixed_hash(filed) else None))
        return
    heap = sequences.mutable(m, table)
    operands = (heap.ssa, boxing.put(m, heap.summary, "key", key), boxing.put(m, heap.summary, "value", value))
    m.runtime(Routine.DICTS_SET, operands)


@builtin("set.discard")
def discard(m: Machine, table: Value, key: Value) -> None:
    key, contents = _key_for(m, table, key), sequences.editable(m, table)
    if (filed := _filed_under(m, key, contents)) is not _DYNAMIC:
        if filed in contents:
            layout, left = layout_of(contents), {other: pair for other, pair in contents.items() if other != filed}
            m.store(table, laid_out(left, layout and layout.removed(filed)))
    else:
        m.runtime(Routine(f"{table.kind}s.discard"), (sequences.mutable(m, table).ssa, boxing.box(m, key)))


@builtin("dict.__delitem__", "set.remove")
def delete(m: Machine, table: Value, key: Value) -> None:
    pop(m, table, key)


@builtin("dict.pop")
def pop(m: Machine, table: Value, key: Value, default: Value = UNDEFINED) -> Value:
    key = _key_for(m, table, key)
    value = subscript(m, table, key) if default is UNDEFINED else get(m, table, key, default)
    discard(m, table, key)
    return value


@builtin("dict.popitem")
def popitem(m: Machine, table: Value, last: Value = True) -> Value:
    size = length(m, table)
    require(size > 0, "popitem(): dictionary is empty", "KeyError")
    pair = _entry(m, table, plain(size - 1) if m.decide(general.truth(m, last)) else 0, "items")
    m.attempt(lambda: discard(m, table, pair[0]))
    return pair


@builtin("dict.move_to_end")
def move_to_end(m: Machine, table: Value, key: Value, last: Value = True) -> None:
    to_front = not m.decide(general.truth(m, last))
    value = m.attempt(lambda: pop(m, table, key))
    others = to_dict(m, table) if to_front else ()
    if to_front:
        clear(m, table)
    m.attempt(lambda: assign(m, table, key, value))
    update(m, table, others)


@builtin("dict.setdefault")
def setdefault(m: Machine, table: Value, key: Value, default: Value = None) -> Value:
    key = _hashable(m, key)
    return m.branch(
        contains(m, table, key), lambda: subscript(m, table, key), lambda: assign(m, table, key, default) or default
    )


@builtin("dict.clear", "set.clear")
def clear(m: Machine, table: Value) -> None:
    if (contents := sequences.editable(m, table)) is not None:
        finger = (layout_of(contents) or Layout()).finger
        m.store(table, Members({}, Layout(finger=finger)) if table.kind == "set" else {})
    else:
        m.runtime(Routine.DICTS_CLEAR, (sequences.mutable(m, table).ssa,))


@builtin("dict.__len__", "set.__len__")
def length(m: Machine, table: Value) -> Size:
    contents = m.contents(table)
    return sequences.runtime_size(m, Routine.DICTS_LENGTH, table) if contents is None else len(contents)


def _entry(m: Machine, table: Value, position: Size, what: str) -> Value:
    contents = m.contents(table)
    if contents is not None and isinstance(position, int):
        key, value = list(contents.values())[position]
        return (key, value) if what == "items" else key if what == "keys" else value
    heap = boxing.materialize(m, table)
    parts = [
        boxing.fetch(m, Routine(f"dicts.{part}_at"), heap, position, part)
        for part in ("key", "value")
        if what in (f"{part}s", "items")
    ]
    return tuple(parts) if what == "items" else parts[0]


@builtin("dict.__iter__")
def iterate(m: Machine, table: Value, what: str = "keys") -> Value:
    return iteration.new_iterator(m, f"dict_{what}", table=table, position=0, size=length(m, table))


def _define_view(what: str) -> None:
    builtin(f"dict.{what}")(lambda m, table: Record(VIEW, (table, Builtin(what))))

    @builtin(f"dict_{what}.has_next")
    def has_next(m: Machine, iterator: Value) -> Operand:
        table, position, size = iteration.fields_of(m, iterator, "table", "position", "size")
        require(length(m, table) == size, f"{kind_of(table)} changed size during iteration")
        loops.report_remaining(m, plain(size - position), must_unroll=m.contents(table) is not None)
        return plain(position < size)  # type: ignore[no-any-return]

    @builtin(f"dict_{what}.advance")
    def advance(m: Machine, iterator: Value) -> Value:
        table, position = iteration.fields_of(m, iterator, "table", "position")
        objects.set_field(m, iterator, "position", loops.successor(position))
        return _entry(m, table, position, what)


@builtin("dict_view.__iter__")
def iterate_view(m: Machine, view: Record) -> Value:
    return iterate(m, narrow(m, view.items[0]), narrow(m, view.items[1]).name)


@builtin("dict_view.__len__")
def view_length(m: Machine, view: Record) -> Size:
    return length(m, narrow(m, view.items[0]))


@builtin("dict.update", "dict.__init__")
def update(m: Machine, table: Value, source: Value = (), /, **keywords: Value) -> None:
    source = narrow(m, source)
    is_mapping = general.has_method(m, source, "keys")

    def step(_: Loop, item: Value) -> tuple[()]:
        key, value = (item, sequences.getitem(m, source, item)) if is_mapping else unpacking.unpack(m, item, 2)
        m.attempt(lambda: assign(m, table, key, value))
        return ()

    listing = "keys" if is_mapping else "items" if kind_of(source) == "dict" else None
    iteration.for_each(m, calls.call_method(m, source, listing) if listing else source, step)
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
def copy(m: Machine, table: Value) -> Object:
    return to_ordered_dict(m, table) if objects.is_ordered_dict(m, table) else to_dict(m, table)


@builtin("make_dict")
def make_dict(m: Machine, *pairs: Value) -> Object:
    table = m.allocate("dict", {})
    for key, value in pairs:
        m.attempt(lambda key=key, value=value: assign(m, table, key, value))  # type: ignore[misc]
    return table


@builtin("dict.__ior__")
def merge_in_place(m: Machine, table: Value, other: Value) -> Value:
    update(m, table, other)
    return table


@builtin("dict.__or__")
def merge(m: Machine, a: Value, b: Value) -> Value:
    if kind_of(b) != "dict":
        return NOT_IMPLEMENTED
    is_ordered = objects.is_ordered_dict(m, a) or objects.is_ordered_dict(m, b)
    return merge_in_place(m, to_ordered_dict(m, a) if is_ordered else to_dict(m, a), b)


def static_pairs(m: Machine, mapping: Value) -> list[tuple[Value, Value]]:
    """The entries of `**mapping`."""
    return unpacking.static_items(m, call_builtin(m, "method.items", [to_dict(m, mapping)], {}))


for _what in ("keys", "values", "items"):
    _define_view(_what)
