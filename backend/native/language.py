"""The language of the runtime: a subset of Python that mypy checks, and that means what it would in C.

An `int` has 64 bits and wraps; `//` and `%` truncate. A variable keeps the type that it is first given.
An instance of a `Struct` is a pointer to its fields, which are laid out as in C, and is false when null.
There are `if`, `while`, `for` over a `range`, and calls; a bytes literal is a C string. Nothing here runs in Python.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Generic, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

U8: TypeAlias = Annotated[int, "u8"]
U16: TypeAlias = Annotated[int, "u16"]
I32: TypeAlias = Annotated[int, "i32"]
U32: TypeAlias = Annotated[int, "u32"]
F32: TypeAlias = Annotated[float, "f32"]
"""How a number is stored or passed. Once it has been read, it is an `int` or a `float`."""
NULL: Any = None


class Struct:
    pass


class Array(Generic[T]):
    """A pointer to elements. A field annotated `Annotated[Array[T], n]` holds `n` of them in place."""

    def __getitem__(self, index: int) -> T:
        raise NotImplementedError

    def __setitem__(self, index: int, value: T) -> None:
        raise NotImplementedError

    def __add__(self, count: int) -> Array[T]:
        raise NotImplementedError


Bytes: TypeAlias = Array[U8]
Text: TypeAlias = Array[U8] | bytes
"""A C string, which may be a literal."""


class Value(NamedTuple):
    """A tagged value, which is passed and stored whole."""

    tag: int
    bits: int


class Shared:
    """A global struct, all zeros at first."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


def shared(kind: type[T]) -> T:
    """One instance for the process. There can be one of each class."""
    return Shared(kind)  # type: ignore[return-value]


def extern(function: F) -> F:
    """Declare a function of the C library, or of Python's."""
    function.is_extern = True  # type: ignore[attr-defined]
    return function


def reinterpret(kind: type[T], value: object) -> T:
    """The same 64 bits as a pointer, an `int` or a `float`."""
    raise NotImplementedError


def size_of(kind: object) -> int:
    raise NotImplementedError


def stack(kind: type[T], count: int = 1) -> T:
    """Memory for a struct, or for a constant number of elements of an array, until the function returns."""
    raise NotImplementedError


def address_of(place: T) -> Array[T]:
    """Where a field, an element or a variable is."""
    raise NotImplementedError


def atomic_load(place: int) -> int:
    raise NotImplementedError


def atomic_store(place: int, value: int) -> None:
    """It follows all that came before, as the release of a lock must. A later load may pass it."""
    raise NotImplementedError


def atomic_add(place: int, amount: int) -> int:
    """Gives the old value."""
    raise NotImplementedError


def atomic_exchange(place: int, value: int) -> int:
    raise NotImplementedError


def shift_right(value: int, count: int) -> int:
    """Fills with zeros, where `>>` copies the sign."""
    raise NotImplementedError


def folded_product(first: int, second: int) -> int:
    """The two halves of their product of 128 bits, without a sign, joined by exclusive or."""
    raise NotImplementedError


def pause() -> None:
    """Tell the CPU that this is a loop which waits."""
    raise NotImplementedError


def is_x86() -> bool:
    """Or else the code is for AArch64."""
    raise NotImplementedError
