"""Concatenation. Each part is written into its place, so that its producer can store there directly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Size, as_expr, as_size, maximum, same
from tensorscript.dialects.operators.core import (
    Number,
    Raise,
    RuntimeList,
    Tensor,
    compute,
    copy,
    depend_on,
    empty,
    likely,
    operator,
    promote_types,
    replaced,
    require,
    stage,
    wrap_dim,
)
from tensorscript.dialects.operators.core.arguments import type_name
from tensorscript.dialects.operators.torch.convolution import image_order
from tensorscript.dialects.operators.torch.views import take_position, take_range


def _is_ignored(part: Tensor, rank: int, dim: int) -> bool:
    """`cat` accepts a 1-d empty tensor among tensors of any rank. One that fits anyway needs no test at run time."""
    fits = rank == 1 and dim in (0, -1)
    return part.rank == 1 and (same(part.shape[0], 0) or (not fits and bool(part.shape[0] == 0)))


def _require_fit(part: Tensor, like: Tensor, dim: int) -> None:
    require(part.rank == like.rank, f"Tensors must have same number of dimensions: got {like.rank} and {part.rank}")
    for d, (ours, theirs) in enumerate(zip(like.shape, part.shape)):
        message = f"Sizes of tensors must match except in dimension {dim}. Expected size {ours} but got size {theirs}"
        require(d == dim or ours == theirs, message)


def _common_order(parts: Sequence[Tensor]) -> Sequence[int] | None:
    orders = {image_order(part) for part in parts}
    return orders.pop() if len(orders) == 1 else None


def _concatenate(parts: Sequence[Tensor], dim: int, order: Sequence[int] | None) -> Tensor:
    require(len(parts) > 0, "expected a non-empty list of Tensors", "ValueError")
    require(all(part.rank for part in parts), "zero-dimensional tensor cannot be concatenated")
    dtype = reduce(promote_types, [part.dtype for part in parts])
    rank = max(part.rank for part in parts)
    present = [part for part in parts if not _is_ignored(part, rank, dim)]
    result = _side_by_side(present, dim, dtype, order) if present else empty([0], dtype)
    for part in parts:
        if part not in present:
            depend_on(result, part)
    return result


def _side_by_side(present: Sequence[Tensor], dim: int, dtype: DType, order: Sequence[int] | None) -> Tensor:
    d = wrap_dim(dim, present[0].rank)
    for part in present[1:]:
        _require_fit(part, present[0], d)
    total = sum((part.shape[d] for part in present[1:]), present[0].shape[d])
    result, start = empty(replaced(present[0].shape, {d: total}), dtype, order), total * 0
    for part in present:
        copy(take_range(result, d, start, part.shape[d]), part)
        start = start + part.shape[d]
    return result


def _concatenate_list(parts: RuntimeList, dim: int, stacked: bool) -> Tensor:
    def fetch(position: Size) -> Tensor:
        part = parts.item(position)
        if not isinstance(part, Tensor):
            raise Raise("TypeError", f"expected Tensor as element {position}, but got {type_name(part)}")
        return part.unsqueeze(dim) if stacked else part

    def measure(
        position: Size, like: Tensor, total: Size, sample: Tensor, is_uniform: Number
    ) -> tuple[Tensor, Size, Tensor, Number]:
        part = fetch(position)
        if promote_types(sample.dtype, part.dtype) is not sample.dtype:
            sample = empty([], promote_types(sample.dtype, part.dtype))
        if _is_ignored(part, like.rank, dim):
            return like, total, sample, False
        require(part.rank > 0, "zero-dimensional tensor cannot be concatenated")
        like = part if _is_ignored(like, part.rank, dim) else like
        d = wrap_dim(dim, like.rank)
        _require_fit(part, like, d)
        return like, total + part.shape[d], sample, is_uniform if image_order(part) == order else False

    def place(position: Size, start: Size) -> tuple[Size]:
        part = fetch(position)
        if part.rank != result.rank or _is_ignored(part, result.rank, dim):
            depend_on(result, part)
            return (start,)
        target = take_range(result, d, start, part.shape[d])
        copy(target, part.remap(target.shape, part.strides, lambda index: index))
        return (start + part.shape[d],)

    require(parts.length > 0, "expected a non-empty list of Tensors", "RuntimeError" if stacked else "ValueError")
    first = fetch(0)
    require(first.rank > 0, "zero-dimensional tensor cannot be concatenated")
    order = None if stacked else image_order(first)
    like, total, sample, is_uniform = stage().repeat(
        parts.length, measure, first, 0, empty([], first.dtype), order is not None
    )
    d = 0 if _is_ignored(like, like.rank, dim) else wrap_dim(dim, like.rank)
    result = empty(replaced(like.shape, {d: total}), sample.dtype, order if order and likely(is_uniform) else None)
    stage().repeat(parts.length, place, 0)
    return result


@operator("cat", "concat", "concatenate")
def cat(tensors: Sequence[Tensor] | RuntimeList, dim: int = 0) -> Tensor:
    if not isinstance(tensors, Sequence):
        return _concatenate_list(tensors, dim, stacked=False)
    return _concatenate(tensors, dim, _common_order(tensors))


@operator()
def stack(tensors: Sequence[Tensor] | RuntimeList, dim: int = 0) -> Tensor:
    if not isinstance(tensors, Sequence):
        return _concatenate_list(tensors, dim, stacked=True)
    require(len(tensors) > 0, "stack expects a non-empty TensorList")
    d = wrap_dim(dim, tensors[0].rank + 1)
    require(len({tensor.rank for tensor in tensors}) == 1, "stack expects each tensor to be equal size")
    parts = [tensor.unsqueeze(d) for tensor in tensors]
    if d == tensors[0].rank:
        return _concatenate(parts, d, _common_order(parts))
    # Eager joins them along `d`, and then splits that dimension.
    joined = _common_order(tensors)
    if joined is None:
        return _concatenate(parts, d, None)
    order = [axis + 1 if axis > d else axis for axis in joined]
    order.insert(order.index(d) + 1, d + 1)
    return _concatenate(parts, d, order)


def _sequence(part: object) -> Tensor:
    if not isinstance(part, Tensor):
        raise Raise("TypeError", f"expected a Tensor as a sequence, but got {type_name(part)}")
    require(part.rank > 0, "a sequence must have a dimension", "IndexError")
    return part


@operator("functional.pad_sequence")
def pad_sequence(
    sequences: Sequence[Tensor] | RuntimeList,
    batch_first: bool = False,
    padding_value: Number = 0.0,
    padding_side: str = "right",
) -> Tensor:
    def fetch(position: Size) -> Tensor:
        return _sequence(sequences[int(position)] if isinstance(sequences, Sequence) else sequences.item(position))

    def measure(position: Size, longest: Size) -> tuple[Size]:
        return (as_size(maximum(longest, fetch(position).shape[0])),)

    def place(position: Size) -> tuple[()]:
        part = fetch(position)
        start = longest - part.shape[0] if padding_side == "left" else 0
        copy(take_range(take_position(result, int(not batch_first), position), 0, start, part.shape[0]), part)
        return ()

    count = len(sequences) if isinstance(sequences, Sequence) else sequences.length
    require(count > 0, "received an empty list of sequences")
    require(padding_side in ("left", "right"), f"Expected padding_side to be left or right, but got {padding_side}.")
    first = fetch(0)
    if isinstance(sequences, Sequence):
        longest = as_size(reduce(maximum, [as_expr(_sequence(part).shape[0]) for part in sequences]))
    else:
        (longest,) = stage().repeat(count, measure, first.shape[0])
    leading = [count, longest] if batch_first else [longest, count]
    result = compute([*leading, *first.shape[1:]], first.dtype, lambda _: padding_value)
    if isinstance(sequences, Sequence):
        for position in range(len(sequences)):
            place(position)
    else:
        stage().repeat(count, place)
    return result
