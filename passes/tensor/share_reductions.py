"""The `share-long-reductions` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Expr, Op, minimum, nodes, reduce, substitute, transform, variable
from tensorscript.dialects.ir.builder import Builder
from tensorscript.passes.analysis.nests import divided_up, points, reductions_in
from tensorscript.passes.analysis.statements import Statement, all_statements, read, rewrite, shared_loops, stash

PARTS = 16
"""It does not depend on the number of threads, so that the rounding does not either."""
FEWEST_TERMS = 1 << 17
"""One thread finishes a shorter reduction before a second kernel would pay."""
FEW_RESULTS = 4
"""With so many results or more, threads can share out those instead."""


def _in_parts(op: Statement, total: Expr) -> Expr:
    """Add a statement that reduces each part, and give the reduction of its results. The last part may be shorter."""
    outer, *inner = total.taps
    count = outer.extent.data
    length = divided_up(count, PARTS)
    part = variable(divided_up(count, length))
    tap = variable(length if count % length == 0 else minimum(length, count - part * length))
    partial = reduce(total.combiner, substitute(total.body, {outer: part * length + tap}), [tap, *inner])
    loops = sorted(total.variables, key=lambda loop: loop.order)
    stored, each = stash(Builder.at(op), [*loops, part], partial, op.origins.data), variable(part.extent)
    return reduce(total.combiner, substitute(stored, {part: each}), [each])


def _is_worth_sharing(total: Expr) -> bool:
    is_flat = not any(part.op is Op.REDUCE for part in nodes(total.body))
    is_static = all(loop.extent.op is Op.CONST for loop in (*total.variables, *total.taps))
    return is_flat and is_static and points(total.variables) < FEW_RESULTS and points(total.taps) >= FEWEST_TERMS


def _share(op: Statement) -> None:
    nest = read(op)
    if shared := {total: _in_parts(op, total) for total in filter(_is_worth_sharing, reductions_in(nest.value))}:
        rewrite(op, nest.mapped(transform(lambda part: shared.get(part, part))))


@dataclass(frozen=True)
class ShareLongReductions(ModulePass):
    """Reduces a large tensor to a few numbers in parts, which threads share.

        %y = aten.compute "sum", <"; sum([i0 < 1048576], a0[i0])"> (%x)

    becomes

        %p = aten.compute "sum", <"i0 < 16; sum([i1 < 65536], a0[65536 * i0 + i1])"> (%x)
        %y = aten.compute "sum", <"; sum([i0 < 16], a0[i0])"> (%p)
    """

    name = "share-long-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement in [statement for statement in all_statements(op) if not shared_loops(statement)]:
            _share(statement)
