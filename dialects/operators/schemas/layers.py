"""The names under which `torch` and `torch.ops.aten` offer layers that are defined by their functional form."""

from __future__ import annotations

import typing
from collections.abc import Sequence

from tensorscript.dialects.formula import Size
from tensorscript.dialects.operators.core import Number, Tensor, call, operator, require
from tensorscript.dialects.operators.torch.convolution import Ints
from tensorscript.dialects.operators.torch.embeddings import embedding
from tensorscript.dialects.operators.torch.padding import pad
from tensorscript.dialects.operators.torch.patches import fold_blocks, unfold
from tensorscript.dialects.operators.torch.resampling import interpolate, resample


@operator("convolution", "_convolution")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *backend_options: bool,
) -> Tensor:
    n = weight.rank - 2
    require(n in (1, 2, 3), "weight should have three to five dimensions")
    if transposed:
        return call(f"conv_transpose{n}d", input, weight, bias, stride, padding, output_padding, groups, dilation)
    return call(f"conv{n}d", input, weight, bias, stride, padding, dilation, groups)


@operator()
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    return call("conv1d", input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad).permute(2, 0, 1).contiguous()


@operator("embedding")
def table_first(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    return embedding(indices, weight, padding_idx if padding_idx >= 0 else None, scale_grad_by_freq=scale_grad_by_freq)


def _padding(name: str, mode: str) -> None:
    @operator(*(f"{name}_pad{n}d" for n in (1, 2, 3)))
    def body(input: Tensor, padding: Sequence[Size]) -> Tensor:
        return pad(input, padding, mode)


Factor: typing.TypeAlias = Sequence[Number] | Number | None


def _by_position(input: Tensor, factors: Sequence[Factor], named: dict[str, Factor]) -> Sequence[Factor]:
    axes = ["scales"] if input.rank == 3 else ["scales_d", "scales_h", "scales_w"][5 - input.rank :]
    names = (["scale_factors"] if "scale_factors" in named else axes)[len(factors) :]
    require(named.keys() <= set(names), f"got an unexpected keyword argument among {sorted(named)}", "TypeError")
    return [*factors, *map(named.get, names)] if named else factors


def _upsampling(names: Sequence[str], mode: str, antialias: bool = False) -> None:
    def resize(
        input: Tensor,
        size: Sequence[Size] | None,
        corners: bool | None,
        factors: Sequence[Factor],
    ) -> Tensor:
        """The factors come as one list without a size, or one by one beside it."""
        is_list = len(factors) == 1 and isinstance(factors[0], Sequence)
        given = typing.cast("Sequence[Number]", factors[0] if is_list else factors)
        if all(factor is None for factor in given):
            return interpolate(input, size, None, mode, corners, None, antialias)
        if size is None:
            return interpolate(input, None, given, mode, corners, None, antialias)
        return resample(input, size, [*given, *[None] * (len(size) - len(given))], mode, bool(corners), antialias)

    def nearest(input: Tensor, output_size: Sequence[Size] | None, *factors: Factor, **named: Factor) -> Tensor:
        return resize(input, output_size, None, _by_position(input, factors, named))

    def smooth(
        input: Tensor, output_size: Sequence[Size] | None, align_corners: bool, *factors: Factor, **named: Factor
    ) -> Tensor:
        return resize(input, output_size, align_corners, _by_position(input, factors, named))

    operator(*names)(nearest if mode.startswith("nearest") else smooth)


operator("im2col")(unfold)
operator("col2im")(fold_blocks)
_padding("reflection", "reflect")
_padding("replication", "replicate")
_upsampling([f"upsample_nearest{n}d" for n in (1, 2, 3)], "nearest")
_upsampling([f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)], "nearest-exact")
_upsampling(["upsample_linear1d"], "linear")
_upsampling(["upsample_trilinear3d"], "trilinear")
for _mode in ("bilinear", "bicubic"):
    _upsampling([f"upsample_{_mode}2d"], _mode)
    _upsampling([f"_upsample_{_mode}2d_aa"], _mode, antialias=True)
