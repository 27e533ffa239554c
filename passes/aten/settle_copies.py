"""The `settle-copies` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import rt
from tensorscript.dialects.ir.builder import erase
from tensorscript.passes.analysis.aliasing import is_private, may_change, may_change_tensors
from tensorscript.passes.analysis.control_flow import successors
from tensorscript.passes.analysis.dead_code import remove_dead_code
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.statements import writes_to


def _may_run_from(op: Operation) -> set[Operation]:
    """An operation, and all that may run after it in the same function."""
    assert op.parent is not None
    ops = list(op.parent.ops)
    found, seen, pending = set(ops[ops.index(op) :]), set[Block](), successors(op.parent)
    while pending:
        if (block := pending.pop()) not in seen:
            seen.add(block)
            found.update(block.ops)
            pending += successors(block)
    return found


def _linked(tensor: SSAValue, pairs: list[tuple[SSAValue, ...]]) -> list[SSAValue]:
    """A tensor, and those that a chain of copies joins it to."""
    found = [tensor]
    for member in found:
        found += [other for pair in pairs if member in pair for other in pair if other not in found]
    return found


def _differs_from_view(sources: list[SSAValue], copies: list[SSAValue], later: set[Operation]) -> bool:
    """Whether a store to one side could be observed through the other, in this call or after it."""

    def escapes(side: list[SSAValue]) -> bool:
        return not all(map(is_private, side))

    def is_used(side: list[SSAValue]) -> bool:
        return escapes(side) or any(use.operation in later for tensor in side for use in tensor.uses)

    def changes(side: list[SSAValue]) -> bool:
        if not escapes(side):
            return any(write in later for tensor in side for write in writes_to(tensor))
        return any(may_change(op, tensor) for op in filter(may_change_tensors, later) for tensor in side)

    if not (is_used(sources) and is_used(copies)):
        return False
    return (escapes(sources) and escapes(copies)) or changes(sources) or changes(copies)


def _settle(body: Region) -> None:
    assumptions = (op for block in body.blocks for op in block.ops if isinstance(op, rt.AssumeOp))
    pairs = {op: tuple(op.apart) for op in assumptions if op.apart}
    # These uses would make the tensors look as if they escaped.
    for op in pairs:
        op.operands = [op.condition, op.found]
    for op, (source, copy) in pairs.items():
        others = [pair for other, pair in pairs.items() if other is not op]
        if not _differs_from_view(_linked(source, others), _linked(copy, others), _may_run_from(op)):
            erase(op)
    if pairs:
        remove_dead_code(body)


@dataclass(frozen=True)
class SettleCopies(ModulePass):
    """Drops the assumption that `reshape` or `contiguous` copies, where a view would give the same results.

    Eager gives a view for some values of dynamic sizes, such as 1. Code for both cases could not be fused, so
    `specialize` assumes a copy, and names the two tensors. Most programs only read them:

        %y = aten.compute "reshape", <"i0 < 64; a0[i0]"> (%x)
        rt.assume "site" (%differs, %found, %x, %y)

    becomes

        %y = aten.compute "reshape", <"i0 < 64; a0[i0]"> (%x)

    If the program writes to one and then uses the other, the `rt.assume` stays, without its last two operands.
    """

    name = "settle-copies"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            _settle(function.body)
