"""Element types, and how they appear in IR."""

from __future__ import annotations

from dataclasses import dataclass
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

    @property
    def is_floating_point(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind in ("signed", "float")

    @property
    def itemsize(self) -> int:
        return max(self.bits // 8, 1)

    @property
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
        return (1 << (self.bits - (self.kind == "signed"))) - 1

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


def from_ir_type(ir_type: Attribute) -> DType:
    """The signed or floating type that an IR type stands for."""
    return _BY_IR_TYPE[ir_type]
