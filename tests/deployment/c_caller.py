"""Calls an exported library as C would, through ctypes."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_int64, c_void_p

import torch

from tensorscript.backend.runtime.exported.border import CKind
from tensorscript.backend.runtime.exported.image import Code
from tensorscript.dialects.dtypes import TENSOR_DTYPES

DTYPES = [getattr(torch, dtype.name) for dtype in TENSOR_DTYPES]


class Value(ctypes.Structure):
    pass


Value._fields_ = [
    *[("kind", c_int32), ("dtype", c_int32), ("length", c_int64), ("sizes", POINTER(c_int64)), ("data", c_void_p)],
    *[("integer", c_int64), ("real", c_double), ("text", POINTER(ctypes.c_char))],
    *[("keys", POINTER(Value)), ("items", POINTER(Value))],
]


def array(values):
    return (Value * len(values))(*map(to_c, values))


def to_c(value):
    match value:
        case Value():
            return value
        case torch.Tensor():
            sizes = (c_int64 * value.ndim)(*value.shape)
            return Value(CKind.TENSOR, DTYPES.index(value.dtype), value.ndim, sizes, value.data_ptr())
        case bool() | int():
            return Value(CKind.BOOL if isinstance(value, bool) else CKind.INT, integer=value)
        case float():
            return Value(CKind.FLOAT, real=value)
        case str() | bytes():
            data = value if isinstance(value, bytes) else value.encode()
            return Value(CKind.STRING, length=len(data), text=ctypes.create_string_buffer(data))
        case dict():
            return Value(CKind.DICT, length=len(value), keys=array(value), items=array(value.values()))
        case tuple() | list():
            return Value(CKind.LIST if isinstance(value, list) else CKind.TUPLE, length=len(value), items=array(value))
    return Value(CKind.NONE)


def from_c(value):
    match value.kind:
        case CKind.TENSOR:
            tensor = torch.empty(value.sizes[: value.length], dtype=DTYPES[value.dtype])
            ctypes.memmove(tensor.data_ptr(), value.data, tensor.nbytes)
            return tensor
        case CKind.BOOL | CKind.INT:
            return bool(value.integer) if value.kind == CKind.BOOL else value.integer
        case CKind.FLOAT:
            return value.real
        case CKind.STRING:
            return value.text[: value.length].decode()
        case CKind.DICT:
            return {from_c(value.keys[i]): from_c(value.items[i]) for i in range(value.length)}
        case CKind.TUPLE | CKind.LIST:
            return (list if value.kind == CKind.LIST else tuple)(map(from_c, value.items[: value.length]))
    return None


class Failure(Exception):
    """Its text starts with the name of the code."""


class Handle:
    def __init__(self, path, prefix="net"):
        self.library, self.prefix, self.model = ctypes.CDLL(str(path)), prefix, c_void_p()
        self.function("last_error").restype = c_char_p
        self.check(self.function("create")(byref(self.model)))

    def function(self, name):
        return getattr(self.library, f"{self.prefix}_{name}")

    def check(self, code):
        if code:
            raise Failure(f"{Code(code).name}: {self.function('last_error')().decode()}")

    def __call__(self, *arguments, method="forward"):
        result = POINTER(Value)()
        count = c_int64(len(arguments))
        self.check(self.function("call")(self.model, method.encode(), array(arguments), count, byref(result)))
        value = from_c(result[0])
        self.function("release")(result)
        return value

    def reset(self):
        self.check(self.function("reset")(self.model))
