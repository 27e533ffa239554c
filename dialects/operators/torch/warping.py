"""Sampling images at the coordinates of a grid."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Expr, Op, Size, all_of, apply, cast, maximum, minimum, select
from tensorscript.dialects.operators.core import (
    Index,
    Tensor,
    compute,
    floating,
    operator,
    require,
    show,
    with_derivative,
)
from tensorscript.dialects.operators.torch.convolution import inside
from tensorscript.dialects.operators.torch.products import require_same_dtype
from tensorscript.dialects.operators.torch.resampling import Taps, cubic_taps, whole

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


def _rounded(value: Expr, dtype: DType) -> Expr:
    """Eager works out coordinates in half precision too, which decides the pixels that it reads."""
    return cast(cast(value, dtype), value.dtype)


def _confined(coordinate: Expr, size: Size, padding: str, align_corners: bool, dtype: DType) -> Expr:
    """Where the padding takes a coordinate outside the image from."""
    if padding == "zeros":
        return coordinate
    last = cast(size - 1, coordinate.dtype)
    if padding == "reflection":
        low, period = (0.0, last * 2) if align_corners else (-0.5, last * 2 + 2)
        distance = abs(_rounded(coordinate - low, dtype))
        rest = distance - apply(Op.TRUNC, distance / period) * period
        coordinate = _rounded(minimum(rest, period - rest) + low, dtype)
    confined = select(coordinate > 0, minimum(coordinate, last), 0)
    return with_derivative(confined, (coordinate, (coordinate > 0) & (coordinate < last)))


def _cubic_weights_in(dtype: DType, coordinate: Expr) -> list[Expr]:
    """Eager rounds each step of these polynomials to half precision, which moves a weight by several percent."""

    def polynomial(x: Expr, leading: float, *coefficients: float) -> Expr:
        value = cast(leading, x.dtype)
        for coefficient in coefficients:
            value = _rounded(_rounded(value * _rounded(x, dtype), dtype) + coefficient, dtype)
        return value

    part = _rounded(coordinate - apply(Op.FLOOR, coordinate), dtype)
    near, far = (1.25, -2.25, 0.0, 1.0), (-0.75, 3.75, -6.0, 3.0)
    return [
        polynomial(part + 1, *far),
        polynomial(part, *near),
        polynomial(1 - part, *near),
        polynomial(2 - part, *far),
    ]


def _taps(given: Expr, size: Size, mode: str, padding: str, align_corners: bool, dtype: DType) -> Taps:
    extent = cast(size, given.dtype)
    span = _rounded(extent - 1 if align_corners else extent, dtype)
    scaled = _rounded(_rounded(given + 1, dtype) * (span / 2), dtype)
    coordinate = scaled if align_corners else _rounded(scaled - 0.5, dtype)
    if mode == "bicubic":
        taps = cubic_taps(coordinate)
        if dtype is not dtype.computed_as:
            taps = list(zip([position for position, _ in taps], _cubic_weights_in(dtype, coordinate)))
        return [(whole(_confined(cast(i, given.dtype), size, padding, align_corners, dtype)), w) for i, w in taps]
    coordinate = _confined(coordinate, size, padding, align_corners, dtype)
    # NaN lies outside every image.
    placed = select(coordinate == coordinate, minimum(maximum(coordinate, -2), extent + 1), -2)
    if mode == "nearest":
        return [(whole(apply(Op.ROUNDEVEN, placed)), cast(1, given.dtype))]
    part = coordinate - apply(Op.FLOOR, coordinate)
    return [(whole(placed), 1 - part), (whole(placed) + 1, part)]


@operator("functional.grid_sample")
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    require(mode in _MODES, f"grid_sample(): unknown mode '{mode}'", "ValueError")
    require(padding_mode in _PADDINGS, f"grid_sample(): unknown padding_mode '{padding_mode}'", "ValueError")
    require_same_dtype(floating(input, "grid_sample"), grid)
    message = f"grid_sampler(): a grid of size {show(grid.shape)} does not fit an input of size {show(input.shape)}"
    require(input.rank == grid.rank and input.rank in (4, 5), message)
    image = input.shape[2:]
    require((grid.shape[0] == input.shape[0]) & (grid.shape[-1] == len(image)), message)
    require(all_of(size > 0 for size in image), "grid_sampler(): expected input to have non-empty spatial dimensions")
    require(mode != "bicubic" or input.rank == 4, "grid_sampler(): bicubic interpolation only supports 4D input")

    def element(index: Index) -> Expr:
        sample, channel, *place = index
        point = [grid.at([sample, *place, d]) for d in reversed(range(len(image)))]
        taps = [_taps(*axis, mode, padding_mode, bool(align_corners), grid.dtype) for axis in zip(point, image)]
        terms = []
        for corner in itertools.product(*taps):
            pixel, weight = [position for position, _ in corner], reduce(Expr.__mul__, [w for _, w in corner])
            valid = inside(pixel, image)
            term = input.at([sample, channel, *pixel], valid) * weight
            terms.append(term if len(image) == 2 else select(valid, term, 0))
        return reduce(Expr.__add__, terms)

    return compute([*input.shape[:2], *grid.shape[1:-1]], input.dtype, element)


@operator("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    require(0 <= interpolation_mode < 3 and 0 <= padding_mode < 3, "grid_sampler(): unknown mode")
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners)


@operator("functional.affine_grid", "affine_grid_generator")
def affine_grid(theta: Tensor, size: Sequence[Size], align_corners: bool | None = None) -> Tensor:
    require(theta.dtype.is_floating_point, f"Expected theta to have floating point type: {theta.dtype}", "ValueError")
    require(len(size) in (4, 5), "affine_grid only supports 4D and 5D sizes", "NotImplementedError")
    batch, _, *image = size
    n = len(image)
    message = f"Expected a batch of affine matrices of shape Nx{n}x{n + 1}, but got {show(theta.shape)}"
    require(theta.rank == 3 and (theta.shape[1] == n) & (theta.shape[2] == n + 1), message, "ValueError")
    require(all_of(extent > 0 for extent in size), f"Expected a positive output size: {show(size)}", "ValueError")
    require(theta.shape[0] == batch, f"Expected {batch} affine matrices, but got {theta.shape[0]}")

    def element(index: Index) -> Expr:
        sample, *place, row = index
        result = theta.at([sample, row, n])
        for column, (i, extent) in enumerate(zip(reversed(place), reversed(image))):
            span = maximum(extent - 1, 1) if align_corners else extent
            coordinate = cast(2 * i + 1 - extent, result.dtype) / cast(span, result.dtype)
            result = result + theta.at([sample, row, column]) * coordinate
        return result

    return compute([batch, *image, n], theta.dtype, element)
