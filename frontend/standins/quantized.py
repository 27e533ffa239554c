"""The operators of quantized TorchScript archives.

A quantized tensor is held as the floats that its levels stand for, and an operator rounds its result as torch's does.
The packed parameters of a layer are a list: its weight, its bias, and for a convolution the rest of `convolution`'s.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from tensorscript.frontend.standins.objects import refuse
from tensorscript.frontend.standins.protocols import Function, Tensor
from tensorscript.frontend.standins.pytorch import operator_named

Packed = Sequence[object]
Ints = Sequence[int]
QINT8, QUINT8 = 12, 13
"""torch's numbers for these dtypes."""
LARGEST_HALF = 65504


linear, convolution, cat, relu, hardswish = map(operator_named, ("linear", "convolution", "cat", "relu", "hardswish"))
to_half = operator_named("tensor.half")
rounded, clamp, lstm, gru, leaky_relu = map(operator_named, ("round", "clamp", "lstm", "gru", "leaky_relu"))


def quantize(values: Tensor, scale: float, zero_point: int, dtype: int = QUINT8) -> Tensor:
    if dtype not in (QINT8, QUINT8):
        refuse("only tensors that are quantized to 8 bits are supported")
    lowest, highest = (0, 255) if dtype == QUINT8 else (-128, 127)
    step, zero = float(scale), int(zero_point)
    return clamp(rounded(values.detach() * (1 / step)), lowest - zero, highest - zero) * step


def quantize_dynamically(values: Tensor, reduce_range: bool) -> Tensor:
    """To the levels that cover the whole tensor, and zero."""
    if values.numel() == 0:
        return values
    highest, values = 127 if reduce_range else 255, values.detach()
    low, high = clamp(values.min(), None, 0), clamp(values.max(), 0)
    step = ((high - low) / highest).masked_fill(high == low, 0.1)
    zero = rounded(low / step) * -1
    return (clamp(rounded(values / step) + zero, 0, highest) - zero) * step


def static_linear(x: Tensor, packed: Packed, scale: float, zero_point: int) -> Tensor:
    return quantize(linear(x, *packed), scale, zero_point)


def dynamic_linear(x: Tensor, packed: Packed, reduce_range: bool = False) -> Tensor:
    return linear(quantize_dynamically(x, reduce_range), *packed).detach()


def half_linear(x: Tensor, packed: Packed) -> Tensor:
    return linear(x, *packed).detach()


def join(tensors: Sequence[Tensor], dim: int, scale: float, zero_point: int) -> Tensor:
    return quantize(cat(tensors, dim), scale, zero_point)


def static_hardswish(x: Tensor, scale: float, zero_point: int) -> Tensor:
    return quantize(hardswish(x), scale, zero_point)


def static_leaky_relu(x: Tensor, slope: float, inplace: bool, scale: float, zero_point: int) -> Tensor:
    return quantize(leaky_relu(x, slope), scale, zero_point)


def relu6(x: Tensor, inplace: bool = False) -> Tensor:
    return x.copy_(clamp(x, 0, 6)) if inplace else clamp(x, 0, 6)


def pack_linear(weight: Tensor, bias: Tensor | None = None) -> Packed:
    return [weight, bias]


def pack_half(weight: Tensor, bias: Tensor | None = None) -> Packed:
    return [to_half(clamp(weight, -LARGEST_HALF, LARGEST_HALF)).to(weight.dtype), bias]


def pack_convolution(
    weight: Tensor, bias: Tensor | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Packed:
    return [weight, bias, stride, padding, dilation, False, [0] * len(stride), groups]


def pack_transposed(
    weight: Tensor, bias: Tensor | None, stride: Ints, padding: Ints, output_padding: Ints, dilation: Ints, groups: int
) -> Packed:
    return [weight, bias, stride, padding, dilation, True, output_padding, groups]


def convolve(x: Tensor, packed: Packed, scale: float, zero_point: int) -> Tensor:
    """torch packs a convolution in one dimension as one in two."""
    if cast("Tensor", packed[0]).dim() > x.dim():
        return quantize(convolution(x.unsqueeze(2), *packed).select(2, 0), scale, zero_point)
    return quantize(convolution(x, *packed), scale, zero_point)


def _recurrent(layer: Function) -> Function:
    def run(*operands: object, use_dynamic: bool = True) -> object:
        """A packed sequence has one more operand before the cells."""
        place = 2 if isinstance(operands[3], bool) else 3
        cells = cast("Sequence[Packed]", operands[place])
        weights = [tensor for cell in cells for tensor in cell if tensor is not None]
        return layer(*operands[:place], weights, *operands[place + 1 :])

    return run


def _then_relu(layer: Callable[..., Tensor]) -> Function:
    """Zero is one of the levels, so it makes no difference that the rounding comes first."""
    return lambda *operands: relu(layer(*operands))


_LAYERS: dict[str, Callable[..., Tensor]] = {
    "linear": static_linear,
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], convolve),
    "add": lambda a, b, scale, zero_point: quantize(a + b, scale, zero_point),
    "mul": lambda a, b, scale, zero_point: quantize(a * b, scale, zero_point),
}
_ONE_OF_A_KIND: dict[str, Function] = {
    "linear_dynamic": dynamic_linear,
    "linear_relu_dynamic": _then_relu(dynamic_linear),
    "linear_dynamic_fp16": half_linear,
    "linear_relu_dynamic_fp16": _then_relu(half_linear),
    "linear_prepack": pack_linear,
    "linear_prepack_fp16": pack_half,
    "cat": join,
    "hardswish": static_hardswish,
    "leaky_relu": static_leaky_relu,
    "relu6": relu6,
}
_BY_RANK: dict[str, Function] = {
    "conv_transpose{}d": convolve,
    "conv{}d_prepack": pack_convolution,
    "conv_transpose{}d_prepack": pack_transposed,
}
BUILTINS: dict[str, Function] = {
    "quantize_per_tensor": quantize,
    "dequantize": lambda x: x.clone(),
    "quantized_lstm": _recurrent(lstm),
    "quantized_gru": _recurrent(gru),
}
BUILTINS |= {f"quantized.{name}": function for name, function in (_ONE_OF_A_KIND | _LAYERS).items()}
BUILTINS |= {f"quantized.{name}_relu": _then_relu(layer) for name, layer in _LAYERS.items()}
BUILTINS |= {f"quantized.{name.format(n)}": function for name, function in _BY_RANK.items() for n in (1, 2, 3)}
