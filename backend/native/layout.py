"""The types of the runtime's language: their sizes, and the places of fields."""

from __future__ import annotations

import collections.abc
import struct
import types
import typing
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple, TypeAlias

from tensorscript.backend.native.language import Array, Struct, Value
from tensorscript.dialects.abi import TAGGED_BYTES, WORD_BYTES
from tensorscript.dialects.dtypes import BY_SHORT_NAME, DType


class Plain(Enum):
    """The types that have no parameters."""

    INT = auto()
    FLOAT = auto()
    BOOL = auto()
    VALUE = auto()
    NONE = auto()


INT, FLOAT, BOOL, VALUE, NONE = Plain


@dataclass(frozen=True)
class StructPointer:
    struct: type


@dataclass(frozen=True)
class ArrayPointer:
    element: Type


@dataclass(frozen=True)
class FunctionPointer:
    parameters: tuple[Type, ...]
    result: Type


@dataclass(frozen=True)
class InlineArray:
    """A field that holds its elements itself. Reading it gives a pointer to them."""

    element: Type
    length: int


Pointer: TypeAlias = StructPointer | ArrayPointer | FunctionPointer
Type: TypeAlias = Plain | DType | Pointer | InlineArray
"""A `DType` is how a narrow number is stored or passed."""

BYTES = ArrayPointer(BY_SHORT_NAME["u8"])
_ANNOTATED: dict[object, Plain] = {int: INT, float: FLOAT, bool: BOOL, Value: VALUE, None: NONE, types.NoneType: NONE}
_SIZES: dict[Type, int] = {BOOL: 1, VALUE: TAGGED_BYTES}


class Field(NamedTuple):
    offset: int
    type: Type


class Layout(NamedTuple):
    fields: dict[str, Field]
    size: int


def resolve(annotation: object) -> Type:
    """The type that an annotation of the runtime stands for."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return BYTES
    if origin is typing.Annotated:
        base, detail = parts
        return BY_SHORT_NAME[detail] if isinstance(detail, str) else InlineArray(element_of(resolve(base)), detail)
    if origin is Array:
        return ArrayPointer(resolve(parts[0]))
    if origin is collections.abc.Callable:
        parameters, result = parts
        return FunctionPointer(tuple(map(resolve, parameters)), resolve(result))
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return StructPointer(annotation)
    if annotation not in _ANNOTATED:
        raise TypeError(f"the runtime's language has no type {annotation}")
    return _ANNOTATED[annotation]


def element_of(array: Type) -> Type:
    assert isinstance(array, ArrayPointer), f"{array} is no array"
    return array.element


def size_of(type_: Type) -> int:
    """Of a value of this type, in a field or an array."""
    if isinstance(type_, InlineArray):
        return size_of(type_.element) * type_.length
    return type_.itemsize if isinstance(type_, DType) else _SIZES.get(type_, WORD_BYTES)


def _alignment_of(type_: Type) -> int:
    return min(size_of(type_.element if isinstance(type_, InlineArray) else type_), WORD_BYTES)


def _round_up(size: int, alignment: int) -> int:
    return size + -size % alignment


@cache
def fields_of(kind: type) -> Layout:
    """The fields of a `Struct`, laid out as in C. Its size is a whole number of words."""
    fields, end = {}, 0
    for name, annotation in typing.get_type_hints(kind, include_extras=True).items():
        type_ = resolve(annotation)
        fields[name] = Field(_round_up(end, _alignment_of(type_)), type_)
        end = fields[name].offset + size_of(type_)
    return Layout(fields, _round_up(end, WORD_BYTES))


def offset_of(kind: type, field: str) -> int:
    return fields_of(kind).fields[field].offset


def pack(kind: type, **values: int) -> bytes:
    """The bytes of a struct whose given fields are ints or pointers; the others are zero."""
    data = bytearray(fields_of(kind).size)
    for name, value in values.items():
        struct.pack_into("<q", data, offset_of(kind, name), value)
    return bytes(data)
