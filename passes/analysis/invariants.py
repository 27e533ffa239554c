"""Which tensors are the same in every call, or in every iteration of a loop."""

from __future__ import annotations

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.passes.analysis.aliasing import is_exposed, is_private, is_temporary, may_change, may_change_tensors
from tensorscript.passes.analysis.control_flow import NaturalLoop, natural_loops
from tensorscript.passes.analysis.nests import loads_in, points
from tensorscript.passes.analysis.statements import is_decoded, writes_to

LARGEST_CONSTANT = 1 << 20
"""In elements, for a tensor that is made from no weight: keeping a larger one costs more than making it."""


def is_movable(op: Operation) -> bool:
    """Whether an operation may run early, ahead of the checks that lead to it."""
    if not isinstance(op, aten.ComputeOp) or not is_temporary(op.result) or is_decoded(op.result):
        return False
    # With static sizes and no index from memory, it cannot read out of bounds.
    is_static = all(isinstance(v.type, aten.TensorType) and None not in v.type.data.shape for v in op.operands)
    return is_static and not any(
        index.reads_memory for access in loads_in(*op.closed.results) for index in access.position
    )


class Invariants:
    """What stays the same within one host function."""

    def __init__(self, function: func.FuncOp) -> None:
        self.loops = natural_loops(function.body)
        self._frozen: dict[SSAValue, bool] = {}
        self._changes: dict[int, list[Operation]] = {}

    def is_frozen(self, tensor: SSAValue) -> bool:
        """Whether a tensor depends on frozen or cached weights alone."""
        if tensor not in self._frozen:
            self._frozen[tensor] = self._comes_from_frozen(tensor)
        return self._frozen[tensor]

    def _comes_from_frozen(self, tensor: SSAValue) -> bool:
        op = tensor.owner
        if isinstance(op, rt.InputOp):
            return op.cached is not None or (op.frozen is not None and not is_exposed(tensor))
        if not isinstance(op, aten.ComputeOp) or not is_movable(op):
            return False
        if op.operands:
            return all(map(self.is_frozen, op.operands))
        return points(op.closed.loops) <= LARGEST_CONSTANT

    def is_fixed_in(self, loop: NaturalLoop, tensor: SSAValue) -> bool:
        """Whether a tensor is made before a loop, and nothing in the loop changes it."""
        if loop.defines(tensor) or any(write.parent in loop.blocks for write in writes_to(tensor)):
            return False
        return is_private(tensor) or not any(may_change(op, tensor) for op in self._changes_in(loop))

    def _changes_in(self, loop: NaturalLoop) -> list[Operation]:
        """The operations that may change a tensor under another name. Those that a pass has replaced are found anew."""
        found = self._changes.get(id(loop))
        if found is None or any(op.parent is None for op in found):
            changing = (op for block in loop.blocks for op in block.ops if may_change_tensors(op))
            found = [op for op in changing if not (isinstance(op, aten.WriteOp) and is_private(op.operands[0]))]
            self._changes[id(loop)] = found
        return found

    def outlasts(self, tensor: SSAValue, user: Operation) -> bool:
        """Whether what is computed from this tensor alone can be reused by many runs of `user`."""
        loop = next((loop for loop in self.loops if user.parent in loop.blocks), None)
        is_static = None not in aten.info_of(tensor).shape
        return (
            self.is_frozen(tensor)
            or is_decoded(tensor)
            or (is_static and loop is not None and self.is_fixed_in(loop, tensor))
        )
