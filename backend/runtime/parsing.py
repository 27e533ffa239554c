"""`int` and `float` of text."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Bytes, Text, reinterpret, stack
from tensorscript.backend.runtime import characters, libc, searching, strings, values
from tensorscript.backend.runtime.structs import String
from tensorscript.dialects.abi import Parsed

PLUS, MINUS, UNDERSCORE, POINT, ZERO, NINE = b"+-_.09"
LETTER_A, LETTER_B, LETTER_E, LETTER_O, LETTER_X, LETTER_Z, CAPITAL_A, CAPITAL_Z = b"abeoxzAZ"
SMALLEST = -(1 << 63)
NO_DIGIT = 99


def _is_separator(point: int) -> bool:
    """`strip` takes these for spaces, and numbers do not."""
    return 28 <= point <= 31


def normalized(text: String) -> String:
    """Stripped, in lower case and with ASCII digits, as the functions below need it."""
    result = searching.strip(text, text, True, True, True)
    for position in range(result.length if result else 0):
        point = result.points[position]
        if point > 127:
            digit = characters.decimal_value(point)
            result.points[position] = ZERO + digit if digit >= 0 else 1
        elif CAPITAL_A <= point <= CAPITAL_Z:
            result.points[position] = point + 32
    for position in range(text.length if result else 0):
        if _is_separator(text.points[position]):
            values.release(result)
            return strings.allocate(0)
    return result


def _at(text: String, position: int) -> int:
    return text.points[position] if position < text.length else 0


def _digit(point: int) -> int:
    if ZERO <= point <= NINE:
        return point - ZERO
    return point - LETTER_A + 10 if LETTER_A <= point <= LETTER_Z else NO_DIGIT


def _after_sign(text: String, position: int) -> int:
    return position + int(_at(text, position) == PLUS or _at(text, position) == MINUS)


def _after_digits(text: String, position: int, base: int) -> int:
    """Single underscores may stand between them."""
    while _digit(_at(text, position)) < base:
        position += 1
        if _at(text, position) == UNDERSCORE and _digit(_at(text, position + 1)) < base:
            position += 1
    return position


def _read_int(text: String, base: int, result: Array[int]) -> int:
    start = _after_sign(text, 0)
    mark = _at(text, start + 1) if _at(text, start) == ZERO else 0
    announced = 16 if mark == LETTER_X else 8 if mark == LETTER_O else 2 if mark == LETTER_B else 0
    must_be_zero = not base and not announced and _at(text, start) == ZERO
    base = base if base else announced if announced else 10
    if base == announced:
        start += 2 + int(_at(text, start + 2) == UNDERSCORE)
    if start >= text.length or _after_digits(text, start, base) != text.length:
        return Parsed.INVALID
    # The negative ints reach one further than the positive ones.
    negated = 0
    for position in range(start, text.length):
        digit = _digit(text.points[position])
        if digit != NO_DIGIT:
            if must_be_zero and digit:
                return Parsed.INVALID
            if negated < (SMALLEST + digit) // base:
                return Parsed.TOO_LARGE
            negated = negated * base - digit
    is_negative = text.points[0] == MINUS
    result[0] = negated if is_negative else -negated
    return Parsed.TOO_LARGE if negated == SMALLEST and not is_negative else Parsed.NUMBER


def int_outcome(text: String, base: int) -> int:
    return _read_int(text, base, stack(Array[int], 1))


def to_int(text: String, base: int) -> int:
    result = stack(Array[int], 1)
    _read_int(text, base, result)
    return result[0]


def _is_word(text: String, start: int, word: Text) -> bool:
    position = 0
    while word[position] and _at(text, start + position) == word[position]:
        position += 1
    return not word[position] and start + position == text.length


def is_float(text: String) -> bool:
    start = _after_sign(text, 0)
    if _is_word(text, start, b"inf") or _is_word(text, start, b"infinity") or _is_word(text, start, b"nan"):
        return True
    end = _after_digits(text, start, 10)
    has_point = _at(text, end) == POINT
    if has_point:
        end = _after_digits(text, end + 1, 10)
    if end - start == int(has_point):
        return False
    if _at(text, end) == LETTER_E:
        exponent = _after_sign(text, end + 1)
        return exponent < text.length and _after_digits(text, exponent, 10) == text.length
    return end == text.length


def as_bytes(text: String) -> String:
    """A C string without the underscores, in the memory of a string."""
    result, size = strings.allocate(text.length + 1), 0
    for position in range(text.length if result else 0):
        if text.points[position] != UNDERSCORE:
            reinterpret(Bytes, result.points)[size] = text.points[position]
            size += 1
    return result


def to_float(digits: String) -> float:
    """Of what `as_bytes` gave."""
    return libc.strtod(reinterpret(Bytes, digits.points), NULL)
