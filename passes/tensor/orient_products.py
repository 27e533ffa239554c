"""The `orient-products` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import TRUE, Op, reduce, transform
from tensorscript.dialects.formula.index import ONE
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.invariants import Invariants, statements_of_a_call
from tensorscript.passes.analysis.nests import Contraction, guess, points
from tensorscript.passes.analysis.products import MOST_DOTTED_ROWS
from tensorscript.passes.analysis.statements import Statement, read, rewrite, tensor_of
from tensorscript.passes.analysis.stepping import step


def _orient(op: Statement, invariants: Invariants) -> None:
    nest = read(op)
    found = Contraction.within(nest)
    if found is None or found.total.args[0].op is not Op.MUL or len(found.taps) > 1 or found.left.args[1] is not TRUE:
        return
    if not op.results or not is_private(op.results[0]) or invariants.outlasts(tensor_of(found.right), op):
        return
    rows, columns = (found.own_loops(side, nest.long_loops) for side in (found.left, found.right))
    fills_vectors = max((guess(row.extent) for row in rows), default=0) > MOST_DOTTED_ROWS
    if fills_vectors and points(rows) < points(columns) and step(found.right, found.taps[0]) is ONE:
        left, right = found.total.args[0].args
        swapped = reduce(Op.ADD, right * left, found.taps)
        rewrite(op, nest.mapped(transform(lambda part: swapped if part is found.total else part)))


@dataclass(frozen=True)
class OrientProducts(ModulePass):
    """Swaps the sides of a product whose weight would be packed in every call, so that its smaller input is instead."""

    name = "orient-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement, invariants in statements_of_a_call(op):
            _orient(statement, invariants)
