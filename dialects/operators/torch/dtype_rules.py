"""What torch says about dtypes: their limits, and their promotion."""

from __future__ import annotations

from typing import NamedTuple

from tensorscript.dialects.dtypes import UINT64, DType
from tensorscript.dialects.operators.core import (
    Unsupported,
    Value,
    default_dtype,
    named_result,
    operator,
    promote_types,
    require,
    result_type,
)
from tensorscript.dialects.operators.core.promotion import category
from tensorscript.dialects.terms import Record

_FINFO = named_result("finfo", "bits", "eps", "max", "min", "tiny", "smallest_normal", "resolution")
_IINFO = named_result("iinfo", "bits", "max", "min")


class _FloatFormat(NamedTuple):
    fraction_bits: int
    least_exponent: int
    decimal_digits: int


_FLOAT_FORMATS = {
    "float16": _FloatFormat(10, -14, 3),
    "bfloat16": _FloatFormat(7, -126, 2),
    "float32": _FloatFormat(23, -126, 6),
    "float64": _FloatFormat(52, -1022, 15),
}


def epsilon(dtype: DType) -> float:
    """The distance from 1 to the next float."""
    return 2.0 ** -_FLOAT_FORMATS[dtype.name].fraction_bits


@operator()
def finfo(type: DType | None = None) -> Record:
    type = type or default_dtype()
    require(type.is_floating_point, "torch.finfo() requires a floating point input type.", "TypeError")
    (_, exponent, digits), largest = _FLOAT_FORMATS[type.name], type.largest
    return _FINFO(type.bits, epsilon(type), largest, -largest, 2.0**exponent, 2.0**exponent, 10.0**-digits)


@operator()
def iinfo(type: DType) -> Record:
    require(type.is_integer, "torch.iinfo() requires an integer input type.", "TypeError")
    if type is UINT64:
        raise Unsupported("the greatest uint64 does not fit the integers of compiled code")
    return _IINFO(type.bits, type.highest, type.lowest)


@operator()
def get_default_dtype() -> DType:
    return default_dtype()


@operator("result_type")
def result_type_(tensor: Value, other: Value) -> DType:
    return result_type(tensor, other)


@operator("promote_types")
def promote_types_(type1: DType, type2: DType) -> DType:
    return promote_types(type1, type2)


@operator()
def can_cast(from_: DType, to: DType) -> bool:
    return category(from_) <= category(to)
