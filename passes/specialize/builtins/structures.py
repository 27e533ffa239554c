"""Builtins that walk through nested values: copies, and tests for generic types."""

from __future__ import annotations

from tensorscript.dialects.abi import has_fixed_hash
from tensorscript.dialects.formula import Operand
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import Heap, Object, Record, Value, kind_of, tuple_items
from tensorscript.passes.specialize.builtins import iteration, sequences, type_tests, unpacking
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Loop, Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import objects


def _all_match(m: Machine, iterable: Value, wanted: Value) -> Value:
    def step(loop: Loop, item: Value) -> tuple[()]:
        m.branch(matches_type(m, item, wanted), lambda: None, lambda: loop.leave(False))
        return ()

    return iteration.for_each(m, iterable, step, exhausted=lambda: (True,))[0]


def _both(m: Machine, first: Operand, items: Value, wanted: Value) -> Value:
    return m.branch(first, lambda: _all_match(m, items, wanted), lambda: False)


def _items_match(m: Machine, value: Value, wanted: tuple[Value, ...]) -> Value:
    value = narrow(m, value)
    if kind_of(value) == "dict":
        return _both(m, _all_match(m, value, wanted[0]), calls.call_method(m, value, "values"), wanted[1])
    if kind_of(value) != "tuple" or wanted[-1] is ...:
        return _all_match(m, value, wanted[0])
    matches: Operand = m.decide(sequences.length(m, value) == len(wanted))
    for position, part in enumerate(wanted if matches else ()):
        matches = _both(m, matches, (sequences.item_at(m, value, position),), part)
    return matches


@builtin("matches_type")
def matches_type(m: Machine, value: Value, wanted: Value) -> Value:
    """`wanted` is a class, a tuple of options, or a tuple of "of", a generic class and its arguments."""
    if not isinstance(wanted, tuple):
        return m.attempt(lambda: type_tests.isinstance_(m, value, wanted))
    if not wanted:
        return False
    if isinstance(wanted[0], str):
        return m.branch(matches_type(m, value, wanted[1]), lambda: _items_match(m, value, wanted[2:]), lambda: False)
    return m.branch(matches_type(m, value, wanted[0]), lambda: True, lambda: matches_type(m, value, wanted[1:]))


def _is_enum(m: Machine, value: Value) -> bool:
    info = objects.class_of(m, value)
    return info is not None and info.is_enum


def _is_container(m: Machine, value: Value) -> bool:
    return not {"builtins:list", "builtins:dict", "collections:deque"}.isdisjoint(m.program.lineage(value.cls))


def _fields(m: Machine, value: Object | Heap) -> dict[str, Value]:
    info = objects.class_of(m, value)
    if info is None or info.is_module or any(f"__{name}__" in info.methods for name in ("copy", "deepcopy")):
        raise Unsupported(f"a {objects.type_name(m, value)} cannot be copied in compiled code")
    return {name: objects.get_field(m, value, name) for name in objects.field_names(m, value)}


@builtin("copy.copy")
def copy(m: Machine, value: Value) -> Value:
    value = narrow(m, value)
    if isinstance(value, Tensor):
        return value.alias() if value.flavor == "torch" else calls.call_method(m, value, "copy")
    if not isinstance(value, Object | Heap) or value.kind == "tuple" or _is_enum(m, value):
        return value
    if value.kind == "object":
        fields = _fields(m, value)
        own = {name: copy(m, fields[name]) for name in fields.keys() & {"_contents"} if _is_container(m, value)}
        return m.allocate("object", fields | own, value.cls)
    return call_builtin(m, f"{value.kind}.copy", [value], {})


def _is_immutable(type_: types.Type) -> bool:
    if isinstance(type_, types.TupleType | types.Union):
        return all(map(_is_immutable, type_.items if isinstance(type_, types.TupleType) else type_.members))
    return isinstance(type_, types.NumberType | types.StringType) or type_ == types.StaticType(None)


def _rebuilt(m: Machine, container: Object | Heap) -> Value:
    """Python makes a deep copy of a set from a list of its members, which may give another order than `copy`."""
    if container.kind != "set":
        return copy(m, container)
    return call_builtin(m, "frozenset" if container.cls else "set", [unpacking.to_list(m, container)], {})


def _deep_copy(m: Machine, value: Value, copies: dict[Value, Value]) -> Value:
    value = narrow(m, value)
    if (items := tuple_items(value)) is not None:
        parts = tuple(_deep_copy(m, item, copies) for item in items)
        return Record(value.cls, parts) if isinstance(value, Record) else parts
    if not isinstance(value, Tensor | Object | Heap) or _is_enum(m, value):
        return value
    if value in copies:
        return copies[value]
    if isinstance(value, Tensor):
        return copies.setdefault(value, calls.call_method(m, value, "clone" if value.flavor == "torch" else "copy"))
    contents = _fields(m, value) if value.kind == "object" else m.contents(value)
    if contents is None:
        summary = boxing.materialize(m, value).summary
        if not all(_is_immutable(summary.part(part)) for part in ("item", "key", "value")):
            raise Unsupported("deepcopy cannot tell which items of this container are one object; copy them in a loop")
        return copies.setdefault(value, _rebuilt(m, value))
    if value.kind == "set" and has_fixed_hash(tuple(contents)):
        return copies.setdefault(value, _rebuilt(m, value))
    twin = copies[value] = m.allocate(value.kind, None, value.cls)
    if isinstance(contents, tuple):
        twin.initial = _deep_copy(m, contents, copies)
    else:
        twin.initial = {key: _deep_copy(m, content, copies) for key, content in contents.items()}
    return twin


@builtin("copy.deepcopy")
def deep_copy(m: Machine, value: Value) -> Value:
    return _deep_copy(m, value, {})
