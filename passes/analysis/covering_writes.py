"""Turning a write over all of a tensor into a new tensor. `forward-writes` shows an example."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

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
    if not all(isinstance(user, aten.ComputeOp | aten.WriteOp | aten.ScalarOp | aten.DependOp) for user in earlier):
        return
    is_recorded = aten.DIFFERENTIABLE in op.attributes
    others = [each for each in (target.owner, *earlier) if each is not op]
    has_history = any(aten.DIFFERENTIABLE in each.attributes or isinstance(each, aten.DependOp) for each in others)
    is_in_rule = any(isinstance(use.operation.parent_op(), aten.CustomGradientOp) for use in target.uses)
    if is_in_rule or (has_history and not is_recorded):
        return
    nest = read(op)
    if nest.combine is not None or not stores_at_its_loops(nest) or not covers(nest.loops, target):
        return
    new = aten.ComputeOp.emit(Builder.at(op), nest.loops, [nest.value], [target.type], origins=op.origins.data)
    new.attributes, position[new] = op.attributes, now
    if has_history and target not in new.operands:
        earlier.add(link := Builder.at(op).op(aten.DependOp, [new.result, target]))
        position[link] = now
    erase(op)
    for use in [use for use in target.uses if use.operation is not new and use.operation not in earlier]:
        use.operation.operands[use.index] = new.result


def forward_writes(program: ModuleOp) -> None:
    for block in host_blocks(program):
        position = {op: number for number, op in enumerate(block.ops)}
        for statement in statements(block):
            if isinstance(statement, aten.WriteOp):
                _forward(statement, position)
