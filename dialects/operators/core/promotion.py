"""The dtype of a result, by PyTorch's rules."""

from __future__ import annotations

from functools import reduce

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import BOOL, FLOAT32, INT64, DType
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.operators.core.stage import require, stage
from tensorscript.dialects.operators.core.tensor import Tensor, Value


def category(dtype: DType) -> int:
    """0 for bool, 1 for integers, 2 for floats. A value can be cast safely to its own or a higher one."""
    return 2 if dtype.is_floating_point else int(dtype is not BOOL)


def promote_types(a: DType, b: DType) -> DType:
    if category(a) != category(b):
        return max(a, b, key=category)
    if a is b or (a.kind == b.kind and a.bits != b.bits):
        return max(a, b, key=lambda dtype: dtype.bits)
    if a.is_floating_point:
        return FLOAT32
    unsigned, signed = (a, b) if a.kind == "unsigned" else (b, a)
    require(unsigned.bits == 8, f"Promotion of {a} and {b} is not supported")
    return signed if signed.bits > 8 else dtypes.INT16


def default_dtype() -> DType:
    """What `torch.get_default_dtype()` gives."""
    return stage().default_dtype


def dtype_of(value: Value) -> DType:
    """The dtype that `torch.tensor(value)` has."""
    if isinstance(value, Tensor):
        return value.dtype
    return (BOOL, INT64, default_dtype())[category(natural_dtype(value))]


def result_type(*values: Value) -> DType:
    """Tensors with dimensions decide; 0-d tensors, and then numbers, count only if of a higher category."""
    tiers = (
        [value.dtype for value in values if isinstance(value, Tensor) and value.rank],
        [value.dtype for value in values if isinstance(value, Tensor) and not value.rank],
        [dtype_of(value) for value in values if not isinstance(value, Tensor)],
    )
    return max((reduce(promote_types, tier) for tier in tiers if tier), key=category)


def as_float(dtype: DType) -> DType:
    return dtype if dtype.is_floating_point else default_dtype()
