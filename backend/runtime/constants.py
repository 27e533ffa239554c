"""Long sequences of constants, which a program holds as one string. `passes.specialize.core.tables` writes it."""

from __future__ import annotations

from tensorscript.backend.native.language import Value, reinterpret
from tensorscript.backend.runtime import lists, strings, values
from tensorscript.backend.runtime.structs import Sequence, String
from tensorscript.dialects.abi import DIGIT_BITS, DIGIT_ZERO, PLACE_DIGITS, WORD_DIGITS, Kind

FAILED = -1


def _number(table: String, at: int, digits: int) -> int:
    number = 0
    for position in range(at, at + digits):
        number = number << DIGIT_BITS | table.points[position] - DIGIT_ZERO
    return number


def _append_one(sequence: Sequence, table: String, at: int) -> int:
    """Gives the place of the next constant."""
    tag, bits = _number(table, at, WORD_DIGITS), _number(table, at + WORD_DIGITS, WORD_DIGITS)
    at += 2 * WORD_DIGITS
    item = Value(tag, bits)
    if tag & 0xFF == Kind.STR:
        text = strings.allocate(bits)
        if not text:
            return FAILED
        for position in range(bits):
            text.points[position] = table.points[at + position]
        item, at = Value(tag, reinterpret(int, text)), at + bits
    elif tag & 0xFF == Kind.TUPLE:
        parts = lists.new()
        if not parts:
            return FAILED
        item = Value(tag, reinterpret(int, parts))
        for _ in range(bits):
            if at != FAILED:
                at = _append_one(parts, table, at)
    if at != FAILED and not lists.append(sequence, item):
        at = FAILED
    values.drop(item)
    return at


def extend(sequence: Sequence, table: String, start: int, count: int) -> bool:
    """Append so many of the constants, from the one at `start` on."""
    at = _number(table, start * PLACE_DIGITS, PLACE_DIGITS)
    for _ in range(count):
        at = _append_one(sequence, table, at)
        if at == FAILED:
            return False
    return True
