"""Strings, which hold one code point in each 32 bits."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Bytes, reinterpret, size_of
from tensorscript.backend.runtime import libc, values
from tensorscript.backend.runtime.structs import String
from tensorscript.dialects.abi import Kind

LONGEST = 1 << 44


def allocate(length: int) -> String:
    text = reinterpret(String, values.new_object(Kind.STR, size_of(String) + 4 * length) if length < LONGEST else NULL)
    if text:
        text.length = length
    return text


def length(text: String) -> int:
    return text.length


def from_utf8(data: Bytes, size: int) -> String:
    """The bytes must be valid."""
    text = allocate(size)
    if not text:
        return NULL
    text.length = 0
    for position in range(size):
        byte = data[position]
        if byte & 0xC0 == 0x80:
            text.points[text.length - 1] = text.points[text.length - 1] << 6 | byte & 0x3F
        else:
            text.points[text.length] = byte & (
                0x7F if byte < 0x80 else 0x1F if byte < 0xE0 else 0x0F if byte < 0xF0 else 0x07
            )
            text.length += 1
    return text


def concatenate(first: String, second: String) -> String:
    text = allocate(first.length + second.length)
    if text:
        libc.memmove(text.points, first.points, 4 * first.length)
        libc.memmove(text.points + first.length, second.points, 4 * second.length)
    return text


def equal(first: String, second: String) -> bool:
    return first.length == second.length and not libc.memcmp(first.points, second.points, 4 * first.length)


def compare(first: String, second: String) -> int:
    for position in range(min(first.length, second.length)):
        if first.points[position] != second.points[position]:
            return -1 if first.points[position] < second.points[position] else 1
    return int(first.length > second.length) - int(first.length < second.length)


SINGLE_QUOTE, DOUBLE_QUOTE, BACKSLASH = b"'\"\\"


def _put(text: String, point: int) -> None:
    text.points[text.length] = point
    text.length += 1


def quote(text: String) -> String:
    """`repr`. Beyond Latin-1, every character counts as printable."""
    has_single, has_double = False, False
    for position in range(text.length):
        has_single, has_double = (
            has_single or text.points[position] == SINGLE_QUOTE,
            has_double or text.points[position] == DOUBLE_QUOTE,
        )
    mark = DOUBLE_QUOTE if has_single and not has_double else SINGLE_QUOTE
    quoted = allocate(4 * text.length + 2)
    if not quoted:
        return NULL
    quoted.length = 0
    _put(quoted, mark)
    for position in range(text.length):
        point = text.points[position]
        is_control = point < 32 or 127 <= point <= 160 or point == 173
        if is_control or point == mark or point == BACKSLASH:
            _put(quoted, BACKSLASH)
        if point == 9 or point == 10 or point == 13:
            _put(quoted, b"tn..r"[point - 9])
        elif is_control:
            _put(quoted, b"x"[0])
            _put(quoted, b"0123456789abcdef"[point >> 4])
            _put(quoted, b"0123456789abcdef"[point & 15])
        else:
            _put(quoted, point)
    _put(quoted, mark)
    return quoted
