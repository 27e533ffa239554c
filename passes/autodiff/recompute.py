"""The `recompute-activations` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.formula import Expr, load, variable
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.aliasing import is_temporary, may_change, may_change_tensors
from tensorscript.passes.analysis.functions import host_ops
from tensorscript.passes.analysis.nests import arithmetic_cost, points, reductions_in
from tensorscript.passes.analysis.statements import dimension_sizes, new_tensor, symbol_of, tensor_operands, whole

FEWEST_ELEMENTS = 1 << 15
"""A smaller tensor takes too little memory to be worth a second kernel."""
MOST_INSTRUCTIONS = 48
"""For each element: a normalisation and an activation such as GELU."""
SMALL_SHARE = 8
"""An operand that is so many times smaller than the result, such as a mean, may be saved in its place."""


def _loops_over(builder: Builder, tensor: SSAValue) -> list[Expr]:
    return [variable(size) for size in dimension_sizes(builder, tensor)]


class _Block:
    """The block in which the forward sweep ends and the reverse one begins."""

    def __init__(self, suspend: rt.SuspendOp) -> None:
        assert suspend.parent is not None
        self.ops = list(suspend.parent.ops)
        self.position: dict[Operation, int] = {op: number for number, op in enumerate(self.ops)}
        self.end = self.position[suspend]
        self.barriers = [op for op in self.ops if may_change_tensors(op) and op is not suspend]

    def readers(self, tensor: SSAValue) -> list[Operation]:
        """Those of the reverse sweep, in order."""
        found = {use.operation for use in tensor.uses if self.position.get(use.operation, -1) > self.end}
        return sorted(found, key=self.position.__getitem__)

    def run(self) -> None:
        for op in self.ops[: self.end]:
            if isinstance(op, aten.ComputeOp) and (readers := self.readers(op.result)) and self._pays(op):
                self._recompute(op, readers)

    def _pays(self, op: aten.ComputeOp) -> bool:
        loops, (value,) = op.open()
        if points(loops) < FEWEST_ELEMENTS or reductions_in(value) or arithmetic_cost(value) > MOST_INSTRUCTIONS:
            return False
        if not is_temporary(op.result) or any(use.operation not in self.position for use in op.result.uses):
            return False
        later = [other for other in self.barriers if self.position[other] > self.position[op]]
        for tensor in tensor_operands(op):
            is_small = points(_loops_over(Builder.at(op), tensor)) * SMALL_SHARE <= points(loops)
            is_copied = not self.readers(tensor) and not is_temporary(tensor)
            if not (is_small or self.readers(tensor)):
                return False
            if not is_copied and any(may_change(other, tensor) for other in later):
                return False
        return True

    def _recompute(self, op: aten.ComputeOp, readers: list[Operation]) -> None:
        # The caller may change a tensor, such as a bias, that eager would not have saved.
        copies: dict[SSAValue, SSAValue] = {}
        for tensor in [each for each in tensor_operands(op) if not self.readers(each) and not is_temporary(each)]:
            loops, origins = _loops_over(Builder.at(op), tensor), op.origins.data.helper(Role.SNAPSHOT)
            copies[tensor] = new_tensor(Builder.at(op), loops, load(symbol_of(tensor), whole(loops)), origins)
        twin = op.clone(copies)
        Builder.at(readers[0]).insert(twin).location = op.location
        self.position[twin] = self.position[readers[0]]
        for reader in readers:
            reader.operands = [twin.result if operand is op.result else operand for operand in reader.operands]


@dataclass(frozen=True)
class RecomputeActivations(ModulePass):
    """Has the reverse sweep compute a large elementwise tensor again, if it needs the large operands of that anyway.

        %y = aten.compute "gelu" (%x)                   %y = aten.compute "gelu" (%x)
        rt.suspend                               =>     rt.suspend
        %gw = aten.compute "linear" (%g, %y)            %again = aten.compute "gelu" (%x)
        %gx = aten.compute "gelu" (%gy, %x)             %gw = aten.compute "linear" (%g, %again)
                                                        %gx = aten.compute "gelu" (%gy, %x)

    So a layer saves one tensor and not two: that before its normalisation and activation.
    """

    name = "recompute-activations"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for suspend in host_ops(op, rt.SuspendOp):
            _Block(suspend).run()
