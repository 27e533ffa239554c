"""The `orient-products` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import TRUE, Op, reduce, transform
from tensorscript.dialects.formula.index import ONE
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.invariants import Invariants, statements_of_a_call
from tensorscript.passes.analysis.nests import Contraction, guess, points
from tensorscript.passes.analysis.products import MOST_DOTTED_ROWS
from tensorscript.passes.analysis.statements import read, rewrite, tensor_of
from tensorscript.passes.analysis.stepping import step


def _orient(op: aten.ComputeOp, invariants: Invariants) -> None:
    nest = read(op)
    found = Contraction.within(nest)
    if found is None or found.total.body.op is not Op.MUL or len(found.taps) > 1 or found.left.mask is not TRUE:
        return
    # The result will be laid out with the present rows innermost, so its layout must be free.
    if not is_private(op.result) or invariants.outlasts(tensor_of(found.right), op):
        return
    rows, columns = (found.own_loops(side, nest.long_loops) for side in (found.left, found.right))
    needs_tiles = any(guess(row.extent) > MOST_DOTTED_ROWS for row in rows)
    if needs_tiles and points(rows) < points(columns) and step(found.right, found.depth) is ONE:
        left, right = found.total.body.args
        swapped = reduce(Op.ADD, right * left, found.taps)
        rewrite(op, nest.mapped(transform(lambda part: swapped if part is found.total else part)))


@dataclass(frozen=True)
class OrientProducts(ModulePass):
    """Swaps the sides of a product whose weight would be packed in every call, so that its smaller input is instead.

        %y = aten.compute "linear", <"i0 < 64, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w)

    becomes

        %y = aten.compute "linear", <"i0 < 64, i1 < 256; sum([i2 < 128], a0[i1, i2] * a1[i0, i2])"> (%w, %x)

    `pack-operands` always packs the right side.
    """

    name = "orient-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement, invariants in statements_of_a_call(op):
            if isinstance(statement, aten.ComputeOp):
                _orient(statement, invariants)
