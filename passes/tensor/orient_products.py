"""The `orient-products` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import TRUE, Expr, Op, load, reduce
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, points
from tensorscript.passes.analysis.products import MOST_DOTTED_ROWS, column_loop, has_channels
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import Statement, read, rewrite, stash, tensor_of
from tensorscript.passes.analysis.stepping import step

SHORTEST_DETACHED = 32
"""In terms. A shorter sum takes less time than a second pass over its result."""


def _orient(op: Statement, invariants: Invariants) -> None:
    if not isinstance(op, aten.ComputeOp):
        return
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
        rewrite(op, nest.replacing(found.total, swapped))


def _suits_tiles(nest: Nest, contraction: Contraction, column: Expr) -> bool:
    """Whether register tiles can store a product well: they neither update their target, nor scatter a gradient."""
    if nest.reads_target:
        return points(contraction.taps) < SHORTEST_DETACHED
    is_consecutive = step(load(nest.target, nest.position), column) is ONE
    return is_consecutive or has_channels(contraction) or is_private(tensor_of(nest.target))


def _detach(op: Statement) -> None:
    """Give a product a tensor of its own, if its target does not suit it."""
    nest = read(op)
    if (found := Contraction.within(nest)) is None or (column := column_loop(nest, found)) is None:
        return
    if not _suits_tiles(nest, found, column):
        loops = [loop for loop in nest.loops if loop in found.total.free]
        stored = stash(Builder.at(op), loops, found.total, op.origins.data)
        rest = nest.replacing(found.total, stored)
        rewrite(op, rest, op.origins.data.rest + op.origins.data.helper(Role.TRANSPOSE))


@dataclass(frozen=True)
class OrientProducts(ModulePass):
    """Swaps the sides of a product whose weight would be packed in every call, so that its smaller input is instead.

        %y = aten.compute "linear", <"i0 < 64, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w)

    becomes

        %y = aten.compute "linear", <"i0 < 64, i1 < 256; sum([i2 < 128], a0[i1, i2] * a1[i0, i2])"> (%w, %x)

    `pack-operands` always packs the right side. A product also gets a tensor of its own, which is then copied, where it
    would add to its target, or where it is the gradient of a weight whose layout runs across the vectors.
    """

    name = "orient-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_statements(op, _orient, only_reductions=True)
        rewrite_statements(op, lambda statement, _: _detach(statement), only_reductions=True)
