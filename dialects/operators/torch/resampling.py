"""Resizing images. Coordinates are rounded as PyTorch rounds them, since they decide which pixel is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INDEX, DType
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    apply,
    as_size,
    cast,
    fma,
    maximum,
    minimum,
    plain,
    same,
    select,
)
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    Unsupported,
    call,
    compute,
    operator,
    replaced,
    require,
    show,
    sum_over,
)
from tensorscript.dialects.operators.torch.convolution import image_order

Taps: TypeAlias = Sequence[tuple[Size, Expr]]
"""The positions along one dimension that an output mixes, with their weights."""

_NEAREST = ("nearest", "nearest-exact")
_DIMENSIONS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def clamped(position: Size, size: Size) -> Expr:
    return maximum(minimum(position, size - 1), 0)


def whole(coordinate: Expr) -> Expr:
    """The integer below. It is arbitrary for a coordinate that is not finite, but far from overflowing."""
    return maximum(minimum(cast(apply(Op.FLOOR, coordinate), INDEX), 1 << 50), -(1 << 50))


def _cubic(distance: Expr, sharpness: float) -> tuple[Expr, Expr]:
    """Keys' kernel for a distance below 1, and for one between 1 and 2."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * sharpness


def cubic_taps(coordinate: Expr) -> Taps:
    first, part = whole(coordinate), coordinate - apply(Op.FLOOR, coordinate)
    distances = (part + 1, part, 1 - part, 2 - part)
    return [(first + k - 1, _cubic(distance, -0.75)[k in (0, 3)]) for k, distance in enumerate(distances)]


@dataclass(frozen=True)
class _Axis:
    size: Size
    count: Size
    factor: Number | None
    align_corners: bool
    dtype: DType

    @property
    def step(self) -> Expr:
        """The distance between two outputs, in pixels of the input."""
        if self.align_corners:
            return select(self.count > 1, self._ratio(self.size - 1, maximum(self.count - 1, 1)), 0)
        return self._ratio(self.size, self.count) if self.factor is None else cast(1 / self.factor, self.dtype)

    def _ratio(self, a: Size, b: Size) -> Expr:
        return cast(a, self.dtype) / cast(b, self.dtype)

    def centre(self, i: Size) -> Expr:
        position = cast(i, self.dtype)
        return self.step * position if self.align_corners else fma(self.step, position + 0.5, -0.5)

    def nearest(self, i: Size, exact: bool, has_shortcuts: bool | Expr) -> Size:
        for ratio in (1, 2, 4, 8):
            is_plain = self.factor is None or (not isinstance(self.factor, Expr) and self.factor == ratio)
            if is_plain and same(self.count, self.size * ratio):
                return i // ratio
        coordinate = cast(self.step * (cast(i, self.dtype) + (0.5 if exact else 0.0)), FLOAT32)
        found = clamped(whole(coordinate), self.size)
        if exact or self.factor is None:
            return found
        # Some of PyTorch's kernels ignore the factor if it happens to keep or to double the size.
        doubled = select((self.count == 2 * self.size) & has_shortcuts, i // 2, found)
        return select((self.count == self.size) & has_shortcuts, i, doubled)

    def linear(self, i: Size) -> Taps:
        keeps_size = self.count == self.size
        coordinate = select(keeps_size, cast(i, self.dtype), maximum(self.centre(i), 0))
        first = clamped(whole(coordinate), self.size)
        part = minimum(maximum(coordinate - cast(first, self.dtype), 0), 1)
        return [(first, 1 - part), (select(keeps_size, first, minimum(first + 1, self.size - 1)), part)]

    def cubic(self, i: Size) -> Taps:
        return [(clamped(position, self.size), weight) for position, weight in cubic_taps(self.centre(i))]


def _mix(input: Tensor, index: Index, taps: Sequence[Taps]) -> Expr:
    if not taps:
        return input.at(index)
    return reduce(Expr.__add__, [_mix(input, [*index, position], taps[1:]) * weight for position, weight in taps[0]])


def _filtered(input: Tensor, dim: int, axis: _Axis, is_cubic: bool) -> Tensor:
    """Resize one dimension with a kernel that widens as the image shrinks."""
    stretch = maximum(axis.step, 1)
    reach = stretch * (2 if is_cubic else 1)

    def element(index: Index) -> Expr:
        centre = axis.step * (cast(index[dim], axis.dtype) + 0.5)
        first = maximum(whole(centre - reach + 0.5), 0)
        extent = maximum(minimum(whole(centre + reach + 0.5), axis.size) - first, 0)

        def weight(k: Index) -> Expr:
            distance = abs((cast(first + k[0], axis.dtype) - centre + 0.5) / stretch)
            near, far = _cubic(distance, -0.5) if is_cubic else (1 - distance, cast(0, axis.dtype))
            return select(distance < 1, near, select(distance < 2, far, 0))

        mixed = sum_over([extent], lambda k: input.at(replaced(index, {dim: first + k[0]})) * weight(k))
        total = sum_over([extent], weight)
        return select(total == 0, mixed, mixed / total)

    return compute(replaced(input.shape, {dim: axis.count}), axis.dtype, element, image_order(input))


def _for_each(given: Number | Sequence[Number], dimensions: int, name: str) -> list[Number]:
    values = list(given) if isinstance(given, Sequence) else [given] * dimensions
    require(len(values) == dimensions, f"{name} must have one value for each of {dimensions} dimensions", "ValueError")
    return values


def _scaled(size: Size, factor: Number) -> Size:
    if isinstance(factor, int | float) and float(factor).is_integer():
        return size * int(factor)
    return cast(cast(size, FLOAT64) * cast(factor, FLOAT64), INDEX)


@operator("functional.interpolate")
def interpolate(
    input: Tensor,
    size: Size | Sequence[Size] | None = None,
    scale_factor: Number | Sequence[Number] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    image, n = input.shape[2:], input.rank - 2
    if mode == "lanczos":
        raise Unsupported("interpolation in mode 'lanczos' is not supported")
    require(align_corners is None or mode in _DIMENSIONS, "align_corners needs an interpolating mode", "ValueError")
    require((size is None) != (scale_factor is None), "exactly one of size and scale_factor is needed", "ValueError")
    is_sequence = isinstance(size, Sequence) or isinstance(scale_factor, Sequence)
    require(n > 0 or is_sequence, f"Got {input.rank}D input, which has no image", "NotImplementedError")
    factors: Sequence[Number | None] = [None] * n
    if scale_factor is not None:
        given = _for_each(scale_factor, n, "scale_factor")
        counts, factors = [plain(n) for n in map(_scaled, image, given)], factors if recompute_scale_factor else given
    else:
        require(not recompute_scale_factor, "recompute_scale_factor is not meaningful with a size", "ValueError")
        counts = [plain(cast(count, INDEX)) for count in _for_each(size if size is not None else 0, n, "size")]
    return resample(input, counts, factors, mode, bool(align_corners), antialias)


def resample(
    input: Tensor,
    counts: Sequence[Size],
    factors: Sequence[Number | None],
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    """Resize to `counts`. A factor that is given places the samples, rather than the ratio of the sizes."""
    image, n = input.shape[2:], input.rank - 2
    require(len(counts) == len(factors) == n, f"expected a size and a factor for each of {n} dimensions")
    require(not antialias or _DIMENSIONS.get(mode) == n == 2, "antialias needs a 2D interpolating mode", "ValueError")
    is_known = n in (1, 2, 3) and (mode in (*_NEAREST, "area") or _DIMENSIONS.get(mode) == n)
    require(is_known, f"Got {input.rank}D input, which mode '{mode}' does not support", "NotImplementedError")
    if mode == "area":
        return call(f"adaptive_avg_pool{n}d", input, counts)
    for extent in (*input.shape[1:], *counts):
        require(extent > 0, f"Input and output sizes should be greater than 0: {show(input.shape)}, {show(counts)}")
    counts = [as_size(count) for count in counts]
    if not input.dtype.is_floating_point:
        require(input.dtype.name == "uint8", f"interpolate is not implemented for {input.dtype}", "NotImplementedError")
        if mode not in _NEAREST:
            raise Unsupported(f"interpolation of uint8 in mode '{mode}' is not supported; convert to float first")
    real = FLOAT64 if input.dtype is FLOAT64 and mode not in _NEAREST else FLOAT32
    axes = [_Axis(*sizes, align_corners, real) for sizes in zip(image, counts, factors)]
    if antialias:
        result = input
        for dim in (3, 2):
            axis = axes[dim - 2]
            result = result if axis.count == axis.size else _filtered(result, dim, axis, mode == "bicubic")
        return result.to(input.dtype, copy=result is input)
    is_wide_channels_last = image_order(input) is not None and input.shape[1] > 3
    has_shortcuts = (n == 2 and counts[0] + counts[1] <= 128) | is_wide_channels_last

    def element(index: Index) -> Expr:
        placed = list(zip(axes, index[2:]))
        if mode in _NEAREST:
            return input.at([*index[:2], *(axis.nearest(i, mode != "nearest", has_shortcuts) for axis, i in placed)])
        return _mix(input, index[:2], [axis.cubic(i) if mode == "bicubic" else axis.linear(i) for axis, i in placed])

    return compute([*input.shape[:2], *counts], input.dtype, element, image_order(input))
