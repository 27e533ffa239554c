"""Functions that give the same elements in another shape, and those that join and split arrays."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias, TypeVar

from tensorscript.dialects.errors import AXIS_ERROR
from tensorscript.dialects.formula import Expr, Size, as_size, maximum, minimum, plain, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    RuntimeList,
    Tensor,
    Unsupported,
    call,
    call_for_tuple,
    compute,
    copy,
    is_runtime_list,
    replaced,
    require,
    wrap_dims,
)
from tensorscript.dialects.operators.numpy.definition import READ_ONLY, function
from tensorscript.dialects.operators.numpy.layouts import common_order, laid_out
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, alike, array, common_dtype, operand
from tensorscript.dialects.operators.torch import views

T = TypeVar("T", int, Size)
Shape: TypeAlias = Size | Sequence[Size]


def listed(value: T | Sequence[T]) -> list[T]:
    """What is given as one number or as several."""
    return list(value) if isinstance(value, Sequence) else [value]


def wrap_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of bounds for array of dimension {rank}", AXIS_ERROR)
    return axis % rank


def along(a: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """An array and one of its axes. No axis means that of the flattened array, and a 0-d array has one."""
    source = ravel(a) if axis is None else atleast_1d(a)
    return source, wrap_axis(axis or 0, source.rank)


def _viewable(a: ArrayLike) -> Tensor:
    """A scalar cannot change, so what is made of it has memory of its own."""
    source = array(a)
    return source.clone() if source.flavor == "numpy_scalar" else source


@function()
def reshape(a: ArrayLike, shape: Shape) -> Tensor:
    return views.reshape(_viewable(a), shape=listed(shape))


@function("tensor.reshape")
def reshape_method(a: Tensor, *shape: Shape) -> Tensor:
    return reshape(a, views.unpacked(shape))


@function(method=True)
def ravel(a: ArrayLike) -> Tensor:
    return reshape(array(a).contiguous(), array(a).count)


@function("tensor.flatten")
def flatten(a: Tensor) -> Tensor:
    return reshape(compute(a.shape, a.dtype, a.at), a.count)


@function("transpose", "property.T")
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    source = array(a)
    return views.permute(source, dims=list(reversed(range(source.rank))) if axes is None else axes)


@function("tensor.transpose")
def transpose_method(a: Tensor, *axes: int | Sequence[int] | None) -> Tensor:
    if axes in ((), (None,)):
        return transpose(a)
    return transpose(a, views.unpacked(typing.cast("Sequence[int | Sequence[int]]", axes)))


@function("matrix_transpose", "property.mT")
def matrix_transpose(x: ArrayLike) -> Tensor:
    require(array(x).rank > 1, "matrix transpose with ndim < 2 is undefined")
    return swapaxes(x, -1, -2)


@function(method=True)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    return views.transpose(array(a), axis1, axis2)


@function()
def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    return views.movedim(array(a), source, destination)


@function()
def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Tensor:
    result = _viewable(a)
    for d in sorted(wrap_dims(axis, result.rank + len(listed(axis)))):
        result = views.unsqueeze(result, d)
    return result


@function(method=True)
def squeeze(a: ArrayLike, axis: int | Sequence[int] | None = None) -> Tensor:
    source = array(a)
    if axis is not None:
        for d in wrap_dims(axis, source.rank):
            require(source.shape[d] == 1, "cannot select an axis to squeeze out which has size not equal to one")
    return views.squeeze(source, dim=axis)


@function()
def broadcast_to(array_: ArrayLike, /, shape: Shape) -> Tensor:
    for size in listed(shape):
        require(size >= 0, "all elements of broadcast shape must be non-negative")
    return views.expand(_viewable(array_), size=listed(shape)).with_flavor(READ_ONLY)


def _at_least(a: ArrayLike, rank: int) -> Tensor:
    source = array(a)
    return expand_dims(source, list(range(rank - source.rank))) if source.rank < rank else source


@function()
def atleast_1d(a: ArrayLike) -> Tensor:
    return _at_least(a, 1)


@function()
def atleast_2d(a: ArrayLike) -> Tensor:
    return _at_least(a, 2)


def backwards(source: Tensor, axis: int, start: Size | None, stop: Size | None, step: Size) -> Tensor:
    """A slice with a negative step."""
    size = source.shape[axis]

    def bound(position: Size) -> Size:
        return plain(minimum(maximum(views.wrap_position(position, size), -1), size - 1))

    first = size - 1 if start is None else bound(start)
    span = as_size(maximum(first - (-1 if stop is None else bound(stop)), 0))
    return views.take_range(source, axis, plain(maximum(first, 0)), (span - step - 1) // -step, step)


@function(scalars=True)
def flip(m: ArrayLike, axis: int | Sequence[int] | None = None) -> Tensor:
    result = array(m)
    for d in wrap_dims(axis, result.rank):
        result = backwards(result, d, None, None, -1)
    return result if result.rank else result.clone()


Arrays: TypeAlias = Sequence[ArrayLike] | RuntimeList | Tensor


def _joined(name: str, parts: Arrays, axis: int, prepare: Callable[[ArrayLike], Tensor] = array) -> Tensor:
    if is_runtime_list(parts):
        require(parts.length > 0, "need at least one array to concatenate")
        if prepare is array and not isinstance(parts.item(0), Tensor):
            parts = array(parts)
        elif prepare is array:
            return call(name, parts, axis)
        else:
            raise Unsupported("of the ways to join a list of unknown length, concatenate and stack are supported")
    arrays = [prepare(part) for part in (call_for_tuple("unbind", parts) if isinstance(parts, Tensor) else parts)]
    require(len(arrays) > 0, "need at least one array to concatenate")
    require(len({part.rank for part in arrays}) == 1, "all the input arrays must have same number of dimensions")
    if name == "stack":
        arrays = [views.unsqueeze(part, axis) for part in arrays]
    joined = call("cat", alike(*arrays), wrap_axis(axis, arrays[0].rank) if arrays[0].rank else axis)
    return laid_out(joined, common_order(arrays))


@function()
def concatenate(arrays: Arrays, axis: int | None = 0) -> Tensor:
    if axis is not None:
        return _joined("cat", arrays, axis)
    if isinstance(arrays, Sequence) and arrays:
        values = [operand(part) for part in arrays]
        arrays = [array(value, common_dtype(*values)) for value in values]
    return _joined("cat", arrays, 0, ravel)


@function()
def stack(arrays: Arrays, axis: int = 0) -> Tensor:
    return _joined("stack", arrays, axis)


@function()
def vstack(tup: Sequence[ArrayLike]) -> Tensor:
    return _joined("cat", tup, 0, atleast_2d)


@function()
def hstack(tup: Sequence[ArrayLike]) -> Tensor:
    parts = [atleast_1d(part) for part in tup]
    return _joined("cat", parts, int(bool(parts) and parts[0].rank > 1))


@function()
def column_stack(tup: Sequence[ArrayLike]) -> Tensor:
    return _joined("cat", tup, 1, lambda part: array(part) if array(part).rank > 1 else reshape(part, [-1, 1]))


@function()
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Tensor:
    return concatenate([array(arr), array(values)], axis)


@function()
def array_split(ary: ArrayLike, indices_or_sections: int | Sequence[Size], axis: int = 0) -> list[Tensor]:
    source, d = along(ary, axis)
    cuts = indices_or_sections
    if isinstance(cuts, int):
        require(cuts > 0, "number sections must be larger than 0.")
        each, extra = source.shape[d] // cuts, source.shape[d] % cuts
        cuts = [plain(i * each + minimum(i, extra)) for i in range(1, cuts)]
    return [views.slice_(source, d, start, stop) for start, stop in pairwise([None, *cuts, None])]


@function()
def split(ary: ArrayLike, indices_or_sections: int | Sequence[Size], axis: int = 0) -> list[Tensor]:
    source, d = along(ary, axis)
    if isinstance(indices_or_sections, int) and indices_or_sections > 0:
        require(source.shape[d] % indices_or_sections == 0, "array split does not result in an equal division")
    return array_split(source, indices_or_sections, d)


@function()
def tile(A: ArrayLike, reps: Shape) -> Tensor:
    source = _at_least(A, len(listed(reps)))
    times = [1] * (source.rank - len(listed(reps))) + listed(reps)
    shape = [size * count for size, count in zip(source.shape, times)]
    return compute(
        shape, source.dtype, lambda index: source.at([i % maximum(n, 1) for i, n in zip(index, source.shape)])
    )


@function(method=True)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    source, d = along(a, axis)
    if not isinstance(repeats, int | Expr):
        is_float_array = isinstance(repeats, Tensor) and repeats.rank and repeats.dtype.is_floating_point
        require(not is_float_array, "repeats must be integers", "TypeError")
        return call("repeat_interleave", source, array(repeats).long(), d)
    shape = replaced(source.shape, {d: source.shape[d] * repeats})
    return compute(shape, source.dtype, lambda i: source.at(replaced(i, {d: i[d] // maximum(repeats, 1)})))


@function()
def roll(a: ArrayLike, shift: Shape, axis: int | Sequence[int] | None = None) -> Tensor:
    source = array(a)
    if axis is None:
        return reshape(roll(ravel(source), shift, 0), source.shape)
    shifts, axes = listed(shift), listed(axis)
    count = max(len(shifts), len(axes))
    require({len(shifts), len(axes)} <= {1, count}, "shift and axis cannot be broadcast to a single shape")
    moved: list[Size] = [0] * source.rank
    for k in range(count):
        moved[wrap_axis(axes[k % len(axes)], source.rank)] += shifts[k % len(shifts)]
    return call("roll", source, moved, list(range(source.rank))) if source.rank else source.clone()


def _padding_origin(mode: str, position: Size, size: Size) -> Size:
    if mode == "edge":
        return minimum(maximum(position, 0), size - 1)
    if mode == "wrap":
        return position % maximum(size, 1)
    # Position `size + k` mirrors `size - 2 - k`, or `size - 1 - k` where the edge is repeated.
    period, mirror = (2 * size - 2, 2 * size - 2) if mode == "reflect" else (2 * size, 2 * size - 1)
    place = position % maximum(period, 1)
    return select(place < size, place, mirror - place)


@function()
def pad(
    array_: ArrayLike,
    /,
    pad_width: Size | Sequence[Size | Sequence[Size]],
    mode: str = "constant",
    *,
    constant_values: Number = 0,
) -> Tensor:
    source, given = array(array_), pad_width if isinstance(pad_width, Sequence) else [pad_width]
    numbers = [row for row in given if not isinstance(row, Sequence)]
    rows = [numbers] if len(numbers) == len(given) else [listed(row) for row in given]
    require(len(rows) in (1, source.rank) and all(len(row) in (1, 2) for row in rows), "pad_width does not fit")
    widths = [(row[0], row[-1]) for row in (rows if len(rows) > 1 else rows * source.rank)]
    for before, after in widths:
        require((before >= 0) & (after >= 0), "index can't contain negative values")
    shape = [before + size + after for size, (before, after) in zip(source.shape, widths)]
    if mode == "constant":
        require(not source.dtype.is_integer or constant_values == constant_values, "cannot convert NaN to integer")
        result = inner = compute(shape, source.dtype, lambda _: constant_values)
        for d, (before, _) in enumerate(widths):
            inner = views.take_range(inner, d, before, source.shape[d])
        copy(inner, source)
        return result
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise Unsupported(f"numpy.pad with mode '{mode}' is not supported")
    for size, wanted in zip(source.shape, shape):
        require((size > 0) | (wanted == 0), "can't extend empty axis using modes other than 'constant' or 'empty'")

    def origin(index: Index) -> Index:
        return [_padding_origin(mode, i - before, size) for i, (before, _), size in zip(index, widths, source.shape)]

    return compute(shape, source.dtype, lambda index: source.at(origin(index)))


@function()
def meshgrid(*xi: ArrayLike, indexing: str = "xy") -> tuple[Tensor, ...]:
    require(indexing in ("xy", "ij"), "Valid values for `indexing` are 'xy' and 'ij'.")
    vectors, axes = [ravel(vector) for vector in xi], list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    shape = [vectors[axis].shape[0] for axis in axes]

    def grid(vector: Tensor, axis: int) -> Tensor:
        return compute(shape, vector.dtype, lambda index: vector.at([index[axis]]))

    return tuple(map(grid, vectors, axes))
