"""Numbers as text, and the arithmetic that is too long to emit in place."""

from __future__ import annotations

import math

from tensorscript.backend.native.language import NULL, Bytes, stack
from tensorscript.backend.runtime import libc, strings
from tensorscript.backend.runtime.structs import String

ROOM = 400
(LETTER_E,) = b"e"


def from_int(number: int) -> String:
    buffer = stack(Bytes, ROOM)
    return strings.from_utf8(buffer, libc.snprintf(buffer, ROOM, b"%ld", number))


def from_float(number: float) -> String:
    """`repr`: the fewest digits that give the number back."""
    buffer = stack(Bytes, ROOM)
    if not abs(number) < math.inf:
        return strings.from_utf8(buffer, libc.snprintf(buffer, ROOM, b"%f" if number == number else b"nan", number))
    decimals = 0
    size = libc.snprintf(buffer, ROOM, b"%.*e", decimals, number)
    while libc.strtod(buffer, NULL) != number:
        decimals += 1
        size = libc.snprintf(buffer, ROOM, b"%.*e", decimals, number)
    mark = size - 1
    while buffer[mark] != LETTER_E:
        mark -= 1
    exponent = int(libc.strtod(buffer + (mark + 1), NULL))
    if -4 <= exponent < 16:
        size = libc.snprintf(buffer, ROOM, b"%.*f", max(decimals - exponent, 1), number)
    return strings.from_utf8(buffer, size)


def round(number: float, digits: int) -> float:
    """Through decimal text, which alone rounds the exact value."""
    buffer = stack(Bytes, ROOM + 330)
    if digits > 323 or not abs(number) < math.inf:
        return number
    if digits >= 0:
        libc.snprintf(buffer, ROOM + 330, b"%.*f", digits, number)
        return libc.strtod(buffer, NULL)
    libc.snprintf(buffer, ROOM, b"1e%ld", min(-digits, 308))
    scale = libc.strtod(buffer, NULL)
    return round(number / scale, 0) * scale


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
