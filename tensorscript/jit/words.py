"""Watching words of memory, which is far cheaper than asking Python for an attribute.

`Step.UNCHANGED` compares such words in each call. Where CPython keeps a field differs between versions, so each place
is found in a sample object.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import types
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tensorscript.backend.native import layout
from tensorscript.backend.runtime.cpython import SetObject

WORD = ctypes.sizeof(ctypes.c_void_p)
END_OF_SPANS = bytes(WORD)
_SCALARS = frozenset([types.NoneType, bool, int, float, str])
_WATCHABLE = (tuple, list, dict, OrderedDict, set)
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


class Watch(NamedTuple):
    """The runtime reads the first two fields."""

    container: object
    spans: bytes
    """They hold for as long as it, and all containers in it, are unchanged."""
    held: list[list[object]]
    """Keeps their items alive, so that no other object gets the address of one."""


@functools.cache
def _array_offset(kind: type) -> int:
    """Of the pointer to a container's items. That of a dict comes last but one."""
    if kind is dict:
        return dict.__basicsize__ - 2 * WORD
    if kind is list:
        return list.__basicsize__ - 2 * WORD
    return layout.offset_of(SetObject, "slots")


def _spans_of(container: Collection[object]) -> list[Span] | None:
    """Its own fields, and then the array of its items, unless a version among those stands for that."""
    kind = dict if isinstance(container, dict) else type(container)
    own = Span(id(container) + object.__basicsize__, (type(container).__basicsize__ - object.__basicsize__) // WORD)
    if kind is dict and _version_offset() is not None:
        return [own]
    array = id(container) + _array_offset(kind)
    if kind is dict and word_at(array + WORD).value:
        # The `__dict__` of an instance keeps its values elsewhere.
        return None
    # A small set has its array among its fields.
    size = kind.__sizeof__(container) - type(container).__basicsize__
    words = len(container) if kind is list else size // WORD
    return [own, Span(word_at(array).value, words)] if words > 0 else [own]


def watch(container: object) -> Watch | None:
    """For a container that holds nothing but scalars, tuples and plain containers."""
    spans: list[bytes] = []
    held: list[list[object]] = []
    pending, seen = [container], {id(container)}
    while pending:
        each = pending.pop()
        if not isinstance(each, tuple | list | dict | set) or type(each) not in _WATCHABLE:
            return None
        if not isinstance(each, tuple):
            if (found := _spans_of(each)) is None:
                return None
            spans.append(expect_present(found))
        held.append(items := [*each, *each.values()] if isinstance(each, dict) else [*each])
        if not _SCALARS.issuperset(map(type, items)):
            inner = {id(item): item for item in items if type(item) not in _SCALARS and id(item) not in seen}
            seen.update(inner)
            pending += inner.values()
    return Watch(container, b"".join(spans) + END_OF_SPANS, held)
