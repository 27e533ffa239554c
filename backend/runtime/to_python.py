"""Python's objects from values."""

from __future__ import annotations

from tensorscript.backend.native.language import (
    NULL,
    Value,
    reinterpret,
)
from tensorscript.backend.runtime import containers, python_sets, python_tensors
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime.cpython import Object
from tensorscript.backend.runtime.python import (
    Border,
    Service,
    api,
    link,
    owned,
    pair,
    serve,
)
from tensorscript.backend.runtime.structs import Container, String, Table
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import NUMBER_SHIFT, Kind


def _items_of(border: Border, value: Value) -> Object:
    """A tuple of a container's items: keys and values alternately for a dict or set, and last any layout of a set."""
    items, count = containers.items_of(value), containers.item_count(value)
    if py.Py_EnterRecursiveCall(b" while converting a result"):
        return NULL
    table = reinterpret(Table, value.bits)
    size = count + int(kind_of(value) == Kind.SET and python_sets.has_layout(table))
    result = py.PyTuple_New(size)
    for position in range(size if result else 0):
        part = to_python(border, items[position]) if position < count else python_sets.packed_layout(table)
        if not part:
            py.Py_DecRef(result)
            result = NULL
            break
        py.PyTuple_SetItem(result, position, part)
    py.Py_LeaveRecursiveCall()
    return result


def fill(border: Border, value: Value) -> bool:
    """Give the Python object that a container stands for the same contents."""
    container = reinterpret(Container, value.bits)
    container.is_changed = False
    item, parts = reinterpret(Object, container.origin), _items_of(border, value)
    if parts and item.type is api.list_type:
        failed = py.PyList_SetSlice(item, 0, py.PyList_Size(item), parts)
        py.Py_DecRef(parts)
        return not failed
    done = serve(border, Service.FILL, pair(owned(item), py.PyLong_FromLongLong(value.tag)), parts)
    py.Py_DecRef(done)
    return bool(done)


def _from_mutable(border: Border, value: Value) -> Object:
    origin = reinterpret(Object, reinterpret(Container, value.bits).origin)
    if origin:
        return owned(origin)
    if kind_of(value) == Kind.LIST:
        item = py.PyList_New(0)
    else:
        item = serve(border, Service.CREATE, py.PyLong_FromLongLong(value.tag), owned(api.none))
    if item and not (link(border, value, item) and fill(border, value)):
        py.Py_DecRef(item)
        return NULL if py.PyErr_Occurred() else py.PyErr_NoMemory()
    return item


def to_python(border: Border, value: Value) -> Object:
    """A new reference, or null with an exception set."""
    kind = kind_of(value)
    if kind == Kind.TENSOR:
        return python_tensors.to_object(border, value)
    if kind == Kind.NONE:
        return owned(api.none)
    if kind == Kind.BOOL:
        return owned(api.true if value.bits else api.false)
    if kind == Kind.INT:
        return py.PyLong_FromLongLong(value.bits)
    if kind == Kind.FLOAT:
        return py.PyFloat_FromDouble(reinterpret(float, value.bits))
    if kind == Kind.STR:
        text = reinterpret(String, value.bits)
        return py.PyUnicode_FromKindAndData(4, text.points, text.length)
    # The only sets that have a class are frozen ones, which cannot be filled afterwards.
    if kind == Kind.TUPLE or (kind == Kind.SET and value.tag >> NUMBER_SHIFT != 0):
        items = _items_of(border, value)
        return (
            serve(border, Service.CREATE, py.PyLong_FromLongLong(value.tag), items)
            if value.tag >> NUMBER_SHIFT
            else items
        )
    if kind == Kind.STATIC or kind == Kind.UNDEFINED:
        return serve(border, Service.CREATE, py.PyLong_FromLongLong(value.tag), owned(api.none))
    return _from_mutable(border, value)


def write_back(border: Border) -> bool:
    """Pass on the changes to the caller's containers."""
    for entry in range(border.crossed.used if border.crossed else 0):
        value = border.crossed.entries[2 * entry + 1]
        if reinterpret(Container, value.bits).is_changed and not fill(border, value):
            return False
    return True
