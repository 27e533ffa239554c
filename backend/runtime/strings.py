"""Strings, which hold one code point in each 32 bits."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Bytes, reinterpret, size_of
from tensorscript.backend.runtime import libc, values
from tensorscript.backend.runtime.structs import Sequence, String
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


def reserve(room: int) -> String:
    """An empty string, to `put` so many characters into."""
    text = allocate(room)
    if text:
        text.length = 0
    return text


def put(text: String, point: int) -> None:
    text.points[text.length] = point
    text.length += 1


def put_part(text: String, source: String, start: int, stop: int) -> None:
    libc.memmove(text.points + text.length, source.points + start, 4 * (stop - start))
    text.length += stop - start


def holds(text: String, point: int) -> bool:
    position = 0
    while position < text.length and text.points[position] != point:
        position += 1
    return position < text.length


def point_at(text: String, position: int) -> int:
    return text.points[position]


def from_point(point: int) -> String:
    text = allocate(1)
    if text:
        text.points[0] = point
    return text


def select(source: String, start: int, step: int, count: int) -> String:
    """The positions have been checked."""
    text = allocate(count)
    for position in range(count if text else 0):
        text.points[position] = source.points[start + position * step]
    return text


def repeat(source: String, count: int) -> String:
    count = max(count, 0) if source.length else 0
    if count > LONGEST // max(source.length, 1):
        return NULL
    text = reserve(count * source.length)
    for _ in range(count if text else 0):
        put_part(text, source, 0, source.length)
    return text


def pad(source: String, left: int, right: int, fill: int) -> String:
    text = allocate(min(left, LONGEST) + source.length + min(right, LONGEST))
    if text:
        for position in range(text.length):
            text.points[position] = fill
        libc.memmove(text.points + left, source.points, 4 * source.length)
    return text


def join(separator: String, parts: Sequence) -> String:
    size = separator.length * max(parts.length - 1, 0)
    for position in range(parts.length):
        size += reinterpret(String, parts.items[position].bits).length
    text = reserve(size)
    for position in range(parts.length if text else 0):
        part = reinterpret(String, parts.items[position].bits)
        put_part(text, separator, 0, separator.length if position else 0)
        put_part(text, part, 0, part.length)
    return text
