"""A long sequence of constants enters the runtime as data. Code for each item would take minutes to compile.

The data is a string: first the place of each item, and then the items. Each is its tag and its bits. For a string or
a tuple, those are its length, and its characters or items follow.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from xdsl.ir import SSAValue

from tensorscript.dialects import prim, rt
from tensorscript.dialects.abi import DIGIT_BITS, DIGIT_ZERO, PLACE_DIGITS, WORD_DIGITS
from tensorscript.dialects.formula import Size
from tensorscript.dialects.formula.expr import INT_RANGE
from tensorscript.dialects.formula.tree import MAX_SIZE
from tensorscript.dialects.routines import Routine
from tensorscript.passes.specialize.abstract import types
from tensorscript.passes.specialize.abstract.types import NumberType, Single, TupleType, Type
from tensorscript.passes.specialize.abstract.values import Value, static_type
from tensorscript.passes.specialize.core.machine import Machine

SHORTEST_TABLE = 256


def _digits(number: int, count: int) -> str:
    shifts = range((count - 1) * DIGIT_BITS, -1, -DIGIT_BITS)
    return "".join([chr(DIGIT_ZERO + (number >> shift) % (1 << DIGIT_BITS)) for shift in shifts])


def _is_constant(value: Value) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return (
        value is None
        or type(value) in (bool, float, str)
        or (type(value) is int and INT_RANGE[0] <= value <= INT_RANGE[1])
    )


def _type_of(value: Value) -> Single:
    match value:
        case tuple():
            return TupleType(None, tuple(map(_type_of, value)))
        case bool():
            return types.BOOLEAN
        case int():
            return NumberType(types.INTEGER.dtype, 0 <= value <= MAX_SIZE)
        case float():
            return types.REAL
        case str():
            return types.STRING
    return static_type(value)


class Table:
    def __init__(self, m: Machine, items: Sequence[Value]) -> None:
        self._m, self._items = m, items
        self._tags: dict[Single, str] = {}
        kinds = list(map(_type_of, items))
        self.item_type: Type = m.lattice.join_all(dict.fromkeys(kinds))
        encoded, places, at = list(map(self._encode, items, kinds)), [], len(items) * PLACE_DIGITS
        for text in encoded:
            places.append(_digits(at, PLACE_DIGITS))
            at += len(text)
        self._text = "".join(places + encoded)

    @staticmethod
    def of(m: Machine, items: Sequence[Value]) -> Table | None:
        """None for a short sequence, and for one that holds anything but scalars and tuples of them."""
        if len(items) < SHORTEST_TABLE:
            return None
        if id(items) not in m.tables:
            m.tables[id(items)] = (items, Table(m, items) if all(map(_is_constant, items)) else None)
        _, found = m.tables[id(items)]
        return found if isinstance(found, Table) else None

    def _encode(self, value: Value, type_: Single) -> str:
        if type_ not in self._tags:
            self._tags[type_] = _digits(self._m.lattice.register(type_), WORD_DIGITS)
        bits, rest = 0, ""
        if isinstance(value, tuple) and isinstance(type_, TupleType):
            bits, rest = len(value), "".join([self._encode(part, _type_of(part)) for part in value])
        elif isinstance(value, str):
            bits, rest = len(value), value
        elif isinstance(value, float):
            (bits,) = struct.unpack("q", struct.pack("d", value))
        elif isinstance(value, int):
            bits = int(value)
        return self._tags[type_] + _digits(bits, WORD_DIGITS) + rest

    def append_to(self, sequence: SSAValue, start: Size = 0, count: int | None = None) -> None:
        """All its items, or so many from `start` on."""
        m = self._m
        text = m.builder.value(rt.StringOp, (), prim.STR, text=self._text)
        m.perform(
            Routine.CONSTANTS_EXTEND, (sequence, text, *m.numbers(start, len(self._items) if count is None else count))
        )
