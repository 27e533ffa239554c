"""Transposed convolution, as a few ordinary ones.

Before it is cropped, output `q * stride + r` has the phase `r`. The outputs of one phase are an ordinary convolution of
the input with some of the taps, and phases with equally many taps share one, as more filters.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.dialects.formula import Expr, Size, all_of, as_expr, cast, linear_index, unravel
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
)
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.operators.torch.convolution import Ints, correlate, image_order, inside
from tensorscript.dialects.operators.torch.products import require_same_dtype


@dataclass(frozen=True)
class _Phases:
    """Consecutive phases of one dimension. Each uses the taps after those of the one before."""

    first: int
    count: int
    taps: range
    """Of the first phase, in the order of the inputs that they meet."""


def _phases(taps: int, stride: int, dilation: int) -> list[_Phases]:
    if dilation == 1:
        runs = [(0, taps % stride), (taps % stride, min(stride, taps))]
        return [_Phases(start, end - start, range(start, taps, stride)[::-1]) for start, end in runs if end > start]
    period = stride // math.gcd(stride, dilation)
    return [_Phases(tap * dilation % stride, 1, range(tap, taps, period)[::-1]) for tap in range(min(period, taps))]


def _filters_for(weight: Tensor, phases: Sequence[_Phases], groups: int) -> Tensor:
    """The weight of the ordinary convolution. Its filters count groups, then phases, then the filters of a group."""
    channels, filters = weight.shape[0] // groups, weight.shape[1]
    parts = [groups, *(p.count for p in phases), filters]

    def element(index: Index) -> Expr:
        group, *offsets, filter_ = unravel(index[0], parts)
        taps = [p.taps.start + k * p.taps.step + offset for p, k, offset in zip(phases, index[2:], offsets)]
        return weight.at([group * channels + index[1], filter_, *taps])

    count = groups * math.prod(p.count for p in phases) * filters
    return compute([count, channels, *(len(p.taps) for p in phases)], weight.dtype, element)


def _transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[Size],
    dilations: Sequence[int],
    groups: int,
) -> Tensor:
    (batch, channels, *image), filters = input.shape, weight.shape[1]
    window = [int(taps) for taps in weight.shape[2:]]
    require(min(groups, *strides, *dilations, *window) > 0, "groups, stride, dilation and kernel size must be positive")
    require(min(padding) >= 0, "negative padding is not supported")
    message = f"Given transposed=1, weight of size {show(weight.shape)}, the input{show(input.shape)} does not fit"
    require((channels == weight.shape[0]) & (channels % groups == 0) & (channels > 0) & (filters > 0), message)
    if bias is not None:
        require(bias.rank == 1 and bias.shape[0] == filters * groups, f"expected a bias of {filters * groups} elements")
    sizes = []
    for size, taps, stride, pad, extra, dilation in zip(image, window, strides, padding, output_padding, dilations):
        require(
            (extra >= 0) & (extra < max(stride, dilation)), "output padding must be smaller than stride or dilation"
        )
        sizes.append((size - 1) * stride - 2 * pad + dilation * (taps - 1) + extra + 1)
        is_enough = ((sizes[-1] > 0) & (size > 0)) | ((batch == 0) & (sizes[-1] >= 0))
        require(is_enough, f"Output size is too small for an input of size {show(input.shape)}")
    if not likely(all_of(size > 0 for size in (*image, *sizes))):
        return empty([batch, filters * groups, *sizes], weight.dtype)
    counts = [(pad % stride + size - 1) // stride + 1 for pad, size, stride in zip(padding, sizes, strides)]

    def convolved(phases: Sequence[_Phases]) -> Tensor:
        margins, steps = [], []
        for p, stride, pad, dilation, size, count in zip(phases, strides, padding, dilations, image, counts):
            before, step = p.taps.start * dilation // stride - pad // stride, -p.taps.step * dilation // stride
            margins.append((before, count + (len(p.taps) - 1) * step - before - size))
            steps.append(step)
        return correlate(
            input, _filters_for(weight, phases, groups), None, counts, [1] * len(image), margins, steps, groups
        )

    parts = [(phases, convolved(phases)) for phases in itertools.product(*map(_phases, window, strides, dilations))]

    def element(index: Index) -> Expr:
        sample, filter_, *pixel = index
        uncropped = [i + pad % stride for i, pad, stride in zip(pixel, padding, strides)]
        place = [i // stride for i, stride in zip(uncropped, strides)]
        group, member = unravel(filter_, [groups, filters])
        result = cast(0, input.dtype.computed_as) if bias is None else bias.at([filter_])
        for phases, part in parts:
            offsets = [i % stride - p.first for i, stride, p in zip(uncropped, strides, phases)]
            extents = [p.count for p in phases]
            channel = linear_index([group, *offsets, member], dense_strides([groups, *extents, filters]))
            result = result + part.at([sample, channel, *place], inside(offsets, extents))
        return as_expr(result)

    return compute([batch, filters * groups, *sizes], input.dtype, element, image_order(input, weight))


def _define(n: int) -> None:
    @operator(f"conv_transpose{n}d")
    def body(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Size | Sequence[Size] = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        message = f"Expected {n + 1}D or {n + 2}D input to conv_transpose{n}d, but got size {show(input.shape)}"
        require(input.rank in (n + 1, n + 2), message)
        require(weight.rank == n + 2, f"expected a weight of {n + 2} dimensions")
        require_same_dtype(input, weight, bias)
        batched = input if input.rank == weight.rank else input.unsqueeze(0)
        result = _transposed(
            batched,
            weight,
            bias,
            per_dimension(stride, n, "stride"),
            per_dimension(padding, n, "padding"),
            per_dimension(output_padding, n, "output_padding"),
            per_dimension(dilation, n, "dilation"),
            groups,
        )
        return result if batched is input else result[0]


for _dimensions in (1, 2, 3):
    _define(_dimensions)
