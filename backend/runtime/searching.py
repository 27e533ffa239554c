"""The methods of strings that look for a part: finding, replacing, splitting and stripping."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL
from tensorscript.backend.runtime import characters, libc, lists, strings, values
from tensorscript.backend.runtime.structs import Sequence, String
from tensorscript.dialects.abi import Kind

RETURN, NEWLINE = b"\r\n"


def matches(text: String, part: String, position: int) -> bool:
    is_inside = 0 <= position <= text.length - part.length
    return is_inside and not libc.memcmp(text.points + position, part.points, 4 * part.length)


def find(text: String, part: String, start: int, stop: int, backward: bool) -> int:
    """`start` is not negative, and `stop` lies within the text."""
    last = stop - part.length
    for skipped in range(last - start + 1 if last >= start else 0):
        position = last - skipped if backward else start + skipped
        if not part.length or (text.points[position] == part.points[0] and matches(text, part, position)):
            return position
    return -1


def count(text: String, part: String, start: int, stop: int) -> int:
    found, position = 0, find(text, part, start, stop, False)
    while position >= 0:
        found, position = found + 1, find(text, part, position + max(part.length, 1), stop, False)
    return found


def replace(text: String, old: String, new: String, limit: int) -> String:
    times = count(text, old, 0, text.length)
    times = times if limit < 0 else min(times, limit)
    if times > strings.LONGEST // max(new.length, 1):
        return NULL
    result, copied = strings.reserve(text.length + times * (new.length - old.length)), 0
    if not result:
        return NULL
    for turn in range(times):
        position = find(text, old, copied, text.length, False) if old.length else turn
        strings.put_part(result, text, copied, position)
        strings.put_part(result, new, 0, new.length)
        copied = position + old.length
    strings.put_part(result, text, copied, text.length)
    return result


def _is_stripped(point: int, members: String, is_whitespace: bool) -> bool:
    return characters.is_space(point) if is_whitespace else strings.holds(members, point)


def strip(text: String, members: String, is_whitespace: bool, left: bool, right: bool) -> String:
    start, stop = 0, text.length
    while left and start < stop and _is_stripped(text.points[start], members, is_whitespace):
        start += 1
    while right and start < stop and _is_stripped(text.points[stop - 1], members, is_whitespace):
        stop -= 1
    return strings.select(text, start, 1, stop - start)


def _with_part(parts: Sequence, text: String, start: int, stop: int) -> Sequence:
    """The list with one more item. If memory runs out it is released, and null from then on."""
    part = strings.select(text, start, 1, stop - start)
    if not (parts and part and lists.append(parts, values.tagged(Kind.STR, part))):
        values.release(parts)
        parts = NULL
    values.release(part)
    return parts


def split(text: String, separator: String, limit: int, backward: bool) -> Sequence:
    parts, start, stop = lists.new(), 0, text.length
    position = find(text, separator, start, stop, backward)
    while limit and position >= 0:
        if backward:
            parts, stop = _with_part(parts, text, position + separator.length, stop), position
        else:
            parts, start = _with_part(parts, text, start, position), position + separator.length
        limit, position = limit - 1, find(text, separator, start, stop, backward)
    parts = _with_part(parts, text, start, stop)
    if parts and backward:
        lists.reverse(parts)
    return parts


def _skip(text: String, passed: int, spaces: bool, backward: bool) -> int:
    """How many characters lie behind, once the next run of spaces, or of other characters, does."""
    last = text.length - 1
    while passed <= last and characters.is_space(text.points[last - passed if backward else passed]) == spaces:
        passed += 1
    return passed


def split_words(text: String, limit: int, backward: bool) -> Sequence:
    parts, size, start = lists.new(), text.length, _skip(text, 0, True, backward)
    while start < size:
        stop = _skip(text, start, False, backward) if limit else size
        parts = _with_part(parts, text, size - stop if backward else start, size - start if backward else stop)
        limit, start = limit - 1, _skip(text, stop, True, backward)
    if parts and backward:
        lists.reverse(parts)
    return parts


def _ends_line(point: int) -> bool:
    return 10 <= point <= 13 or 28 <= point <= 30 or point == 0x85 or point == 0x2028 or point == 0x2029


def split_lines(text: String, keeps_ends: bool) -> Sequence:
    parts, start = lists.new(), 0
    while start < text.length:
        stop = start
        while stop < text.length and not _ends_line(text.points[stop]):
            stop += 1
        is_pair = stop + 1 < text.length and text.points[stop] == RETURN and text.points[stop + 1] == NEWLINE
        following = min(stop + 1 + int(is_pair), text.length)
        parts, start = _with_part(parts, text, start, following if keeps_ends else stop), following
    return parts
