"""The `skip-zeros` pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Op, reduce, select
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Role
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, Nest
from tensorscript.passes.analysis.products import column_loop, with_one_row_loop, with_panels
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import Statement, read, rewrite, shared_loops, stash, tensor_of
from tensorscript.passes.analysis.stepping import step
from tensorscript.passes.analysis.zeros import sparse_panel_width


def _product_of(nest: Nest) -> Contraction:
    product = Contraction.within(nest)
    assert product is not None
    return product


def _skip_zeros(op: Statement, invariants: Invariants, target: Target) -> None:
    product = Contraction.within(nest := read(op))
    if product is None or not invariants.is_frozen(tensor_of(product.right)):
        return
    if step(product.left, product.depth) is not ONE or (width := sparse_panel_width(nest, product, target)) is None:
        return
    column = column_loop(nest, product)
    own = [loop for loop in nest.loops[shared_loops(op) :] if loop.extent is not ONE]
    assert column is not None
    spoilt = reduce(Op.ADD, product.right * 0, [column, product.depth, *product.taps[:-1]])
    zero = stash(Builder.at(op), [], spoilt, op.origins.data.helper(Role.PACK))
    nest = with_one_row_loop(nest, product.own_loops(product.left, own))
    nest = with_panels(op, nest, _product_of(nest), column, width)
    product = _product_of(nest)
    term = select(product.left == zero, 0, product.total.body)
    rewrite(op, nest.replacing(product.total, reduce(Op.ADD, term, product.taps)))


@dataclass(frozen=True)
class SkipZeros(ModulePass):
    """Lets a product leave out the terms in which the result of a ReLU is zero, and packs its weight to suit.

        %x = aten.compute "relu", <"i0 < 196, i1 < 256; maximum(a0[i0, i1], f32(0.0))"> (%given)
        %y = aten.compute "linear", <"i0 < 196, i1 < 960; sum([i2 < 256], a0[i0, i2] * a1[i1, i2])"> (%x, %w)

    becomes

        %z = aten.compute "linear:pack", <"; sum([i0 < 960, i1 < 256], a0[i0, i1] * f32(0.0))"> (%w)
        %p = aten.compute "linear:pack", <"i0 < 10, i1 < 256, i2 < 96; a0[96 * i0 + i2, i1]"> (%w)
        aten.write "linear", <"i0 < 196, i1 < 10, i2 < 96; sum([i3 < 256],
            select(a1[i0, i3] == a2[()], f32(0.0), a1[i0, i3] * a3[i1, i3, i2])), ..."> (%y, %x, %z, %p)

    `%z` is zero, unless a weight is not finite. It is NaN then, which no input equals, so all terms are added and zero
    times infinity stays NaN. `tile` gives such a sum a `sparse` schedule.
    """

    name = "skip-zeros"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_statements(op, partial(_skip_zeros, target=target_of(op)), only_reductions=True)
