"""The errors that eager raises when an operator would store over what it has yet to read.

Eager looks only at tensors whose elements fill a range of memory, as those of `x[1:]` do and those of `x[:, 1:]` do
not. The order of its loop decides what any other overlap gives.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import FALSE, TRUE, Expr, Size, all_of, as_expr, same, symbol
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.operators.core.stage import require, stage
from tensorscript.dialects.operators.core.tensor import Tensor
from tensorscript.dialects.routines import Routine

_MESSAGE = (
    "unsupported operation: some elements of the input tensor and the written-to tensor refer to a single memory "
    "location. Please clone() the tensor before performing the operation."
)


def _fills_a_range(tensor: Tensor) -> Expr:
    if tensor.order is not None:
        return TRUE
    if tensor.has_known_strides:
        return FALSE
    return all_of((n == 1) | (a == b) for n, a, b in zip(tensor.shape, tensor.strides, dense_strides(tensor.shape)))


def _memory_of(tensor: Tensor) -> SSAValue:
    base = tensor.base
    while isinstance(base.owner, aten.DetachOp):
        base = base.owner.tensor
    return base


def _makes_alias(user: Operation) -> bool:
    return isinstance(user, aten.ViewOp | aten.DetachOp) or not user.name.startswith("aten.")


def _is_apart(memory: SSAValue, other: SSAValue) -> bool:
    """Whether `memory` is a frozen weight, or is new and cannot have become `other`."""
    if isinstance(memory.owner, rt.InputOp):
        return memory.owner.frozen is not None
    if not isinstance(memory.owner, aten.NewTensorOp):
        return False
    is_original = isinstance(other.owner, aten.NewTensorOp | rt.InputOp)
    return is_original or not any(_makes_alias(use.operation) for use in memory.uses)


def _distance(first: Tensor, second: Tensor) -> Size | None:
    """How many elements `second` starts after `first`; None if they are known to share no memory."""
    ours, theirs = _memory_of(first), _memory_of(second)
    if ours is theirs:
        return second.offset - first.offset
    if first.dtype is not second.dtype or _is_apart(ours, theirs) or _is_apart(theirs, ours):
        return None
    between = stage().builder.value(rt.CallOp, (ours, theirs), INDEX.ir_type, callee=Routine.CHECKS_DISTANCE)
    return symbol(between, INDEX) + second.offset - first.offset


def require_apart(target: Tensor, source: object, *, may_coincide: bool = False) -> None:
    """Raise if `source` is a tensor that overlaps `target`. With `may_coincide`, it may be the very same elements."""
    if not isinstance(source, Tensor) or (may_coincide and same(target.count, 1) and same(source.count, 1)):
        return
    is_checked = _fills_a_range(target) & _fills_a_range(source) & (target.count > 0) & (source.count > 0)
    if is_checked is FALSE or (distance := _distance(target, source)) is None:
        return
    overlaps = is_checked & (distance < target.count) & (-distance < source.count)
    if may_coincide:
        # Eager compares the ranks too, but a leading size of 1 is gone from what is assigned to a subscript.
        steps = zip(reversed(target.shape), reversed(target.strides), reversed(source.strides))
        is_alike = all_of((size == 1) | (ours == theirs) for size, ours, theirs in steps)
        overlaps = overlaps & ~(is_alike & (distance == 0) & (target.count == source.count))
    require(~as_expr(overlaps), _MESSAGE)
