"""Values from Python's objects. The elements of tensors are never copied."""

from __future__ import annotations

from tensorscript.backend.native.language import (
    I32,
    NULL,
    Array,
    Bytes,
    Value,
    reinterpret,
    stack,
)
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import dicts, lists, strings, tensors, values
from tensorscript.backend.runtime.cpython import DlTensor, NdArray, Object
from tensorscript.backend.runtime.python import (
    NUMPY,
    NUMPY_SCALAR,
    TORCH,
    Border,
    api,
    key_for,
    link,
    owned,
)
from tensorscript.backend.runtime.structs import Sequence, Table, Tensor
from tensorscript.backend.runtime.values import UNDEFINED, kind_of
from tensorscript.dialects.abi import MAX_DEPTH, MAX_RANK, Kind

LETTER_B, LETTER_I, LETTER_U, LETTER_F, BIG_ENDIAN = b"biuf>"


def _dtype(code: int, size: int) -> int:
    for dtype in range(py.DTYPE_COUNT):
        if py.DL_CODES >> 4 * dtype & 15 == code and tensors.item_size(dtype) == size:
            return dtype
    return -1


def _borrow(border: Border, item: Object, dtype: int, rank: int, data: Bytes, flavor: int) -> Value:
    if not border.borrowed:
        border.borrowed = lists.new()
    tensor: Tensor = tensors.header(dtype, rank, 0) if dtype >= 0 and rank <= MAX_RANK and border.borrowed else NULL
    if not tensor:
        return UNDEFINED
    value = tensors.tagged(tensor, flavor)
    if not lists.append(border.borrowed, value):
        values.release(tensor)
        return UNDEFINED
    tensor.data, tensor.origin = data, reinterpret(Bytes, owned(item))
    return value


def _call(function: Object, item: Object) -> Object:
    """A new reference, or null with no exception set."""
    argument = stack(Array[Object], 1)
    argument[0] = item
    result = py.PyObject_Vectorcall(function, argument, 1, NULL)
    if not result:
        py.PyErr_Clear()
    return result


def _is_plain_tensor(item: Object) -> bool:
    answer = _call(api.is_plain_tensor, item)
    py.Py_DecRef(answer)
    return answer is api.true


def _from_torch(border: Border, item: Object) -> Value:
    if border.reused < border.reusable:
        earlier = border.borrowed.items[border.reused]
        if reinterpret(Object, reinterpret(Tensor, earlier.bits).origin) is item:
            border.reused += 1
            return values.kept(earlier)
    seen = stack(DlTensor)
    if api.view_tensor(item, seen):
        py.PyErr_Clear()
        return UNDEFINED
    dtype = _dtype(seen.code, seen.bits // 8) if seen.device_type == py.DL_CPU and seen.lanes == 1 else -1
    value = _borrow(border, item, dtype, seen.rank, seen.data + seen.byte_offset, TORCH)
    tensor = reinterpret(Tensor, value.bits)
    for dimension in range(seen.rank if tensor else 0):
        tensor.layout[dimension], tensor.layout[seen.rank + dimension] = seen.sizes[dimension], seen.strides[dimension]
    return value


def _from_numpy(border: Border, array: NdArray, flavor: int) -> Value:
    """Undefined for what must be copied first: another byte order, or strides that are negative or uneven."""
    letter, size = array.descriptor.kind, array.descriptor.item_size
    code = (
        0
        if letter == LETTER_I
        else 1
        if letter == LETTER_U
        else 2
        if letter == LETTER_F
        else 6
        if letter == LETTER_B
        else -1
    )
    dtype = -1 if array.descriptor.byte_order == BIG_ENDIAN else _dtype(code, size)
    for dimension in range(array.rank if dtype >= 0 else 0):
        if array.sizes[dimension] > 1 and (array.strides[dimension] < 0 or array.strides[dimension] % size):
            return UNDEFINED
    value = _borrow(border, array, dtype, array.rank, array.data, flavor)
    tensor = reinterpret(Tensor, value.bits)
    for dimension in range(array.rank if tensor else 0):
        tensor.layout[dimension] = array.sizes[dimension]
        tensor.layout[array.rank + dimension] = max(array.strides[dimension] // size, 0)
    return value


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
    return Kind.TUPLE if kind is api.tuple_type else Kind.SET if kind is api.set_type else Kind.UNDEFINED


def _from_container(border: Border, item: Object, as_torch: bool, depth: int) -> Value:
    entry = dicts.find(border.crossed, key_for(item)) if border.crossed else -1
    if entry >= 0:
        return dicts.value_of(border.crossed, entry)
    kind = _container_kind(item.type)
    if kind == Kind.TUPLE or kind == Kind.LIST:
        value = values.tagged(kind | (py.PyObject_Size(item) + 1 << 8 if kind == Kind.TUPLE else 0), lists.new())
    else:
        value = values.tagged(kind, dicts.new())
    is_linked = bool(value.bits) and (kind_of(value) == Kind.TUPLE or link(border, value, item))
    is_whole = is_linked and depth < MAX_DEPTH and _add_items(border, value, item, as_torch, depth)
    if value.bits:
        lists.mark_clean(value)
    if not is_whole:
        values.drop(value)
    return value if is_whole else UNDEFINED


def from_python(border: Border, item: Object, as_torch: bool, depth: int) -> Value:
    """Undefined, with no exception set, for an object that cannot be converted."""
    kind = item.type
    if kind is api.array_type:
        return _from_numpy(border, reinterpret(NdArray, item), TORCH if as_torch else NUMPY)
    if api.tensor_type and py.PyType_IsSubtype(kind, api.tensor_type):
        is_plain = kind is api.tensor_type or kind is api.parameter_type or _is_plain_tensor(item)
        return _from_torch(border, item) if is_plain else UNDEFINED
    if item is api.none:
        return values.NONE
    if item is api.true or item is api.false:
        return Value(Kind.BOOL, int(item is api.true))
    if kind is api.int_type:
        overflow = stack(Array[I32], 1)
        number = py.PyLong_AsLongAndOverflow(item, overflow)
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
    array = _call(api.as_array, item)
    if not array:
        return UNDEFINED
    value = _from_numpy(
        border, reinterpret(NdArray, array), NUMPY_SCALAR if is_scalar else TORCH if as_torch else NUMPY
    )
    py.Py_DecRef(array)
    return value
