"""`x[...]` by NumPy's rules, and the functions that pick elements by position."""

from __future__ import annotations

import typing

from tensorscript.dialects.dtypes import BOOL, INT64
from tensorscript.dialects.formula import Size, as_size, maximum, minimum, same, select
from tensorscript.dialects.operators.core import (
    Argument,
    Raise,
    Tensor,
    Value,
    broadcast_to,
    call,
    call_for_tuple,
    compute,
    is_runtime_list,
    likely,
    require,
)
from tensorscript.dialects.operators.core.arguments import Mismatch, convert
from tensorscript.dialects.operators.numpy.definition import READ_ONLY, function, require_writable, scalar_or_array
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, array, element, is_number, own_dtype
from tensorscript.dialects.operators.numpy.shapes import along, backwards, reshape
from tensorscript.dialects.operators.torch import indexing


def _as_index(part: Argument) -> Argument:
    if isinstance(part, list | tuple) or is_runtime_list(part):
        part = array(typing.cast(ArrayLike, part))
        part = array(part, INT64) if same(part.count, 0) else part
    if isinstance(part, Tensor) and part.dtype is not BOOL:
        require(part.dtype.is_integer, "arrays used as indices must be of integer (or boolean) type", "IndexError")
        return array(part, INT64)
    return array(part) if is_number(part) and own_dtype(part) is BOOL else part


def _is_array(part: Argument) -> bool:
    return isinstance(part, Tensor) and (part.rank > 0 or part.dtype is BOOL)


def _is_position(part: Argument) -> bool:
    return not _is_array(part) and (isinstance(part, Tensor) or (is_number(part) and own_dtype(part) is INT64))


def _bounds(part: slice) -> list[Size | None]:
    try:
        return [convert(number, Size | None) for number in (part.start, part.stop, part.step)]
    except Mismatch:
        raise Raise("TypeError", "slice indices must be integers or None") from None


def _is_separated_by_ellipsis(parts: list[Argument]) -> bool:
    places = [place for place, part in enumerate(parts) if _is_array(part)]
    return any(part is ... for part in parts[places[0] : places[-1]])


def _for_torch(source: Tensor, key: Argument) -> tuple[Tensor, tuple[Argument, ...]]:
    """An array and a key that select the same by torch's rules."""
    parts = [_as_index(part) for part in (key if isinstance(key, tuple) else [key])]
    require(sum(part is ... for part in parts) < 2, "an index can only have a single ellipsis", "IndexError")
    skipped = source.rank - sum(map(indexing.consumed_dimensions, parts))
    require(skipped >= 0, f"too many indices for array: array is {source.rank}-dimensional", "IndexError")
    is_advanced, axis = any(map(_is_array, parts)), 0
    for place, part in enumerate(parts):
        if isinstance(part, slice):
            start, stop, step = _bounds(part)
            require(step is None or step != 0, "slice step cannot be zero")
            if step is not None and not likely(step > 0):
                source, parts[place] = backwards(source, axis, start, stop, int(step)), slice(None)
        elif is_advanced and isinstance(part, Value) and _is_position(part):
            # Beside an array a single position is one too, which decides where the new dimensions go.
            parts[place] = reshape(part, 1)
        axis += skipped if part is ... else indexing.consumed_dimensions(part)
    if is_advanced and not skipped and _is_separated_by_ellipsis(parts):
        # Even one that stands for no axis separates the arrays, and that sends their dimensions to the front.
        return source.unsqueeze(0), (array([0]), *parts)
    return source, tuple(parts)


@function("operator.getitem")
def getitem(a: Tensor, key: Argument) -> Tensor:
    source, parts = _for_torch(a, key)
    result = indexing.getitem(source, parts)
    if result.rank == 0 and not any(part is ... for part in parts):
        return scalar_or_array(result.clone())
    given = key if isinstance(key, tuple) else [key]
    has_array = any(
        isinstance(part, Tensor) and part.flavor in ("numpy", READ_ONLY) and not part.rank for part in given
    )
    return result.clone().with_flavor("numpy") if has_array or a.flavor == "numpy_scalar" else result


@function("operator.setitem")
def setitem(a: Tensor, key: Argument, value: ArrayLike) -> None:
    require(a.flavor != "numpy_scalar", "a NumPy scalar does not support item assignment", "TypeError")
    require_writable(a)
    source, parts = _for_torch(a, key)
    stored = element(value, a.dtype) if is_number(value) else array(value, a.dtype)
    indexing.put(indexing.subscript(source, parts), stored)


@function("tensor.fill")
def fill(a: Tensor, value: Value) -> None:
    require(not isinstance(value, Tensor) or not value.rank, "setting an array element with a sequence.")
    setitem(a, ..., value)


@function(method=True)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Tensor:
    source, d = along(a, axis)
    positions = array(indices)
    require(not positions.dtype.is_floating_point or same(positions.count, 0), "indices must be ints", "TypeError")
    return scalar_or_array(indexing.getitem(source, (*[slice(None)] * d, array(positions, INT64))).clone())


@function()
def take_along_axis(arr: Tensor, indices: Tensor, axis: int | None = -1) -> Tensor:
    source, d = along(arr, axis)
    require(indices.dtype.is_integer, "`indices` must be an integer array", "IndexError")
    require(indices.rank == source.rank, "`indices` and `arr` must have the same number of dimensions")

    def every(dim: int) -> Tensor:
        return reshape(call("arange", source.shape[dim]), [source.shape[dim], *[1] * (source.rank - dim - 1)])

    return getitem(source, tuple(indices if dim == d else every(dim) for dim in range(source.rank)))


@function()
def flatnonzero(a: ArrayLike) -> Tensor:
    return call_for_tuple("nonzero", along(a, None)[0], as_tuple=True)[0]


@function()
def argwhere(a: ArrayLike) -> Tensor:
    return call("nonzero", array(a))


def _triangle(name: str, sign: int) -> None:
    @function(name)
    def body(m: ArrayLike, k: Size = 0) -> Tensor:
        source = array(m)
        require(source.rank > 0, f"{name} needs an array with dimensions", "TypeError")
        source = broadcast_to(source, source.shape * 2) if source.rank == 1 else source
        return compute(source.shape, source.dtype, lambda i: source.at(i, sign * (i[-1] - i[-2] - k) >= 0))


def diagonal_of(matrix: Tensor, k: Size) -> Tensor:
    row, column = maximum(-k, 0), maximum(k, 0)
    length = as_size(maximum(minimum(matrix.shape[0] - row, matrix.shape[1] - column), 0))
    offset = select(length > 0, row * matrix.strides[0] + column * matrix.strides[1], 0)
    return matrix.remap([length], [sum(matrix.strides)], lambda i: (i[0] + row, i[0] + column), offset)


@function()
def diag(v: ArrayLike, k: int = 0) -> Tensor:
    source = array(v)
    require(source.rank in (1, 2), "Input must be 1- or 2-d.")
    if source.rank == 2:
        return diagonal_of(source, k).with_flavor(READ_ONLY)
    side = source.shape[0] + abs(k)
    return compute([side, side], source.dtype, lambda i: source.at([i[0] + min(k, 0)], i[1] - i[0] == k))


_triangle("triu", 1)
_triangle("tril", -1)
