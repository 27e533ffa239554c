"""The quantized tensors and packed layers in a TorchScript archive, as `frontend.standins.quantized` takes them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorscript.archive import weights
from tensorscript.archive.pickles import Global
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.operators.torch.quantized import LONGEST_SUM

_IS_TRANSPOSED = 5
"""The place of that flag among the items of a packed convolution."""


class QuantizedTensors:
    """Those of one archive. Each becomes floats, and a layer that has one for its weight gets its codes back."""

    def __init__(self) -> None:
        self._codes: dict[int, tuple[weights.Tensor, tuple[weights.Tensor, weights.Tensor]]] = {}
        """By the id of the floats: those, and the codes with a scale for each output."""

    def dequantized(self, codes: weights.Tensor, scheme: Sequence[object]) -> weights.Tensor:
        shape, axis = [1] * codes.ndim, 0
        match scheme:
            case Global("torch", "per_tensor_affine"), float() as scale, int() as zero_point:
                scales, zero_points = np.array(scale), np.array(zero_point)
            case Global("torch", "per_channel_affine"), given_scales, given_zero_points, int() as axis:
                shape[axis] = codes.shape[axis]
                scales, zero_points = np.asarray(given_scales), np.asarray(given_zero_points)
            case _:
                raise LoadError("the TorchScript archive has a tensor that is quantized in a way that is not supported")
        array, scales = np.asarray(codes), scales.astype(np.float32)
        centred = array.astype(np.float32) - zero_points.reshape(shape).astype(np.float32)
        floats = weights.as_tensor(centred * scales.reshape(shape), "float32")
        fits_kernels = array.dtype == np.int8 and array.ndim > 1 and 0 < array.size <= LONGEST_SUM * len(array)
        if fits_kernels and axis == 0 and not zero_points.any():
            self._codes[id(floats)] = floats, (codes, weights.as_tensor(np.resize(scales, len(array)), "float32"))
        return floats

    def restore_codes(self, layer: list[object]) -> None:
        if layer[_IS_TRANSPOSED : _IS_TRANSPOSED + 1] != [True]:
            layer[:] = [self._codes[id(item)][1] if id(item) in self._codes else item for item in layer]


def _convolution(weight: object, bias: object, numbers: object) -> list[object]:
    count, *windows, groups, is_transposed = map(int, np.asarray(numbers))
    stride, padding, dilation, output_padding = np.reshape(windows, (4, count)).tolist()
    return [weight, bias, stride, padding, dilation, bool(is_transposed), output_padding, groups]


def unpacked(cls: str, state: object) -> list[object]:
    """The items of a packed layer. Each version of torch has pickled a convolution in its own way."""
    match cls, state:
        case "LinearPackedParamsBase", (weight, bias):
            return [weight, bias]
        case "CellParamsBase", ("quantized_dynamic" | "quantized_fp16", _, _, _, [list(of_input), list(of_state)]):
            return [of_input[0], of_state[0], of_input[1], of_state[1]]
        case _, ("2", [numbers, weight], [bias]) | (3, numbers, [_, weight, bias]):
            return _convolution(weight, bias, numbers)
        case _, (weight, bias, list(stride), list(padding), list(dilation), groups):
            parts = [*stride, *padding, *dilation, *[0] * len(stride), groups, 0]
            return _convolution(weight, bias, [len(stride), *(np.asarray(part).item() for part in parts)])
    raise LoadError(f"the TorchScript archive holds a {cls} in a form that is not supported")
