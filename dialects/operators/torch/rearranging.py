"""Copies that move or repeat elements, and views that windows and strides describe."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import BOOL, INDEX, INT32, INT64
from tensorscript.dialects.formula import (
    Expr,
    Size,
    all_of,
    as_size,
    cast,
    linear_index,
    maximum,
    minimum,
    plain,
    product,
    same,
    select,
)
from tensorscript.dialects.operators.core import (
    Argument,
    Index,
    Number,
    Tensor,
    Unsupported,
    broadcast_shapes,
    broadcast_to,
    call,
    compute,
    empty,
    forward,
    item,
    likely,
    operator,
    replaced,
    require,
    show,
    signatures_of,
    wrap_dim,
    wrap_dims,
)
from tensorscript.dialects.operators.torch.conversion import order_like
from tensorscript.dialects.operators.torch.convolution import image_order
from tensorscript.dialects.operators.torch.indexing import require_in_range
from tensorscript.dialects.operators.torch.properties import torch_size
from tensorscript.dialects.operators.torch.views import take_range, unpacked
from tensorscript.dialects.terms import Record


@operator()
def flip(input: Tensor, *given: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    chosen = wrap_dims(unpacked(given) if dims is None else dims, input.rank)

    def element(index: Index) -> Expr:
        return input.at(replaced(index, {d: input.shape[d] - 1 - index[d] for d in chosen}))

    return compute(input.shape, input.dtype, element, order_like(input))


@operator()
def fliplr(input: Tensor) -> Tensor:
    require(input.rank >= 2, "Input must be >= 2-d.")
    return flip(input, 1)


@operator()
def flipud(input: Tensor) -> Tensor:
    require(input.rank >= 1, "Input must be >= 1-d.")
    return flip(input, 0)


@operator()
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    require(len(dims) == 2 and input.rank >= 2, "rot90 expects two dims of a tensor that has at least two")
    first, second = wrap_dims(dims, input.rank)
    if k % 4 == 0:
        return compute(input.shape, input.dtype, input.at)
    flipped = flip(input, dims=[[second], [first, second], [first]][k % 4 - 1])
    return flipped.transpose(first, second) if k % 2 else flipped


@operator()
def roll(input: Tensor, shifts: Size | Sequence[Size], dims: int | Sequence[int] | None = None) -> Tensor:
    amounts = shifts if isinstance(shifts, Sequence) else [shifts]
    axes = [dims] if isinstance(dims, int) else list(dims or [])
    is_valid = len(amounts) == max(len(axes), 1) and all(-input.rank <= dim < input.rank for dim in axes)
    if same(input.count, 0) or (not is_valid and input.count == 0):
        return input.clone()
    if not axes:
        return roll(input.reshape(input.count), amounts, 0).view(input.shape)
    require(len(amounts) == len(axes), f"shifts and dimensions must align. shifts: {len(amounts)}, dims:{len(axes)}")
    require(input.rank > 0, "Dimension specified but tensor has no dimensions", "IndexError")

    def element(index: Index) -> Expr:
        position = list(index)
        for amount, dim in zip(amounts, axes):
            d = wrap_dim(dim, input.rank)
            size, shift = input.shape[d], amount % maximum(input.shape[d], 1)
            position[d] = select(position[d] < shift, position[d] + size, position[d]) - shift
        return input.at(position)

    # Eager joins two slices, and one that is empty makes the result contiguous.
    stays = any(same(n % maximum(input.shape[wrap_dim(d, input.rank)], 1), 0) for n, d in zip(amounts, axes))
    return compute(input.shape, input.dtype, element, None if stays else image_order(input))


def _spectrum_shift(name: str, direction: int) -> None:
    @operator(name)
    def body(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
        dims = wrap_dims(dim, input.rank)
        return roll(input, [direction * (input.shape[d] // 2) for d in dims], dims)


@operator("tensor.repeat")
def repeat(input: Tensor, *given: Size | Sequence[Size], repeats: Sequence[Size] | None = None) -> Tensor:
    counts = unpacked(given) if repeats is None else repeats
    added = len(counts) - input.rank
    require(added >= 0, "Number of dimensions of repeat dims can not be smaller than number of dimensions of tensor")
    require(all_of(count >= 0 for count in counts), "Trying to create tensor with negative dimension")

    def element(index: Index) -> Expr:
        parts = zip(index[added:], counts[added:], input.shape)
        return input.at([i if same(count, 1) else i % maximum(size, 1) for i, count, size in parts])

    return compute([count * size for count, size in zip(counts, (1,) * added + input.shape)], input.dtype, element)


@operator()
def tile(input: Tensor, *given: Size | Sequence[Size], dims: Sequence[Size] | None = None) -> Tensor:
    counts = unpacked(given) if dims is None else dims
    return repeat(input, repeats=[*[1] * (input.rank - len(counts)), *counts])


@operator("repeat_interleave")
def repeated_positions(repeats: Tensor, *, output_size: Size | None = None) -> Tensor:
    require(repeats.rank == 1 and repeats.dtype in (INT32, INT64), "repeats must be a vector of int32 or int64")
    require_in_range(repeats, 1 << 40, "RuntimeError")
    count = as_size(cast(item(repeats.sum().at([])), INDEX))
    require(output_size is None or output_size == count, "allocated size does not match required size")
    return call("searchsorted", repeats.cumsum(0), call("arange", count), right=True).to(repeats.dtype)


@operator()
def repeat_interleave(
    input: Tensor, repeats: Tensor | Size, dim: int | None = None, *, output_size: Size | None = None
) -> Tensor:
    source = input.reshape(input.count) if dim is None else input
    require(source.rank > 0, "Dimension specified but tensor has no dimensions", "IndexError")
    d = wrap_dim(dim or 0, source.rank)
    if isinstance(repeats, Tensor):
        return source.index_select(d, repeated_positions(repeats.expand(source.shape[d]), output_size=output_size))
    require(repeats >= 0, "Repeats must be non-negative")
    shape = replaced(source.shape, {d: source.shape[d] * repeats})
    require(output_size is None or output_size == shape[d], "allocated size does not match required size")
    return compute(shape, input.dtype, lambda i: source.at(replaced(i, {d: i[d] // maximum(repeats, 1)})))


@operator()
def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    axes = unpacked(tensors)
    require(indexing in (None, "ij", "xy"), f'torch.meshgrid: indexing must be "xy" or "ij", but received: {indexing}')
    require(len(axes) > 0 and all(axis.rank < 2 for axis in axes), "torch.meshgrid: Expected 0D or 1D tensors")
    require(len({axis.dtype for axis in axes}) == 1, "meshgrid expects all tensors to have the same dtype")
    places = replaced(range(len(axes)), {0: 1, 1: 0} if indexing == "xy" and len(axes) > 1 else {})
    shape = [axes[place].count for place in places]
    return tuple(
        axis.view(replaced([1] * len(axes), {place: axis.count})).expand(shape) for axis, place in zip(axes, places)
    )


@operator()
def cartesian_prod(*tensors: Tensor) -> Tensor:
    require(all(tensor.rank == 1 for tensor in tensors), "Expect a 1D vector")
    return tensors[0] if len(tensors) == 1 else call("stack", [grid.flatten() for grid in meshgrid(*tensors)], 1)


@operator()
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    require(input.rank == 1 and r >= 0, "combinations expects a 1D vector and a non-negative number")
    if r == 0:
        return empty([0], input.dtype)
    gap = int(not with_replacement)
    rising = compute(input.shape * r, BOOL, lambda i: all_of(a + gap <= b for a, b in itertools.pairwise(i)))
    return input[rising.nonzero()]


@operator("tensor.unfold")
def unfold(input: Tensor, dimension: int, size: Size, step: Size) -> Tensor:
    d = wrap_dim(dimension, input.rank)
    length = input.shape[d] if input.rank else 1
    require((size >= 0) & (size <= length), f"maximum size for tensor at dimension {d} is {length} but size is {size}")
    require(step > 0, f"step is {step} but must be > 0")
    if not input.rank:
        return input.remap([size], [1], lambda _: [])
    shape = [*replaced(input.shape, {d: (length - size) // step + 1}), size]
    strides = [*replaced(input.strides, {d: input.strides[d] * step}), input.strides[d]]
    return input.remap(shape, strides, lambda index: replaced(index[:-1], {d: index[d] * step + index[-1]}))


@operator()
def as_strided(
    input: Tensor, size: Sequence[Size], stride: Sequence[Size], storage_offset: Size | None = None
) -> Tensor:
    require(len(size) == len(stride), "mismatch in length of strides and shape")
    require(
        all_of(n >= 0 for n in (*size, *stride, 0 if storage_offset is None else storage_offset)),
        "as_strided: negative sizes or strides",
    )
    whole = input.root or input
    is_own = isinstance(whole.base.owner, aten.NewTensorOp)
    if whole.order is None or (storage_offset is not None and not is_own):
        raise Unsupported("as_strided needs a dense tensor, and with a storage_offset one that compiled code made")
    start = input.offset if storage_offset is None else storage_offset
    fits = (start + linear_index([n - 1 for n in size], stride) < whole.count) | (product(size) == 0)
    if not is_own and not likely(fits):
        raise Unsupported("as_strided cannot reach storage that lies outside its tensor")
    require(fits, f"sizes {show(size)} and strides {show(stride)} are out of bounds for the storage")
    flat = whole.permute(whole.order).view(whole.count).with_flavor(input.flavor)
    return flat.remap(size, stride, lambda index: [start + linear_index(index, stride)], start)


@operator()
def tensor_split(
    input: Tensor,
    tensor_indices_or_sections: Tensor | int | Sequence[Size] | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[Size] | None = None,
) -> tuple[Tensor, ...]:
    require(input.rank > 0, "tensor_split expected at least a 1-dimensional tensor")
    d = wrap_dim(dim, input.rank)
    cuts: Tensor | int | Sequence[Number] = next(
        (given for given in (tensor_indices_or_sections, sections, indices) if given is not None), 0
    )
    if isinstance(cuts, Tensor):
        require(cuts.dtype is INT64 and cuts.rank < 2, "tensor_split expected a 0-d or 1-d tensor of dtype long")
        cuts = [item(cuts.at([i])) for i in range(cuts.shape[0])] if cuts.rank else int(item(cuts.at([])))
    if isinstance(cuts, int):
        require(cuts > 0, f"number of sections must be larger than 0, got {cuts}")
        length, longer = input.shape[d] // cuts, input.shape[d] % cuts
        starts = [plain(i * length + minimum(i, longer)) for i in range(cuts + 1)]
        return tuple(take_range(input, d, start, end - start) for start, end in itertools.pairwise(starts))
    return tuple(call("slice", input, d, start, end) for start, end in itertools.pairwise([0, *cuts, None]))


def _even_split(name: str, least_rank: int, dim: int) -> None:
    @operator(name)
    def body(input: Tensor, indices_or_sections: int | Sequence[Size]) -> Tensor | tuple[Tensor, ...]:
        require(input.rank >= least_rank, f"torch.{name} requires a tensor with at least {least_rank} dimensions")
        d, cuts = min(dim, input.rank - 1), indices_or_sections
        if isinstance(cuts, int):
            require(cuts > 0 and input.shape[d] % cuts == 0, f"torch.{name}: the size is not divisible by {cuts}")
        return tensor_split(input, cuts, d)


def _padded_rank(tensor: Tensor, rank: int) -> Tensor:
    for dim in (0, 0, -1)[tensor.rank : rank]:
        tensor = tensor.unsqueeze(dim)
    return tensor


def _at_least(rank: int) -> None:
    @operator(f"atleast_{rank}d")
    def body(*tensors: Tensor | Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
        padded = tuple(_padded_rank(tensor, rank) for tensor in unpacked(tensors))
        return padded[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else padded


def _stacking(*names: str, rank: int, dim: int) -> None:
    @operator(*names)
    def body(tensors: Sequence[Tensor]) -> Tensor:
        require(len(tensors) > 0, f"{names[0]} expects a non-empty TensorList")
        padded = [_padded_rank(tensor, rank) for tensor in tensors]
        return call("cat", padded, min(dim, padded[0].rank - 1))


@operator()
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return call("hstack", [tensor.reshape(tensor.count, 1) if tensor.rank < 2 else tensor for tensor in tensors])


@operator()
def ravel(input: Tensor) -> Tensor:
    return input.contiguous().view(input.count)


@operator()
def broadcast_tensors(*tensors: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*[tensor.shape for tensor in unpacked(tensors)])
    return tuple(broadcast_to(tensor, shape) for tensor in unpacked(tensors))


@operator("broadcast_shapes")
def broadcast_sizes(*shapes: Size | Sequence[Size]) -> Record:
    return torch_size(broadcast_shapes(*[shape if isinstance(shape, Sequence) else [shape] for shape in shapes]))


def _copying(name: str) -> None:
    target = "reshape" if name == "view" else f"tensor.{name}"

    @operator(f"{name}_copy", takes=signatures_of(target))
    def body(*arguments: Argument, **keywords: Argument) -> Tensor | tuple[Tensor, ...]:
        result = forward(target, *arguments, **keywords)
        if isinstance(result, Tensor):
            return compute(result.shape, result.dtype, result.at)
        if not isinstance(result, tuple):
            raise Unsupported(f"{name}_copy needs a number of parts that is known when it is compiled")
        return tuple(compute(part.shape, part.dtype, part.at) for part in result)


_spectrum_shift("fft_fftshift", 1)
_spectrum_shift("fft_ifftshift", -1)
_even_split("hsplit", 1, 1)
_even_split("vsplit", 2, 0)
_even_split("dsplit", 3, 2)
_stacking("hstack", rank=1, dim=1)
_stacking("vstack", "row_stack", rank=2, dim=0)
_stacking("dstack", rank=3, dim=2)
for _rank in (1, 2, 3):
    _at_least(_rank)
for _name in ("alias", "diagonal", "expand", "narrow", "permute", "select", "squeeze", "t", "transpose"):
    _copying(_name)
for _name in ("as_strided", "split_with_sizes", "unbind", "unfold", "unsqueeze", "view"):
    _copying(_name)
