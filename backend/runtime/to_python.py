"""Python's objects from values. The elements of tensors are never copied."""

from __future__ import annotations

from tensorscript.backend.native.language import (
    NULL,
    Array,
    Bytes,
    Value,
    atomic_load,
    reinterpret,
    size_of,
    stack,
)
from tensorscript.backend.runtime import containers, libc, lists, tensors, values
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime.cpython import DlManaged, DlTensor, NdArray, Object
from tensorscript.backend.runtime.python import (
    NUMPY_SCALAR,
    TORCH,
    Border,
    Service,
    api,
    link,
    owned,
    pair,
    serve,
)
from tensorscript.backend.runtime.structs import Container, Counted, String, Tensor
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import FLAVOR_SHIFT, MAX_RANK, NUMBER_SHIFT, Kind


def _root_origin(tensor: Tensor) -> Object:
    return reinterpret(Object, reinterpret(Tensor, tensor.base).origin if tensor.base else tensor.origin)


def _alias(item: Object) -> Object:
    """What keeps the present elements of a tensor or array alive, even if its `.data` is assigned."""
    is_torch = bool(item) and bool(api.tensor_type) and py.PyType_IsSubtype(item.type, api.tensor_type) != 0
    alias: Object = py.PyObject_GetAttrString(item, b"data") if is_torch else NULL
    if is_torch and not alias:
        py.PyErr_Clear()
    return alias if alias else owned(item)


def retire(border: Border, item: Object) -> None:
    """The `.data` of a tensor is about to be assigned, so what was borrowed from it no longer stands for it."""
    for position in range(border.borrowed.length if border.borrowed else 0):
        tensor = reinterpret(Tensor, border.borrowed.items[position].bits)
        if reinterpret(Object, tensor.origin) is item:
            tensor.origin = reinterpret(Bytes, _alias(item))
            py.Py_DecRef(item)


class Export(DlManaged):
    keeper: Object
    """The Python object whose memory the tensor views, if it does."""


def _export(tensor: Tensor) -> Export:
    export = reinterpret(Export, libc.calloc(1, size_of(Export)))
    if export:
        values.retain(tensor)
        export.owner, export.deleter = reinterpret(Bytes, tensor), _delete_export
        export.keeper = _alias(_root_origin(tensor))
    return export


def _delete_export(managed: DlManaged) -> None:
    keeper = reinterpret(Export, managed).keeper
    if keeper and py.Py_IsInitialized():
        state = py.PyGILState_Ensure()
        py.Py_DecRef(keeper)
        py.PyGILState_Release(state)
    values.release(reinterpret(Counted, managed.owner))
    libc.free(managed)


def _delete_capsule(capsule: Object) -> None:
    _delete_export(reinterpret(DlManaged, py.PyCapsule_GetPointer(capsule, NULL)))


def _to_torch(tensor: Tensor, export: Export) -> Object:
    seen = reinterpret(DlTensor, export.tensor)
    export.major, seen.data, seen.device_type, seen.rank = 1, tensor.data, py.DL_CPU, tensor.rank
    seen.code, seen.bits, seen.lanes = py.DL_CODES >> 4 * tensor.dtype & 15, 8 * tensors.item_size(tensor.dtype), 1
    seen.sizes, seen.strides = tensor.layout, tensor.layout + tensor.rank
    result = stack(Array[Object], 1)
    return NULL if api.make_tensor(export, result) else result[0]


def _to_numpy(tensor: Tensor, export: Export) -> Object:
    capsule, strides = py.PyCapsule_New(export, NULL, _delete_capsule), stack(Array[int], MAX_RANK)
    if not capsule:
        _delete_export(export)
        return NULL
    for dimension in range(tensor.rank):
        strides[dimension] = tensor.layout[tensor.rank + dimension] * tensors.item_size(tensor.dtype)
    viewed = reinterpret(NdArray, export.keeper)
    flags = viewed.flags & py.ARRAY_WRITEABLE if viewed and viewed.type is api.array_type else py.ARRAY_WRITEABLE
    descriptor = owned(api.descriptors[tensor.dtype])
    array = api.new_array(api.array_type, descriptor, tensor.rank, tensor.layout, strides, tensor.data, flags, NULL)
    if array:
        api.set_base(array, capsule)
    else:
        py.Py_DecRef(capsule)
    return array


def _from_tensor(border: Border, value: Value) -> Object:
    tensor, flavor = reinterpret(Tensor, value.bits), value.tag >> FLAVOR_SHIFT & 255
    is_numpy = flavor != TORCH or bool(border.gives_numpy) or not api.tensor_type
    if not api.descriptors[tensor.dtype] and not api.tensor_type:
        return serve(border, Service.CREATE, py.PyLong_FromLong(value.tag), owned(api.none))
    is_numpy = is_numpy and bool(api.descriptors[tensor.dtype])
    origin = reinterpret(Object, tensor.origin)
    if origin and (origin.type is api.array_type) == is_numpy and flavor != NUMPY_SCALAR:
        return owned(origin)
    export = _export(tensor)
    if not export:
        return py.PyErr_NoMemory()
    result = _to_numpy(tensor, export) if is_numpy else _to_torch(tensor, export)
    if flavor == NUMPY_SCALAR:
        return serve(border, Service.CREATE, py.PyLong_FromLong(value.tag), result)
    # If it is met again in this call, it is the same object.
    if result and not tensor.origin and not tensor.base and atomic_load(tensor.references) > 2:
        if not border.borrowed:
            border.borrowed = lists.new()
        if border.borrowed and lists.append(border.borrowed, value):
            tensor.origin = reinterpret(Bytes, owned(result))
    return result


def _items_of(border: Border, value: Value) -> Object:
    """A tuple of what a container holds: keys and values in turn for a dict or set."""
    items, count = containers.items_of(value), containers.item_count(value)
    if py.Py_EnterRecursiveCall(b" while converting a result"):
        return NULL
    result = py.PyTuple_New(count)
    for position in range(count if result else 0):
        part = to_python(border, items[position])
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
    done = serve(border, Service.FILL, pair(owned(item), py.PyLong_FromLong(value.tag)), parts)
    py.Py_DecRef(done)
    return bool(done)


def _from_mutable(border: Border, value: Value) -> Object:
    origin = reinterpret(Object, reinterpret(Container, value.bits).origin)
    if origin:
        return owned(origin)
    if kind_of(value) == Kind.LIST:
        item = py.PyList_New(0)
    else:
        item = serve(border, Service.CREATE, py.PyLong_FromLong(value.tag), owned(api.none))
    if item and not (link(border, value, item) and fill(border, value)):
        py.Py_DecRef(item)
        return NULL if py.PyErr_Occurred() else py.PyErr_NoMemory()
    return item


def to_python(border: Border, value: Value) -> Object:
    """A new reference, or null with an exception set."""
    kind = kind_of(value)
    if kind == Kind.TENSOR:
        return _from_tensor(border, value)
    if kind == Kind.NONE or kind == Kind.BOOL:
        return owned(api.none if kind == Kind.NONE else api.true if value.bits else api.false)
    if kind == Kind.INT:
        return py.PyLong_FromLong(value.bits)
    if kind == Kind.FLOAT:
        return py.PyFloat_FromDouble(reinterpret(float, value.bits))
    if kind == Kind.STR:
        text = reinterpret(String, value.bits)
        return py.PyUnicode_FromKindAndData(4, text.points, text.length)
    # The only sets that have a class are frozen ones, which cannot be filled afterwards.
    if kind == Kind.TUPLE or (kind == Kind.SET and value.tag >> NUMBER_SHIFT != 0):
        items = _items_of(border, value)
        return (
            serve(border, Service.CREATE, py.PyLong_FromLong(value.tag), items) if value.tag >> NUMBER_SHIFT else items
        )
    if kind == Kind.STATIC or kind == Kind.UNDEFINED:
        return serve(border, Service.CREATE, py.PyLong_FromLong(value.tag), owned(api.none))
    return _from_mutable(border, value)


def write_back(border: Border) -> bool:
    """Pass on the changes to the caller's containers."""
    for entry in range(border.crossed.used if border.crossed else 0):
        value = border.crossed.entries[2 * entry + 1]
        if reinterpret(Container, value.bits).is_changed and not fill(border, value):
            return False
    return True
