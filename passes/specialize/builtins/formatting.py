"""Format specifications, `str.format`, the `%` operator, and `print`."""

from __future__ import annotations

import re
import string
from collections.abc import Callable

from tensorscript.dialects.dtypes import FLOAT64
from tensorscript.dialects.formula import Expr, Op, Operand, apply, as_expr, minimum, plain
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize.abstract.values import (
    String,
    Value,
    expect_string,
    is_integer,
    is_mutable,
    is_number,
    is_plain,
    is_string,
    kind_of,
)
from tensorscript.passes.specialize.builtins import attributes, general, numbers, sequences, strings, unpacking
from tensorscript.passes.specialize.builtins.string_methods import chr_, lacking, ord_, text_from
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe_int, observe_str
from tensorscript.passes.specialize.core.registry import builtin, fold
from tensorscript.passes.specialize.language import objects
from tensorscript.passes.specialize.language.texts import choose_text, concatenate

_SPECIFICATION = re.compile(
    r"(?:(?P<fill>.)?(?P<align>[<>=^]))?(?P<sign>[-+ ])?(?P<unsigned_zero>z)?(?P<alternate>#)?(?P<zeros>0)?"
    r"(?P<width>\d*)(?P<separator>[,_])?(?:\.(?P<precision>\d+))?(?P<type>.?)",
    re.DOTALL,
)
_PERCENT = re.compile(r"%(?:\(([^)]*)\))?([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?[hlL]?(.?)", re.DOTALL)
_ACCESS = re.compile(r"\.([^.[]+)|\[([^\]]+)\]")
_BASES = {"b": 2, "o": 8, "d": 10, "n": 10, "": 10, "x": 16, "X": 16}
_SAMPLES = {"bool": True, "int": 1, "float": 1.0, "str": ""}
Specification = re.Match[str]


def _aligned(m: Machine, lead: String, body: String, wanted: Specification, default: str) -> String:
    """A sign or prefix and what follows it, filled to the width."""
    whole = concatenate(m, [lead, body])
    if not wanted["width"]:
        return whole
    align, fill = wanted["align"] or default, ord(wanted["fill"] or wanted["zeros"] or " ")
    room = lacking(m, whole, int(wanted["width"]))
    if align == "=":
        return concatenate(m, [lead, text_from(m, Routine.STRINGS_PAD, body, room, 0, fill)])
    left = {"<": 0, ">": room, "^": room // 2}[align]
    return text_from(m, Routine.STRINGS_PAD, whole, plain(left), plain(room - left), fill)


def _float_digits(m: Machine, number: Expr, wanted: Specification) -> String:
    style, precision, is_alternate = wanted["type"].lower(), wanted["precision"], bool(wanted["alternate"])
    if not style and precision is None and not is_alternate:
        return text_from(m, Routine.NUMERALS_FROM_FLOAT, abs(number))
    if wanted["unsigned_zero"] or (not style and precision is None):
        raise Unsupported(f"the format '{wanted[0]}' needs a number that is known when compiling")
    code = ord({"%": "f", "n": "g"}.get(style, style) or "\0")
    scaled = number * 100.0 if style == "%" else number
    digits = text_from(m, Routine.NUMERALS_WITH_PRECISION, scaled, code, int(precision or 6), is_alternate)
    return concatenate(m, [digits, "%"]) if style == "%" else digits


def _format_number(m: Machine, value: Operand, wanted: Specification) -> String:
    style, default = wanted["type"], "=" if wanted["zeros"] else ">"
    if style == "c":
        return _aligned(m, "", chr_(m, value), wanted, default)
    is_whole = is_integer(value) and style in _BASES
    digits: String
    if is_whole:
        number = as_expr(numbers.index(m, value))
        is_negative, digits = number < 0, text_from(m, Routine.NUMERALS_IN_BASE, number, _BASES[style])
    elif wanted["unsigned_zero"]:
        raise Unsupported(f"the format '{wanted[0]}' needs a number that is known when compiling")
    else:
        number = numbers.as_number(value, FLOAT64)
        is_negative, digits = (
            (apply(Op.COPYSIGN, 1.0, number) < 0) & (number == number),
            _float_digits(m, number, wanted),
        )
    if style.isupper():
        digits = text_from(m, Routine.CHARACTERS_UPPER, digits)
    has_base = is_whole and _BASES[style] != 10
    prefix = f"0{style}" if has_base and wanted["alternate"] else ""
    lead = choose_text(m, is_negative, lambda: "-" + prefix, lambda: (wanted["sign"] or "").strip("-") + prefix)
    if wanted["separator"]:
        has_zeros = (wanted["fill"] or wanted["zeros"]) == "0" and (wanted["align"] or default) == "="
        width = lacking(m, lead, int(wanted["width"] or 0)) if has_zeros else 0
        group = 4 if has_base else 3
        digits = text_from(m, Routine.NUMERALS_GROUPED, digits, ord(wanted["separator"]), group, width, is_whole)
    return _aligned(m, lead, digits, wanted, default)


@builtin("format")
def format_(m: Machine, value: Value, specification: Value = "") -> String:
    value, text = narrow(m, value), observe_str(m, specification, "the format")
    if general.has_method(m, value, "__format__"):
        return strings.text_by_method(m, value, "__format__", text)
    if isinstance(value, Tensor) and not value.rank and (text or value.flavor == "torch"):
        value = numbers.scalar(m, value)
    if is_plain(value):
        return fold(format, value, text)
    if is_mutable(value, "object") and objects.is_enum_member(m, value):
        return format_(m, strings.enum_as_shown(m, value), text)
    if not text:
        return strings.to_str(m, value)
    if kind_of(value) not in _SAMPLES:
        raise Raise("TypeError", f"unsupported format string passed to {objects.type_name(m, value)}.__format__")
    # Python checks the specification, on a value of the same type.
    fold(format, _SAMPLES[kind_of(value)], text)
    wanted = _SPECIFICATION.fullmatch(text)
    if wanted is None:
        raise Unsupported(f"the format '{text}' needs a number that is known when compiling")
    if is_number(value):
        return _format_number(m, value, wanted)
    value = expect_string(value)
    if wanted["precision"]:
        kept = minimum(strings.length(m, value), int(wanted["precision"]))
        value = text_from(m, Routine.STRINGS_SELECT, value, 0, 1, kept)
    return _aligned(m, "", value, wanted, "<")


def _converted(m: Machine, value: Value, conversion: str | None) -> Value:
    converters: dict[str, Callable[[Machine, Value], String]] = {"r": strings.to_repr, "s": strings.to_str, "a": ascii_}
    if conversion and conversion not in converters:
        raise Raise("ValueError", f"Unknown conversion specifier {conversion}")
    return m.attempt(lambda: converters[conversion](m, value)) if conversion else value


@builtin("ascii")
def ascii_(m: Machine, value: Value) -> String:
    text = strings.to_repr(m, value)
    if isinstance(text, str):
        return text.encode("ascii", "backslashreplace").decode()
    return text_from(m, Routine.CHARACTERS_ESCAPE, text)


@builtin("str.format")
def format_method(m: Machine, template: Value, /, *arguments: Value, **keywords: Value) -> Value:
    automatic, numbering = iter(range(len(arguments) + 1)), set[bool]()

    def field(name: str) -> Value:
        first = re.split(r"[.[]", name)[0]
        if first and not first.isdigit():
            value = fold(keywords.__getitem__, first)
        else:
            numbering.add(not first)
            if len(numbering) > 1:
                raise Raise("ValueError", "cannot mix automatic and manual field numbering")
            value = fold(lambda position: arguments[position], int(first) if first else next(automatic))
        for attribute, key in _ACCESS.findall(name[len(first) :]):
            value = _access(m, value, attribute, int(key) if key.isdigit() else key)
        return value

    def filled(text: str) -> String:
        parts: list[String] = []
        for literal, name, specification, conversion in fold(lambda: list(string.Formatter().parse(text))):
            parts.append(literal)
            if name is not None:
                parts.append(_formatted(m, _converted(m, field(name), conversion), filled(specification or "")))
        return concatenate(m, parts)

    return filled(observe_str(m, template))


def _access(m: Machine, value: Value, attribute: str, key: Value) -> Value:
    return m.attempt(
        lambda: attributes.get_attribute(m, value, attribute) if attribute else sequences.getitem(m, value, key)
    )


def _formatted(m: Machine, value: Value, specification: String) -> String:
    return expect_string(m.attempt(lambda: format_(m, value, specification)))


def _percent_field(m: Machine, value: Value, flags: str, width: int, precision: int | None, style: str) -> String:
    is_left, size = "-" in flags or width < 0, str(abs(width) or "")
    decimals = "" if precision is None else f".{max(precision, 0)}"
    if style in "srac":
        if style == "c":
            value = narrow(m, value)
            value, decimals = chr_(m, ord_(m, value) if is_string(value) else value), ""
        text = value if style == "c" else _converted(m, value, style)
        return _formatted(m, text, f"{'<' if is_left else '>'}{size}{decimals}")
    if style not in "diuoxXeEfFgG":
        raise Raise("ValueError", f"unsupported format character '{style}'")
    number = numbers.index(m, value) if style in "oxX" else numbers.real(m, value)
    if style in "diuoxX":
        if precision is not None:
            raise Unsupported("a precision for an integer needs a value that is known when compiling")
        number, style = numbers.int_(m, number), "d" if style in "iu" else style
    # Of the flags that contradict each other, "+" wins over " ", and "-" over "0".
    ignored = {" "} if "+" in flags else set()
    if is_left:
        ignored.add("0")
    options = "".join(flag for flag in "+ #0" if flag in flags and flag not in ignored)
    return _formatted(m, number, f"{'<' if is_left else ''}{options}{size}{decimals}{style}")


@builtin("str.__mod__")
def percent(m: Machine, template: Value, operand: Value) -> String:
    text = observe_str(m, template)
    if is_plain(operand):
        return fold(text.__mod__, operand)
    left = unpacking.static_items(m, operand) if kind_of(operand) == "tuple" else [operand]

    def take() -> Value:
        if not left:
            raise Raise("TypeError", "not enough arguments for format string")
        return left.pop(0)

    def count(given: str) -> int:
        return observe_int(m, numbers.index(m, take())) if given == "*" else int(given or 0)

    def field(key: str | None, flags: str, width: str, precision: str | None, style: str) -> String:
        if not style:
            raise Raise("ValueError", "incomplete format")
        sizes = count(width), None if precision is None else count(precision)
        value = take() if key is None else _access(m, operand, "", key)
        return expect_string(m.attempt(lambda: _percent_field(m, value, flags, *sizes, style)))

    parts: list[String] = []
    position = 0
    for found in _PERCENT.finditer(text):
        parts += [text[position : found.start()], "%" if found[0] == "%%" else field(*found.groups())]
        position = found.end()
    if left and kind_of(operand) not in ("dict", "list", "Tensor", "ndarray"):
        raise Raise("TypeError", "not all arguments converted during string formatting")
    return concatenate(m, [*parts, text[position:]])


@builtin("print")
def print_(
    m: Machine, *values: Value, sep: Value = None, end: Value = None, flush: Value = False, file: Value = None
) -> None:
    sep, end, flushes = narrow(m, sep), narrow(m, end), general.truth(m, flush)
    if narrow(m, file) is not None:
        raise Unsupported("compiled code prints to the standard output only")
    between, last = " " if sep is None else sep, "\n" if end is None else end
    if not is_string(between) or not is_string(last):
        raise Raise("TypeError", "sep and end must be None or a string")
    texts = [expect_string(_converted(m, value, "s")) for value in values]
    parts = [part for text in texts for part in (between, text)][1:]
    line = concatenate(m, [*parts, last])
    m.perform(Routine.CALLS_WRITE, (boxing.box(m, (line, flushes)),))


def _define_base(name: str, style: str) -> None:
    builtin(name)(lambda m, number: format_(m, numbers.index(m, number), f"#{style}"))


for _name, _style in (("bin", "b"), ("oct", "o"), ("hex", "x")):
    _define_base(_name, _style)
