"""Which tensors may share memory, and which operations may change a tensor.

Answers err on the safe side: a `may_` function says False, and `is_private` says True, only where that is certain.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.ir.internals import users_of
from tensorscript.dialects.routines import Changes
from tensorscript.passes.analysis.nests import Nest
from tensorscript.passes.analysis.statements import is_same_position, tensor_of, writes_to

_ELEMENT_USERS = (aten.ComputeOp, aten.WriteOp, aten.ScalarOp)
"""The operations that only read or write the elements of their operands, and make no alias of them."""
_KERNEL_USERS: set[type[Operation]] = {*_ELEMENT_USERS, aten.LaunchOp, aten.LaunchBlocksOp}


def is_private(tensor: SSAValue) -> bool:
    """Whether a tensor is new and only formulas use it, so that nothing aliases it and its layout is free."""
    return isinstance(tensor.owner, aten.NewTensorOp) and _KERNEL_USERS.issuperset(map(type, users_of(tensor)))


def is_written(tensor: SSAValue) -> bool:
    return bool(writes_to(tensor))


def is_temporary(tensor: SSAValue) -> bool:
    """Whether a tensor is private and never written, so that it may be computed elsewhere, or not stored at all."""
    return is_private(tensor) and not is_written(tensor)


def is_exposed(tensor: SSAValue) -> bool:
    """Whether the program writes to an input, or passes it to something that might."""
    is_only_read = all(isinstance(use.operation, (*_ELEMENT_USERS, aten.DimensionOp)) for use in tensor.uses)
    return is_written(tensor) or not is_only_read


def may_alias(a: SSAValue, b: SSAValue) -> bool:
    if a is b or is_private(a) or is_private(b):
        return a is b
    if rt.is_shadow(a) != rt.is_shadow(b):
        return False
    for view, other in ((a, b), (b, a)):
        if isinstance(view.owner, aten.ViewOp):
            return may_alias(view.owner.operands[0], other)
    # A new tensor overlaps no input and no other new tensor. Two inputs may overlap.
    owners = (a.owner, b.owner)
    are_roots = all(isinstance(owner, aten.NewTensorOp | rt.InputOp) for owner in owners)
    return not (are_roots and any(isinstance(owner, aten.NewTensorOp) for owner in owners))


def may_change(op: Operation, tensor: SSAValue) -> bool:
    if isinstance(op, aten.WriteOp):
        return may_alias(op.operands[0], tensor)
    return may_change_tensors(op) and not is_private(tensor)


def may_change_tensors(op: Operation) -> bool:
    """Whether an operation may change any tensor at all."""
    if isinstance(op, rt.CallOp):
        return op.routine.changes is Changes.TENSORS
    return isinstance(op, aten.WriteOp | func.CallOp | rt.SuspendOp)


def overlaps_target(nest: Nest) -> bool:
    """Whether a nest might read an element after it has stored to it.

    `x[i + 1] = x[i]` does. `x[i] = -x[i]` does not: each element is read only by the iteration that stores it.
    """
    if not nest.long_loops:
        return False
    target = tensor_of(nest.target)
    stores_each_once = (
        nest.combine is None
        and len(nest.independent_loops()) >= len(nest.long_loops)
        and not any(index.reads_memory for index in nest.position)
    )
    for access, within in nest.accesses():
        if may_alias(tensor_of(access), target):
            is_in_place = access.tensor is nest.target and is_same_position(access.position, nest.position)
            if within or not (is_in_place and stores_each_once):
                return True
    return False


def written_inputs(writers: Sequence[Operation], ops: Sequence[Operation]) -> list[str]:
    """The slots of the inputs among `ops` whose elements any of the `writers` may change."""
    targets = [op.operands[0] for op in writers if isinstance(op, aten.WriteOp)]
    targets += [
        op.operands[-1] for op in writers if isinstance(op, rt.CallOp) and op.routine.changes is Changes.TENSORS
    ]
    roots = {aten.family_of(target) for target in targets if not rt.is_shadow(target)}
    # A tensor that came through a branch, a call or a container may be any input that was passed on.
    tensors = (root for root in roots if isinstance(root.type, aten.TensorType))
    writes_anywhere = any(not isinstance(tensor.owner, aten.NewTensorOp | rt.InputOp) for tensor in tensors)
    inputs = [op for op in ops if isinstance(op, rt.InputOp) and rt.is_counted(op.result.type)]
    return [op.slot.data for op in inputs if op.result in roots or (writes_anywhere and is_exposed(op.result))]
