"""The `count-references` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import cf, func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import rt
from tensorscript.dialects.ir.builder import Builder
from tensorscript.passes.analysis.control_flow import live_in, predecessors, successors
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.loops.plan_memory import is_planned

Live = dict[Block, dict[SSAValue, None]]


def is_owned(value: SSAValue) -> bool:
    """Results and block arguments hold a reference; the arguments of a function borrow the caller's."""
    is_parameter = isinstance(value.owner, Block) and value.owner.prev_block is None
    return rt.is_counted(value.type) and not (is_parameter or rt.is_borrowed(value) or is_planned(value))


def _hand_on(terminator: Operation, needed: set[SSAValue]) -> None:
    """A jump or a return hands on a reference with each operand: its own if that is not needed later, or a new one."""
    retained = [value for value in terminator.operands if rt.is_counted(value.type)]
    moved = [value for value in dict.fromkeys(retained) if is_owned(value) and value not in needed]
    for value in moved:
        retained.remove(value)
    for kind, values in ((rt.RetainOp, retained), (rt.MoveOp, moved)):
        for value in values:
            Builder.at(terminator).op(kind, [value])


def _count(block: Block, live: Live) -> None:
    *body, last = block.ops
    needed = {value for following in successors(block) for value in live[following]}
    if isinstance(last, cf.BranchOp | func.ReturnOp):
        _hand_on(last, needed)
    needed.update(last.operands)
    for op in reversed(body):
        for value in dict.fromkeys((*op.results, *op.operands)):
            if value not in needed and is_owned(value):
                needed.add(value)
                Builder(block, op.next_op, op.location).op(rt.ReleaseOp, [value])
    # What only the other way out of a branch needs dies as this one is taken.
    others = [other for earlier in predecessors(block) for other in successors(earlier) if other is not block]
    abandoned = [value for other in others for value in live[other] if value not in live[block]]
    for value in dict.fromkeys((*block.args, *abandoned)):
        if value not in needed and is_owned(value):
            Builder(block, block.first_op).op(rt.ReleaseOp, [value])


@dataclass(frozen=True)
class CountReferences(ModulePass):
    """Releases each string, container and tensor after its last use.

    Each way out of a conditional branch must be a block that nothing else leads to, as `specialize` makes them.

        %joined = rt.call "strings.concatenate" (%text, %text) : !prim.str
        %length = rt.call "strings.length" (%joined) : index

    is followed by

        rt.release(%joined)
    """

    name = "count-references"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            live = live_in(function.body, is_owned)
            for block in function.body.blocks:
                _count(block, live)
