"""Moving elements between the pixels and the channels of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.dialects.formula import Expr, Size, all_of
from tensorscript.dialects.operators.core import (
    Index,
    Tensor,
    compute,
    likely,
    operator,
    per_dimension,
    require,
    show,
    sum_over,
)
from tensorscript.dialects.operators.torch.convolution import Ints, image_order, inside


@operator()
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    r = upscale_factor
    require(input.rank > 2 and r > 0, "pixel_shuffle expects at least 3 dimensions and a positive upscale_factor")
    *lead, channels, height, width = input.shape
    require(channels % (r * r) == 0, f"pixel_shuffle expects {channels} channels to be divisible by {r * r}")

    def element(index: Index) -> Expr:
        *outer, channel, y, x = index
        return input.at([*outer, (channel * r + y % r) * r + x % r, y // r, x // r])

    return compute([*lead, channels // (r * r), height * r, width * r], input.dtype, element, image_order(input))


@operator()
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    r = downscale_factor
    require(input.rank > 2 and r > 0, "pixel_unshuffle expects at least 3 dimensions and a positive downscale_factor")
    *lead, channels, height, width = input.shape
    require((height % r == 0) & (width % r == 0), f"pixel_unshuffle expects height and width to be divisible by {r}")
    if not likely(input.count > 0):
        # Eager leaves the shape of an empty tensor as it is.
        return compute(input.shape, input.dtype, input.at)

    def element(index: Index) -> Expr:
        *outer, channel, y, x = index
        return input.at([*outer, channel // (r * r), y * r + channel // r % r, x * r + channel % r])

    return compute([*lead, channels * r * r, height // r, width // r], input.dtype, element, image_order(input))


@operator("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    require(input.rank > 2 and groups > 0, "channel_shuffle expects more than 2 dimensions and positive groups")
    require(input.shape[1] % groups == 0, f"Number of channels must be divisible by groups ({groups})")
    members = input.shape[1] // groups

    def element(index: Index) -> Expr:
        return input.at([index[0], index[1] % groups * members + index[1] // groups, *index[2:]])

    return compute(input.shape, input.dtype, element, image_order(input))


@dataclass(frozen=True)
class _Blocks:
    """The sliding blocks along one dimension."""

    size: Size
    taps: int
    dilation: int
    padding: int
    stride: int

    @property
    def count(self) -> Size:
        return (self.size + 2 * self.padding - self.dilation * (self.taps - 1) - 1) // self.stride + 1


def _blocks(image: Sequence[Size], *options: Ints) -> list[_Blocks]:
    names = ("kernel_size", "dilation", "padding", "stride")
    pairs = [per_dimension(option, 2, name) for option, name in zip(options, names)]
    found = [_Blocks(size, *(pair[d] for pair in pairs)) for d, size in enumerate(image)]
    for blocks in found:
        is_valid = min(blocks.taps, blocks.dilation, blocks.stride) > 0 and blocks.padding >= 0
        require(is_valid, "kernel size, dilation and stride must be positive, and padding not negative")
        require(blocks.count > 0, f"no sliding block fits an image of size {show(image)}")
    return found


@operator("functional.unfold")
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    message = f"Expected 3D or 4D input with non-zero sizes after the batch, but got {show(input.shape)}"
    require(input.rank > 2 or (input.rank == 2 and input.shape[1] == 0), message, "IndexError")
    require(input.rank in (3, 4) and all_of(size > 0 for size in input.shape[-3:]), message)
    image = input.shape[-2:]
    blocks = _blocks(image, kernel_size, dilation, padding, stride)

    def element(index: Index) -> Expr:
        pixel = [i * b.stride + tap * b.dilation - b.padding for b, tap, i in zip(blocks, index[-4:], index[-2:])]
        return input.at([*index[:-4], *pixel], inside(pixel, image))

    shape = [*input.shape[:-2], *(b.taps for b in blocks), *(b.count for b in blocks)]
    return compute(shape, input.dtype, element).flatten(-2).flatten(-4, -2)


@operator("functional.fold")
def fold_blocks(
    input: Tensor,
    output_size: Size | Sequence[Size],
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    require(input.rank in (2, 3), f"Expected 2D or 3D input, but got {show(input.shape)}")
    image: Sequence[Size] = per_dimension(output_size, 2, "output_size")
    rows, columns = blocks = _blocks(image, kernel_size, dilation, padding, stride)
    area, counts = rows.taps * columns.taps, [rows.count, columns.count]
    require((input.shape[-2] % area == 0) & (input.shape[-2] > 0), f"Expected channels to be divisible by {area}")
    require(input.shape[-1] == rows.count * columns.count, f"Expected {show(counts)} blocks, got {input.shape[-1]}")

    def element(index: Index) -> Expr:
        def term(k: Index) -> Expr:
            starts = [i + b.padding - tap * b.dilation for b, tap, i in zip(blocks, k, index[-2:])]
            y, x = block = [start // b.stride for b, start in zip(blocks, starts)]
            valid = inside(block, counts) & all_of(start % b.stride == 0 for b, start in zip(blocks, starts))
            return input.at([*index[:-3], index[-3] * area + k[0] * columns.taps + k[1], y * columns.count + x], valid)

        return sum_over([rows.taps, columns.taps], term)

    return compute([*input.shape[:-2], input.shape[-2] // area, *image], input.dtype, element)
