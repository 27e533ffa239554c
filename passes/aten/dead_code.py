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
    """Removes what nothing observable depends on.

    That includes values that only go round a loop, and objects that are filled in but never read.

        %t = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%x)
        aten.write "zero_", <"i0 < 64; f32(0.0), True, i0"> (%t)
        aten.write "zero_", <"i0 < 64; f32(0.0), True, i0"> (%x)

    becomes, if `%x` is an input,

        aten.write "zero_", <"i0 < 64; f32(0.0), True, i0"> (%x)
    """

    name = "remove-dead-code"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            remove_dead_code(function.body)
