"""The `separate-writes` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import INDEX, INT64
from tensorscript.dialects.formula import Expr, cast
from tensorscript.dialects.ir.builder import Builder
from tensorscript.passes.analysis.aliasing import may_alias, overlaps_target
from tensorscript.passes.analysis.nests import loads_in
from tensorscript.passes.analysis.statements import all_statements, read, rewrite, stash, tensor_of


def _separate(op: aten.WriteOp) -> None:
    nest = read(op)
    if not overlaps_target(nest):
        return

    def read_first(formula: Expr) -> Expr:
        if not any(may_alias(tensor_of(access), op.operands[0]) for access in loads_in(formula)):
            return formula
        # No tensor has the element type `index`.
        stored = cast(formula, INT64) if formula.dtype is INDEX else formula
        loops = [loop for loop in nest.loops if loop in formula.free]
        return cast(stash(Builder.at(op), loops, stored, op.origins.data), formula.dtype)

    rewrite(op, nest.mapped(read_first))


@dataclass(frozen=True)
class SeparateWrites(ModulePass):
    """Where a write reads memory that it may also change, reads it into a temporary first.

    Afterwards every loop nest can run in place, and in any order. `x[1:] = x[:-1]`:

        aten.write "copy_", <"i0 < 63; a0[i0], True, i0 + 1"> (%x)

    becomes

        %t = aten.compute "copy_", <"i0 < 63; a0[i0]"> (%x)
        aten.write "copy_", <"i0 < 63; a1[i0], True, i0 + 1"> (%x, %t)
    """

    name = "separate-writes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement in all_statements(op):
            if isinstance(statement, aten.WriteOp):
                _separate(statement)
