"""Values from Python's objects."""

from __future__ import annotations

from tensorscript.backend.native.language import (
    I32,
    Array,
    Value,
    reinterpret,
    stack,
)
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import dicts, lists, python_sets, strings, values
from tensorscript.backend.runtime.cpython import NdArray, Object, SetObject
from tensorscript.backend.runtime.python import (
    NUMPY,
    NUMPY_SCALAR,
    TORCH,
    Border,
    api,
    call_quietly,
    key_for,
    link,
)
from tensorscript.backend.runtime.python_tensors import from_numpy, from_torch
from tensorscript.backend.runtime.structs import Sequence, Table
from tensorscript.backend.runtime.values import UNDEFINED, kind_of
from tensorscript.dialects.abi import LENGTH_SHIFT, MAX_DEPTH, Kind


def _is_plain_tensor(item: Object) -> bool:
    answer = call_quietly(api.is_plain_tensor, item)
    py.Py_DecRef(answer)
    return answer is api.true


def _add_items(border: Border, value: Value, item: Object, as_torch: bool, depth: int) -> bool:
    if kind_of(value) == Kind.LIST or kind_of(value) == Kind.TUPLE:
        for position in range(py.PyObject_Size(item)):
            part = (
                py.PyList_GetItem(item, position) if kind_of(value) == Kind.LIST else py.PyTuple_GetItem(item, position)
            )
            converted = from_python(border, part, as_torch, depth + 1)
            is_added = converted.tag != Kind.UNDEFINED and lists.append(reinterpret(Sequence, value.bits), converted)
            values.drop(converted)
            if not is_added:
                return False
        return True
    # An OrderedDict has an order of its own, which only iterating gives.
    keys = py.PySequence_Tuple(item)
    is_added = bool(keys)
    for position in range(py.PyObject_Size(keys) if keys else 0):
        part = py.PyTuple_GetItem(keys, position)
        entry = py.PyDict_GetItem(item, part) if kind_of(value) == Kind.DICT else api.none
        key = from_python(border, part, as_torch, depth + 1)
        converted = from_python(border, entry, as_torch, depth + 1) if entry else UNDEFINED
        is_added = key.tag != Kind.UNDEFINED and converted.tag != Kind.UNDEFINED
        is_added = is_added and dicts.set(reinterpret(Table, value.bits), key, converted)
        values.drop(key)
        values.drop(converted)
        if not is_added:
            break
    py.Py_DecRef(keys)
    return is_added


def _container_kind(kind: Object) -> int:
    if kind is api.list_type or kind is api.list_contents_type:
        return Kind.LIST
    if kind is api.dict_type or kind is api.ordered_dict_type or kind is api.dict_contents_type:
        return Kind.DICT
    if kind is api.tuple_type:
        return Kind.TUPLE
    return Kind.SET if kind is api.set_type else Kind.UNDEFINED


def _from_container(border: Border, item: Object, as_torch: bool, depth: int) -> Value:
    entry = dicts.find(border.crossed, key_for(item)) if border.crossed else -1
    if entry >= 0:
        return dicts.value_of(border.crossed, entry)
    kind = _container_kind(item.type)
    if kind == Kind.TUPLE or kind == Kind.LIST:
        length_bits = (py.PyObject_Size(item) + 1) << LENGTH_SHIFT if kind == Kind.TUPLE else 0
        value = values.tagged(kind | length_bits, lists.new())
    else:
        value = values.tagged(kind, dicts.new())
    is_linked = bool(value.bits) and (kind_of(value) == Kind.TUPLE or link(border, value, item))
    is_whole = is_linked and depth < MAX_DEPTH and _add_items(border, value, item, as_torch, depth)
    if is_whole and kind == Kind.SET:
        is_whole = python_sets.copy_layout(reinterpret(Table, value.bits), reinterpret(SetObject, item))
    if is_whole and item.type is api.ordered_dict_type:
        reinterpret(Table, value.bits).is_ordered_dict = True
    if value.bits:
        lists.mark_clean(value)
    if not is_whole:
        values.drop(value)
    return value if is_whole else UNDEFINED


def from_python(border: Border, item: Object, as_torch: bool, depth: int) -> Value:
    """Undefined, with no exception set, for an object that cannot be converted."""
    kind = item.type
    if kind is api.array_type:
        return from_numpy(border, reinterpret(NdArray, item), TORCH if as_torch else NUMPY)
    if api.tensor_type and py.PyType_IsSubtype(kind, api.tensor_type):
        is_plain = kind is api.tensor_type or kind is api.parameter_type or _is_plain_tensor(item)
        return from_torch(border, item) if is_plain else UNDEFINED
    if item is api.none:
        return values.NONE
    if item is api.true or item is api.false:
        return Value(Kind.BOOL, int(item is api.true))
    if kind is api.int_type:
        overflow = stack(Array[I32], 1)
        number = py.PyLong_AsLongLongAndOverflow(item, overflow)
        return UNDEFINED if overflow[0] else Value(Kind.INT, number)
    if kind is api.float_type:
        return Value(Kind.FLOAT, reinterpret(int, py.PyFloat_AsDouble(item)))
    if kind is api.str_type:
        text = strings.allocate(py.PyUnicode_GetLength(item))
        if text:
            py.PyUnicode_AsUCS4(item, text.points, text.length, 0)
        return values.tagged(Kind.STR, text) if text else UNDEFINED
    if _container_kind(kind) != Kind.UNDEFINED:
        return _from_container(border, item, as_torch, depth)
    is_scalar = bool(py.PyType_IsSubtype(kind, api.array_scalar_type))
    if not is_scalar and not py.PyType_IsSubtype(kind, api.array_type):
        return UNDEFINED
    array = call_quietly(api.as_array, item)
    if not array:
        return UNDEFINED
    flavor = TORCH if as_torch else NUMPY
    value = from_numpy(border, reinterpret(NdArray, array), NUMPY_SCALAR if is_scalar else flavor)
    py.Py_DecRef(array)
    return value
