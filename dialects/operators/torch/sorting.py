"""Operators that order elements. Each dtype is turned into int64 keys, so that one routine serves them all."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tensorscript.dialects.abi import Ordering
from tensorscript.dialects.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64
from tensorscript.dialects.formula import Expr, Op, Size, all_of, as_size, bitcast, cast, maximum, product, select
from tensorscript.dialects.operators.core import (
    Index,
    Tensor,
    Value,
    call,
    compute,
    copy,
    empty,
    fold,
    named_result,
    operator,
    replaced,
    require,
    result_type,
    stage,
    wrap_dim,
)
from tensorscript.dialects.operators.torch.views import take_position
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Record


def sort_key(x: Expr) -> Expr:
    """An int64 that orders as `x` does, with NaN last."""
    if not x.dtype.is_floating_point:
        return cast(x, INT64) ^ INT64.lowest if x.dtype is UINT64 else cast(x, INT64)
    wide = cast(cast(x, x.dtype.computed_as), FLOAT64)
    bits = bitcast(wide, INT64)
    return select(wide != wide, INT64.highest, select(bits < 0, -(bits & INT64.highest), bits))


def keys_of(tensor: Tensor, key: Callable[[Expr], Expr] = sort_key) -> Tensor:
    return compute(tensor.shape, INT64, lambda index: key(tensor.at(index)))


def insertion_points(bounds: Tensor, keys: Tensor, right: bool) -> Tensor:
    """Overwrite each key with its place in its row of sorted keys."""
    stage().routine(Routine.SORTING_SEARCH, bounds, int(right), keys)
    return keys


def require_numbers(input: Tensor, name: str) -> None:
    require(input.dtype is not BOOL, f'"{name}" not implemented for bool', "NotImplementedError")


def at_least_1d(input: Tensor) -> Tensor:
    return input if input.rank else input.unsqueeze(0)


def ordered(
    input: Tensor, dim: int, descending: bool = False, count: Size | None = None, method: Ordering | None = None
) -> tuple[Tensor, Tensor]:
    """The first `count` values along `dim`, and their positions. Without a `method`, all are sorted stably."""
    d, source = wrap_dim(dim, input.rank), at_least_1d(input)
    rows = source.movedim(d, -1)
    keys = keys_of(rows, lambda x: ~sort_key(x) if descending else sort_key(x))
    found = empty([*rows.shape[:-1], rows.shape[-1] if count is None else count], INT64)
    if method is None:
        stage().routine(Routine.SORTING_ORDER, keys, found)
    else:
        stage().routine(Routine.PARTITIONING_LEAST, keys, int(method), found)
    moved, order = found.movedim(-1, d), source.order if count is None else None
    positions = compute(moved.shape, INT64, moved.at, order)
    values = compute(moved.shape, input.dtype, lambda i: source.at(replaced(i, {d: moved.at(i)})), order)
    return (values, positions) if input.rank else (values.view([]), positions.view([]))


_SORT, _TOPK, _KTH = (named_result(name, "values", "indices") for name in ("sort", "topk", "kthvalue"))


@operator()
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Record:
    return _SORT(*ordered(input, dim, descending))


@operator()
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Tensor:
    return ordered(input, dim, descending)[1]


@operator()
def msort(input: Tensor) -> Tensor:
    return ordered(input, 0)[0]


@operator()
def topk(input: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> Record:
    size = at_least_1d(input).shape[wrap_dim(dim, input.rank)]
    require(input.dtype is not BOOL, "topk does not support bool dtypes on CPU")
    require((k >= 0) & (k <= size), "selected index k out of range")
    method = Ordering.SORTED_TOP if sorted else Ordering.TOP
    return _TOPK(*ordered(input, dim, largest, as_size(k) if input.rank else 1, method))


@operator()
def kthvalue(input: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> Record:
    d = wrap_dim(dim, input.rank)
    size = at_least_1d(input).shape[d]
    require(size > 0, f"kthvalue(): Expected reduction dim {d} to have non-zero size.", "IndexError")
    require((k >= 1) & (k <= size), f"kthvalue(): selected number k out of range for dimension {d}")
    require_numbers(input, "kthvalue")
    parts: Sequence[Tensor] = ordered(input, d, count=as_size(k), method=Ordering.KTH)
    if input.rank:
        parts = tuple((part.narrow(d, k - 1, 1) if keepdim else part.select(d, k - 1)).clone() for part in parts)
    return _KTH(*parts)


def _groups(rows: Tensor, positions: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Runs of equal rows, which are visited in the order of `positions`: one of each, each row's run, and lengths."""
    count = rows.shape[0]
    visited = rows if positions is None else rows.index_select(0, positions)

    def starts_run(index: Index) -> Expr:
        before = maximum(index[0] - 1, 0)
        differs = fold(Op.MAXIMUM, rows.shape[1:], lambda k: visited.at([*index, *k]) != visited.at([before, *k]))
        return differs | (index[0] == 0)

    starts = compute([count], BOOL, starts_run)
    firsts, runs = starts.nonzero().select(1, 0), starts.cumsum(0) - 1
    found = firsts.shape[0]
    lengths = compute([found], INT64, lambda i: firsts.at([i[0] + 1], i[0] + 1 < found, count) - firsts.at(i))
    inverse = runs if positions is None else empty([count], INT64).scatter_(0, positions, runs)
    return visited.index_select(0, firsts), inverse, lengths


def _unique(input: Tensor, dim: int | None, sorts: bool) -> tuple[Tensor, Tensor, Tensor]:
    if dim is None:
        flat = input.reshape(input.count)
        values, inverse, counts = _groups(flat, ordered(flat, 0)[1] if sorts else None)
        return values, inverse.view(input.shape), counts
    require(input.rank > 0, "Dimension specified but tensor has no dimensions", "IndexError")
    rows = input.movedim(dim, 0)
    require((rows.count > 0) | (rows.shape[0] == 0), "There are 0 sized dimensions, and they aren't selected")
    positions = None
    if sorts:
        table = rows.reshape(rows.shape[0], product(rows.shape[1:]))
        width, found = table.shape[1], call("arange", rows.shape[0])

        def sort_by_column(iteration: Size) -> tuple[()]:
            column = take_position(table, 1, width - 1 - iteration).index_select(0, found)
            copy(found, found.index_select(0, ordered(column, 0)[1]))
            return ()

        stage().repeat(width, sort_by_column)
        positions = found
    values, inverse, counts = _groups(rows, positions)
    return values.movedim(0, dim), inverse, counts


def _requested(parts: Sequence[Tensor], inverse: bool, counts: bool) -> Tensor | tuple[Tensor, ...]:
    return tuple(itertools.compress(parts, (True, inverse, counts))) if inverse or counts else parts[0]


@operator()
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    return _requested(_unique(input, dim, True), return_inverse, return_counts)


@operator()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Tensor | tuple[Tensor, ...]:
    return _requested(_unique(input, dim, False), return_inverse, return_counts)


@operator("_unique2")
def unique2(
    input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, ...]:
    values, inverse, counts = _unique(input, None, True)
    wants_inverse = return_inverse or return_counts
    return values, inverse if wants_inverse else empty([0], INT64), counts if return_counts else empty([0], INT64)


@operator()
def searchsorted(
    sorted_sequence: Tensor,
    input: Value,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(side in (None, "right") or (side == "left" and not right), "side can only be 'left' or 'right'")
    require(sorted_sequence.rank > 0, "boundaries tensor should have positive dimension, but got 0 dimension")
    common = result_type(sorted_sequence, input)
    values = input if isinstance(input, Tensor) else compute([], common, lambda _: input)
    if sorted_sequence.rank > 1:
        message = "the first N-1 dimensions of boundaries tensor and input value tensor must match"
        require(values.rank == sorted_sequence.rank, message)
        require(all_of(a == b for a, b in zip(values.shape[:-1], sorted_sequence.shape)), message)
    bounds = sorted_sequence
    if sorter is not None:
        fits = sorter.rank == bounds.rank and all_of(a == b for a, b in zip(sorter.shape, bounds.shape))
        require(sorter.dtype is INT64 and fits, "the sorter must be of int64, and have the shape of the boundaries")
        bounds = bounds.gather(-1, sorter)
    # PyTorch's search passes a boundary unless it compares as greater, which a NaN never does.
    limits = keys_of(bounds.to(common), lambda x: select(x != x, INT64.lowest, sort_key(x)))
    found = insertion_points(limits, keys_of(values.to(common)), right or side == "right")
    return found.to(INT32) if out_int32 else found


@operator()
def bucketize(input: Value, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    require(boundaries.rank == 1, f"boundaries tensor must be 1 dimension, but got dim({boundaries.rank})")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
