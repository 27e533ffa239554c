"""Finding and erasing what nothing observable depends on. Several passes end with this."""

from __future__ import annotations

from xdsl.dialects import cf
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.ir.builder import erase
from tensorscript.dialects.routines import FILLERS


def _filled(op: Operation) -> SSAValue | None:
    """The new object that an operation only fills in. The operation is needed only if that object is."""
    is_fill = isinstance(op, aten.WriteOp | aten.DependOp) or (isinstance(op, rt.CallOp) and op.routine in FILLERS)
    return op.operands[0] if is_fill and rt.is_allocated(op.operands[0]) else None


def _needed(ops: list[Operation]) -> tuple[set[Operation], set[SSAValue]]:
    """The operations that have effects, and all the operations and values that lead to them."""
    fills: dict[SSAValue, list[Operation]] = {}
    kept: set[Operation] = set()
    pending: list[SSAValue] = []

    def keep(op: Operation) -> None:
        if op not in kept:
            kept.add(op)
            # What a jump passes is needed only if the argument that receives it is.
            if not isinstance(op, cf.BranchOp):
                pending.extend(op.operands)
            for region in op.regions:
                pending.extend(value for inner in region.walk() for value in inner.operands)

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
            jumps = (use.operation for use in owner.uses if isinstance(use.operation, cf.BranchOp))
            pending += [jump.operands[position] for jump in jumps]
        else:
            for op in (owner, *fills.get(value, ())):
                keep(op)
    return kept, needed


def _remove_arguments(block: Block, needed: set[SSAValue]) -> None:
    jumps = [use.operation for use in block.uses]
    if needed.issuperset(block.args) or not all(isinstance(jump, cf.BranchOp) for jump in jumps):
        return
    for jump in jumps:
        jump.operands = [value for value, argument in zip(jump.operands, block.args) if argument in needed]
    for argument in [argument for argument in block.args if argument not in needed]:
        block.erase_arg(argument, safe_erase=False)


def remove_dead_code(body: Region) -> None:
    ops = [op for block in body.blocks for op in block.ops]
    kept, needed = _needed(ops)
    for op in ops:
        if op not in kept:
            erase(op)
    for block in list(body.blocks)[1:]:
        _remove_arguments(block, needed)
