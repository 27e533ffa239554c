"""Hands the native runtime the Python objects that it needs, and makes its functions callable."""

from __future__ import annotations

import ctypes
import importlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from tensorscript import settings
from tensorscript.backend import linker
from tensorscript.backend.native import layout
from tensorscript.backend.runtime.cpython import Api
from tensorscript.backend.systems import at_fork
from tensorscript.dialects import abi, dtypes
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend.containers import DictContents, ListContents
from tensorscript.frontend.signature import is_plain_tensor, plain_array
from tensorscript.jit import torch_layout

NO_MATCH = object()
"""What a dispatcher gives if the guards of all its variants fail."""
_METH_FASTCALL = 0x80
_NEW_FROM_DESCRIPTOR, _SET_BASE_OBJECT = 94, 282
"""Places in NumPy's table of C functions."""
_DLPACK_MAJOR = 1
_ATTRIBUTE_NAMES = ("requires_grad", "is_leaf")
_FUNCTIONS = (
    "guards.dispatch",
    "guards.prepare",
    "memos.forget",
    "python.set_api",
    "torch_memory.set_layout",
    "system.usable_cores",
    "threads.set_count",
    "threads.after_fork",
)
_COMMON = ("threads.share", "tensors.new", "tensors.view", "values.unwind", "calls.fail", "calls.throw", "memory.trim")
"""What nearly every program needs, compiled along with the above since one larger compile is quicker."""
_DESCRIPTORS = [None if dtype is dtypes.BFLOAT16 else np.dtype(dtype.name) for dtype in dtypes.TENSOR_DTYPES]
_DESCRIPTOR_TABLE = (ctypes.c_void_p * len(_DESCRIPTORS))(*[None if d is None else id(d) for d in _DESCRIPTORS])


class NativeCall(Protocol):
    def __call__(self, *arguments: object) -> object: ...


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _ExchangeTable(ctypes.Structure):
    """The start of DLPack's `DLPackExchangeAPI`. A producer may leave `view_tensor` null."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("older", ctypes.c_void_p),
        ("allocate", ctypes.c_void_p),
        ("take_tensor", ctypes.c_void_p),
        ("make_tensor", ctypes.c_void_p),
        ("view_tensor", ctypes.c_void_p),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C interface, with these types of `ctypes`."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def native(name: str, arity: int) -> Callable[..., int]:
    """A function of the runtime on ints and pointers. It is called with the GIL held."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(linker.runtime_address(name))


def address_of(data: bytes) -> int:
    return ctypes.cast(data, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _table_in(capsule: object, name: bytes | None) -> ctypes._Pointer[ctypes.c_int64]:
    pointer = _python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        capsule, name
    )
    return ctypes.cast(pointer, ctypes.POINTER(ctypes.c_int64))


@cache
def _start() -> _MethodDefinition:
    linker.load_runtime(abi.RUNTIME_PREFIX + name for name in (*_FUNCTIONS, *_COMMON))
    native("threads.set_count", 1)(settings.get_num_threads())
    settings.listeners.append(native("threads.set_count", 1))
    at_fork(after_in_child=native("threads.after_fork", 0))
    return _MethodDefinition(b"compiled", linker.runtime_address("guards.dispatch"), _METH_FASTCALL, None)


def exchange_functions(tensor_type: type) -> dict[str, int]:
    """The C functions by which torch shows and makes tensors, in the version of DLPack that the runtime speaks."""
    capsule = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
    address = None if capsule is None else ctypes.addressof(_table_in(capsule, b"dlpack_exchange_api").contents)
    while address:
        table = _ExchangeTable.from_address(address)
        if table.major == _DLPACK_MAJOR and table.make_tensor and table.view_tensor:
            return {"make_tensor": table.make_tensor, "view_tensor": table.view_tensor}
        address = table.older
    raise RuntimeError(
        f"this torch does not offer version {_DLPACK_MAJOR} of DLPack's C interface: tensorscript needs torch 2.10 or "
        "a later one that does"
    )


def _torch_fields(tensor_type: type) -> dict[str, int]:
    torch = sys.modules["torch"]
    objects = {
        "tensor_type": tensor_type,
        "parameter_type": torch.nn.Parameter,
        "storage_of": torch.Tensor.untyped_storage,
        "is_grad_enabled": torch.is_grad_enabled,
        "is_plain_tensor": is_plain_tensor,
        **{f"{name}_name": name for name in _ATTRIBUTE_NAMES},
    }
    return exchange_functions(tensor_type) | {name: id(item) for name, item in objects.items()}


@cache
def _introduce(tensor_type: type | None) -> None:
    """Fill the runtime's `Api`. This is done once more when torch has been imported."""
    objects = {"none": None, "true": True, "false": False, "no_match": NO_MATCH, "as_array": plain_array}
    objects |= {f"{kind.__name__}_type": kind for kind in (int, float, str, tuple, list, dict, set)}
    objects |= {
        "ordered_dict_type": OrderedDict,
        "list_contents_type": ListContents,
        "dict_contents_type": DictContents,
    }
    objects |= {"array_type": np.ndarray, "array_scalar_type": np.generic}
    fields = {name: id(item) for name, item in objects.items()}
    table = _table_in(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    fields |= {"new_array": table[_NEW_FROM_DESCRIPTOR], "set_base": table[_SET_BASE_OBJECT]}
    if tensor_type is not None:
        fields |= _torch_fields(tensor_type)
        measured = torch_layout.packed()
        native("torch_memory.set_layout", 1)(address_of(measured))
    packed = layout.pack(Api, descriptors=ctypes.addressof(_DESCRIPTOR_TABLE), **fields)
    native("python.set_api", 1)(address_of(packed))


def connect() -> None:
    """Make sure that the runtime is there, and that it knows torch if that has been imported by now."""
    _start()
    _introduce(getattr(loaded_torch(), "Tensor", None))
    if "ml_dtypes" in sys.modules:
        bfloat16_of_arrays()


def live_allocations() -> int:
    """How many more tensors, strings and containers the runtime holds than when this was first called."""
    return native("memory.count_live", 0)()


def dispatcher(plans: Sequence[tuple[object, ...]]) -> NativeCall:
    """A builtin function that runs the first plan that fits its arguments. It sees later changes to the list."""
    connect()
    new = _python_function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new(ctypes.addressof(_start()), plans, None)  # type: ignore[no-any-return]


def bfloat16_of_arrays() -> np.dtype[np.generic]:
    """From now on, arrays of this dtype cross the border. Its import is slow, and so waits until one is needed."""
    found: np.dtype[np.generic] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    _DESCRIPTORS[dtypes.BFLOAT16.code], _DESCRIPTOR_TABLE[dtypes.BFLOAT16.code] = found, id(found)
    return found
