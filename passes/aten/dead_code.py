"""The `remove-dead-code` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import cf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.ir.builder import erase
from tensorscript.dialects.routines import FILLERS
from tensorscript.passes.analysis.functions import host_functions


def _filled(op: Operation) -> SSAValue | None:
    """The new object that an operation only fills in. It matters just when that object does."""
    is_fill = isinstance(op, aten.WriteOp | aten.DependOp) or (isinstance(op, rt.CallOp) and op.routine in FILLERS)
    return op.operands[0] if is_fill and rt.is_allocated(op.operands[0]) else None


def remove_dead_code(body: Region) -> None:
    ops = [op for block in body.blocks for op in block.ops]
    fills: dict[SSAValue, list[Operation]] = {}
    kept: set[Operation] = set()
    pending: list[SSAValue] = []

    def keep(op: Operation) -> None:
        if op not in kept:
            kept.add(op)
            pending.extend(() if isinstance(op, cf.BranchOp) else op.operands)

    for op in ops:
        if (filled := _filled(op)) is not None:
            fills.setdefault(filled, []).append(op)
        elif not rt.is_removable(op):
            keep(op)
    needed: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) in needed:
            continue
        needed.add(value)
        if isinstance(owner := value.owner, Block):
            position = owner.args.index(value)
            pending += [
                use.operation.operands[position] for use in owner.uses if isinstance(use.operation, cf.BranchOp)
            ]
        else:
            for op in (owner, *fills.get(value, ())):
                keep(op)
    for op in ops:
        if op not in kept:
            erase(op)
    for block in list(body.blocks)[1:]:
        jumps = [use.operation for use in block.uses]
        if all(isinstance(jump, cf.BranchOp) for jump in jumps) and not needed.issuperset(block.args):
            for jump in jumps:
                jump.operands = [value for value, argument in zip(jump.operands, block.args) if argument in needed]
            for argument in [argument for argument in block.args if argument not in needed]:
                block.erase_arg(argument, safe_erase=False)


@dataclass(frozen=True)
class RemoveDeadCode(ModulePass):
    """Removes what nothing observable depends on: values that only go round a loop, and objects that are
    filled in but never read, too."""

    name = "remove-dead-code"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            remove_dead_code(function.body)
