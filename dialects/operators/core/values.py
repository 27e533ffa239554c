"""The kinds of value that go into an operator and come out of it."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Annotated, Protocol, TypeAlias, TypeVar

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Size
from tensorscript.dialects.operators.core.complex import Complex, Conjugate
from tensorscript.dialects.operators.core.sparse import Sparse
from tensorscript.dialects.operators.core.tensor import Value
from tensorscript.dialects.terms import Builtin, Opaque, Record, Token

if TYPE_CHECKING:
    from typing_extensions import TypeIs

T = TypeVar("T")

Unchecked: TypeAlias = Annotated[T, "unchecked"]
"""Marks the type of a parameter that takes whatever it is given, as it is. The body tells the cases apart, and raises
eager's own error for a value of another type."""


class RuntimeList(Protocol):
    """A list whose length is known only at run time."""

    @property
    def length(self) -> Size: ...

    def item(self, position: Size) -> Argument: ...

    def number_dtypes(self) -> list[DType]:
        """The dtypes that `torch.tensor` would give the numbers in it, at any depth."""


def is_runtime_list(value: object) -> TypeIs[RuntimeList]:
    return hasattr(type(value), "length")


_Single: TypeAlias = Value | Complex | Conjugate | Sparse | str | DType | Token | Builtin | Opaque | RuntimeList | None
Argument: TypeAlias = Unchecked[_Single | slice | EllipsisType | Sequence["Argument"]]
"""What a program may pass to an operator."""
Result: TypeAlias = _Single | Record | Sequence["Result"]
"""What an operator may return. A `Record` is a named tuple."""
