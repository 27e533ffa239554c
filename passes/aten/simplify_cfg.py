"""The `simplify-cfg` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import cf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region
from xdsl.passes import ModulePass

from tensorscript.dialects.ir.builder import erase
from tensorscript.passes.analysis.control_flow import reverse_postorder
from tensorscript.passes.analysis.functions import host_functions


def _simplify(body: Region) -> None:
    order = reverse_postorder(body)
    reachable = set(order)
    for block in list(body.blocks):
        body.detach_block(block)
        if block not in reachable:
            block.drop_all_references()
    absorbed = set()
    for block in order:
        if block in absorbed:
            continue
        body.add_block(block)
        while isinstance(jump := block.last_op, cf.BranchOp) and jump.successor.has_one_use():
            following = jump.successor
            for argument, value in zip(following.args, jump.operands):
                argument.replace_all_uses_with(value)
            erase(jump)
            for op in list(following.ops):
                block.add_op(following.detach_op(op))
            absorbed.add(following)


@dataclass(frozen=True)
class SimplifyCfg(ModulePass):
    """Joins blocks that always run one after the other, and drops those that never run.

          cf.br ^next(%n : index)
        ^next(%passed: index):
          rt.check "ValueError", "{}" (%flag, %passed)

    becomes

          rt.check "ValueError", "{}" (%flag, %n)

    Fusion works within a block, so it then sees more. The blocks end up in an order in which every value is defined
    before it is used.
    """

    name = "simplify-cfg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            _simplify(function.body)
