"""The operators of quantized TorchScript archives.

A quantized tensor is held as the floats that its levels stand for, and an operator rounds its result as torch's does.
The packed parameters of a layer are a list: its weight, its bias, and for a convolution the rest of `convolution`'s.
The weight is a pair of int8 codes and their scales, or else floats.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.objects import refuse
from tensorscript.frontend.standins.protocols import Function, Tensor
from tensorscript.frontend.standins.pytorch import operator_named

Packed = Sequence[object]
Ints = Sequence[int]
Levels = tuple[float, int]
QINT8, QUINT8 = 12, 13
"""torch's numbers for these dtypes."""
LARGEST_HALF = 65504


linear, convolution, cat, relu, hardswish = map(operator_named, ("linear", "convolution", "cat", "relu", "hardswish"))
to_half = operator_named("tensor.half")
rounded, clamp, lstm, gru, leaky_relu = map(operator_named, ("round", "clamp", "lstm", "gru", "leaky_relu"))
int8_linear, int8_matrix, decode = map(operator_named, ("quant.linear", "quant.matrix", "quant.dequantize_weight"))
int8_conv1d, int8_conv2d, int8_conv3d = (operator_named(f"quant.conv{n}d") for n in (1, 2, 3))
with_levels = cast("Callable[[Tensor, Levels], Tensor]", Builtin("torchscript.with_levels"))
levels_of = cast("Callable[[object], Levels | None]", Builtin("torchscript.levels_of"))
"""None where the compiler has lost track. A layer then multiplies floats, with the same result."""

KEEP_LEVELS = {
    *("relu", "relu_", "max_pool1d", "max_pool2d", "max_pool3d", "dropout", "dropout_", "contiguous", "clone", "t"),
    *(
        "view",
        "reshape",
        "flatten",
        "permute",
        "transpose",
        "squeeze",
        "unsqueeze",
        "select",
        "slice",
        "chunk",
        "split",
    ),
    *("channel_shuffle", "pixel_shuffle", "upsample_nearest2d", "reflection_pad1d", "reflection_pad2d"),
}
"""The operators that pick among the elements of a tensor, and zero."""
ROUND_TO_LEVELS: dict[str, Levels | None] = {
    **dict.fromkeys(["avg_pool2d", "avg_pool3d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "mean", "hardtanh"]),
    **{"upsample_bilinear2d": None, "sigmoid": (1 / 256, 0), "hardsigmoid": (1 / 256, 0), "tanh": (1 / 128, 128)},
}
"""Those that round their result: to these levels, or else to their input's."""


def keeping_levels(result: Tensor, source: object) -> Tensor:
    if (levels := levels_of(source)) is not None:
        for part in result if isinstance(result, (list, tuple)) else (result,):
            with_levels(part, levels)
    return result


def rounding_to_levels(result: Tensor, source: object, own: Levels | None) -> Tensor:
    levels = levels_of(source)
    return result if levels is None else quantize(result, *(own or levels))


def quantize(values: Tensor, scale: float, zero_point: int, dtype: int = QUINT8) -> Tensor:
    if dtype not in (QINT8, QUINT8):
        refuse("only tensors that are quantized to 8 bits are supported")
    lowest, highest = (0, 255) if dtype == QUINT8 else (-128, 127)
    step, zero = float(scale), int(zero_point)
    result = clamp(rounded(values.detach() * (1 / step)), lowest - zero, highest - zero) * step
    return with_levels(result, (step, zero - lowest))


def _floats(weight: object) -> object:
    return decode(*weight) if isinstance(weight, tuple) else weight


def _linear(x: Tensor, levels: Sequence[object] | None, packed: Packed) -> Tensor:
    weight, bias = packed
    if levels is None or not isinstance(weight, tuple):
        return linear(x, _floats(weight), bias).detach()
    return int8_linear(x, levels, *weight, bias, is_limited=False).detach()


def static_linear(x: Tensor, packed: Packed, scale: float, zero_point: int) -> Tensor:
    return quantize(_linear(x, levels_of(x), packed), scale, zero_point)


def dynamic_linear(x: Tensor, packed: Packed, reduce_range: bool = False) -> Tensor:
    """The input is rounded to the levels that cover all of it, and zero."""
    if x.numel() == 0:
        return _linear(x, None, packed)
    highest, x = 127 if reduce_range else 255, x.detach()
    low, high = clamp(x.min(), None, 0), clamp(x.max(), 0)
    step = ((high - low) / highest).masked_fill(high == low, 0.1)
    zero = rounded(low / step) * -1
    levels = [each.expand(*x.shape[:-1], 1) for each in (step, zero)]  # type: ignore[attr-defined]
    return _linear((clamp(rounded(x / step) + zero, 0, highest) - zero) * step, levels, packed)


def half_linear(x: Tensor, packed: Packed) -> Tensor:
    return linear(x, *packed).detach()


def join(tensors: Sequence[Tensor], dim: int, scale: float, zero_point: int) -> Tensor:
    return quantize(cat(tensors, dim), scale, zero_point)


def static_hardswish(x: Tensor, scale: float, zero_point: int) -> Tensor:
    return quantize(hardswish(x), scale, zero_point)


def static_leaky_relu(x: Tensor, slope: float, inplace: bool, scale: float, zero_point: int) -> Tensor:
    return quantize(leaky_relu(x, slope), scale, zero_point)


def relu6(x: Tensor, inplace: bool = False) -> Tensor:
    return x.copy_(clamp(x, 0, 6)) if inplace else keeping_levels(clamp(x, 0, 6), x)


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
    weight, bias, stride, padding, dilation, _, _, groups = packed
    # torch packs a convolution in one dimension as one in two.
    is_line, levels = len(cast("Ints", stride)) + 2 > x.dim(), levels_of(x)
    x = x.unsqueeze(2) if is_line else x
    if levels is None or not isinstance(weight, tuple):
        result = convolution(x, _floats(weight), *packed[1:])
    else:
        layer = (int8_conv1d, int8_conv2d, int8_conv3d)[len(cast("Ints", stride)) - 1]
        result = layer(x, levels, *weight, bias, stride, padding, dilation, groups, is_limited=False)
    return quantize(result.select(2, 0) if is_line else result, scale, zero_point)


def _recurrent(layer: Function) -> Function:
    def run(*operands: object, use_dynamic: bool = True) -> object:
        """A packed sequence has one more operand before the cells."""
        place = 2 if isinstance(operands[3], bool) else 3
        cells = cast("Sequence[Packed]", operands[place])
        given = [each for cell in cells for each in cell if each is not None]
        weights = [int8_matrix(*each, is_limited=False) if isinstance(each, tuple) else each for each in given]
        return layer(*operands[:place], weights, *operands[place + 1 :])

    return run


def _then_relu(layer: Callable[..., Tensor]) -> Function:
    """Zero is one of the levels, so it makes no difference that the rounding comes first."""

    def run(*operands: object) -> Tensor:
        result = layer(*operands)
        return keeping_levels(relu(result), result)

    return run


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
