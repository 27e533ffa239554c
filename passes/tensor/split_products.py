"""The `split-deep-products` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Expr, Op, Substitution, reduce, substitute, variable
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.nests import Contraction, guess, points, points_in_batch
from tensorscript.passes.analysis.products import FEW_ROWS
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import Statement, read, rewrite, shared_loops, stash
from tensorscript.passes.analysis.stepping import step

PANELS_PER_CACHE = 8
"""One part of a panel takes this fraction of the second-level cache, beside the next one, the rows and the sums."""
MOST_PARTS_OF_ANY_SIZE = 6
"""If the number of rows is not known. There may be many, and each part stores sums for all of them."""
SHORTEST_PART = 0.25
"""Of the longest that fits. A depth that has no larger divisor is left whole."""


def _parts(total: Expr, most: int) -> tuple[list[Expr], Expr]:
    """Variables that number the parts of a sum, each of at most so many terms, and the sum of one part.

    Outer taps become parts as they are, and then one is divided: 3 x 512 terms in parts of 256 are 3 x 2 parts.
    """
    body, taps, parts = total.body, list(total.taps), []
    while len(taps) > 1 and points(taps[1:]) * 2 > most:
        parts.append(taps.pop(0))
    count, rest = taps[0].extent.data, points(taps[1:])
    length = max(n for n in range(1, count + 1) if count % n == 0 and n * rest <= most)
    if length < count and length * rest >= most * SHORTEST_PART:
        part, tap = variable(count // length), variable(length)
        body, taps[0] = substitute(body, {taps[0]: part * length + tap}), tap
        parts.append(part)
    return parts, reduce(Op.ADD, body, taps)


def _split(op: Statement, target: Target) -> None:
    if shared_loops(op):
        return
    nest = read(op)
    contraction = Contraction.to_schedule(nest)
    if contraction is None or contraction.has_groups or not nest.loops:
        return
    if any(tap.extent.op is not Op.CONST for tap in contraction.taps):
        return
    total, right, lane, depth = contraction.total, contraction.right, nest.loops[-1], points(contraction.taps)
    is_in_panels = step(right, lane) is ONE and step(right, contraction.depth) is lane.extent
    if not is_in_panels:
        return
    rows, columns = (contraction.own_loops(side, nest.long_loops) for side in (contraction.left, right))
    most = target.l2_bytes // PANELS_PER_CACHE // (guess(lane.extent) * total.dtype.itemsize)
    # With more rows, the partial sums would be more to move than the weight is.
    has_few_rows = points(rows) >= FEW_ROWS and points_in_batch(rows) <= most // 2
    has_next_panel = len(columns) > 1
    if contraction.zero is not None:
        # A sparse tile fetches block by block. Its parts only give the threads more tiles.
        most *= PANELS_PER_CACHE
    if depth < 2 * most or not has_few_rows or not has_next_panel:
        return
    if any(row.extent.op is not Op.CONST for row in rows):
        most = max(most, depth // MOST_PARTS_OF_ANY_SIZE)
    parts, partial = _parts(total, most)
    if not parts:
        return
    loops = [loop for loop in nest.loops if loop in total.free]
    stored = stash(Builder.at(op), [*parts, *loops], partial, op.origins.data.first)
    fresh = {part: variable(part.extent) for part in parts}
    gathered = reduce(Op.ADD, Substitution(fresh)(stored), list(fresh.values()))
    rewrite(op, nest.replacing(total, gathered))


@dataclass(frozen=True)
class SplitDeepProducts(ModulePass):
    """Sums a product of few rows and great depth in parts, and adds those up in its epilogue.

        %y = aten.compute "linear", <"i0 < 32, i1 < 16, i2 < 16;
            sum([i3 < 4096], a0[i0, i3] * a1[i1, i3, i2])"> (%x, %w)

    becomes

        %p = aten.compute "linear", <"i0 < 4, i1 < 32, i2 < 16, i3 < 16;
            sum([i4 < 1024], a0[i1, 1024 * i0 + i4] * a1[i2, 1024 * i0 + i4, i3])"> (%x, %w)
        %y = aten.compute "linear", <"i0 < 32, i1 < 16, i2 < 16; sum([i3 < 4], a0[i3, i0, i1, i2])"> (%p)

    A whole panel of the weight would crowd the next one, which is being fetched, out of the cache. This runs after
    `pack-operands`, so that the packed weight is the same tensor for every number of rows.
    """

    name = "split-deep-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        rewrite_statements(op, lambda statement, _: _split(statement, target), only_reductions=True)
