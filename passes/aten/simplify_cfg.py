"""The `simplify-cfg` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.passes.analysis.control_flow import simplify
from tensorscript.passes.analysis.functions import host_functions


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
            simplify(function.body)
