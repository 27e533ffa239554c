"""Where CPython keeps the code of a function and the like. To compare a word there is far cheaper than `getattr`."""

from __future__ import annotations

import ctypes
import functools
import types

WORD = ctypes.sizeof(ctypes.c_void_p)
_SAMPLE_LENGTH = 13


def _offset_of(obj: object, word: int) -> int:
    words = (ctypes.c_size_t * (type(obj).__basicsize__ // WORD)).from_address(id(obj))
    header = object.__basicsize__ // WORD
    return list(words).index(word, header) * WORD


@functools.cache
def _offsets() -> dict[tuple[type, str], int]:
    """Found in sample objects, since they differ between versions."""

    def function(positional: int = 0, *, named: int = 0) -> None:
        pass

    cell, table = types.CellType(function), dict.fromkeys(range(_SAMPLE_LENGTH))
    fields = [(function, "__code__"), (function, "__defaults__"), (function, "__kwdefaults__"), (cell, "cell_contents")]
    found = {(type(obj), name): _offset_of(obj, id(getattr(obj, name))) for obj, name in fields}
    return {**found, (dict, "__len__"): _offset_of(table, len(table))}


def address_of_field(obj: object, name: str) -> int:
    """Of the word that holds an attribute of a function or a cell, or the `__len__` of a dict."""
    return id(obj) + _offsets()[type(obj), name]
