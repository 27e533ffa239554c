"""The operators of torchvision that detectors are built on."""

from __future__ import annotations

from functools import reduce

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, INT64
from tensorscript.dialects.formula import Expr, Size, apply, cast, maximum, minimum, select
from tensorscript.dialects.operators.activations import floating
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    call,
    compute,
    empty,
    operator,
    require,
    show,
    stage,
    sum_over,
)
from tensorscript.dialects.operators.indexing import require_in_range
from tensorscript.dialects.operators.products import require_same_dtype
from tensorscript.dialects.operators.resampling import clamped, whole


@operator()
def torchvision_nms(dets: Tensor, scores: Tensor, iou_threshold: Number) -> Tensor:
    require(dets.rank == 2 and dets.shape[1] == 4, f"boxes should have the shape [N, 4], got {show(dets.shape)}")
    require(scores.rank == 1 and scores.shape[0] == dets.shape[0], "boxes and scores should have the same length")
    require_same_dtype(floating(dets, "nms"), scores)
    _, order = call("sort", scores, dim=0, descending=True, stable=True)
    boxes = compute(dets.shape, FLOAT64, lambda index: dets.at([order.at(index[:1]), index[1]]))
    kept = empty(scores.shape, BOOL)
    stage().routine("boxes.suppress", boxes, cast(iou_threshold, FLOAT64), int(dets.dtype is not FLOAT64), kept)
    output: Tensor = order[kept]
    return output


def _neighbours(coordinate: Expr, size: Size) -> tuple[Expr, list[tuple[Expr, Expr]]]:
    """Whether a sample is near enough to the image to count, and the two pixels that it mixes."""
    extent = cast(size, coordinate.dtype)
    confined = minimum(maximum(coordinate, 0), extent - 1)
    first = clamped(whole(confined), size)
    part = confined - cast(first, coordinate.dtype)
    counts = (coordinate >= -1) & (coordinate <= extent)
    return counts, [(first, 1 - part), (minimum(first + 1, size - 1), part)]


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
    require(input.rank == 4, f"expected an input of 4 dimensions, got {show(input.shape)}")
    require(rois.rank == 2 and rois.shape[1] == 5, "rois must have shape as Tensor[K, 5]")
    require_same_dtype(floating(input, "roi_align"), rois)
    batch, channels, height, width = input.shape
    require((height > 0) & (width > 0), f"the input of size {show(input.shape)} has no pixels")
    samples, real = rois[:, 0].to(INT64), input.dtype.computed_as
    require_in_range(samples, batch, "RuntimeError")

    def span(roi: Size, column: int, bins: Size) -> tuple[Expr, Expr, Size]:
        """Where the bins start, their size, and how many samples each takes."""
        start, end = (rois.at([roi, c]) * cast(spatial_scale, real) - 0.5 * aligned for c in (column, column + 2))
        step = (end - start if aligned else maximum(end - start, 1)) / cast(bins, real)
        needed = select(abs(step) < 2.0**31, apply("ceil", step), 0)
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
