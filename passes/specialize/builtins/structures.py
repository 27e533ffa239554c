"""Builtins that walk through nested values: copies, and tests for generic types."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.abi import has_fixed_hash
from tensorscript.dialects.formula import Operand
from tensorscript.dialects.operators.core import Tensor, Unsupported
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import (
    Heap,
    Mutable,
    Object,
    Record,
    Value,
    expect_number,
    kind_of,
    tuple_items,
)
from tensorscript.passes.specialize.builtins import iteration, sequences, type_tests, unpacking
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import objects


def _all_match(m: Machine, iterable: Value, wanted: Value) -> Operand:
    return iteration.holds_for_all(m, iterable, lambda item: matches_type(m, item, wanted))


def _both(m: Machine, first: Operand, items: Value, wanted: Value) -> Operand:
    return expect_number(m.branch(first, lambda: _all_match(m, items, wanted), lambda: False))


def _items_match(m: Machine, value: Value, wanted: Sequence[Value]) -> Operand:
    value = narrow(m, value)
    if kind_of(value) == "dict":
        return _both(m, _all_match(m, value, wanted[0]), calls.call_method(m, value, "values"), wanted[1])
    if kind_of(value) != "tuple" or wanted[-1] is ...:
        return _all_match(m, value, wanted[0])
    if not m.decide(sequences.length(m, value) == len(wanted)):
        return False
    matches: Operand = True
    for position, part in enumerate(wanted):
        matches = _both(m, matches, (sequences.item_at(m, value, position),), part)
    return matches


@builtin("matches_type")
def matches_type(m: Machine, value: Value, wanted: Value) -> Operand:
    """`wanted` is a class, a tuple of options, or a tuple of "of", a generic class and its arguments."""
    if not isinstance(wanted, tuple):
        return expect_number(m.attempt(lambda: type_tests.isinstance_(m, value, wanted)))
    if not wanted:
        return False
    if isinstance(wanted[0], str):
        _, cls, *arguments = wanted
        found = m.branch(matches_type(m, value, cls), lambda: _items_match(m, value, arguments), lambda: False)
    else:
        first, others = wanted[0], wanted[1:]
        found = m.branch(matches_type(m, value, first), lambda: True, lambda: matches_type(m, value, others))
    return expect_number(found)


def _is_container(m: Machine, value: Mutable) -> bool:
    return not objects.CONTAINER_BASES.isdisjoint(m.program.lineage(value.cls))


def _fields(m: Machine, value: Mutable) -> dict[str, Value]:
    info = objects.class_of(m, value)
    if info is None or info.is_module or any(f"__{name}__" in info.methods for name in ("copy", "deepcopy")):
        raise Unsupported(f"a {objects.type_name(m, value)} cannot be copied in compiled code")
    return {name: objects.get_field(m, value, name) for name in objects.field_names(m, value)}


@builtin("copy.copy")
def copy(m: Machine, value: Value) -> Value:
    value = narrow(m, value)
    if isinstance(value, Tensor):
        return value.alias() if value.flavor == "torch" else calls.call_method(m, value, "copy")
    if not isinstance(value, Object | Heap) or value.kind == "tuple" or objects.is_enum_member(m, value):
        return value
    if value.kind == "object":
        fields = _fields(m, value)
        own = {name: copy(m, fields[name]) for name in fields.keys() & {"_contents"} if _is_container(m, value)}
        return m.allocate("object", fields | own, value.cls)
    return call_builtin(m, f"{value.kind}.copy", [value], {})


def _is_immutable(type_: types.Type) -> bool:
    return all(
        isinstance(leaf, types.NumberType | types.StringType) or leaf == types.StaticType(None)
        for leaf in types.leaves_of(type_)
    )


def _rebuilt(m: Machine, container: Mutable) -> Value:
    """Python makes a deep copy of a set from a list of its members, which may give another order than `copy`."""
    if container.kind != "set":
        return copy(m, container)
    return call_builtin(m, "frozenset" if container.cls else "set", [unpacking.to_list(m, container)], {})


def _deep_copy(m: Machine, value: Value, copies: dict[Value, Value]) -> Value:
    value = narrow(m, value)
    if (items := tuple_items(value)) is not None:
        parts = tuple(_deep_copy(m, item, copies) for item in items)
        return Record(value.cls, parts) if isinstance(value, Record) else parts
    if not isinstance(value, Tensor | Object | Heap) or objects.is_enum_member(m, value):
        return value
    if value in copies:
        return copies[value]
    if isinstance(value, Tensor):
        return copies.setdefault(value, calls.call_method(m, value, "clone" if value.flavor == "torch" else "copy"))
    if value.kind == "object":
        fields = _fields(m, value)
        twin = copies[value] = m.allocate("object", (), value.cls)
        twin.initial = {name: _deep_copy(m, field, copies) for name, field in fields.items()}
        return twin
    return _deep_copy_container(m, value, copies)


def _deep_copy_container(m: Machine, container: Mutable, copies: dict[Value, Value]) -> Value:
    contents = m.contents(container)
    if contents is None:
        summary = boxing.materialize(m, container).summary
        if not all(_is_immutable(summary.part(part)) for part in ("item", "key", "value")):
            raise Unsupported("deepcopy cannot tell which items of this container are one object; copy them in a loop")
        return copies.setdefault(container, _rebuilt(m, container))
    if container.kind == "set" and has_fixed_hash(tuple(contents)):
        return copies.setdefault(container, _rebuilt(m, container))
    # The twin is recorded before it is filled, since the container may hold itself.
    twin = copies[container] = m.allocate(container.kind, (), container.cls)
    if isinstance(contents, tuple):
        twin.initial = tuple([_deep_copy(m, item, copies) for item in contents])
    else:
        entries = (m.entries(container) or {}).items()
        twin.initial = {filed: (_deep_copy(m, k, copies), _deep_copy(m, v, copies)) for filed, (k, v) in entries}
    return twin


@builtin("copy.deepcopy")
def deep_copy(m: Machine, value: Value) -> Value:
    return _deep_copy(m, value, {})
