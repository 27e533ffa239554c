"""The errors that eager raises when an operator would store over what it has yet to read.

Eager looks only at tensors whose elements fill a range of memory, as those of `x[1:]` do and those of `x[:, 1:]` do
not. The order of its loop decides what any other overlap gives.
"""

from __future__ import annotations

from tensorscript.dialects import aten, rt
from tensorscript.dialects.builder import terms
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import FALSE, TRUE, Expr, Size, all_of, as_expr, same, symbol
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.operators.core.stage import require, stage
from tensorscript.dialects.operators.core.tensor import Tensor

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


def _has_no_alias(tensor: Tensor) -> bool:
    """Whether its base is a frozen weight, or is new and has been seen by formulas alone."""
    owner = tensor.base.owner
    if isinstance(owner, rt.InputOp):
        return owner.frozen is not None
    users = (use.operation for use in tensor.base.uses)
    return isinstance(owner, aten.NewTensorOp) and all(
        isinstance(user, aten.ComputeOp | aten.WriteOp | aten.ScalarOp | aten.DimensionOp) for user in users
    )


def _distance(first: Tensor, second: Tensor) -> Size | None:
    """How many elements `second` starts after `first`; None if they are known to share no memory."""
    if first.base is second.base:
        return second.offset - first.offset
    if first.dtype is not second.dtype or _has_no_alias(first) or _has_no_alias(second):
        return None
    properties = terms(callee="checks.distance", effect="reads")
    between = stage().builder.value(rt.CallOp, (first.base, second.base), INDEX.ir_type, properties)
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
