"""Element types, and how they appear in IR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from xdsl.dialects import builtin
from xdsl.ir import Attribute

_LARGEST_FLOATS = {
    "float16": 65504.0,
    "bfloat16": 3.3895313892515355e38,
    "float32": 3.4028234663852886e38,
    "float64": 1.7976931348623157e308,
}


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one instance of each, so `is` compares them."""

    name: str
    short: str
    kind: Literal["bool", "signed", "unsigned", "float"]
    bits: int
    ir_type: Attribute
    """As arithmetic sees it: integers carry no sign, and the operations do."""

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return self.name.upper()

    @cached_property
    def is_floating_point(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind in ("signed", "float")

    @cached_property
    def itemsize(self) -> int:
        return max(self.bits // 8, 1)

    @cached_property
    def computed_as(self) -> DType:
        """Half-precision values are stored as such and computed in float32."""
        return FLOAT32 if self.kind == "float" and self.bits == 16 else self

    @property
    def lowest(self) -> int | float:
        if self.kind == "float":
            return float("-inf")
        return -(1 << (self.bits - 1)) if self.kind == "signed" else 0

    @property
    def highest(self) -> int | float:
        if self.kind == "float":
            return float("inf")
        value_bits = self.bits - 1 if self.kind == "signed" else self.bits
        return (1 << value_bits) - 1

    @property
    def largest(self) -> int | float:
        """The greatest value that is finite."""
        return _LARGEST_FLOATS.get(self.name, self.highest)

    @property
    def code(self) -> int:
        """The number by which the native runtime knows this type."""
        return TENSOR_DTYPES.index(self)


BOOL = DType("bool", "bool", "bool", 1, builtin.i1)
UINT8 = DType("uint8", "u8", "unsigned", 8, builtin.i8)
UINT16 = DType("uint16", "u16", "unsigned", 16, builtin.i16)
UINT32 = DType("uint32", "u32", "unsigned", 32, builtin.i32)
UINT64 = DType("uint64", "u64", "unsigned", 64, builtin.i64)
INT8 = DType("int8", "i8", "signed", 8, builtin.i8)
INT16 = DType("int16", "i16", "signed", 16, builtin.i16)
INT32 = DType("int32", "i32", "signed", 32, builtin.i32)
INT64 = DType("int64", "i64", "signed", 64, builtin.i64)
FLOAT16 = DType("float16", "f16", "float", 16, builtin.f16)
BFLOAT16 = DType("bfloat16", "bf16", "float", 16, builtin.bf16)
FLOAT32 = DType("float32", "f32", "float", 32, builtin.f32)
FLOAT64 = DType("float64", "f64", "float", 64, builtin.f64)
INDEX = DType("index", "index", "signed", 64, builtin.IndexType())
"""Sizes, positions and Python ints. Unlike int64 they never wrap, so algebra on them is exact."""

TENSOR_DTYPES = (
    *(BOOL, UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64),
    *(FLOAT16, BFLOAT16, FLOAT32, FLOAT64),
)
BY_NAME = {dtype.name: dtype for dtype in TENSOR_DTYPES}
BY_SHORT_NAME = {dtype.short: dtype for dtype in (*TENSOR_DTYPES, INDEX)}
_BY_IR_TYPE = {dtype.ir_type: dtype for dtype in BY_SHORT_NAME.values() if dtype.kind != "unsigned"}


@dataclass(frozen=True, eq=False, repr=False)
class NumpyDType(DType):
    """A value of a NumPy program: `np.dtype("float32")`, or the class `np.float32`. No tensor has it as its dtype."""

    is_class: bool

    @property
    def word(self) -> str:
        """How IR spells it."""
        return f"numpy_{'class' if self.is_class else 'dtype'}_{self.name}"

    def __repr__(self) -> str:
        return f"<class 'numpy.{self.name}'>" if self.is_class else f"dtype('{self.name}')"

    def __reduce__(self) -> tuple[Callable[..., DType], tuple[DType, bool]]:  # type: ignore[override]
        return numpy_dtype, (element_type(self), self.is_class)


_NUMPY_DTYPES = {
    (dtype, is_class): NumpyDType(dtype.name, dtype.short, dtype.kind, dtype.bits, dtype.ir_type, is_class)
    for dtype in TENSOR_DTYPES
    for is_class in (False, True)
}
NUMPY_DTYPES_BY_WORD = {dtype.word: dtype for dtype in _NUMPY_DTYPES.values()}


def numpy_dtype(dtype: DType, is_class: bool = False) -> NumpyDType:
    return _NUMPY_DTYPES[element_type(dtype), is_class]


def element_type(dtype: DType) -> DType:
    """The one instance that tensors have, whichever library's value names it."""
    return BY_NAME[dtype.name]


def from_ir_type(ir_type: Attribute) -> DType:
    """The signed or floating type that an IR type stands for."""
    return _BY_IR_TYPE[ir_type]
