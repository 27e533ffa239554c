"""Strings, and values as text."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects import prim
from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Expr, Size
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import Builtin, Record, Ref, Token
from tensorscript.passes.aten.evaluator import boxing, calls, exceptions, loops, objects
from tensorscript.passes.aten.evaluator.builtins import general, iteration, sequences
from tensorscript.passes.aten.evaluator.builtins.table import builtin, fold
from tensorscript.passes.aten.evaluator.machine import Machine
from tensorscript.passes.aten.evaluator.values import NOT_IMPLEMENTED, Text, Value, is_plain, is_string, kind_of


def concatenate(m: Machine, parts: Sequence[Value]) -> str | Text:
    result: str | Text = ""
    for part in parts:
        if isinstance(result, str) and isinstance(part, str):
            result += part
        elif result == "" or part == "":
            result = part if result == "" else result
        else:
            sources: list[Value] = [getattr(side, "free", frozenset()) for side in (result, part)]
            joined = m.runtime("strings.concatenate", (boxing.lower(m, result), boxing.lower(m, part)), prim.STR)
            result = Text(joined, None if None in sources else sources[0] | sources[1])
    return result


@builtin("make_string")
def make_string(m: Machine, *parts: Value) -> Value:
    return concatenate(m, [boxing.narrow(m, part) for part in parts])


@builtin("str.__add__")
def add(m: Machine, a: Value, b: Value) -> Value:
    return concatenate(m, [a, b]) if is_string(b) else NOT_IMPLEMENTED


@builtin("str.__len__")
def length(m: Machine, text: Value) -> Size:
    return len(text) if isinstance(text, str) else sequences.runtime_size(m, "strings.length", text)


@builtin("str.join")
def join(m: Machine, separator: Value, iterable: Value) -> Value:
    def step(_: loops.Loop, item: Value, text: Value, between: Value) -> tuple[Value, Value]:
        if not is_string(item := boxing.narrow(m, item)):
            raise Raise("TypeError", f"sequence item: expected str instance, {kind_of(item)} found")
        return concatenate(m, [text, between, item]), separator

    return iteration.for_each(m, iterable, step, "", "")[0]


def _listed(m: Machine, opening: str, iterable: Value, closing: str) -> Value:
    return concatenate(m, [opening, join(m, ", ", iteration.map_(m, Builtin("repr"), iterable)), closing])


def _repr(m: Machine, value: Value) -> Value:
    value = boxing.narrow(m, value)
    if general.special_method(m, value, "__repr__"):
        return calls.call_method(m, value, "__repr__")
    if is_plain(value) or isinstance(value, DType):
        return fold(repr, value)
    match value:
        case Expr() if value.dtype is BOOL:
            return m.branch(value, lambda: "True", lambda: "False")
        case Expr():
            function = "numerals.from_float" if value.dtype.is_floating_point else "numerals.from_int"
            return Text(m.runtime(function, m.numbers(value), prim.STR), value.free)
        case Text():
            return Text(m.runtime("strings.quote", (value.ssa,), prim.STR))
        case Record(Builtin("torch.Size"), items):
            return _listed(m, "torch.Size([", items, "])")
        case Token():
            return f"device(type='{value.name}')" if value.kind == "device" else f"torch.{value.name}"
        case Builtin() | Ref():
            return f"<class '{objects.class_name(m, value)}'>"
        case Tensor():
            return concatenate(m, [_listed(m, "tensor(<size [", value.shape, f"]>, dtype={value.dtype})")])
    if kind_of(value) == "list":
        return _listed(m, "[", value, "]")
    if kind_of(value) == "tuple":
        closing = m.branch(sequences.length(m, value) == 1, lambda: ",)", lambda: ")")
        return concatenate(m, [_listed(m, "(", value, ""), closing])
    raise Unsupported(f"a {objects.type_name(m, value)} cannot be turned into text in compiled code")


@builtin("repr")
def to_repr(m: Machine, value: Value) -> Value:
    return m.attempt(lambda: _repr(m, value))


@builtin("str")
def to_str(m: Machine, value: Value = "") -> Value:
    value = boxing.narrow(m, value)
    if general.special_method(m, value, "__str__"):
        return calls.call_method(m, value, "__str__")
    if isinstance(value, Token) and value.kind == "device":
        return value.name
    if kind_of(value) == "object" and exceptions.is_exception_class(m, value.cls):
        arguments = boxing.narrow(m, objects.get_field(m, value, "args"))
        if len(arguments) == 1:
            return (to_repr if value.cls == Builtin("KeyError") else to_str)(m, arguments[0])
        return to_repr(m, arguments) if arguments else ""
    return value if is_string(value) else to_repr(m, value)


@builtin("format")
def format_(m: Machine, value: Value, specification: Value = "") -> Value:
    value, wanted = boxing.narrow(m, value), boxing.observe(m, specification)
    if is_plain(value):
        return fold(format, value, wanted)
    if wanted:
        raise Unsupported("a format specification needs a value that is known when compiling")
    return to_str(m, value)


@builtin("str.format")
def format_method(m: Machine, template: Value, /, *arguments: Value, **keywords: Value) -> Value:
    import string

    parts, automatic = [], iter(range(len(arguments) + 1))
    for literal, name, specification, conversion in fold(list, string.Formatter().parse(boxing.observe(m, template))):
        parts.append(literal)
        if name is not None:
            position = next(automatic) if name == "" else int(name) if name.isdigit() else None
            value = fold(keywords.__getitem__, name) if position is None else fold(arguments.__getitem__, position)
            value = to_repr(m, value) if conversion == "r" else value
            parts.append(m.attempt(lambda value=value, wanted=specification: format_(m, value, wanted)))  # type: ignore[misc]
    return concatenate(m, parts)
