"""Values from Python and to Python. Elements of tensors are never copied. All of this needs the GIL."""

from __future__ import annotations

from enum import IntEnum

from tensorscript.backend.native.language import (
    I32,
    NULL,
    Array,
    Bytes,
    Struct,
    Value,
    atomic_load,
    reinterpret,
    shared,
    size_of,
    stack,
)
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import dicts, libc, lists, strings, tensors, values
from tensorscript.backend.runtime.cpython import Api, DlManaged, DlTensor, NdArray, Object
from tensorscript.backend.runtime.structs import Container, Counted, Sequence, String, Table, Tensor
from tensorscript.backend.runtime.values import UNDEFINED, kind_of
from tensorscript.dialects.abi import MAX_RANK, NUMBER_SHIFT, Kind

api = shared(Api)
TORCH, NUMPY, NUMPY_SCALAR = range(3)
FLAVOR_SHIFT = 24
DEEPEST = 64
LETTER_B, LETTER_I, LETTER_U, LETTER_F, BIG_ENDIAN = b"biuf>"


class Service(IntEnum):
    """What the plan's helper in Python is called for. It gets this, the kept objects, and two arguments."""

    CREATE = 0
    """An object of a tag, from a tuple of its items, or from None if it is mutable."""
    FILL = 1
    """Replace the contents of a container or object, given with its tag, by a tuple of items."""
    STORE = 2
    FAIL = 3
    REQUEST = 4
    NEEDS_GRAD = 5


class Border(Struct):
    """What one call knows of the objects that cross."""

    helper: Object
    kept: Object
    """A list of the objects that the helper may need, or null."""
    crossed: Table
    """The containers that stand for Python's, by the address of that object, to which a reference is held."""
    borrowed: Sequence
    """The tensors that stand for Python's, to each of which a reference is held."""
    gives_numpy: int
    thread: Bytes


def set_api(given: Api) -> None:
    libc.memmove(api, given, size_of(Api))


def serve(border: Border, service: int, first: Object, second: Object) -> Object:
    """Call the helper. The references to the arguments, which may be null after an error, are used up."""
    arguments = stack(Array[Object], 4)
    arguments[0], arguments[1] = py.PyLong_FromLong(service), border.kept if border.kept else api.none
    arguments[2], arguments[3] = first, second
    result: Object = py.PyObject_Vectorcall(border.helper, arguments, 4, NULL) if first and second else NULL
    py.Py_DecRef(arguments[0])
    py.Py_DecRef(first)
    py.Py_DecRef(second)
    return result


def owned(item: Object) -> Object:
    py.Py_IncRef(item)
    return item


def pair(first: Object, second: Object) -> Object:
    """Uses up both references."""
    both: Object = py.PyTuple_New(2) if first and second else NULL
    if not both:
        py.Py_DecRef(first)
        py.Py_DecRef(second)
        return NULL
    py.PyTuple_SetItem(both, 0, first)
    py.PyTuple_SetItem(both, 1, second)
    return both


# From Python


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
    value = values.tagged(Kind.TENSOR | dtype << 8 | rank << 16 | flavor << FLAVOR_SHIFT, tensor)
    if not lists.append(border.borrowed, value):
        values.release(tensor)
        return UNDEFINED
    tensor.data, tensor.origin = data, reinterpret(Bytes, owned(item))
    return value


def _from_torch(border: Border, item: Object) -> Value:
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


def _address(item: Object) -> Value:
    return Value(Kind.INT, reinterpret(int, item))


def link(border: Border, value: Value, item: Object) -> bool:
    """Note that a container stands for a Python object."""
    if not border.crossed:
        border.crossed = dicts.new()
    if not border.crossed:
        return False
    if dicts.find(border.crossed, _address(item)) < 0:
        if not dicts.set(border.crossed, _address(item), value):
            return False
        py.Py_IncRef(item)
    reinterpret(Container, value.bits).origin = reinterpret(Bytes, item)
    return True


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
    entry = dicts.find(border.crossed, _address(item)) if border.crossed else -1
    if entry >= 0:
        return dicts.value_of(border.crossed, entry)
    kind = _container_kind(item.type)
    if kind == Kind.TUPLE or kind == Kind.LIST:
        value = values.tagged(kind | (py.PyObject_Size(item) + 1 << 8 if kind == Kind.TUPLE else 0), lists.new())
    else:
        value = values.tagged(kind, dicts.new())
    is_linked = bool(value.bits) and (kind_of(value) == Kind.TUPLE or link(border, value, item))
    is_whole = is_linked and depth < DEEPEST and _add_items(border, value, item, as_torch, depth)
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
        return _from_torch(border, item)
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
    argument = stack(Array[Object], 1)
    argument[0] = item
    array = py.PyObject_Vectorcall(api.as_array, argument, 1, NULL)
    if not array:
        py.PyErr_Clear()
        return UNDEFINED
    value = _from_numpy(
        border, reinterpret(NdArray, array), NUMPY_SCALAR if is_scalar else TORCH if as_torch else NUMPY
    )
    py.Py_DecRef(array)
    return value


# To Python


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
    is_table = values.object_of(value).kind == Kind.DICT
    table, sequence = reinterpret(Table, value.bits), reinterpret(Sequence, value.bits)
    if is_table and table.length:
        values.drop(dicts.key_at(table, 0))
    items, count = table.entries if is_table else sequence.items, sequence.length * (2 if is_table else 1)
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
    if kind == Kind.TUPLE:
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


def close(border: Border) -> None:
    """Let go of the Python objects that crossed."""
    for entry in range(border.crossed.used if border.crossed else 0):
        reinterpret(Container, border.crossed.entries[2 * entry + 1].bits).origin = NULL
        py.Py_DecRef(reinterpret(Object, border.crossed.entries[2 * entry].bits))
    for position in range(border.borrowed.length if border.borrowed else 0):
        tensor = reinterpret(Tensor, border.borrowed.items[position].bits)
        origin = reinterpret(Object, tensor.origin)
        tensor.origin = NULL
        py.Py_DecRef(origin)
    values.release(border.crossed)
    values.release(border.borrowed)
    py.Py_DecRef(border.kept)
    border.crossed, border.borrowed, border.kept = NULL, NULL, NULL
