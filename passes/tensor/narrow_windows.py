"""The `narrow-windows` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import FALSE, Op, all_of, as_expr, reduce, substitute, variable
from tensorscript.passes.analysis.nests import Contraction, is_worth_skipping
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import Statement, read, rewrite

WIDEST_WINDOW = 32
"""Each place of a window is tried."""


def _narrow(op: Statement) -> None:
    nest = read(op)
    if (product := Contraction.within(nest)) is None or not product.padding or not is_worth_skipping(nest):
        return
    is_inside, moved, taps = all_of(product.padding), {}, list(product.taps)
    for position, tap in enumerate(product.taps):
        if tap in is_inside.free and tap.extent.op is Op.CONST and tap.extent.integer <= WIDEST_WINDOW:
            places = [at for at in range(tap.extent.integer) if substitute(is_inside, {tap: as_expr(at)}) is not FALSE]
            if places and (width := places[-1] + 1 - places[0]) < tap.extent.integer:
                taps[position] = variable(width)
                moved[tap] = taps[position] + places[0]
    if moved:
        total = reduce(Op.ADD, substitute(product.total.body, moved), taps)
        rewrite(op, nest.replacing(product.total, total))


@dataclass(frozen=True)
class NarrowWindows(ModulePass):
    """Leaves out the edges of a filter that only ever meet the padding, as on a single frame or with a wide dilation.

        sum([i3 < 3, i4 < 512], masked(a0[i0, i4, i3 - 1], ~((i3 - 1) < 0) & ((i3 - 1) < 1), f32(-0.0))
            * a1[i1, i4, i3])

    becomes

        sum([i3 < 512], a0[i0, i3, 0] * a1[i1, i3, 1])

    Those weights are then neither packed nor read.
    """

    name = "narrow-windows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_statements(op, lambda statement, _: _narrow(statement), only_reductions=True)
