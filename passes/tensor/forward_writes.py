"""The `forward-writes` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.passes.analysis.covering_writes import forward_writes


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
        forward_writes(op)
