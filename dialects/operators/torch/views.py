"""Operators that give another view of the same elements."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from tensorscript.dialects.dtypes import INDEX, INT64, DType
from tensorscript.dialects.formula import (
    Expr,
    Size,
    all_of,
    any_of,
    as_size,
    cast,
    linear_index,
    maximum,
    minimum,
    plain,
    product,
    same,
    unravel,
)
from tensorscript.dialects.formula import select as if_else
from tensorscript.dialects.operators.core import (
    Index,
    InPlace,
    Number,
    Result,
    RuntimeList,
    Tensor,
    Unsupported,
    broadcast_to,
    copy_unless,
    empty,
    item,
    likely,
    operator,
    replaced,
    require,
    show,
    stage,
    wrap_dim,
    wrap_dims,
    write,
)
from tensorscript.dialects.operators.core.arguments import convert
from tensorscript.dialects.operators.core.layout import dense_strides, has_order

T = TypeVar("T", int, Size, Tensor)


def unpacked(values: Sequence[T | Sequence[T]]) -> list[T]:
    """Sizes or dimensions that are given one by one, or as one sequence."""
    is_packed = len(values) == 1 and isinstance(values[0], list)
    return list(typing.cast("Sequence[T]", values[0] if is_packed else values))


@operator()
def permute(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    given = unpacked(order) if dims is None else dims
    require(len(given) == input.rank, f"permute(): got {len(given)} dims for a tensor of {input.rank} dimensions")
    chosen = wrap_dims(given, input.rank)
    inverse = sorted(range(input.rank), key=chosen.__getitem__)
    shape, strides = [input.shape[d] for d in chosen], [input.strides[d] for d in chosen]
    return input.remap(shape, strides, lambda index: [index[d] for d in inverse])


@operator("transpose", "swapdims", in_place=InPlace.SHAPE)
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = wrap_dim(dim0, input.rank), wrap_dim(dim1, input.rank)
    return permute(input, replaced(range(input.rank), {a: b, b: a}))


@operator(in_place=InPlace.SHAPE)
def t(input: Tensor) -> Tensor:
    require(input.rank <= 2, f"t() expects a tensor with <= 2 dimensions, but self is {input.rank}D")
    return transpose(input, 0, -1)


@operator("movedim", "moveaxis")
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    sources, destinations = wrap_dims(source, input.rank), wrap_dims(destination, input.rank)
    require(len(sources) == len(destinations), "movedim: source and destination need the same number of dims")
    moved = dict(zip(destinations, sources))
    rest = iter(d for d in range(input.rank) if d not in sources)
    return permute(input, [moved[d] if d in moved else next(rest) for d in range(input.rank)])


@operator(in_place=InPlace.SHAPE)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    d = wrap_dim(dim, input.rank + 1)
    stride = input.shape[d] * input.strides[d] if d < input.rank else 1
    shape, strides = (*input.shape[:d], 1, *input.shape[d:]), (*input.strides[:d], stride, *input.strides[d:])
    return input.remap(shape, strides, lambda index: (*index[:d], *index[d + 1 :]))


@operator(in_place=InPlace.SHAPE)
def squeeze(input: Tensor, *dims: int, dim: int | Sequence[int] | None = None) -> Tensor:
    result = input.alias()
    for d in sorted(wrap_dims(dims or dim, input.rank), reverse=True):
        if not likely(input.shape[d] != 1):
            result = take_position(result, d, 0)
    return result


@operator("squeeze", in_place=InPlace.SHAPE)
def squeeze_several(input: Tensor, dim: Sequence[int]) -> Tensor:
    return squeeze(input, dim=dim)


@operator("alias")
def alias_(input: Tensor) -> Tensor:
    return input.alias()


def take_position(input: Tensor, dim: int, position: Size) -> Tensor:
    """`select`, for a position that is known to be in bounds."""
    shape, strides = ((*part[:dim], *part[dim + 1 :]) for part in (input.shape, input.strides))
    offset = position * input.strides[dim]
    return input.remap(shape, strides, lambda index: (*index[:dim], position, *index[dim:]), offset)


def take_range(input: Tensor, dim: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """`length` positions from `start`, which are known to be in bounds."""
    return input.remap(
        replaced(input.shape, {dim: length}),
        replaced(input.strides, {dim: input.strides[dim] * step}),
        lambda index: replaced(index, {dim: start + index[dim] * step}),
        start * input.strides[dim],
    )


def wrap_position(position: Size, size: Size) -> Size:
    """A position counted from the front."""
    return plain(if_else(position < 0, position + size, position))


@operator()
def select(input: Tensor, dim: int, index: Size) -> Tensor:
    require(input.rank > 0, "invalid index of a 0-dim tensor", "IndexError")
    d = wrap_dim(dim, input.rank)
    size = input.shape[d]
    message = f"index {index} is out of bounds for dimension {d} with size {size}"
    require((-size <= index) & (index < size), message, "IndexError")
    return take_position(input, d, wrap_position(index, size))


@operator("slice")
def slice_(input: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1) -> Tensor:
    require(input.rank > 0, "slice() cannot be applied to a 0-dim tensor.", "IndexError")
    require(step > 0, "step must be greater than zero", "ValueError")
    d = wrap_dim(dim, input.rank)
    size = input.shape[d]

    def bound(position: Size) -> Size:
        return plain(minimum(maximum(wrap_position(position, size), 0), size))

    first = 0 if start is None else bound(start)
    span = as_size(maximum((size if end is None else bound(end)) - first, 0))
    if start is not None and end is not None and isinstance(most := plain(end - start), int) and most >= 0:
        # This changes no value, but tells the schedules that `x[t : t + 1]` is short.
        span = plain(minimum(span, most))
    return take_range(input, d, first, (span + step - 1) // step, step)


@operator()
def narrow(input: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    require(input.rank > 0, "narrow() cannot be applied to a 0-dim tensor.")
    d = wrap_dim(dim, input.rank)
    size = input.shape[d]
    require(length >= 0, "narrow(): length must be non-negative.")
    require((-size <= start) & (start <= size), f"start {start} is out of range for size {size}", "IndexError")
    first = wrap_position(start, size)
    require(first + length <= size, f"start ({start}) + length ({length}) exceeds dimension size ({size}).")
    return take_range(input, d, first, length)


@operator("expand", "broadcast_to")
def expand(
    input: Tensor, *sizes: Size | Sequence[Size], size: Sequence[Size] | None = None, implicit: bool = False
) -> Tensor:
    given = unpacked(sizes) if size is None else list(size)
    added = len(given) - input.rank
    require(added >= 0, f"expand: {len(given)} sizes are too few for a tensor of {input.rank} dimensions")
    shape = [input.shape[d - added] if d >= added and not likely(n != -1) else n for d, n in enumerate(given)]
    for wanted in shape:
        require(wanted >= 0, f"expand: the size {wanted} is not allowed")
    return broadcast_to(input, [as_size(n) for n in shape]).alias()


@operator()
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return broadcast_to(input, other.shape).alias()


def _resolve_shape(input: Tensor, given: Sequence[Size]) -> list[Size]:
    message = f"shape '{show(given)}' is invalid for input of size {input.count}"
    free = [d for d, size in enumerate(given) if not likely(size != -1)]
    require(len(free) < 2, "only one dimension can be inferred")
    for d, size in enumerate(given):
        require(d in free or size >= 0, message)
    shape = [1 if d in free else as_size(size) for d, size in enumerate(given)]
    if free:
        rest = product(shape)
        require(rest != 0, f"cannot reshape into {show(given)}: the size of -1 could be any value")
        shape[free[0]] = as_size(input.count // rest)
    require(product(shape) == input.count, message)
    return shape


def _matching_runs(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[range, range]]:
    """Cut both shapes wherever the sizes so far provably have one product."""
    runs, old_start, new_start = [], 0, 0
    for old_end in range(1, len(old)):
        size = product(old[old_start:old_end])
        ends = (end for end in range(new_start, len(new) + 1) if same(product(new[new_start:end]), size))
        if (new_end := next(ends, None)) is not None:
            runs.append((range(old_start, old_end), range(new_start, new_end)))
            old_start, new_start = old_end, new_end
    return [*runs, (range(old_start, len(old)), range(new_start, len(new)))]


def _strides_of_run(old: Sequence[Size], strides: Sequence[Size], new: Sequence[Size]) -> tuple[Number, list[Size]]:
    """Whether there are strides for the sizes `new`, whichever sizes turn out to be 1 or equal, and those strides."""
    new_steps = [product(new[d + 1 :]) for d in range(len(new))]
    found, conditions = list(new_steps), []
    step: Size = 1
    following: Size = 0
    for size, stride in zip(reversed(old), reversed(strides)):
        # A jump in memory must fall between two of the new dimensions.
        conditions.append(any_of([size == 1, step == 1, stride == following, *(step == n for n in new_steps)]))
        found = [if_else(n >= step, n * stride // maximum(step, 1), inner) for n, inner in zip(new_steps, found)]
        step, following = step * size, if_else(size == 1, following, size * stride)
    return all_of(conditions), found


def _reshaped(input: Tensor, shape: Sequence[Size], holds: Callable[[Number], bool]) -> tuple[Number, Tensor]:
    """Whether strides can describe the elements in that shape, and the view that they then give.

    `holds` tests the usual case for strides that only the run will tell.
    """
    if same(input.count, 0):
        return True, input.remap(shape, dense_strides(shape), lambda _: [0] * input.rank)
    runs = _matching_runs(input.shape, shape)
    strides: list[Size] = []
    conditions: list[Number] = []
    for old, new in runs:
        spanned = [d for d in old if not same(input.shape[d], 1)]
        for outer, inner in pairwise(spanned):
            stride, wanted = input.strides[outer], input.shape[inner] * input.strides[inner]
            conditions.append(same(stride, wanted) if input.has_known_strides else stride == wanted)
        unit = input.strides[spanned[-1]] if spanned else 1
        strides += [stride * unit for stride in dense_strides([shape[d] for d in new])]
    is_view: Number = True
    if not holds(all_of(conditions)):
        parts = [
            _strides_of_run(input.shape[a.start : a.stop], input.strides[a.start : a.stop], shape[b.start : b.stop])
            for a, b in runs
        ]
        # Only a stride that is known to be negative is kept from leaving compiled code.
        is_view = not input.is_reversed and all_of(fits for fits, _ in parts)
        strides = [stride for _, found in parts for stride in found]

    def locate(index: Index) -> Index:
        position: list[Size] = []
        for old, new in runs:
            offset = linear_index([index[d] for d in new], dense_strides([shape[d] for d in new]))
            position += unravel(offset, [input.shape[d] for d in old])
        return position

    is_contiguous = has_order(input.shape, input.strides, range(input.rank))
    return is_view, input.remap(shape, dense_strides(shape) if is_contiguous else strides, locate)


@operator()
def view(input: Tensor, *sizes: Size | Sequence[Size], size: Sequence[Size] | None = None) -> Tensor:
    is_view, result = _reshaped(input, _resolve_shape(input, unpacked(sizes) if size is None else size), likely)
    message = "view size is not compatible with input tensor's size and stride. Use .reshape(...)"
    require(any_of([is_view, input.count == 0]), message)
    return result


@operator()
def reshape(input: Tensor, *sizes: Size | Sequence[Size], shape: Sequence[Size] | None = None) -> Tensor:
    resolved = _resolve_shape(input, unpacked(sizes) if shape is None else shape)
    is_view, result = _reshaped(input, resolved, bool)
    copied = copy_unless(is_view, input)
    return result if copied is None else _reshaped(copied, resolved, bool)[1]


@operator()
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, size=other.shape)


@operator()
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, shape=other.shape)


@operator()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, last = wrap_dim(start_dim, input.rank), wrap_dim(end_dim, input.rank)
    require(first <= last, "flatten() has invalid args: start_dim cannot come after end_dim")
    if first == last and input.rank:
        return input
    return reshape(
        input, shape=[*input.shape[:first], product(input.shape[first : last + 1]), *input.shape[last + 1 :]]
    )


@operator()
def unflatten(input: Tensor, dim: int, sizes: Sequence[Size]) -> Tensor:
    d = wrap_dim(dim, input.rank)
    require(len(sizes) > 0 and input.rank > 0, "unflatten: sizes must be non-empty")
    row = input.remap([input.shape[d]], [1], lambda index: index)
    return view(input, size=[*input.shape[:d], *_resolve_shape(row, sizes), *input.shape[d + 1 :]])


@operator()
def unbind(input: Tensor, dim: int = 0) -> Result:
    require(input.rank > 0, "Dimension specified as 0 but tensor has no dimensions", "IndexError")
    d = wrap_dim(dim, input.rank)
    return stage().collect(input.shape[d], lambda position: take_position(input, d, position))


def _split_by_list(input: Tensor, sizes: RuntimeList, dim: int) -> Result:
    total = input.shape[dim]
    message = f"split_with_sizes expects sizes that are not negative and sum exactly to {total}"
    starts = empty([sizes.length], INT64)

    def size_at(position: Size) -> Size:
        size: Size = convert(sizes.item(position), Size)
        return size

    def store_start(position: Size, start: Size) -> tuple[Size]:
        size = size_at(position)
        require((size >= 0) & (size <= total - start), message)
        write(starts, [], lambda _: start, lambda _: [position])
        return (start + size,)

    def part(position: Size) -> Tensor:
        size = as_size(size_at(position))
        return take_range(input, dim, as_size(cast(item(starts.at([position])), INDEX)), size)

    (end,) = stage().repeat(sizes.length, store_start, 0)
    require(end == total, message)
    return stage().collect(sizes.length, part)


@operator("split_with_sizes")
def split_with_sizes(input: Tensor, split_sizes: Sequence[Size] | RuntimeList, dim: int = 0) -> Result:
    require(input.rank > 0, "split expects at least a 1-dimensional tensor")
    d = wrap_dim(dim, input.rank)
    if not isinstance(split_sizes, Sequence):
        return _split_by_list(input, split_sizes, d)
    message = f"split_with_sizes expects sizes that sum exactly to {input.shape[d]}, but got {show(split_sizes)}"
    parts = []
    start: Size = 0
    for size in split_sizes:
        require(size >= 0, message)
        parts.append(take_range(input, d, start, size))
        start = start + size
    require(start == input.shape[d], message)
    return tuple(parts)


@operator("split", "unsafe_split")
def split(tensor: Tensor, split_size_or_sections: Size | Sequence[Size] | RuntimeList, dim: int = 0) -> Result:
    if not isinstance(split_size_or_sections, int | Expr):
        return split_with_sizes(tensor, split_size_or_sections, dim)
    require(tensor.rank > 0, "split expects at least a 1-dimensional tensor")
    d, step = wrap_dim(dim, tensor.rank), split_size_or_sections
    size = tensor.shape[d]
    require((step > 0) | ((step == 0) & (size == 0)), f"split expects split_size to be positive, but got {step}")
    count = plain(maximum((size + step - 1) // maximum(step, 1), 1))
    return stage().collect(count, lambda i: take_range(tensor, d, i * step, minimum(step, size - i * step)))


@operator("tensor.split")
def split_method(input: Tensor, split_size: Size | Sequence[Size] | RuntimeList, dim: int = 0) -> Result:
    return split(input, split_size, dim)


@operator("chunk", "unsafe_chunk")
def chunk(input: Tensor, chunks: int, dim: int = 0) -> Result:
    require(input.rank > 0, "chunk expects at least a 1-dimensional tensor")
    require(chunks > 0, f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    d = wrap_dim(dim, input.rank)
    size = input.shape[d]
    step = as_size((size + chunks - 1) // chunks)
    if not likely((step * (chunks - 1) < size) | (size == 0)):
        return split(input, step, d)
    lengths = [step] * (chunks - 1) + [size - step * (chunks - 1)]
    return tuple(take_range(input, d, i * step, length) for i, length in enumerate(lengths))


@operator(in_place=InPlace.SHAPE)
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(input, axis0, axis1)


@operator("view")
def view_as_dtype(input: Tensor, dtype: DType) -> Tensor:
    if dtype is not input.dtype:
        raise Unsupported(f"a tensor of {input.dtype} cannot be viewed as one of {dtype}")
    return input.alias()
