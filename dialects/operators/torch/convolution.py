"""Convolution in one, two and three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias

from tensorscript.dialects.formula import Expr, Operand, Size, all_of, plain, same
from tensorscript.dialects.operators.core import (
    Index,
    Tensor,
    compute,
    empty,
    likely,
    operator,
    per_dimension,
    require,
    show,
    sum_over,
)
from tensorscript.dialects.operators.core.layout import channels_last, has_order, magnitude
from tensorscript.dialects.operators.torch.products import require_same_dtype

Ints: TypeAlias = int | Sequence[int]


def _is_channels_last(image: Tensor) -> bool:
    """By the order of the strides, so a slice of such an image counts, and so does the stride of a size of 1."""
    order = channels_last(image.rank)
    if not image.has_known_strides or image.order not in (None, order):
        return False
    return not same(image.strides[1], 0) and all(
        magnitude(image.strides[outer]) >= magnitude(plain(image.strides[inner] * image.shape[inner]))
        for outer, inner in pairwise(order)
    )


def image_order(*images: Tensor) -> tuple[int, ...] | None:
    """Channels last, if one of the tensors plainly is: PyTorch then keeps that format."""
    for image in images:
        is_plain = has_order(image.shape, image.strides, range(image.rank))
        if image.rank in (4, 5) and not is_plain and _is_channels_last(image):
            return channels_last(image.rank)
    return None


def inside(position: Index, shape: Sequence[Size]) -> Expr:
    return all_of((i >= 0) & (i < size) for i, size in zip(position, shape))


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    dilations: Sequence[int],
    groups: int,
    sums: Callable[..., Tensor],
) -> Tensor:
    (batch, channels, *image), (filters, group_channels, *window) = input.shape, weight.shape
    require(groups > 0, "non-positive groups is not supported")
    require(all(n > 0 for n in (*strides, *dilations)), "non-positive stride or dilation is not supported")
    require((filters % groups == 0) & (filters > 0), f"{filters} filters cannot be split into {groups} groups")
    require(
        channels == group_channels * groups,
        f"Given groups={groups}, weight of size {show(weight.shape)}, expected input{show(input.shape)} to have "
        f"{group_channels * groups} channels, but got {channels} channels instead",
    )
    if bias is not None:
        require(bias.rank == 1 and bias.shape[0] == filters, f"expected a bias of {filters} elements")
    sizes = []
    for size, taps, stride, (before, after), dilation in zip(image, window, strides, padding, dilations):
        require(before >= 0, "negative padding is not supported")
        padded, reach = size + before + after, dilation * (taps - 1) + 1
        require((size > 0) | (batch == 0), f"the input of size {show(input.shape)} has no pixels")
        require((padded >= reach) & (taps > 0), f"Kernel size ({reach}) can't be greater than input size ({padded})")
        sizes.append((padded - reach) // stride + 1)
    if not likely(group_channels > 0):
        # Eager then gives no channels either.
        return empty([batch, 0, *sizes], weight.dtype)
    return sums(input, weight, bias, sizes, strides, padding, dilations, groups)


def correlate(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    sizes: Sequence[Size],
    strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    dilations: Sequence[int],
    groups: int,
    multiply: Callable[[Expr, Expr], Expr] = Expr.__mul__,
    border: Operand | None = None,
) -> Tensor:
    """The sums of a convolution whose arguments have been checked. Padding holds `border`, and may be negative."""
    (batch, _, *image), (filters, group_channels, *window) = input.shape, weight.shape

    def element(index: Index) -> Expr:
        sample, filter_, *pixel = index

        def term(k: Index) -> Expr:
            *taps, channel = k
            source = [p * s + t * d - pad[0] for p, s, t, d, pad in zip(pixel, strides, taps, dilations, padding)]
            padded = [d for d, pads in enumerate(padding) if not (same(pads[0], 0) and same(pads[1], 0))]
            valid = inside([source[d] for d in padded], [image[d] for d in padded])
            first = filter_ // (filters // groups) * group_channels
            value = input.at([sample, first + channel, *source], valid, border)
            return multiply(value, weight.at([filter_, channel, *taps]))

        products = sum_over([*window, group_channels], term)
        return products if bias is None else products + bias.at([filter_])

    return compute([batch, filters, *sizes], weight.dtype, element, image_order(input, weight))


def convolve(
    dimensions: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    sums: Callable[..., Tensor] = correlate,
) -> Tensor:
    """Check the arguments of a convolution, and leave the rest to `sums`."""
    require(
        input.rank in (dimensions + 1, dimensions + 2),
        f"Expected {dimensions + 1}D (unbatched) or {dimensions + 2}D (batched) input to conv{dimensions}d, "
        f"but got input of size: {show(input.shape)}",
    )
    require(weight.rank == dimensions + 2, f"expected a weight of {dimensions + 2} dimensions")
    strides, dilations = (
        per_dimension(stride, dimensions, "stride"),
        per_dimension(dilation, dimensions, "dilation"),
    )
    pads: list[tuple[Size, Size]]
    if isinstance(padding, str):
        require(padding in ("same", "valid"), f"Invalid padding string: '{padding}'")
        require(padding == "valid" or set(strides) == {1}, "padding='same' is not supported for strided convolutions")
        totals = [d * (taps - 1) if padding == "same" else 0 for d, taps in zip(dilations, weight.shape[2:])]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = [(pad, pad) for pad in per_dimension(padding, dimensions, "padding")]
    batched = input if input.rank == weight.rank else input.unsqueeze(0)
    result = _convolve(batched, weight, bias, strides, pads, dilations, groups, sums)
    return result if batched is input else result[0]


def _convolution(dimensions: int) -> None:
    @operator(f"conv{dimensions}d")
    def body(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        require_same_dtype(input, weight, bias)
        return convolve(dimensions, input, weight, bias, stride, padding, dilation, groups)


for _dimensions in (1, 2, 3):
    _convolution(_dimensions)
