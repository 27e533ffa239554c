"""A complex tensor or number while it is being compiled: two real ones, which formulas and kernels already handle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, DType
from tensorscript.dialects.operators.core.tensor import Tensor
from tensorscript.dialects.terms import Builtin, Token

COMPLEX_TENSOR, COMPLEX_NUMBER = Builtin("torch.complex"), Builtin("complex")
"""The classes of the records that hold the two parts. A third item marks a `Conjugate`."""
COMPLEX_DTYPES: dict[Token, DType] = {
    Token("complex_dtype", "complex64"): FLOAT32,
    Token("complex_dtype", "complex128"): FLOAT64,
}
"""With the dtype of the parts."""


@dataclass(frozen=True, eq=False)
class Complex:
    """Both parts are tensors of one shape and dtype, or both are numbers."""

    real: Any
    imag: Any

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def each(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), function(self.imag))


@dataclass(frozen=True, eq=False)
class Conjugate:
    """`stored.conj()`, which shares the memory of `stored`. An operator that does not ask for one gets a copy."""

    stored: Complex

    def resolved(self) -> Complex:
        return self.stored.conjugate()


def involves_complex(value: object) -> bool:
    if isinstance(value, tuple | list):
        return any(map(involves_complex, value))
    return isinstance(value, Complex | Conjugate) or (isinstance(value, Token) and value in COMPLEX_DTYPES)
