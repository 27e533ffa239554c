"""A large container that calls only read is converted once, and then shared for as long as Python's is unchanged."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Struct, Value, reinterpret, size_of
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import libc, patterns, values
from tensorscript.backend.runtime.cpython import Object
from tensorscript.backend.runtime.from_python import from_python
from tensorscript.backend.runtime.python import Border, Service, api, owned, serve
from tensorscript.dialects.abi import Kind


class Memo(Struct):
    pattern: Array[int]
    watch: Object
    """A `jit.words.Watch`, or null. It keeps alive the Python objects that `value` stands for."""
    value: Value
    misses: int
    """How many calls in a row have found the container changed."""


def is_unchanged(spans: Array[int]) -> bool:
    """Each span is an address, a number of words, and those words. A null address ends them.

    They are compared in order, since one may hold the pointer that keeps the memory of the next valid.
    """
    while spans[0]:
        words, count = reinterpret(Array[int], spans[0]), spans[1]
        if words[0] != spans[2] or (count > 1 and libc.memcmp(words, spans + 2, count * size_of(int)) != 0):
            return False
        spans += 2 + count
    return True


def _holds(watch: Object, item: Object) -> bool:
    is_same = bool(watch) and watch is not api.none and py.PyTuple_GetItem(watch, 0) is item
    return is_same and is_unchanged(reinterpret(Array[int], py.PyBytes_AsString(py.PyTuple_GetItem(watch, 1))))


def forget(memo: Memo) -> None:
    watch, value = memo.watch, memo.value
    memo.watch, memo.value = NULL, values.UNDEFINED
    values.drop(value)
    py.Py_DecRef(watch)


def _convert_for_good(border: Border, item: Object) -> Value:
    """The containers in it go on standing for Python's after the call."""
    own = border.crossed
    border.crossed = NULL
    value = from_python(border, item, False, 0)
    for entry in range(border.crossed.used if border.crossed else 0):
        py.Py_DecRef(reinterpret(Object, border.crossed.entries[2 * entry].bits))
    values.release(border.crossed)
    border.crossed = own
    return value


def recall(border: Border, memo: Memo, item: Object) -> bool:
    """Whether the memo now holds this container, which then fits its pattern."""
    if _holds(memo.watch, item):
        memo.misses = 0
        return True
    forget(memo)
    memo.misses += 1
    # Watching costs more than converting, so a container that keeps changing is watched ever more seldom.
    if memo.misses & (memo.misses - 1):
        return False
    watch = serve(border, Service.WATCH, owned(item), owned(api.none))
    if not watch:
        return False
    value = _convert_for_good(border, item) if _holds(watch, item) else values.UNDEFINED
    is_fit = value.tag != Kind.UNDEFINED and patterns.fits(value, memo.pattern, NULL)
    # Another thread may have filled it while Python ran.
    forget(memo)
    memo.watch, memo.value = watch, value
    if not is_fit:
        forget(memo)
    return is_fit
