"""The primitives that make and change tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, DType
from tensorscript.dialects.formula import (
    MAX_SIZE,
    Expr,
    Op,
    Operand,
    Size,
    any_of,
    as_expr,
    as_size,
    cast,
    is_constant,
    plain,
    reduce,
    same,
    select,
    tensor_symbol,
    variable,
)
from tensorscript.dialects.operators.core import layout
from tensorscript.dialects.operators.core.promotion import category, result_type
from tensorscript.dialects.operators.core.shapes import broadcast_shapes, broadcast_to, show
from tensorscript.dialects.operators.core.stage import require, stage
from tensorscript.dialects.operators.core.tensor import Index, Number, Tensor, Value

MOST_BYTES = 1 << 40
"""A tensor of more than a terabyte is taken to be out of memory, as it would be in eager."""
Element = Callable[[Sequence[Expr]], Operand]


def _loops(shape: Sequence[Size]) -> tuple[list[Expr], list[Expr]]:
    """A variable for each dimension, and the index that they form."""
    loops = [variable(size) for size in shape]
    return loops, [as_expr(0) if same(size, 1) else loop for size, loop in zip(shape, loops)]


def _require_room(shape: Sequence[Size], dtype: DType) -> None:
    """Fusion may leave a tensor unallocated, and its loops would then run for years.

    Sizes that come from other tensors are taken on trust, which keeps the check out of most programs.
    """
    if all(isinstance(size, int) for size in shape):
        fits: Operand = math.prod(shape) * dtype.itemsize <= MOST_BYTES
    elif any(isinstance(size, Expr) and any(leaf.high > MAX_SIZE for leaf in size.free) for size in shape):
        fits = math.prod([cast(size, FLOAT64) for size in shape]) <= float(MOST_BYTES // dtype.itemsize)
    else:
        return
    if fits is not True:
        require(fits, f"there is not enough memory for a tensor of the shape {show(shape)}", "MemoryError")


def _new_tensor(shape: Sequence[Size], dtype: DType, order: Sequence[int] | None, element: Element | None) -> Tensor:
    for size in shape:
        if not isinstance(size, int) or size < 0:
            require(size >= 0, f"Trying to create tensor with negative dimension {size}: {show(shape)}")
    _require_room(shape, dtype)
    sizes = tuple([as_size(size) for size in shape])
    strides = layout.dense_strides(sizes, order)
    order = tuple(range(len(sizes))) if order is None else layout.dense_order(sizes, strides) or tuple(order)
    static = tuple([size if isinstance(size, int) else None for size in sizes])
    types = [aten.TensorType(aten.TensorInfo(dtype, static, order))]
    loops, index = _loops(sizes)
    op: aten.NewTensorOp
    if element is None:
        op = aten.EmptyOp.emit(stage().builder, loops, (), types)
    else:
        with stage().reading() as sources:
            value = cast(element(index), dtype)
        op = aten.ComputeOp.emit(stage().builder, loops, [value], types, origins=stage().origins)
        stage().record(op, op.result, sources)
    return Tensor(op.results[0], dtype, sizes, strides)


def compute(shape: Sequence[Size], dtype: DType, element: Element, order: Sequence[int] | None = None) -> Tensor:
    """A new tensor with `element(index)` at each index. `order` is that of its dimensions in memory."""
    return _new_tensor(shape, dtype, order, element)


def copy_unless(is_shared: Number, input: Tensor, order: Sequence[int] | None = None) -> Tensor | None:
    """The copy that eager makes of `input`, or None where it shares the memory, as it may if a size is 1."""
    if is_constant(is_shared):
        return None if is_shared else compute(input.shape, input.dtype, input.at, order)
    copied = compute(input.shape, input.dtype, input.at, order)
    return None if stage().must_share(as_expr(is_shared), input, copied) else copied


def empty(shape: Sequence[Size], dtype: DType, order: Sequence[int] | None = None) -> Tensor:
    return _new_tensor(shape, dtype, order, None)


def write(
    target: Tensor,
    shape: Sequence[Size],
    element: Element,
    position: Callable[[Sequence[Expr]], Index] | None = None,
    mask: Element | None = None,
    combine: Op | None = None,
) -> None:
    """For each index of `shape` in order, store `element(index)` at `position(index)` of `target`.

    All elements are read before any is stored. `combine` merges with what is there.
    Positions must be in bounds wherever `mask` is true.
    """
    loops, index = _loops([as_size(size) for size in shape])
    with stage().reading() as sources:
        value = cast(element(index), target.dtype)
    results = [
        value,
        cast(True if mask is None else mask(index), BOOL),
        *target.position(index if position is None else position(index)),
    ]
    first = [tensor_symbol(target.base, target.dtype)]
    op = aten.WriteOp.emit(stage().builder, loops, results, (), first, origins=stage().origins, combine=combine)
    stage().record(op, target.base, sources)


def copy(target: Tensor, source: Value) -> Tensor:
    """`target.copy_(source)`."""
    if source is not target:
        message = "more than one element of the written-to tensor refers to a single memory location"
        for size, stride in zip(target.shape, target.strides):
            if same(stride, 0) or not target.has_known_strides:
                require(any_of([stride != 0, size < 2, target.count < 2]), message)
        spread = broadcast_to(source, target.shape) if isinstance(source, Tensor) else source
        write(target, target.shape, lambda index: spread.at(index) if isinstance(spread, Tensor) else spread)
    return target


def fold(kind: Op, extents: Sequence[Size], term: Element) -> Expr:
    """Inside a formula, combine `term(index)` over `extents`."""
    loops, index = _loops([as_size(extent) for extent in extents])
    return reduce(kind, as_expr(term(index)), loops)


def sum_over(extents: Sequence[Size], term: Element) -> Expr:
    return fold(Op.ADD, extents, term)


def pointwise(
    function: Callable[..., Operand], *operands: Value, dtype: DType | None = None, result: DType | None = None
) -> Tensor:
    """`function` of the elements of `operands`, broadcast and promoted.

    With a `dtype` they are converted to the type that it is computed in, so half precision rounds only the result.
    """
    common = dtype or result_type(*operands)
    shape = broadcast_shapes(*[operand.shape for operand in operands if isinstance(operand, Tensor)])
    spread = [broadcast_to(operand, shape) if isinstance(operand, Tensor) else operand for operand in operands]
    strides = [tensor.strides for tensor in spread if isinstance(tensor, Tensor) and tensor.has_known_strides]

    def element(index: Index) -> Operand:
        values = [operand.at(index) if isinstance(operand, Tensor) else operand for operand in spread]
        return function(*[cast(value if dtype else cast(value, common), common.computed_as) for value in values])

    return compute(shape, result or common, element, layout.result_order(shape, strides))


def choose(position: Size, options: Sequence[Operand]) -> Expr:
    """Inside a formula, `options[position]`."""
    if len(options) == 1:
        return as_expr(options[0])
    half = len(options) // 2
    return select(position < half, choose(position, options[:half]), choose(position - half, options[half:]))


def constant_tensor(values: Sequence[Operand], dtype: DType) -> Tensor:
    """A 1-d tensor of numbers or formulas."""
    converted = [cast(value, dtype) for value in values]
    return compute([len(values)], dtype, lambda index: choose(index[0], converted or [0]))


def item(element: Expr) -> Number:
    """An element that is read now, as the Python number that `Tensor.item` gives."""
    dtype = (BOOL, INDEX, FLOAT64)[category(element.dtype)]
    return plain(stage().evaluate(cast(element, dtype)))
