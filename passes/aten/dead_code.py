"""The `remove-dead-code` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.passes.analysis.dead_code import remove_dead_code
from tensorscript.passes.analysis.functions import host_functions


@dataclass(frozen=True)
class RemoveDeadCode(ModulePass):
    """Removes what nothing observable depends on: values that only go round a loop, and objects that are
    filled in but never read, too."""

    name = "remove-dead-code"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            remove_dead_code(function.body)
