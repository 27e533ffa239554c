"""The operators of torchvision that detectors are built on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import reduce

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT32, INT64
from tensorscript.dialects.formula import Expr, Op, Size, all_of, apply, cast, maximum, minimum, select, unravel
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    call,
    call_for_tuple,
    compute,
    empty,
    floating,
    fold,
    operator,
    require,
    show,
    stage,
    sum_over,
    with_derivative,
)
from tensorscript.dialects.operators.torch.convolution import inside
from tensorscript.dialects.operators.torch.indexing import require_in_range
from tensorscript.dialects.operators.torch.products import require_same_dtype
from tensorscript.dialects.operators.torch.resampling import clamped, whole
from tensorscript.dialects.routines import Routine


@operator()
def torchvision_nms(dets: Tensor, scores: Tensor, iou_threshold: Number) -> Tensor:
    require(dets.rank == 2 and dets.shape[1] == 4, f"boxes should have the shape [N, 4], got {show(dets.shape)}")
    require(scores.rank == 1 and scores.shape[0] == dets.shape[0], "boxes and scores should have the same length")
    require_same_dtype(floating(dets, "nms"), scores)
    _, order = call_for_tuple("sort", scores, dim=0, descending=True, stable=True)
    boxes = compute(dets.shape, FLOAT64, lambda index: dets.at([order.at(index[:1]), index[1]]))
    kept = empty(scores.shape, BOOL)
    stage().routine(Routine.BOXES_SUPPRESS, boxes, cast(iou_threshold, FLOAT64), int(dets.dtype is not FLOAT64), kept)
    return order[kept]


def _neighbours(coordinate: Expr, size: Size) -> tuple[Expr, list[tuple[Expr, Expr]]]:
    """Whether a sample is near enough to the image to count, and the two pixels that it mixes."""
    extent = cast(size, coordinate.dtype)
    confined = minimum(maximum(coordinate, 0), extent - 1)
    first = clamped(whole(confined), size)
    part = confined - cast(first, coordinate.dtype)
    counts = (coordinate >= -1) & (coordinate <= extent)
    return counts, [(first, 1 - part), (minimum(first + 1, size - 1), part)]


def _samples_of(input: Tensor, rois: Tensor) -> Tensor:
    """The image of the batch that each region lies in."""
    require(input.rank == 4, f"expected an input of 4 dimensions, got {show(input.shape)}")
    require(rois.rank == 2 and rois.shape[1] == 5, "rois must have shape as Tensor[K, 5]")
    require_same_dtype(floating(input, "pooling of regions"), rois)
    require((input.shape[2] > 0) & (input.shape[3] > 0), f"the input of size {show(input.shape)} has no pixels")
    samples = rois[:, 0].to(INT64)
    require_in_range(samples, input.shape[0], "RuntimeError")
    return samples


@operator()
def torchvision_roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: Number,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    samples, real = _samples_of(input, rois), input.dtype.computed_as
    _, channels, height, width = input.shape
    shift, rois = 0.5 if aligned else 0.0, rois.detached()

    def span(roi: Size, column: int, bins: Size) -> tuple[Expr, Expr, Size]:
        """Where the bins start, their size, and how many samples each takes."""
        start, end = (rois.at([roi, c]) * cast(spatial_scale, real) - shift for c in (column, column + 2))
        step = (end - start if aligned else maximum(end - start, 1)) / cast(bins, real)
        needed = select(abs(step) < 2.0**31, apply(Op.CEIL, step), 0)
        return start, step, sampling_ratio if sampling_ratio > 0 else maximum(cast(needed, INDEX), 0)

    def element(index: Index) -> Expr:
        roi, channel, *place = index
        spans = [span(roi, 2, pooled_height), span(roi, 1, pooled_width)]

        def sample(k: Index) -> Expr:
            (row_counts, rows), (column_counts, columns) = (
                _neighbours(start + cast(i, real) * step + (cast(j, real) + 0.5) * step / cast(count, real), size)
                for (start, step, count), i, j, size in zip(spans, place, k, (height, width))
            )
            corners = [input.at([samples.at([roi]), channel, y, x]) * (a * b) for y, a in rows for x, b in columns]
            return select(row_counts & column_counts, reduce(Expr.__add__, corners), 0)

        counts = [count for _, _, count in spans]
        return sum_over(counts, sample) / cast(maximum(counts[0] * counts[1], 1), real)

    return compute([rois.shape[0], channels, pooled_height, pooled_width], input.dtype, element)


@operator()
def torchvision_roi_pool(
    input: Tensor, rois: Tensor, spatial_scale: Number, pooled_height: Size, pooled_width: Size
) -> tuple[Tensor, Tensor]:
    samples, real, rois = _samples_of(input, rois), input.dtype.computed_as, rois.detached()
    _, channels, height, width = input.shape

    def corner(roi: Size, column: int) -> Expr:
        scaled = cast(rois.at([roi, column]) * cast(spatial_scale, real), FLOAT64)
        return whole(apply(Op.TRUNC, scaled + apply(Op.COPYSIGN, 0.5, scaled)))

    def span(roi: Size, column: int, i: Size, bins: Size, size: Size) -> tuple[Expr, Expr]:
        """The first pixel of a bin, and how many it has."""
        start = corner(roi, column)
        step = cast(maximum(corner(roi, column + 2) - start + 1, 1), real) / cast(bins, real)
        first = clamped(start + whole(cast(i, real) * step), size + 1)
        return first, maximum(minimum(start - whole(-cast(i + 1, real) * step), size) - first, 0)

    def over_bin(index: Index, kind: Op, term: Callable[[Expr, Expr], Expr]) -> tuple[Expr, Expr]:
        """`term(element, position)` combined over a bin, and whether the bin has no pixels."""
        roi, channel, i, j = index
        (top, rows), (left, columns) = span(roi, 2, i, pooled_height, height), span(roi, 1, j, pooled_width, width)

        def at(k: Index) -> Expr:
            y, x = top + k[0], left + k[1]
            return term(input.at([samples.at([roi]), channel, y, x]), y * width + x)

        return fold(kind, [rows, columns], at), (rows == 0) | (columns == 0)

    def largest(index: Index) -> Expr:
        found, is_empty = over_bin(index, Op.MAXIMUM, lambda x, _: select(x == x, x, -math.inf))
        return select(is_empty, 0, maximum(found, -FLOAT32.largest))

    def position(index: Index) -> Expr:
        found, _ = over_bin(index, Op.MINIMUM, lambda x, place: select(x == values.at(index), place, height * width))
        return select(found < height * width, found, -1)

    shape = [rois.shape[0], channels, pooled_height, pooled_width]
    with stage().no_grad():
        values = compute(shape, input.dtype, largest)
    places = compute(shape, INT32, position)

    def at_place(index: Index) -> Expr:
        """Of equal maxima, only the first gets a gradient."""
        place = cast(places.at(index), INDEX)
        pixel = input.at([samples.at(index[:1]), index[1], place // width, place % width], place >= 0)
        return with_derivative(values.at(index), (pixel, 1))

    return compute(shape, input.dtype, at_place) if stage().is_recording() else values, places


@operator()
def torchvision_deform_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Tensor:
    """The displaced taps are gathered as channels, which a 1x1 convolution then mixes."""
    require(input.rank == weight.rank == offset.rank == 4, "expected input, weight and offset of 4 dimensions")
    require_same_dtype(floating(input, "deform_conv2d"), weight, offset, mask)
    (batch, channels, *image), window = input.shape, weight.shape[2:]
    strides, pads, dilations = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    require(min(*strides, *dilations, offset_groups) > 0 and min(pads) >= 0, "invalid stride, padding or dilation")
    require((channels % offset_groups == 0) & (channels > 0), f"{channels} channels do not fit {offset_groups} groups")
    sizes = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in zip(image, window, strides, pads, dilations)]
    taps = window[0] * window[1]
    for field, depth in [(offset, 2), (mask, 1)] if use_mask else [(offset, 2)]:
        wanted = [batch, offset_groups * taps * depth, *sizes]
        fits = field.rank == 4 and all_of(a == b for a, b in zip(field.shape, wanted))
        require(fits, f"expected an offset or mask of size {show(wanted)}, but got {show(field.shape)}")

    def element(index: Index) -> Expr:
        sample, column, *place = index
        channel, *tap = unravel(column, [channels, *window])
        field = channel // (channels // offset_groups) * taps + column % taps
        neighbours = []
        for d, (i, k) in enumerate(zip(place, tap)):
            coordinate = offset.at([sample, 2 * field + d, *place]) + (i * strides[d] - pads[d] + k * dilations[d])
            part = coordinate - apply(Op.FLOOR, coordinate)
            neighbours.append([(whole(coordinate), 1 - part), (whole(coordinate) + 1, part)])
        corners = [
            input.at([sample, channel, y, x], inside([y, x], image)) * (a * b)
            for (y, a), (x, b) in itertools.product(*neighbours)
        ]
        value = reduce(Expr.__add__, corners)
        return value * mask.at([sample, field, *place]) if use_mask else value

    columns = compute([batch, channels * taps, *sizes], input.dtype, element)
    return call("conv2d", columns, weight.flatten(1)[..., None, None], bias, groups=groups)
