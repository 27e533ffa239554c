"""`x[...]`, to read and to assign, and the operators that gather by a tensor of positions."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from types import EllipsisType
from typing import TypeAlias, TypeVar

from tensorscript.dialects.dtypes import BOOL, INDEX, INT32, INT64, UINT8
from tensorscript.dialects.formula import Expr, Op, Size, all_of, as_expr, as_size, cast, product, same, select
from tensorscript.dialects.formula.index import ZERO
from tensorscript.dialects.operators.core import (
    Argument,
    Index,
    Number,
    Raise,
    Tensor,
    Value,
    broadcast_shapes,
    broadcast_to,
    call,
    call_for_tuple,
    compute,
    copy,
    empty,
    fold,
    is_runtime_list,
    item,
    operator,
    replaced,
    require,
    require_representable,
    show,
    stage,
    with_zero_gradient,
    wrap_dim,
    write,
)
from tensorscript.dialects.operators.core.arguments import type_name
from tensorscript.dialects.operators.core.layout import result_order
from tensorscript.dialects.operators.core.overlap import require_apart
from tensorscript.dialects.operators.torch.creation import from_data
from tensorscript.dialects.operators.torch.views import take_position, unsqueeze
from tensorscript.dialects.routines import Routine

Part: TypeAlias = Tensor | Size | slice | EllipsisType | None
"""One item of a subscript, after lists and bools have become tensors."""
Stored = TypeVar("Stored", bound=Value)


def require_in_range(
    positions: Tensor, size: Size, exception: str, wraps: bool = False, uses: Size = 1, is_runtime_error: Number = False
) -> None:
    """Check every position before a kernel uses it, as it does `uses` times. Sizes may overrule `exception`."""
    require(positions.dtype in (INT64, INT32), f"expected indices of dtype int64 or int32, but got {positions.dtype}")
    low = -size if wraps else 0

    def bound(kind: Op) -> Expr:
        if same(positions.count, 1):
            return cast(item(positions.at([0] * positions.rank)), INDEX)
        found = compute([], positions.dtype, lambda _: fold(kind, positions.shape, positions.at))
        return cast(item(found.at([])), INDEX)

    least, greatest = bound(Op.MINIMUM), bound(Op.MAXIMUM)
    fine = ((least >= low) & (greatest < size)) | ((uses == 0) & (size > 0))
    message = f"index {select(least < low, least, greatest)} is out of bounds for a dimension with size {size}"
    require(fine | ~as_expr(is_runtime_error), message)
    require(fine, message, exception)


@operator("nonzero")
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    shape = (1,) if as_tuple and not input.rank else input.shape
    flags = compute(shape, BOOL, lambda index: input.at(index[: input.rank]) != 0)
    count = as_size(typing.cast(Size, item(flags.sum().at([]))))
    positions = empty([count, flags.rank], INT64)
    stage().routine(Routine.SELECTION_NONZERO, flags, positions)
    if as_tuple:
        return call_for_tuple("unbind", positions, 1)
    # Eager stores them by columns, which decides whether a reshape of them is a view.
    return positions if flags.rank < 2 else compute(positions.shape, INT64, positions.at, (1, 0))


@operator("where")
def where_true(condition: Tensor) -> tuple[Tensor, ...]:
    return call_for_tuple("nonzero", condition, as_tuple=True)


@dataclass
class Selection:
    """A subscript after its slices and single positions are taken: a view, and the tensors that index it."""

    view: Tensor
    indices: dict[int, Tensor]
    """By the first dimension of `view` that they index. A mask covers as many as it has."""
    has_0d_mask: bool = False

    def gather(self) -> tuple[list[Size], Callable[[Index], Index], tuple[int, ...]]:
        """The shape of what is selected, where each of its elements lies in `view`, and the order of a copy."""
        view, indices = self.view, dict[int, Tensor]()
        for dim, index in self.indices.items():
            if index.dtype is BOOL:
                self._require_mask_fits(dim, index)
                indices.update(enumerate(where_true(index), dim))
            else:
                require(index.dtype.is_integer, "tensors used as indices must be integers or bool", "IndexError")
                indices[dim] = index.to(INT64)
        for first, second in combinations([index.shape for index in indices.values()], 2):
            message = f"indexing tensors could not be broadcast together: {show(first)}, {show(second)}"
            for a, b in zip(reversed(first), reversed(second)):
                require((a == b) | (a == 1) | (b == 1), message, "IndexError")
        shared = broadcast_shapes(*[index.shape for index in indices.values()])
        dims = sorted(indices)
        rest = [d for d in range(view.rank) if d not in indices]
        uses = product(view.shape[d] for d in rest)
        for dim, index in self.indices.items():
            if index.dtype is not BOOL:
                require_in_range(broadcast_to(indices[dim], shared), view.shape[dim], "IndexError", True, uses)
        start = dims[0] if dims == list(range(dims[0], dims[-1] + 1)) else 0
        spread = {dim: broadcast_to(index, shared) for dim, index in indices.items()}

        def locate(index: Index) -> Index:
            inner, outer = index[start : start + len(shared)], [*index[:start], *index[start + len(shared) :]]
            position: dict[int, Size] = dict(zip(rest, outer))
            for dim, tensor in spread.items():
                found = cast(tensor.at(inner), INDEX)
                position[dim] = select(found < 0, found + view.shape[dim], found)
            return [position[d] for d in range(view.rank)]

        sizes = [view.shape[d] for d in rest]
        shape = [*sizes[:start], *shared, *sizes[start:]]
        steps = [view.strides[d] if view.has_known_strides else 0 for d in rest]
        strides = [[*steps[:start], *[0] * len(shared), *steps[start:]]]
        strides += [
            [*[0] * start, *t.strides, *[0] * (len(rest) - start)] for t in spread.values() if t.has_known_strides
        ]
        return shape, locate, result_order(shape, strides)

    def _require_mask_fits(self, dim: int, mask: Tensor) -> None:
        message = f"The shape of the mask {show(mask.shape)} does not match the indexed tensor {show(self.view.shape)}"
        for ours, theirs in zip(mask.shape, self.view.shape[dim:]):
            require(ours == theirs, message, "IndexError")

    def only_mask(self) -> Tensor | None:
        """The subscript as a mask of the whole view, if it is a single mask."""
        (dim, mask), *others = self.indices.items()
        if others or mask.dtype is not BOOL:
            return None
        self._require_mask_fits(dim, mask)
        return mask.remap(self.view.shape, [0] * self.view.rank, lambda index: index[dim : dim + mask.rank])


def _as_index(part: Argument) -> Part:
    if isinstance(part, list | tuple) or is_runtime_list(part):
        part = from_data(part, None)
        return part.to(INT64) if same(part.count, 0) else part
    if isinstance(part, bool) or (isinstance(part, Expr) and part.dtype is BOOL):
        return from_data(part, BOOL)
    if isinstance(part, Tensor):
        return part.to(BOOL) if part.dtype is UINT8 else part
    if part is None or part is ... or isinstance(part, slice | int) or (isinstance(part, Expr) and part.dtype is INDEX):
        return part
    raise Raise(
        "IndexError", f"only integers, slices, ellipsis, None and tensors are valid indices (got {type_name(part)})"
    )


def consumed_dimensions(part: Argument) -> int:
    return part.rank if isinstance(part, Tensor) and part.dtype is BOOL else int(part is not None and part is not ...)


def _items_of(key: Argument) -> Sequence[Argument]:
    """A list counts as a tuple if it holds more than numbers, as in `x[[rows, None]]`."""
    if isinstance(key, list) and any(isinstance(part, list | tuple | slice | Tensor | None) for part in key):
        return key
    return key if isinstance(key, tuple) else [key]


def subscript(input: Tensor, key: Argument) -> Selection:
    parts = [_as_index(part) for part in _items_of(key)]
    skipped = input.rank - sum(map(consumed_dimensions, parts))
    require(skipped >= 0, f"too many indices for tensor of dimension {input.rank}", "IndexError")
    view, dim, indices = input.alias(), 0, {}
    for part in parts:
        if part is ...:
            dim, skipped = dim + skipped, 0
        elif part is None:
            view, dim = unsqueeze(view, dim), dim + 1
        elif isinstance(part, slice):
            if not (part.start is part.stop is part.step is None):
                view = call("slice", view, dim, part.start, part.stop, 1 if part.step is None else part.step)
            dim += 1
        elif not isinstance(part, Tensor) or (part.rank == 0 and part.dtype.is_integer):
            view = view.select(dim, part)
        else:
            if part.rank == 0:
                view, part = unsqueeze(view, dim), unsqueeze(part, 0)
            indices[dim] = part
            dim += consumed_dimensions(part)
    has_0d_mask = any(isinstance(part, Tensor) and part.dtype is BOOL and part.rank == 0 for part in parts)
    return Selection(view, indices, has_0d_mask)


@operator()
def getitem(input: Tensor, key: Argument) -> Tensor:
    selection = subscript(input, key)
    if not selection.indices:
        return selection.view
    shape, locate, order = selection.gather()
    return compute(shape, input.dtype, lambda index: selection.view.at(locate(index)), order)


def _at_most(value: Stored, rank: int) -> Stored | Tensor:
    """What is assigned may have more dimensions than its target, if they lead and have the size 1."""
    if not isinstance(value, Tensor) or value.rank <= rank:
        return value
    require(value.shape[0] == 1, f"a tensor of size {show(value.shape)} cannot be expanded to {rank} dimensions")
    return _at_most(take_position(value, 0, 0), rank)


def _require_same_dtype(target: Tensor, value: Tensor) -> None:
    message = f"Index put requires the source and destination dtypes match, got {target.dtype} and {value.dtype}"
    require(value.dtype is target.dtype, message)


def require_operands_apart(selection: Selection, value: Value) -> None:
    """torch's check of a store through tensors of positions. NumPy makes none."""
    masks = [index for index in selection.indices.values() if index.dtype is BOOL]
    is_single = not isinstance(value, Tensor) or same(value.count, 1)
    if is_single and len(masks) == len(selection.indices) == 1:
        require_apart(selection.view, masks[0], may_coincide=True)
        return
    for operand in (value, *selection.indices.values()):
        require_apart(selection.view, operand)


def put(selection: Selection, value: Value, combine: Op | None = None) -> None:
    view = selection.view
    if view.dtype.is_integer:
        require_representable(value, view.dtype)
    if not selection.indices and combine is None:
        copy(view, _at_most(value, view.rank))
        return
    if isinstance(value, Tensor) and (same(value.count, 1) or (value.dtype is not view.dtype and value.count == 1)):
        value = _at_most(value, 0)
    is_number = not isinstance(value, Tensor) or value.rank == 0
    if isinstance(value, Tensor) and (combine or selection.has_0d_mask):
        _require_same_dtype(view, value)
    if is_number and (mask := selection.only_mask()) is not None:
        fill = value.at([]) if isinstance(value, Tensor) else value
        write(view, view.shape, lambda _: fill, mask=mask.at, combine=combine)
        return
    if isinstance(value, Tensor):
        _require_same_dtype(view, value)
    shape, locate, _ = selection.gather()
    value = _at_most(value, len(shape))
    source = broadcast_to(value, shape) if isinstance(value, Tensor) else value
    write(view, shape, lambda i: source.at(i) if isinstance(source, Tensor) else source, locate, combine=combine)


@operator()
def setitem(input: Tensor, key: Argument, value: Value) -> None:
    selection = subscript(input, key)
    if isinstance(value, Tensor) and type_name(key) == "bool":
        # Eager takes `x[True] = y` for a plain copy, which converts and checks no positions.
        value = value.to(input.dtype, copy=True)
    if selection.indices:
        require_operands_apart(selection, value)
    elif isinstance(value, Tensor) and value.rank:
        spread = broadcast_to(_at_most(value, selection.view.rank), selection.view.shape)
        require_apart(selection.view, spread, may_coincide=True)
    put(selection, value)


@operator()
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    require(index.rank < 2, "index_select(): Index is supposed to be a vector", "IndexError")
    d, positions, source = wrap_dim(dim, input.rank), index.reshape(-1), input.reshape(input.shape or [1])
    require(input.rank > 0 or index.count == 1, "index_select(): Index to scalar can have only 1 value")
    is_runtime_error = d == 1 or (input.rank > 1 and input.count == 0)
    require_in_range(positions, source.shape[d], "IndexError", is_runtime_error=is_runtime_error)
    shape = replaced(source.shape, {d: positions.shape[0]})
    result = compute(shape, input.dtype, lambda i: source.at(replaced(i, {d: positions.at([i[d]])})))
    return result if input.rank else result.view([])


def is_unused(index: Tensor, is_valid: bool) -> bool:
    """Whether an index has no elements, in which case `gather` and `scatter` check nothing else about it."""
    return same(index.count, 0) or (not (is_valid and index.dtype in (INT64, INT32)) and bool(index.count == 0))


@operator()
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    d = wrap_dim(dim, input.rank)
    source, positions = input.reshape(input.shape or [1]), index.reshape(index.shape or [1])
    if is_unused(index, source.rank == positions.rank):
        return with_zero_gradient(empty(index.shape, input.dtype), input)
    require(source.rank == positions.rank, "Index tensor must have the same number of dimensions as input tensor")
    fits = all_of(a == d or ours <= theirs for a, (ours, theirs) in enumerate(zip(positions.shape, source.shape)))
    require(fits | (index.count == 0), f"Expected index {show(index.shape)} to fit {show(input.shape)}")
    require_in_range(positions, source.shape[d], "RuntimeError")
    return compute(index.shape, input.dtype, lambda i: source.at(replaced(i or [ZERO], {d: positions.at(i or [ZERO])})))
