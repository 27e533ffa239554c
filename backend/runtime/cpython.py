"""What the runtime uses of the C interfaces of Python, NumPy and DLPack."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from tensorscript.backend.native.language import I32, U8, U16, U32, Array, Bytes, Struct, Text, extern
from tensorscript.backend.runtime.libc import Pointer
from tensorscript.dialects.dtypes import BFLOAT16, TENSOR_DTYPES


class Object(Struct):
    references: int
    type: Object


class Descriptor(Object):
    scalar_type: Object
    kind: U8
    code: U8
    byte_order: U8
    unused: U8
    number: I32
    flags: int
    item_size: int


class NdArray(Object):
    data: Bytes
    rank: I32
    sizes: Array[int]
    strides: Array[int]
    base: Object
    descriptor: Descriptor
    flags: I32


class SetObject(Object):
    """As `cpython/setobject.h` declares it. It is only read."""

    filled: int
    used: int
    mask: int
    slots: Array[int]
    """Pairs of a key and its hash. The key of an empty slot is null, and the hash of a removed key is -1."""
    hash: int
    finger: int


class DlTensor(Struct):
    data: Bytes
    device_type: I32
    device: I32
    rank: I32
    code: U8
    bits: U8
    lanes: U16
    sizes: Array[int]
    strides: Array[int]
    byte_offset: int


class DlManaged(Struct):
    major: U32
    minor: U32
    owner: Bytes
    deleter: Callable[[DlManaged], None]
    flags: int
    tensor: Annotated[Array[int], 6]


class Api(Struct):
    """The objects and functions that Python hands over. Those of torch are null until it has been imported."""

    none: Object
    true: Object
    false: Object
    int_type: Object
    float_type: Object
    str_type: Object
    tuple_type: Object
    list_type: Object
    dict_type: Object
    set_type: Object
    ordered_dict_type: Object
    list_contents_type: Object
    dict_contents_type: Object
    array_type: Object
    array_scalar_type: Object
    as_array: Object
    new_array: Callable[[Object, Object, I32, Array[int], Array[int], Bytes, I32, Object], Object]
    set_base: Callable[[Object, Object], I32]
    descriptors: Array[Object]
    tensor_type: Object
    parameter_type: Object
    is_plain_tensor: Object
    storage_of: Object
    is_grad_enabled: Object
    requires_grad_name: Object
    is_leaf_name: Object
    view_tensor: Callable[[Object, DlTensor], I32]
    make_tensor: Callable[[DlManaged, Array[Object]], I32]
    no_match: Object
    """What a call gives when no variant fits its arguments."""


DL_CPU = 1
DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT, DL_BOOL = 0, 1, 2, 4, 6
_CODE_OF_KIND = {"signed": DL_INT, "unsigned": DL_UINT, "float": DL_FLOAT, "bool": DL_BOOL}
DL_CODES = sum((DL_BFLOAT if d is BFLOAT16 else _CODE_OF_KIND[d.kind]) << 4 * d.code for d in TENSOR_DTYPES)
"""DLPack's code of each dtype, in four bits."""
DTYPE_COUNT = len(TENSOR_DTYPES)
EQUAL = 2
ARRAY_WRITEABLE = 0x400


@extern
def Py_IncRef(item: Object) -> None: ...
@extern
def Py_DecRef(item: Object) -> None: ...
@extern
def Py_IsInitialized() -> I32: ...
@extern
def PyEval_SaveThread() -> Bytes: ...
@extern
def PyEval_RestoreThread(state: Bytes) -> None: ...
@extern
def PyGILState_Ensure() -> I32: ...
@extern
def PyGILState_Release(state: I32) -> None: ...
@extern
def PyErr_CheckSignals() -> I32: ...
@extern
def PyErr_Clear() -> None: ...
@extern
def PyErr_NoMemory() -> Object: ...
@extern
def PyErr_Occurred() -> Object: ...
@extern
def PyErr_Fetch(kind: Array[Object], value: Array[Object], traceback: Array[Object]) -> None: ...
@extern
def PyErr_Restore(kind: Object, value: Object, traceback: Object) -> None: ...
@extern
def Py_EnterRecursiveCall(where: Text) -> I32: ...
@extern
def Py_LeaveRecursiveCall() -> None: ...
@extern
def PyType_IsSubtype(kind: Object, base: Object) -> I32: ...
@extern
def PyObject_GetAttr(item: Object, name: Object) -> Object: ...
@extern
def PyObject_GetAttrString(item: Object, name: Text) -> Object: ...
@extern
def PyObject_Size(item: Object) -> int: ...
@extern
def PyObject_RichCompareBool(first: Object, second: Object, operation: I32) -> I32: ...
@extern
def PyObject_Vectorcall(function: Object, arguments: Array[Object], count: int, names: Object) -> Object: ...
@extern
def PySequence_Tuple(item: Object) -> Object: ...
@extern
def PySequence_GetItem(item: Object, position: int) -> Object: ...
@extern
def PyLong_AsLongLongAndOverflow(item: Object, overflow: Array[I32]) -> int: ...
@extern
def PyLong_FromLongLong(number: int) -> Object: ...
@extern
def PyFloat_AsDouble(item: Object) -> float: ...
@extern
def PyFloat_FromDouble(number: float) -> Object: ...
@extern
def PyUnicode_GetLength(item: Object) -> int: ...
@extern
def PyUnicode_AsUCS4(item: Object, buffer: Array[U32], size: int, with_null: I32) -> Bytes: ...
@extern
def PyUnicode_FromKindAndData(kind: I32, data: Array[U32], size: int) -> Object: ...
@extern
def PyUnicode_FromString(text: Text) -> Object: ...
@extern
def PyBytes_AsString(item: Object) -> Bytes: ...
@extern
def PyBytes_FromStringAndSize(data: Text, size: int) -> Object: ...
@extern
def PyTuple_New(size: int) -> Object: ...
@extern
def PyTuple_GetItem(item: Object, position: int) -> Object: ...
@extern
def PyTuple_SetItem(item: Object, position: int, part: Object) -> I32: ...
@extern
def PyList_New(size: int) -> Object: ...
@extern
def PyList_Size(item: Object) -> int: ...
@extern
def PyList_GetItem(item: Object, position: int) -> Object: ...
@extern
def PyList_Append(item: Object, part: Object) -> I32: ...
@extern
def PyList_SetSlice(item: Object, start: int, end: int, parts: Object) -> I32: ...
@extern
def PyDict_New() -> Object: ...
@extern
def PyDict_GetItem(item: Object, key: Object) -> Object: ...
@extern
def PyCapsule_New(pointer: Pointer, name: Text, destructor: Callable[[Object], None]) -> Object: ...
@extern
def PyCapsule_GetPointer(capsule: Object, name: Text) -> Bytes: ...
