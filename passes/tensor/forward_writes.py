"""The `forward-writes` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import TRUE, same
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.passes.analysis.functions import host_blocks
from tensorscript.passes.analysis.statements import read, sizes_of, statements, whole


def _forward(block: Block) -> None:
    position: dict[Operation, int] = {op: number for number, op in enumerate(block.ops)}
    for op in statements(block):
        target = op.operands[0] if isinstance(op, aten.WriteOp) else None
        if target is None or not isinstance(target.owner, aten.NewTensorOp) or target.owner.parent is not block:
            continue
        now = position[op]
        earlier = {use.operation for use in target.uses if position.get(use.operation, now + 1) <= now}
        if not all(isinstance(user, aten.ComputeOp | aten.WriteOp | aten.ScalarOp) for user in earlier):
            continue
        nest, sizes = read(op), sizes_of(target) or []
        covers = len(nest.loops) == len(sizes) and all(same(loop.extent, size) for loop, size in zip(nest.loops, sizes))
        if (
            covers
            and nest.mask is TRUE
            and nest.combine is None
            and all(a is b for a, b in zip(whole(nest.loops), nest.position))
        ):
            new = aten.ComputeOp.emit(Builder.at(op), nest.loops, [nest.value], [target.type], origins=op.origins.data)
            position[new] = now
            erase(op)
            for use in [use for use in target.uses if use.operation is not new and use.operation not in earlier]:
                use.operation.operands[use.index] = new.result


@dataclass(frozen=True)
class ForwardWrites(ModulePass):
    """Turns a write over all of a tensor that has no alias yet into a new tensor, which can be fused.

    That is what `relu_` and `+=` in a network are.
    """

    name = "forward-writes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in host_blocks(op):
            _forward(block)
