"""Numbers as text, and the arithmetic that is too long to emit in place."""

from __future__ import annotations

import math

from tensorscript.backend.native.language import NULL, Bytes, reinterpret, shift_right, stack
from tensorscript.backend.runtime import libc, strings, system
from tensorscript.backend.runtime.structs import String
from tensorscript.dialects.abi import LARGEST_EXACT_INT

ROOM = 400
LETTER_E, ZERO, NINE, POINT = b"e09."
SIGN_BIT = -(1 << 63)
ENOUGH_QUOTIENT = 1 << 55
"""The 53 bits of a float, one to round by, and room for one that tells whether more would follow."""


def from_int(number: int) -> String:
    buffer = stack(Bytes, ROOM)
    return strings.from_utf8(buffer, system.print_words(buffer, ROOM, b"%lld", number, 0))


def from_float(number: float) -> String:
    """`repr`: the fewest digits that give the number back."""
    buffer = stack(Bytes, ROOM)
    if not abs(number) < math.inf:
        name = b"inf" if number > 0 else b"-inf" if number < 0 else b"nan"
        return strings.from_utf8(reinterpret(Bytes, name), libc.strlen(name))
    decimals = 0
    size = system.print_float(buffer, ROOM, b"%.*e", decimals, number)
    while libc.strtod(buffer, NULL) != number:
        decimals += 1
        size = system.print_float(buffer, ROOM, b"%.*e", decimals, number)
    mark = size - 1
    while buffer[mark] != LETTER_E:
        mark -= 1
    exponent = int(libc.strtod(buffer + (mark + 1), NULL))
    if -4 <= exponent < 16:
        size = system.print_float(buffer, ROOM, b"%.*f", max(decimals - exponent, 1), number)
    return strings.from_utf8(buffer, size)


def in_base(number: int, base: int) -> String:
    """The digits, without a sign."""
    buffer, start = stack(Bytes, 64), 64
    while number or start == 64:
        start -= 1
        buffer[start] = b"0123456789abcdef"[abs(number % base)]
        number //= base
    return strings.from_utf8(buffer + start, 64 - start)


def _print_general(buffer: Bytes, room: int, number: float, precision: int, is_alternate: bool) -> int:
    """With a precision and no type: as `g`, but never without a point or an exponent."""
    size = system.print_float(buffer, room, b"%#.*e", precision - 1, number)
    mark = precision + 1
    exponent = int(libc.strtod(buffer + (mark + 1), NULL))
    is_fixed = -4 <= exponent < precision - 1
    if is_fixed:
        size = system.print_float(buffer, room, b"%.*f", precision - 1 - exponent, number)
        mark = size
    end = mark
    while not is_alternate and buffer[end - 1] == ZERO:
        end -= 1
    if not is_alternate and buffer[end - 1] == POINT:
        end += 1 if is_fixed else -1
    libc.memmove(buffer + end, buffer + mark, size - mark)
    return end + size - mark


def with_precision(number: float, style: int, precision: int, is_alternate: bool) -> String:
    """Without a sign, in the style `e`, `f` or `g`, or 0 for that of a specification without a type."""
    if not abs(number) < math.inf:
        return from_float(abs(number))
    room, template = ROOM + precision, stack(Bytes, 8)
    buffer = libc.malloc(room)
    if not buffer:
        return NULL
    if style:
        system.print_words(template, 8, b"%%#.*%c" if is_alternate else b"%%.*%c", style, 0)
        size = system.print_float(buffer, room, template, precision, abs(number))
    else:
        size = _print_general(buffer, room, abs(number), max(precision, 1), is_alternate)
    text = strings.from_utf8(buffer, size)
    libc.free(buffer)
    return text


def grouped(text: String, separator: int, group: int, width: int, is_integer: bool) -> String:
    """With separators between the leading digits, and zeros before them until it has that width."""
    digits = text.length if is_integer else 0
    while digits < text.length and ZERO <= text.points[digits] <= NINE:
        digits += 1
    if not digits:
        return strings.pad(text, max(width - text.length, 0), 0, ZERO)
    wanted = digits
    while wanted + (wanted - 1) // group + text.length - digits < width:
        wanted += 1
    result = strings.reserve(2 * wanted + text.length)
    if not result:
        return NULL
    for left in range(wanted, 0, -1):
        strings.put(result, text.points[digits - left] if left <= digits else ZERO)
        if left > 1 and (left - 1) % group == 0:
            strings.put(result, separator)
    strings.put_part(result, text, digits, text.length)
    return result


def round(number: float, digits: int) -> float:
    """Through decimal text, which alone rounds the exact value."""
    buffer = stack(Bytes, ROOM + 330)
    if digits > 323 or not abs(number) < math.inf:
        return number
    if digits >= 0:
        system.print_float(buffer, ROOM + 330, b"%.*f", digits, number)
        return libc.strtod(buffer, NULL)
    system.print_words(buffer, ROOM, b"1e%lld", min(-digits, 308), 0)
    scale = libc.strtod(buffer, NULL)
    return round(number / scale, 0) * scale


def bit_length(number: int) -> int:
    length = 0
    while number:
        number, length = number // 2, length + 1
    return length


def divide(dividend: int, divisor: int) -> float:
    """`dividend / divisor`, rounded once. The divisor is not 0."""
    are_exact = min(dividend, divisor) >= -LARGEST_EXACT_INT and max(dividend, divisor) <= LARGEST_EXACT_INT
    if are_exact or not dividend:
        return dividend / divisor
    # Long division of the magnitudes. They are unsigned, and flipping the sign bit makes them compare as such.
    bits, unit, remainder, quotient, scale = abs(dividend), abs(divisor), 0, 0, 18446744073709551616.0
    while quotient < ENOUGH_QUOTIENT:
        remainder, bits = remainder << 1 | shift_right(bits, 63), bits << 1
        quotient, scale = quotient << 1, scale / 2
        if remainder ^ SIGN_BIT >= unit ^ SIGN_BIT:
            remainder, quotient = remainder - unit, quotient | 1
    magnitude = float(quotient | int(remainder != 0 or bits != 0)) * scale
    return -magnitude if dividend ^ divisor < 0 else magnitude


def power(base: int, exponent: int) -> int:
    """Wraps, and a negative exponent truncates, as in PyTorch."""
    if exponent < 0:
        return (base if exponent & 1 else 1) if abs(base) == 1 else 0
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result
