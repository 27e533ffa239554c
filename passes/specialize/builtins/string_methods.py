"""The methods of `str`. On constants Python computes them; otherwise the runtime does."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable

from tensorscript.dialects.abi import CharacterClass, Parsed
from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, DType
from tensorscript.dialects.formula import MAX_SIZE, Expr, Operand, Size, any_of, maximum, minimum, plain, select, symbol
from tensorscript.dialects.operators.core import Raise, Unsupported, require
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.values import (
    NOT_IMPLEMENTED,
    SLICE,
    Heap,
    String,
    Text,
    Value,
    is_integer,
    is_plain,
    is_record,
    is_string,
    kind_of,
)
from tensorscript.passes.specialize.builtins import numbers, sequences, strings, unpacking
from tensorscript.passes.specialize.builtins.general import truth
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, fold
from tensorscript.passes.specialize.language import exceptions, objects
from tensorscript.passes.specialize.language.texts import concatenate

Method = Callable[..., Value]


def text_from(m: Machine, function: Routine, *arguments: Value) -> Text:
    return Text(m.runtime(function, [boxing.lower(m, argument) for argument in arguments]))


def number_from(m: Machine, function: Routine, dtype: DType, *arguments: Value) -> Expr:
    ssa = m.runtime(function, [boxing.lower(m, argument) for argument in arguments])
    return symbol(ssa, dtype)


def _count_from(m: Machine, function: Routine, lowest: int, *arguments: Value) -> Expr:
    ssa = m.runtime(function, [boxing.lower(m, argument) for argument in arguments])
    return symbol(ssa, INDEX, (lowest, MAX_SIZE))


def _list_from(m: Machine, function: Routine, *arguments: Value) -> Heap:
    summary = types.Summary("list", None, m.lattice.tick())
    summary.parts["item"] = types.STRING
    return Heap(m.runtime(function, [boxing.lower(m, argument) for argument in arguments]), summary)


def _string(m: Machine, value: Value) -> String:
    if not is_string(value := strings.plain_string(m, value)):
        raise Raise("TypeError", f"must be str, not {objects.type_name(m, value)}")
    return value


def _method(name: str) -> Callable[[Method], Method]:
    """Define a method by what it does at run time."""

    def register(at_run_time: Method) -> Method:
        @builtin(f"str.{name}")
        def method(m: Machine, /, *arguments: Value, **keywords: Value) -> Value:
            given = [narrow(m, argument) for argument in arguments]
            named = {key: narrow(m, value) for key, value in keywords.items()}
            if not all(map(is_plain, (*given, *named.values()))):
                try:
                    inspect.signature(at_run_time).bind(m, *given, **named)
                except TypeError as error:
                    raise Raise("TypeError", f"str.{name}(): {error}") from None
                return at_run_time(m, *given, **named)
            result: Value | list[str] = fold(getattr(str, name), *given, **named)
            if isinstance(result, list):
                return m.allocate("list", tuple(result))
            if not is_plain(result):
                raise Unsupported(f"str.{name} is not supported in compiled code")
            return result

        return at_run_time

    return register


def _part(m: Machine, text: String, start: Size, stop: Size) -> Text:
    return text_from(m, Routine.STRINGS_SELECT, text, start, 1, plain(stop - start))


@builtin("str.__getitem__")
def subscript(m: Machine, text: String, key: Value) -> Value:
    key, size = narrow(m, key), strings.length(m, text)
    if not is_record(key, SLICE):
        position = sequences.checked_position(m, key, size, "string")
        if isinstance(text, str) and isinstance(position, int):
            return text[position]
        return text_from(m, Routine.STRINGS_SELECT, text, position, 1, 1)
    positions = sequences.slice_range(m, key, size)
    if isinstance(text, str) and (chosen := sequences.known_range(positions)) is not None:
        return "".join(text[position] for position in chosen)
    start, _, step = sequences.range_parts(m, positions)
    return text_from(m, Routine.STRINGS_SELECT, text, start, step, sequences.range_length(m, positions))


@builtin("str.__mul__", "str.__rmul__")
def multiply(m: Machine, text: String, count: Value) -> Value:
    if not is_integer(count):
        return NOT_IMPLEMENTED
    if isinstance(text, str) and isinstance(count, int) and len(text) * count <= sequences.LONGEST_KNOWN:
        return text * max(count, 0)
    return text_from(m, Routine.STRINGS_REPEAT, text, numbers.index(m, count))


def _bounds(m: Machine, text: String, start: Value, stop: Value) -> tuple[Size, Size]:
    """As for a slice, except that the start may lie past the end, where not even "" is found."""
    size = strings.length(m, text)

    def wrapped(bound: Value, default: Size) -> Size:
        position = default if bound is None else numbers.index(m, bound)
        return plain(minimum(select(position < 0, maximum(position, -size) + size, position), size + 1))

    return wrapped(start, 0), plain(minimum(wrapped(stop, size), size))


def _define_search(name: str) -> None:
    @_method(name)
    def search(m: Machine, text: String, part: Value, start: Value = None, stop: Value = None, /) -> Value:
        operands = (text, _string(m, part), *_bounds(m, text, start, stop))
        if name == "count":
            return _count_from(m, Routine.SEARCHING_COUNT, 0, *operands)
        position = _count_from(m, Routine.SEARCHING_FIND, -1, *operands, name.startswith("r"))
        require(name.endswith("find") or position >= 0, "substring not found", "ValueError")
        return position


@_method("__contains__")
def contains(m: Machine, text: String, part: Value) -> Value:
    return _count_from(m, Routine.SEARCHING_FIND, -1, text, _string(m, part), 0, strings.length(m, text), False) >= 0


def _has_affix(m: Machine, text: String, affix: String, first: Size, last: Size, at_end: bool) -> Expr:
    room = last - strings.length(m, affix)
    return number_from(m, Routine.SEARCHING_MATCHES, BOOL, text, affix, room if at_end else first) & (first <= room)


def _define_affix(test: str, removal: str, at_end: bool) -> None:
    @_method(test)
    def has(m: Machine, text: String, affix: Value, start: Value = None, stop: Value = None, /) -> Value:
        options = unpacking.static_items(m, affix) if kind_of(affix) == "tuple" else [affix]
        bounds = _bounds(m, text, start, stop)
        return plain(any_of([_has_affix(m, text, _string(m, option), *bounds, at_end) for option in options]))

    @_method(removal)
    def remove(m: Machine, text: String, affix: Value, /) -> Value:
        size, affix = strings.length(m, text), _string(m, affix)
        cut = select(_has_affix(m, text, affix, 0, size, at_end), strings.length(m, affix), 0)
        return _part(m, text, 0, size - cut) if at_end else _part(m, text, cut, size)


@_method("replace")
def replace(m: Machine, text: String, old: Value, new: Value, count: Value = -1, /) -> Value:
    return text_from(m, Routine.SEARCHING_REPLACE, text, _string(m, old), _string(m, new), numbers.index(m, count))


def _define_strip(name: str) -> None:
    @_method(name)
    def strip(m: Machine, text: String, members: Value = None, /) -> Value:
        chosen = "" if members is None else _string(m, members)
        return text_from(m, Routine.SEARCHING_STRIP, text, chosen, members is None, name != "rstrip", name != "lstrip")


def _separator(m: Machine, separator: Value) -> String:
    require(strings.length(m, separator := _string(m, separator)) > 0, "empty separator", "ValueError")
    return separator


def _define_splits(prefix: str) -> None:
    backward = prefix == "r"

    @_method(f"{prefix}split")
    def split(m: Machine, text: String, /, sep: Value = None, maxsplit: Value = -1) -> Value:
        limit = plain(maximum(numbers.index(m, maxsplit), -1))
        if sep is None:
            return _list_from(m, Routine.SEARCHING_SPLIT_WORDS, text, limit, backward)
        return _list_from(m, Routine.SEARCHING_SPLIT, text, _separator(m, sep), limit, backward)

    @_method(f"{prefix}partition")
    def partition(m: Machine, text: String, separator: Value, /) -> Value:
        size, separator = strings.length(m, text), _separator(m, separator)
        found = _count_from(m, Routine.SEARCHING_FIND, -1, text, separator, 0, size, backward)
        start = select(found >= 0, found, 0 if backward else size)
        stop = select(found >= 0, found + strings.length(m, separator), start)
        return _part(m, text, 0, start), _part(m, text, start, stop), _part(m, text, stop, size)


@_method("splitlines")
def splitlines(m: Machine, text: String, /, keepends: Value = False) -> Value:
    return _list_from(m, Routine.SEARCHING_SPLIT_LINES, text, truth(m, keepends))


def lacking(m: Machine, text: String, width: Size) -> Size:
    """How many characters a text is short of a width."""
    size = strings.length(m, text)
    return plain(maximum(width, size) - size)


def _define_justification(name: str) -> None:
    @_method(name)
    def justify(m: Machine, text: String, width: Value, fill: Value = " ", /) -> Value:
        width, point = numbers.index(m, width), ord_(m, fill)
        room = lacking(m, text, width)
        left = {"ljust": 0, "rjust": room, "center": room // 2 + room % 2 * (width % 2)}[name]
        return text_from(m, Routine.STRINGS_PAD, text, plain(left), plain(room - left), point)


@_method("zfill")
def zfill(m: Machine, text: String, width: Value, /) -> Value:
    size, room = strings.length(m, text), lacking(m, text, numbers.index(m, width))
    sign = select(_has_affix(m, text, "-", 0, size, False) | _has_affix(m, text, "+", 0, size, False), 1, 0)
    digits = text_from(m, Routine.STRINGS_PAD, _part(m, text, sign, size), room, 0, ord("0"))
    return concatenate(m, [_part(m, text, 0, sign), digits])


def _define_case(name: str) -> None:
    _method(name)(lambda m, text: text_from(m, Routine(f"characters.{name}"), text))


def _define_test(name: str, routine: Routine, *arguments: int) -> None:
    @_method(name)
    def test(m: Machine, text: String) -> Value:
        holds = number_from(m, routine, BOOL, text, *map(int, arguments))
        return holds if name in ("isascii", "isprintable") else holds & (strings.length(m, text) > 0)


def _define_constant_only(name: str) -> None:
    """A method that the runtime lacks."""

    @_method(name)
    def refuse(m: Machine, /, *arguments: Value, **keywords: Value) -> Value:
        raise Unsupported(f"str.{name} needs values that are known when compiling")


@builtin("ord")
def ord_(m: Machine, character: Value) -> Size:
    character = _string(m, character)
    require(strings.length(m, character) == 1, "expected a string of one character", "TypeError")
    return ord(character) if isinstance(character, str) else _count_from(m, Routine.STRINGS_POINT_AT, 0, character, 0)


@builtin("chr")
def chr_(m: Machine, point: Value) -> String:
    point = numbers.index(m, point)
    if sys.version_info < (3, 13):
        require((point >= -(1 << 31)) & (point < 1 << 31), "Python int too large to convert to C int", "OverflowError")
    require((point >= 0) & (point <= sys.maxunicode), "chr() arg not in range(0x110000)", "ValueError")
    return chr(point) if isinstance(point, int) else text_from(m, Routine.STRINGS_FROM_POINT, point)


def _require_literal(m: Machine, is_valid: Operand, text: String, *complaint: String) -> None:
    def reject() -> None:
        message = concatenate(m, [*complaint, strings.to_repr(m, text)])
        exceptions.throw(m, exceptions.new_exception(m, "ValueError", message))

    m.unless(is_valid, reject)


@builtin("str.to_int")
def to_int(m: Machine, text: String, base: Value) -> Value:
    base = numbers.index(m, base)
    require((base == 0) | ((base >= 2) & (base <= 36)), "int() base must be >= 2 and <= 36, or 0", "ValueError")
    digits = text_from(m, Routine.PARSING_NORMALIZED, text)
    outcome = number_from(m, Routine.PARSING_INT_OUTCOME, INDEX, digits, base)
    _require_literal(
        m, outcome != int(Parsed.INVALID), text, "invalid literal for int() with base ", strings.to_str(m, base), ": "
    )
    require(outcome != int(Parsed.TOO_LARGE), numbers.OVERFLOW, "OverflowError")
    return number_from(m, Routine.PARSING_TO_INT, INDEX, digits, base)


@builtin("str.to_float")
def to_float(m: Machine, text: String) -> Value:
    digits = text_from(m, Routine.PARSING_NORMALIZED, text)
    _require_literal(
        m, number_from(m, Routine.PARSING_IS_FLOAT, BOOL, digits), text, "could not convert string to float: "
    )
    return number_from(m, Routine.PARSING_TO_FLOAT, FLOAT64, text_from(m, Routine.PARSING_AS_BYTES, digits))


for _name in ("find", "rfind", "index", "rindex", "count"):
    _define_search(_name)
for _name in ("strip", "lstrip", "rstrip"):
    _define_strip(_name)
for _name in ("ljust", "rjust", "center"):
    _define_justification(_name)
for _name in ("lower", "upper", "casefold", "title", "capitalize", "swapcase"):
    _define_case(_name)
for _name in ("encode", "expandtabs", "format_map", "maketrans", "translate"):
    _define_constant_only(_name)
_define_affix("startswith", "removeprefix", at_end=False)
_define_affix("endswith", "removesuffix", at_end=True)
_define_splits("")
_define_splits("r")
for _name in ("alpha", "decimal", "digit", "numeric", "space", "printable"):
    _define_test(f"is{_name}", Routine.CHARACTERS_ALL_IN, 0, CharacterClass[_name.upper()])
_NUMERALS = CharacterClass.DECIMAL | CharacterClass.DIGIT | CharacterClass.NUMERIC
_define_test("isalnum", Routine.CHARACTERS_ALL_IN, 0, CharacterClass.ALPHA | _NUMERALS)
_define_test("isascii", Routine.CHARACTERS_IS_ASCII)
_define_test("isidentifier", Routine.CHARACTERS_IS_IDENTIFIER)
_define_test("istitle", Routine.CHARACTERS_IS_TITLE)
_define_test("islower", Routine.CHARACTERS_HAS_ONLY_CASE, CharacterClass.LOWER)
_define_test("isupper", Routine.CHARACTERS_HAS_ONLY_CASE, CharacterClass.UPPER)
