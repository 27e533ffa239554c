"""The types of the runtime's language: their sizes, and the places of fields."""

from __future__ import annotations

import collections.abc
import struct
import types
import typing
from functools import cache
from typing import Any, TypeAlias

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from tensorscript.backend.native.language import Array, Bytes, Struct, Value
from tensorscript.dialects import dtypes
from tensorscript.dialects.llvm import POINTER, TAGGED

Type: TypeAlias = Any
"""`int`, `float`, `bool`, `Value`, a `Struct`, an `Array[...]`, a `Callable[...]`, or a `DType` for a narrow number."""


def origin_of(hint: Any) -> Any:
    return typing.get_origin(hint)


def resolve(hint: Any) -> Type:
    if origin_of(hint) in (typing.Union, types.UnionType):
        return Bytes
    if origin_of(hint) is typing.Annotated and isinstance(hint.__metadata__[0], str):
        return dtypes.BY_SHORT_NAME[hint.__metadata__[0]]
    return type(None) if hint is None else hint


def element_of(array: Type) -> Type:
    assert origin_of(array) is Array, f"{array} is no array"
    return resolve(typing.get_args(array)[0])


def is_pointer(type_: Type) -> bool:
    is_struct = isinstance(type_, type) and issubclass(type_, Struct)
    return is_struct or origin_of(type_) in (Array, collections.abc.Callable)


def ir_type(type_: Type) -> Attribute:
    if isinstance(type_, dtypes.DType):
        return type_.ir_type
    return (
        POINTER if is_pointer(type_) else {int: builtin.i64, float: builtin.f64, bool: builtin.i1, Value: TAGGED}[type_]
    )


def in_place(type_: Type) -> tuple[Type, int] | None:
    """The array type and length of a field that holds its elements."""
    return (type_.__origin__, type_.__metadata__[0]) if origin_of(type_) is typing.Annotated else None


def size_of(type_: Type) -> int:
    """Of a value of this type, in a field or an array."""
    if (array := in_place(type_)) is not None:
        return size_of(element_of(array[0])) * array[1]
    return type_.itemsize if isinstance(type_, dtypes.DType) else 16 if type_ is Value else 1 if type_ is bool else 8


@cache
def fields_of(kind: type) -> tuple[dict[str, tuple[int, Type]], int]:
    """The offset and type of each field, and the size of the struct."""
    fields, end = {}, 0
    for name, hint in typing.get_type_hints(kind, include_extras=True).items():
        type_ = resolve(hint)
        array = in_place(type_)
        alignment = min(size_of(type_ if array is None else element_of(array[0])), 8)
        fields[name] = (-(-end // alignment) * alignment, type_)
        end = fields[name][0] + size_of(type_)
    return fields, -(-end // 8) * 8


def pack(kind: type, **values: int) -> bytes:
    """The bytes of a struct whose given fields are ints or pointers; the others are zero."""
    fields, size = fields_of(kind)
    data = bytearray(size)
    for name, value in values.items():
        struct.pack_into("<q", data, fields[name][0], value)
    return bytes(data)
