"""Watching words of memory, which is far cheaper than asking Python for an attribute.

`Step.UNCHANGED` compares such words in each call. Where CPython keeps a field differs between versions, so each place
is found in a sample object.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import types
from collections.abc import Iterable, Mapping
from typing import NamedTuple

WORD = ctypes.sizeof(ctypes.c_void_p)
END_OF_SPANS = bytes(WORD)
_SAMPLE_LENGTH = 13
"""A length that no other field of a small dict holds by chance."""


class Span(NamedTuple):
    address: int
    words: int = 1


def word_at(address: int) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_address(address)


def expect_present(spans: Iterable[Span]) -> bytes:
    """For `Step.UNCHANGED`: that these spans hold what they do now."""
    return b"".join(struct.pack("<2Q", *span) + ctypes.string_at(span.address, span.words * WORD) for span in spans)


def expect_word(address: int, value: int) -> bytes:
    """For `Step.UNCHANGED`: that a word holds this value."""
    return struct.pack("<3Q", *Span(address), value)


def _fields(obj: object) -> dict[int, int]:
    """The words after the header that all objects have, by offset."""
    offsets = range(object.__basicsize__, type(obj).__basicsize__, WORD)
    return {offset: word_at(id(obj) + offset).value for offset in offsets}


def _offset_of(obj: object, value: int) -> int:
    return next(offset for offset, word in _fields(obj).items() if word == value)


@functools.cache
def _offsets() -> dict[tuple[type, str], int]:
    def function(positional: int = 0, *, named: int = 0) -> None:
        pass

    cell, table = types.CellType(function), dict.fromkeys(range(_SAMPLE_LENGTH))
    fields = [(function, "__code__"), (function, "__defaults__"), (function, "__kwdefaults__"), (cell, "cell_contents")]
    found: dict[tuple[type, str], int] = {
        (type(obj), name): _offset_of(obj, id(getattr(obj, name))) for obj, name in fields
    }
    return {**found, (dict, "__len__"): _offset_of(table, len(table))}


def address_of_field(obj: object, name: str) -> int:
    """Of the word that holds an attribute of a function or a cell, or the `__len__` of a dict."""
    return id(obj) + _offsets()[type(obj), name]


@functools.cache
def _version_offset() -> int | None:
    table = {"key": False}
    before = _fields(table)
    table["key"] = True
    return next((offset for offset, word in _fields(table).items() if word != before[offset]), None)


def version_of(table: Mapping[str, object]) -> Span | None:
    """The word that changes with every write to a dict (PEP 509). From Python 3.14 on there is none."""
    offset = _version_offset()
    return None if offset is None else Span(id(table) + offset)
