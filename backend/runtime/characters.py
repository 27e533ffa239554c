"""Unicode: the classes of characters, and their cases. The tables are those of the Python that compiles."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tensorscript.backend.native.language import NULL, U32, Array, Text, reinterpret
from tensorscript.backend.runtime import strings
from tensorscript.backend.runtime.structs import String
from tensorscript.dialects.abi import CharacterClass

CASED = CharacterClass.LOWER | CharacterClass.UPPER | CharacterClass.TITLE
SIGMA, SMALL_SIGMA, FINAL_SIGMA = 0x3A3, 0x3C3, 0x3C2
LONGEST_MAPPING = 3


class _Tables:
    """Each holds the number of its rows, and then the rows, which start with a code point and are sorted by it."""

    @cached_property
    def _characters(self) -> list[str]:
        # The other planes are unassigned or private, so of no class.
        return list(map(chr, (*range(0x40000), *range(0xE0000, 0xE1000))))

    @staticmethod
    def _packed(rows: list[list[int]]) -> bytes:
        return np.array([len(rows), *(number for row in rows for number in row)], "<u4").tobytes()

    @cached_property
    def classes(self) -> bytes:
        """A row gives the classes of all characters up to the next row."""
        word = "a" + chr(SIGMA)
        tests: dict[CharacterClass, Callable[[str], bool]] = {
            CharacterClass.TITLE: lambda c: c.istitle() and not c.isupper(),
            CharacterClass.IGNORABLE: lambda c: (word + c).lower()[1] != (word + c + "a").lower()[1],
            CharacterClass.NAME_START: str.isidentifier,
            CharacterClass.NAME_PART: lambda c: ("a" + c).isidentifier(),
        }
        bits = np.zeros(len(self._characters), np.int64)
        for member in CharacterClass:
            test = tests.get(member) or getattr(str, f"is{member.name.lower()}")
            bits += np.frombuffer(bytes(map(test, self._characters)), np.uint8).astype(np.int64) * member
        starts = np.flatnonzero(np.diff(bits, prepend=-1))
        return self._packed([[ord(self._characters[start]), int(bits[start])] for start in starts])

    def _mapping(self, change: Callable[[str], str]) -> bytes:
        pairs = zip(self._characters, map(change, self._characters))
        return self._packed(
            [list(map(ord, old + new.ljust(LONGEST_MAPPING, "\0"))) for old, new in pairs if old != new]
        )

    lower = cached_property(lambda self: self._mapping(str.lower))
    upper = cached_property(lambda self: self._mapping(str.upper))
    title = cached_property(lambda self: self._mapping(str.title))
    folded = cached_property(lambda self: self._mapping(str.casefold))


TABLES = _Tables()


def _row(table: Text, width: int, point: int) -> Array[U32]:
    """The last row that does not start above `point`, or else the first."""
    numbers = reinterpret(Array[U32], table)
    low, high = 0, numbers[0]
    while high - low > 1:
        middle = (low + high) // 2
        if numbers[1 + middle * width] <= point:
            low = middle
        else:
            high = middle
    return numbers + (1 + low * width)


def _class_row(point: int) -> Array[U32]:
    return _row(TABLES.classes, 2, point)


def is_in(point: int, classes: int) -> bool:
    return _class_row(point)[1] & classes != 0


def is_space(point: int) -> bool:
    """Common enough to be spared the table."""
    if point < 0x1680:
        return 9 <= point <= 13 or 28 <= point <= 32 or point == 0x85 or point == 0xA0
    is_separator = point == 0x2028 or point == 0x2029 or point == 0x202F or point == 0x205F
    return is_separator or point == 0x1680 or 0x2000 <= point <= 0x200A or point == 0x3000


def decimal_value(point: int) -> int:
    """-1 if it is no digit. Every script has its ten in a row."""
    row = _class_row(point)
    return (point - row[0]) % 10 if row[1] & CharacterClass.DECIMAL else -1


def all_in(text: String, start: int, classes: int) -> bool:
    position = start
    while position < text.length and is_in(text.points[position], classes):
        position += 1
    return position >= text.length


def is_ascii(text: String) -> bool:
    seen = 0
    for position in range(text.length):
        seen |= text.points[position]
    return seen < 128


def is_identifier(text: String) -> bool:
    return (
        text.length > 0
        and is_in(text.points[0], CharacterClass.NAME_START)
        and all_in(text, 1, CharacterClass.NAME_PART)
    )


def has_only_case(text: String, case: int) -> bool:
    seen = 0
    for position in range(text.length):
        seen |= _class_row(text.points[position])[1]
    return seen & CASED == case


def is_title(text: String) -> bool:
    in_word, has_word = False, False
    for position in range(text.length):
        case = _class_row(text.points[position])[1] & CASED
        if case and in_word != (case == CharacterClass.LOWER):
            return False
        in_word, has_word = case != 0, has_word or case != 0
    return has_word


def _put_mapped(result: String, point: int, table: Text) -> None:
    row = _row(table, 1 + LONGEST_MAPPING, point)
    if row[0] != point:
        strings.put(result, point)
        return
    for position in range(LONGEST_MAPPING):
        if row[1 + position]:
            strings.put(result, row[1 + position])


def _has_cased_neighbour(text: String, position: int, step: int) -> bool:
    position += step
    while 0 <= position < text.length and is_in(text.points[position], CharacterClass.IGNORABLE):
        position += step
    return 0 <= position < text.length and is_in(text.points[position], CASED)


def _put_lower(result: String, text: String, position: int) -> None:
    if text.points[position] != SIGMA:
        _put_mapped(result, text.points[position], TABLES.lower)
    elif _has_cased_neighbour(text, position, -1) and not _has_cased_neighbour(text, position, 1):
        strings.put(result, FINAL_SIGMA)
    else:
        strings.put(result, SMALL_SIGMA)


def _mapped(text: String, table: Text) -> String:
    result = strings.reserve(LONGEST_MAPPING * text.length)
    for position in range(text.length if result else 0):
        _put_mapped(result, text.points[position], table)
    return result


def upper(text: String) -> String:
    return _mapped(text, TABLES.upper)


def casefold(text: String) -> String:
    return _mapped(text, TABLES.folded)


def lower(text: String) -> String:
    result = strings.reserve(LONGEST_MAPPING * text.length)
    for position in range(text.length if result else 0):
        _put_lower(result, text, position)
    return result


def _titled(text: String, every_word: bool) -> String:
    result = strings.reserve(LONGEST_MAPPING * text.length)
    for position in range(text.length if result else 0):
        if position == 0 or (every_word and not is_in(text.points[position - 1], CASED)):
            _put_mapped(result, text.points[position], TABLES.title)
        else:
            _put_lower(result, text, position)
    return result


def title(text: String) -> String:
    return _titled(text, True)


def capitalize(text: String) -> String:
    return _titled(text, False)


def swapcase(text: String) -> String:
    result = strings.reserve(LONGEST_MAPPING * text.length)
    for position in range(text.length if result else 0):
        point = text.points[position]
        if is_in(point, CharacterClass.UPPER):
            _put_lower(result, text, position)
        elif is_in(point, CharacterClass.LOWER):
            _put_mapped(result, point, TABLES.upper)
        else:
            strings.put(result, point)
    return result


SINGLE_QUOTE, DOUBLE_QUOTE, BACKSLASH = b"'\"\\"


def _put_escape(result: String, point: int) -> None:
    strings.put(result, BACKSLASH)
    if point == 9 or point == 10 or point == 13:
        strings.put(result, b"tn..r"[point - 9])
        return
    digits = 2 if point < 0x100 else 4 if point < 0x10000 else 8
    strings.put(result, b"xu..U"[digits // 4 * digits // 4])
    for digit in range(digits - 1, -1, -1):
        strings.put(result, b"0123456789abcdef"[point >> 4 * digit & 15])


def quote(text: String) -> String:
    """`repr`."""
    has_single, has_double = strings.holds(text, SINGLE_QUOTE), strings.holds(text, DOUBLE_QUOTE)
    mark = DOUBLE_QUOTE if has_single and not has_double else SINGLE_QUOTE
    quoted = strings.reserve(10 * text.length + 2)
    if not quoted:
        return NULL
    strings.put(quoted, mark)
    for position in range(text.length):
        point = text.points[position]
        if point == mark or point == BACKSLASH:
            strings.put(quoted, BACKSLASH)
        if is_in(point, CharacterClass.PRINTABLE):
            strings.put(quoted, point)
        else:
            _put_escape(quoted, point)
    strings.put(quoted, mark)
    return quoted


def escape(text: String) -> String:
    """What `ascii` makes of a `repr`."""
    result = strings.reserve(10 * text.length)
    for position in range(text.length if result else 0):
        if text.points[position] < 128:
            strings.put(result, text.points[position])
        else:
            _put_escape(result, text.points[position])
    return result
