"""Rounding to a grid of integers while staying in floats, as models that were trained for quantization do."""

from __future__ import annotations

from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import Expr, apply, cast, minimum, select
from tensorscript.dialects.operators.activations import floating
from tensorscript.dialects.operators.core import Number, Tensor, operator, pointwise, require


@operator()
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Number, zero_point: int, quant_min: int, quant_max: int
) -> Tensor:
    require(quant_min <= zero_point <= quant_max, "`zero_point` must be between `quant_min` and `quant_max`.")
    step = cast(scale, FLOAT32)

    def rounded(x: Expr) -> Expr:
        level = apply("roundeven", x * cast(1 / step, x.dtype)) + zero_point
        kept = minimum(select(level > quant_min, level, quant_min), quant_max)
        return cast(kept - zero_point, FLOAT32) * step

    return pointwise(rounded, floating(input, "fake_quantize"))
