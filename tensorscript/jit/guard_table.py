"""The table of rows that `backend.runtime.guards` follows in each call.

A row fetches an object, or tests the one that an earlier row fetched. For `def f(x, sizes)`, called with a tensor
and `(2,)`, the table starts so:

    0  ARGUMENT       0
    1  INPUT          of row 0, if it fits the pattern of `x`, into the slot of `x`
    2  ARGUMENT       1
    3  HAS_TYPE       of row 2: tuple
    4  HAS_LENGTH     of row 2: 1
    5  SEQUENCE_ITEM  of row 2: 0
    6  EQUALS         of row 5: 2
"""

from __future__ import annotations

import ctypes
import struct
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorscript.backend.native import layout
from tensorscript.backend.runtime.guards import Expectation, Step
from tensorscript.backend.runtime.memos import Memo
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.frontend.fields import own_fields
from tensorscript.jit.bridge import address_of, native
from tensorscript.jit.words import version_of

T = TypeVar("T")


class Row(NamedTuple):
    """The first four fields are those of the runtime's `Row`."""

    step: Step
    source: int
    operand: int
    second: int
    subject: Any
    """What `operand` stands for: a number, or the object at that address, which this keeps alive."""


def _address(subject: object) -> int:
    """A missing attribute or item is fetched as null."""
    return 0 if subject is UNDEFINED else id(subject)


def pack_words(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


class _Memo:
    """The runtime's `Memo`, whose contents are released with this."""

    def __init__(self, pattern: Sequence[int]) -> None:
        self._pattern, self._forget = pack_words(pattern), native("memos.forget", 1)
        self._fields = ctypes.create_string_buffer(layout.pack(Memo, pattern=address_of(self._pattern)))
        self.address = ctypes.addressof(self._fields)

    def __del__(self) -> None:
        self._forget(self.address)


class GuardTable:
    """Methods that fetch give the number of their row."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._kept = 0
        self._fetched: dict[tuple[Step, int, str | int], int] = {}
        self._fields_getters: dict[type, Callable[[object], object]] = {}

    def packed(self) -> bytes:
        return pack_words([word for row in self.rows for word in (row.step, row.source, row.operand, row.second)])

    def _append(self, row: Row) -> int:
        self.rows.append(row)
        return len(self.rows) - 1

    def add(self, step: Step, source: int = 0, subject: object = UNDEFINED) -> int:
        """A row whose operand is an object."""
        return self._append(Row(step, source, _address(subject), 0, subject))

    def add_number(self, step: Step, source: int, number: int, second: int = 0) -> int:
        """A row whose operand is a position, a length, the number of a row or the address of a function."""
        return self._append(Row(step, source, number, second, number))

    def add_input(self, step: Step, source: int, pattern: Sequence[int], slot: int) -> None:
        packed = pack_words(pattern)
        self._append(Row(step, source, address_of(packed), slot, packed))

    def add_shared_input(self, source: int, pattern: Sequence[int], slot: int) -> None:
        memo = _Memo(pattern)
        self._append(Row(Step.SHARED_INPUT, source, memo.address, slot, memo))
        self._kept += 1

    def fetch(self, step: Step, source: int, subject: object) -> int:
        """As `add`, but an equal row is used again."""
        key = (step, source, subject if isinstance(subject, str) else id(subject))
        if key not in self._fetched:
            self._fetched[key] = self.add(step, source, subject)
        return self._fetched[key]

    def constant(self, obj: object) -> int:
        return self.fetch(Step.CONSTANT, 0, obj)

    def item(self, source: int, key: object) -> int:
        return self.add(Step.DICT_ITEM, source, key)

    def attribute(self, source: int, name: str) -> int:
        return self.add(Step.ATTRIBUTE, source, name)

    def apply(self, source: int, function: Callable[[T], object]) -> int:
        """Fetch what a function makes of an object. The call keeps that alive, in its list of kept objects."""
        count = len(self.rows)
        found = self.fetch(Step.APPLY, source, function)
        self._kept += len(self.rows) - count
        return found

    def keep(self, source: int) -> int:
        """Add an object to the list that `Services` gets, and give its position there."""
        self.add(Step.KEEP, source)
        self._kept += 1
        return self._kept - 1

    def fields(self, source: int, obj: object) -> int:
        """Fetch the `__dict__` of an object of the same class as `obj`, without running a `__getattribute__`."""
        cls = type(obj)
        if isinstance(cls.__getattribute__, types.WrapperDescriptorType):
            return self.fetch(Step.ATTRIBUTE, source, "__dict__")
        return self.apply(source, self._fields_getters.setdefault(cls, _fields_getter(cls)))

    def has_keys(self, source: int, keys: Collection[object]) -> None:
        if keys:
            self.add(Step.HAS_KEYS, source, tuple(keys))
        else:
            self.add_number(Step.HAS_LENGTH, source, 0)

    def item_is(self, table: dict[str, object], key: str, value: object) -> None:
        version = 0 if (span := version_of(table)) is None else span.address
        packed = layout.pack(Expectation, table=id(table), key=id(key), value=_address(value), version=version)
        fields = ctypes.create_string_buffer(packed)
        self._append(Row(Step.ITEM_IS, 0, ctypes.addressof(fields), 0, (table, key, value, fields)))

    def follow(self, number: int, arguments: Sequence[object]) -> Any:
        """What a row fetches, found in Python."""
        row = self.rows[number]
        if row.step == Step.CONSTANT:
            return row.subject
        if row.step == Step.ARGUMENT:
            return arguments[row.operand]
        holder = self.follow(row.source, arguments)
        if row.step == Step.APPLY:
            return row.subject(holder)
        return getattr(holder, row.subject) if row.step == Step.ATTRIBUTE else holder[row.subject]


def _fields_getter(cls: type) -> Callable[[object], object]:
    """`own_fields` for the instances of one class, if possible without a frame of Python."""
    descriptor = next((vars(owner)["__dict__"] for owner in cls.__mro__ if "__dict__" in vars(owner)), None)
    return descriptor.__get__ if isinstance(descriptor, types.GetSetDescriptorType) else own_fields
