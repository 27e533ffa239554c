"""Tensors at the border with Python: torch's and NumPy's are borrowed, and the runtime's are lent. None is copied."""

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
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime import libc, lists, python_autograd, tensors, torch_memory, values
from tensorscript.backend.runtime.cpython import DlManaged, DlTensor, NdArray, Object
from tensorscript.backend.runtime.python import (
    NUMPY_READ_ONLY,
    NUMPY_SCALAR,
    TORCH,
    Border,
    Origin,
    Service,
    api,
    call_quietly,
    owned,
    pair,
    serve,
)
from tensorscript.backend.runtime.structs import Counted, Tensor
from tensorscript.backend.runtime.values import UNDEFINED
from tensorscript.dialects.abi import FLAVOR_SHIFT, MAX_RANK, History
from tensorscript.dialects.dtypes import BFLOAT16

LETTER_B, LETTER_I, LETTER_U, LETTER_F, BIG_ENDIAN = b"biuf>"
BFLOAT16_CODE = BFLOAT16.code


class Export(DlManaged):
    keeper: Object
    """The array whose memory the tensor views, if it does."""


def origin_of(tensor: Tensor) -> Origin:
    return reinterpret(Origin, tensor.origin)


def _dtype(code: int, size: int) -> int:
    for dtype in range(py.DTYPE_COUNT):
        if py.DL_CODES >> 4 * dtype & 15 == code and tensors.item_size(dtype) == size:
            return dtype
    return -1


def _associate(border: Border, value: Value, item: Object) -> bool:
    """Let a tensor of the runtime stand for a Python object until the call ends."""
    border.borrowed = border.borrowed if border.borrowed else lists.new()
    origin = reinterpret(Origin, libc.malloc(size_of(Origin)))
    if not origin or not border.borrowed or not lists.append(border.borrowed, value):
        libc.free(origin)
        return False
    origin.item, origin.storage, origin.pin = owned(item), NULL, NULL
    origin.is_lent, origin.is_needed, origin.is_copied = False, False, False
    reinterpret(Tensor, value.bits).origin = reinterpret(Bytes, origin)
    return True


def _hold_storage(origin: Origin) -> bool:
    origin.storage = call_quietly(api.storage_of, origin.item)
    if origin.storage:
        origin.memory = torch_memory.storage_of(origin.item)
        origin.start, origin.pin = torch_memory.start_of(origin.memory), torch_memory.pin(origin.memory)
    return bool(origin.storage)


def _borrow(border: Border, item: Object, dtype: int, rank: int, data: Bytes, flavor: int) -> Value:
    tensor: Tensor = tensors.header(dtype, rank, 0) if dtype >= 0 and rank <= MAX_RANK else NULL
    if not tensor:
        return UNDEFINED
    tensor.data = data
    value = tensors.tagged(tensor, flavor)
    if not _associate(border, value, item):
        values.release(tensor)
        return UNDEFINED
    return value


def _fits_storage(tensor: Tensor) -> bool:
    """A storage can be shrunk, or emptied, under its tensors."""
    origin, last = origin_of(tensor), 0
    if not origin.storage:
        return False
    for dimension in range(tensor.rank):
        if not tensor.layout[dimension]:
            return True
        last += (tensor.layout[dimension] - 1) * tensor.layout[tensor.rank + dimension]
    first, end = reinterpret(int, tensor.data), torch_memory.end_of(origin.memory)
    return 0 < origin.start <= first and first + (last + 1) * tensors.item_size(tensor.dtype) <= end


def from_torch(border: Border, item: Object) -> Value:
    """Undefined for a tensor whose memory does not hold its values."""
    if border.reused < border.reusable:
        earlier = border.borrowed.items[border.reused]
        if origin_of(reinterpret(Tensor, earlier.bits)).item is item:
            border.reused += 1
            return values.kept(earlier) if _fits_storage(reinterpret(Tensor, earlier.bits)) else UNDEFINED
    seen = stack(DlTensor)
    if not torch_memory.is_plain(item) or api.view_tensor(item, seen):
        py.PyErr_Clear()
        return UNDEFINED
    dtype = _dtype(seen.code, seen.bits // 8) if seen.lanes == 1 else -1
    value = _borrow(border, item, dtype, seen.rank, seen.data + seen.byte_offset, TORCH)
    tensor = reinterpret(Tensor, value.bits)
    if not tensor:
        return UNDEFINED
    for dimension in range(seen.rank):
        tensor.layout[dimension], tensor.layout[seen.rank + dimension] = seen.sizes[dimension], seen.strides[dimension]
    if (
        _hold_storage(origin_of(tensor))
        and _fits_storage(tensor)
        and python_autograd.admit(border, border.borrowed.length - 1)
    ):
        return value
    values.release(tensor)
    return UNDEFINED


def _dlpack_code(letter: int) -> int:
    if letter == LETTER_I or letter == LETTER_U:
        return py.DL_INT if letter == LETTER_I else py.DL_UINT
    if letter == LETTER_F or letter == LETTER_B:
        return py.DL_FLOAT if letter == LETTER_F else py.DL_BOOL
    return -1


def from_numpy(border: Border, array: NdArray, flavor: int) -> Value:
    """Undefined for what must be copied first: another byte order, or strides that are negative or uneven."""
    size = array.descriptor.item_size
    dtype = -1 if array.descriptor.byte_order == BIG_ENDIAN else _dtype(_dlpack_code(array.descriptor.kind), size)
    if reinterpret(Object, array.descriptor) is api.descriptors[BFLOAT16_CODE]:
        dtype = BFLOAT16_CODE
    for dimension in range(array.rank if dtype >= 0 else 0):
        if array.sizes[dimension] > 1 and (array.strides[dimension] < 0 or array.strides[dimension] % size):
            return UNDEFINED
    value = _borrow(border, array, dtype, array.rank, array.data, flavor)
    tensor = reinterpret(Tensor, value.bits)
    for dimension in range(array.rank if tensor else 0):
        tensor.layout[dimension] = array.sizes[dimension]
        tensor.layout[array.rank + dimension] = max(array.strides[dimension] // size, 0)
    return value


def retire(border: Border, item: Object) -> None:
    """The `.data` of a tensor is about to be assigned, so what was borrowed from it stands for an alias from now on."""
    for position in range(border.borrowed.length if border.borrowed else 0):
        origin = origin_of(reinterpret(Tensor, border.borrowed.items[position].bits))
        if origin.item is item and origin.storage:
            alias = py.PyObject_GetAttrString(item, b"data")
            if alias:
                origin.item = alias
                py.Py_DecRef(item)
            else:
                py.PyErr_Clear()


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


def _lend_to_torch(tensor: Tensor, export: Export) -> Object:
    seen = reinterpret(DlTensor, export.tensor)
    export.major, seen.data, seen.device_type, seen.rank = 1, tensor.data, py.DL_CPU, tensor.rank
    seen.code, seen.bits, seen.lanes = py.DL_CODES >> 4 * tensor.dtype & 15, 8 * tensors.item_size(tensor.dtype), 1
    seen.sizes, seen.strides = tensor.layout, tensor.layout + tensor.rank
    result, is_own = stack(Array[Object], 1), not export.keeper
    if api.make_tensor(export, result):
        return NULL
    if is_own:
        torch_memory.make_resizable(torch_memory.storage_of(result[0]))
    return result[0]


def _lend_to_numpy(tensor: Tensor, export: Export) -> Object:
    capsule, strides = py.PyCapsule_New(export, NULL, _delete_capsule), stack(Array[int], MAX_RANK)
    if not capsule:
        _delete_export(export)
        return NULL
    for dimension in range(tensor.rank):
        strides[dimension] = tensor.layout[tensor.rank + dimension] * tensors.item_size(tensor.dtype)
    viewed = reinterpret(NdArray, export.keeper)
    flags = viewed.flags & py.ARRAY_WRITEABLE if viewed else py.ARRAY_WRITEABLE
    descriptor = owned(api.descriptors[tensor.dtype])
    array = api.new_array(api.array_type, descriptor, tensor.rank, tensor.layout, strides, tensor.data, flags, NULL)
    if array:
        api.set_base(array, capsule)
    else:
        py.Py_DecRef(capsule)
    return array


def _lend(tensor: Tensor, root: Origin, is_numpy: bool) -> Object:
    """An object on memory that is the runtime's, or that of the array which `root` stands for."""
    export = reinterpret(Export, libc.calloc(1, size_of(Export)))
    if not export:
        return py.PyErr_NoMemory()
    values.retain(tensor)
    export.owner, export.deleter = reinterpret(Bytes, tensor), _delete_export
    export.keeper = owned(root.item) if root else NULL
    return _lend_to_numpy(tensor, export) if is_numpy else _lend_to_torch(tensor, export)


def _numbers(numbers: Array[int], count: int) -> Object:
    result = py.PyTuple_New(count)
    for position in range(count if result else 0):
        py.PyTuple_SetItem(result, position, py.PyLong_FromLongLong(numbers[position]))
    return result


def _torch_view(border: Border, tensor: Tensor, root: Origin, service: int) -> Object:
    """torch makes the view itself, so that it follows its base wherever that is moved, and shares its version."""
    offset = (reinterpret(int, tensor.data) - root.start) // tensors.item_size(tensor.dtype)
    geometry = pair(_numbers(tensor.layout, 2 * tensor.rank), py.PyLong_FromLongLong(offset))
    return serve(border, service, pair(owned(root.item), owned(root.storage)), geometry)


def _remember(border: Border, value: Value, item: Object) -> bool:
    """If a tensor is met again in this call, it is the same object."""
    is_held = _associate(border, value, item)
    if is_held:
        origin_of(reinterpret(Tensor, value.bits)).is_lent = True
    if is_held and item.type is not api.array_type:
        is_held = _hold_storage(origin_of(reinterpret(Tensor, value.bits)))
    if not is_held:
        py.PyErr_NoMemory()
    return is_held


def _nearest_origin(tensor: Tensor) -> Origin:
    while tensor.base and not tensor.origin:
        tensor = reinterpret(Tensor, tensor.base)
    return origin_of(tensor)


def _is_known_beyond(base: Tensor) -> bool:
    """Whether there is more to the base of a view than its memory, so that torch must have it as a tensor too."""
    while base and not (base.origin or base.history & History.CHANGED or atomic_load(base.references) > 1):
        base = reinterpret(Tensor, base.base)
    return bool(base)


def _new_array(border: Border, tensor: Tensor) -> Object:
    root = _nearest_origin(tensor)
    if root and root.storage:
        return _torch_view(border, tensor, root, Service.ARRAY_VIEW)
    return _lend(tensor, root, True)


def _new_torch_tensor(border: Border, tensor: Tensor) -> Object:
    base, root = reinterpret(Tensor, tensor.base), _nearest_origin(tensor)
    if root and not root.storage:
        return _lend(tensor, root, False)
    if not _is_known_beyond(base):
        return _lend(tensor, NULL, False)
    if not base.origin:
        item = _new_torch_tensor(border, base)
        is_there = bool(item) and _remember(border, tensors.tagged(base, TORCH), item)
        is_there = is_there and python_autograd.report(border, base, item)
        py.Py_DecRef(item)
        if not is_there:
            return NULL
    if tensor.history & History.DETACHED:
        return _torch_view(border, tensor, origin_of(base), Service.DETACHED_VIEW)
    is_tracked = bool(base.history & History.REPORTED)
    return _torch_view(border, tensor, origin_of(base), Service.TRACKED_VIEW if is_tracked else Service.VIEW)


def to_object(border: Border, value: Value) -> Object:
    """A new reference, or null with an exception set."""
    tensor, flavor = reinterpret(Tensor, value.bits), value.tag >> FLAVOR_SHIFT & 255
    is_numpy = flavor != TORCH or bool(border.gives_numpy) or not api.tensor_type
    if not api.tensor_type and not api.descriptors[tensor.dtype]:
        done = serve(border, Service.LEARN_BFLOAT16, owned(api.none), owned(api.none))
        if not done:
            return NULL
        py.Py_DecRef(done)
    is_numpy = is_numpy and bool(api.descriptors[tensor.dtype])
    origin = origin_of(tensor)
    if (
        origin
        and (origin.item.type is api.array_type) == is_numpy
        and flavor != NUMPY_SCALAR
        and flavor != NUMPY_READ_ONLY
    ):
        return owned(origin.item)
    is_shared = atomic_load(tensor.references) > 1
    result = _new_array(border, tensor) if is_numpy else _new_torch_tensor(border, tensor)
    if flavor == NUMPY_SCALAR:
        return serve(border, Service.CREATE, py.PyLong_FromLongLong(value.tag), result)
    if result and flavor == NUMPY_READ_ONLY:
        array = reinterpret(NdArray, result)
        array.flags = array.flags & (-1 - py.ARRAY_WRITEABLE)
        return result
    is_done = bool(result) and (is_numpy or python_autograd.report(border, tensor, result))
    if not is_done or (is_shared and not origin and not _remember(border, value, result)):
        py.Py_DecRef(result)
        return NULL
    return result
