"""Strings, and values as text."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from tensorscript.dialects.dtypes import DType, NumpyDType
from tensorscript.dialects.formula import Expr, Size
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Builtin, Ref, Token
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract.values import (
    NOT_IMPLEMENTED,
    VIEW,
    Mutable,
    Record,
    String,
    Text,
    Value,
    expect_string,
    is_mutable,
    is_plain,
    is_record,
    is_string,
    kind_of,
)
from tensorscript.passes.specialize.builtins import dicts, general, iteration, iterators, sequences, unpacking
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, fold
from tensorscript.passes.specialize.language import exceptions, objects
from tensorscript.passes.specialize.language.texts import choose_text, concatenate, number_text


@builtin("make_string")
def make_string(m: Machine, *parts: Value) -> Value:
    return concatenate(m, [expect_string(narrow(m, part)) for part in parts])


@builtin("str.__add__")
def add(m: Machine, a: String, b: Value) -> Value:
    return concatenate(m, [a, b]) if is_string(b := plain_string(m, b)) else NOT_IMPLEMENTED


@builtin("str.__len__")
def length(m: Machine, text: String) -> Size:
    return len(text) if isinstance(text, str) else sequences.runtime_size(m, Routine.STRINGS_LENGTH, text)


@builtin("str.join")
def join(m: Machine, separator: String, iterable: Value) -> String:
    parts = m.allocate("list", ())

    def collect(item: Value) -> None:
        if not is_string(item := plain_string(m, item)):
            raise Raise("TypeError", f"sequence item: expected str instance, {kind_of(item)} found")
        sequences.append(m, parts, item)

    iteration.visit(m, iterable, collect)
    if (known := m.items(parts)) is not None and (len(known) <= sequences.SHORT or is_plain((separator, *known))):
        texts = [expect_string(boxing.current(m, part)) for part in known]
        return concatenate(m, [piece for text in texts for piece in (separator, text)][1:])
    return Text(m.runtime(Routine.STRINGS_JOIN, (boxing.lower(m, separator), boxing.lower(m, parts))))


def _listed(m: Machine, opening: str, iterable: Value, closing: str) -> String:
    return concatenate(m, [opening, join(m, ", ", iterators.map_(m, Builtin("repr"), iterable)), closing])


@builtin("dict.entry_text")
def _entry_text(m: Machine, entry: tuple[Value, Value]) -> String:
    return concatenate(m, [to_repr(m, entry[0]), ": ", to_repr(m, entry[1])])


def _table_text(m: Machine, table: Mutable, is_ordered: bool = False) -> String:
    """The contents of a dict or set, with their brackets."""
    if table.kind == "set":
        return _listed(m, "{", table, "}")
    items = calls.call_method(m, table, "items")
    if is_ordered and sys.version_info < (3, 12):
        return _listed(m, "[", items, "]")
    return concatenate(m, ["{", join(m, ", ", iterators.map_(m, Builtin("dict.entry_text"), items)), "}"])


def _record_text(m: Machine, record: Record, fields: Sequence[str]) -> String:
    name = objects.class_name(m, record.cls)
    if name == "range":
        _, _, step = sequences.range_parts(m, record)
        return choose_text(
            m,
            step == 1,
            lambda: _listed(m, "range(", record.items[:2], ")"),
            lambda: _listed(m, "range(", record.items, ")"),
        )
    if name == "slice":
        return _listed(m, "slice(", record.items, ")")
    first, between = ("\n", ",\n") if name.startswith("torch.") else ("", ", ")
    shown = tuple(concatenate(m, [f"{field}=", to_repr(m, item)]) for field, item in zip(fields, record.items))
    return concatenate(m, [f"{name}({first}", join(m, between, shown), ")"])


def _tensor_text(m: Machine, tensor: Tensor, function: str) -> Text:
    """The host lays a tensor out, since its print options decide how."""
    return Text(m.runtime(Routine.CALLS_DESCRIBE, (boxing.box(m, (tensor, function == "repr")),)))


def enum_as_shown(m: Machine, member: Mutable) -> Value:
    """What `str` and `format` take for a member of an enum."""
    info = objects.class_of(m, member)
    assert info is not None
    if general.has_method(m, member, "__str__"):
        return calls.call_method(m, member, "__str__")
    if "enum:ReprEnum" in info.lineage:
        return objects.get_field(m, member, "value")
    return concatenate(m, [f"{info.name}.", expect_string(objects.get_field(m, member, "name"))])


def plain_string(m: Machine, value: Value) -> Value:
    """The value, narrowed; for a member of an enum that derives from `str` or `int`, that."""
    return objects.enum_value(m, narrow(m, value))


def text_by_method(m: Machine, value: Value, name: str, *arguments: Value) -> String:
    """The result of a method such as `__str__`, which must be a string."""
    result = calls.call_method(m, value, name, arguments)

    def checked() -> String:
        if not is_string(text := plain_string(m, result)):
            raise Raise("TypeError", f"{name} returned non-string (type {objects.type_name(m, text)})")
        return text

    return expect_string(m.attempt(checked))


def _repr(m: Machine, value: Value) -> String:
    value = narrow(m, value)
    if general.has_method(m, value, "__repr__"):
        return text_by_method(m, value, "__repr__")
    if is_plain(value) or isinstance(value, DType):
        return fold(repr, value)
    match value:
        case Expr():
            return number_text(m, value)
        case Text():
            return Text(m.runtime(Routine.CHARACTERS_QUOTE, (value.ssa,)))
        case Record(Builtin("torch.Size"), items):
            return _listed(m, "torch.Size([", items, "])")
        case Token():
            return f"device(type='{value.name}')" if value.kind == "device" else f"torch.{value.name}"
        case Builtin() | Ref():
            return f"<class '{objects.class_name(m, value)}'>"
        case Tensor():
            return _tensor_text(m, value, "repr")
    if is_mutable(value, "object") and objects.is_enum_member(m, value):
        name, content = (objects.get_field(m, value, part) for part in ("name", "value"))
        opening = f"<{objects.class_name(m, value.cls)}."
        return concatenate(m, [opening, expect_string(name), ": ", to_repr(m, content), ">"])
    if isinstance(value, Record) and (fields := objects.record_fields(m, value)):
        return _record_text(m, value, fields)
    if is_mutable(value, "object") and exceptions.is_exception_class(m, value.cls):
        return _listed(m, f"{objects.class_name(m, value.cls)}(", objects.get_field(m, value, "args"), ")")
    if is_mutable(value, "dict", "set"):
        return _table_repr(m, value)
    if is_record(value, VIEW):
        return _listed(m, f"dict_{dicts.viewed_part(m, value)}([", value, "])")
    if kind_of(value) == "list":
        return _listed(m, "[", value, "]")
    if kind_of(value) == "tuple":
        closing = choose_text(m, sequences.length(m, value) == 1, lambda: ",)", lambda: ")")
        return concatenate(m, [_listed(m, "(", value, ""), closing])
    raise Unsupported(f"a {objects.type_name(m, value)} cannot be turned into text in compiled code")


def _table_repr(m: Machine, table: Mutable) -> String:
    is_ordered = objects.is_ordered_dict(m, table)
    if table.kind == "dict" and not is_ordered:
        return _table_text(m, table)
    has_items = sequences.length(m, table) > 0
    if table.kind == "set" and table.cls is None:
        return choose_text(m, has_items, lambda: _table_text(m, table), lambda: "set()")
    listed = choose_text(m, has_items, lambda: _table_text(m, table, is_ordered), lambda: "")
    return concatenate(m, ["OrderedDict(" if is_ordered else "frozenset(", listed, ")"])


@builtin("repr")
def to_repr(m: Machine, value: Value) -> String:
    return expect_string(m.attempt(lambda: _repr(m, value)))


@builtin("str")
def to_str(m: Machine, value: Value = "") -> String:
    value = narrow(m, value)
    if general.has_method(m, value, "__str__"):
        return text_by_method(m, value, "__str__")
    if isinstance(value, Tensor):
        return _tensor_text(m, value, "str")
    if is_mutable(value, "object") and objects.is_enum_member(m, value):
        return to_str(m, enum_as_shown(m, value))
    if isinstance(value, Token) and value.kind == "device":
        return value.name
    if isinstance(value, NumpyDType) and not value.is_class:
        return value.name
    if is_mutable(value, "object") and exceptions.is_exception_class(m, value.cls):
        arguments = tuple(unpacking.static_items(m, objects.get_field(m, value, "args")))
        if len(arguments) == 1:
            return (to_repr if value.cls == Builtin("KeyError") else to_str)(m, arguments[0])
        return to_repr(m, arguments) if arguments else ""
    return value if is_string(value) else to_repr(m, value)
