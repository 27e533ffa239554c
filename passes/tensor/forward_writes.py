"""The `forward-writes` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.passes.analysis.functions import host_blocks
from tensorscript.passes.analysis.statements import covers, read, statements, stores_at_its_loops


def _forward(op: aten.WriteOp, position: dict[Operation, int]) -> None:
    target, now = op.operands[0], position[op]
    if not isinstance(target.owner, aten.NewTensorOp) or target.owner.parent is not op.parent:
        return
    # Users in other blocks run later. An earlier one that does more than touch elements may have made an alias.
    earlier = {use.operation for use in target.uses if use.operation in position and position[use.operation] <= now}
    if not all(isinstance(user, aten.ComputeOp | aten.WriteOp | aten.ScalarOp) for user in earlier):
        return
    nest = read(op)
    if nest.combine is not None or not stores_at_its_loops(nest) or not covers(nest.loops, target):
        return
    new = aten.ComputeOp.emit(Builder.at(op), nest.loops, [nest.value], [target.type], origins=op.origins.data)
    position[new] = now
    erase(op)
    for use in [use for use in target.uses if use.operation is not new and use.operation not in earlier]:
        use.operation.operands[use.index] = new.result


@dataclass(frozen=True)
class ForwardWrites(ModulePass):
    """Turns a write over all of a tensor that has no alias yet into a new tensor, which can be fused.

    That is what `relu_` and `+=` in a network are.

        %y = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%x)
        aten.write "neg_", <"i0 < 64; neg(a0[i0]), True, i0"> (%y)

    becomes the following, and later operations use `%z` in place of `%y`.

        %y = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%x)
        %z = aten.compute "neg_", <"i0 < 64; neg(a0[i0])"> (%y)
    """

    name = "forward-writes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in host_blocks(op):
            position = {inner: number for number, inner in enumerate(block.ops)}
            for statement in statements(block):
                if isinstance(statement, aten.WriteOp):
                    _forward(statement, position)
