"""Rounding to a grid of integers while staying in floats, as models that were trained for quantization do."""

from __future__ import annotations

from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import Expr, Op, Operand, apply, cast, minimum, select
from tensorscript.dialects.operators.core import Number, Tensor, floating, operator, pointwise, require, with_derivative


def _on_grid(x: Expr, scale: Operand, zero_point: Operand, low: int, high: int, has_fraction: bool = False) -> Expr:
    step = cast(scale, FLOAT32)
    scaled, zero = x * cast(1 / step, x.dtype), cast(zero_point, x.dtype)
    level = apply(Op.ROUNDEVEN, scaled + zero) if has_fraction else apply(Op.ROUNDEVEN, scaled) + zero
    # NaN goes to the lowest level.
    value = (cast(minimum(select(level > low, level, low), high), FLOAT32) - cast(zero_point, FLOAT32)) * step
    # The gradient passes straight through the rounding, but not through the clipping.
    return with_derivative(cast(value, x.dtype), (x, (level >= low) & (level <= high)))


@operator()
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Number, zero_point: Number, quant_min: int, quant_max: int
) -> Tensor:
    require((quant_min <= zero_point) & (zero_point <= quant_max), "`zero_point` must be between the bounds")
    return pointwise(lambda x: _on_grid(x, scale, zero_point, quant_min, quant_max), floating(input, "fake_quantize"))


@operator()
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    require(quant_min <= quant_max, "`quant_min` should be less than or equal to `quant_max`")
    require(0 <= axis < input.rank, "`axis` must be between 0 and number of dimensions of input")
    shape = [input.shape[axis]] + [1] * (input.rank - axis - 1)
    operands = (floating(input, "fake_quantize"), scale.view(shape), zero_point.view(shape))

    def element(x: Expr, step: Expr, zero: Expr) -> Expr:
        return _on_grid(x, step, zero, quant_min, quant_max, zero_point.dtype.is_floating_point)

    return pointwise(element, *operands, dtype=input.dtype)
