"""Checks of arguments that many operators share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorscript.dialects.dtypes import BOOL, FLOAT16, FLOAT64, INDEX, INT64, DType
from tensorscript.dialects.formula import Size, all_of, cast, is_constant, plain
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.operators.core.primitives import item
from tensorscript.dialects.operators.core.promotion import category
from tensorscript.dialects.operators.core.shapes import broadcast_shapes
from tensorscript.dialects.operators.core.stage import Raise, require
from tensorscript.dialects.operators.core.tensor import Number, Tensor, Value


class NoKernel(Raise):
    """An operator lacks a dtype. `shape` is that of the result, if the operator is elementwise."""

    def __init__(self, name: str, dtype: DType, shape: Sequence[Size] | None) -> None:
        super().__init__("NotImplementedError", f'"{name}" not implemented for {dtype}')
        self.dtype, self.shape = dtype, shape


def require_implemented(condition: bool, name: str, dtype: DType, *operands: Value) -> None:
    """Eager looks for a kernel last, so elementwise `operands` that do not broadcast are reported instead."""
    if not condition:
        shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
        raise NoKernel(name, dtype, broadcast_shapes(*shapes) if shapes else None)


def floating(input: Tensor, name: str) -> Tensor:
    """`input`, for an operator that takes only floats."""
    require_implemented(input.dtype.is_floating_point, name, input.dtype)
    return input


def numeric(input: Tensor, name: str) -> Tensor:
    """`input`, for an operator that takes no bools."""
    require_implemented(input.dtype is not BOOL, name, input.dtype)
    return input


def require_castable(dtype: DType, target: DType) -> None:
    """A result may be stored in a tensor of its own category of dtypes, or of a higher one."""
    require(
        category(dtype) <= category(target), f"result type {dtype} can't be cast to the desired output type {target}"
    )


def require_representable(value: Value | None, dtype: DType) -> None:
    """PyTorch refuses to convert a Python number that `dtype` cannot hold. Any other value passes."""
    if value is None or isinstance(value, Tensor) or dtype is BOOL:
        return
    if natural_dtype(value) not in (INDEX, FLOAT64) or (natural_dtype(value) is INDEX and dtype is INT64):
        return
    message = f"value cannot be converted to type {dtype.name} without overflow"
    if dtype.is_integer and natural_dtype(value) is FLOAT64:
        require((value >= float(dtype.lowest)) & (value < dtype.highest + 1.0), message)
    elif dtype.is_integer:
        highest = min(dtype.highest, INT64.highest)
        # An unsigned dtype takes negative ints too, and wraps them.
        require((value >= (dtype.lowest or -highest)) & (value <= highest), message)
    elif is_constant(value) or dtype is FLOAT16:
        size = abs(cast(value, FLOAT64))
        require((size <= dtype.largest) | (size == math.inf) | (size != size), message)


def require_filler(value: Value, dtype: DType) -> None:
    """What `masked_fill` and `index_fill` store: a number, or a 0-d tensor, through which a gradient flows."""
    if isinstance(value, Tensor):
        require(value.rank == 0, f"only a 0-dimensional value tensor is supported, but got {value.rank} dimension(s)")
    require_representable(item(value.at([])) if isinstance(value, Tensor) else value, dtype)


def require_factor(factor: Number, name: str, dtype: DType) -> None:
    """A number such as `alpha`, which takes no part in promotion and so must suit the result's `dtype`."""
    kind = natural_dtype(factor)
    require(kind is not BOOL or dtype is BOOL, f"Boolean {name} only supported for Boolean results.")
    message = f"For integral input tensors, argument {name} must not be a floating point number."
    require(dtype.is_floating_point or not kind.is_floating_point, message)
    require_representable(factor, dtype)


def same_shape(first: Sequence[Size], second: Sequence[Size]) -> Number:
    return len(first) == len(second) and plain(all_of(a == b for a, b in zip(first, second)))
