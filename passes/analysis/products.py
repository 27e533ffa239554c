"""What the passes that prepare products and convolutions share.

In `y[i, j] = sum([k], x[i, k] * w[j, k])`, `x` is the left side and `w` the right side, or weight. The *rows* are the
loops that only the left side uses (`i`), the *columns* those that only the right side uses (`j`), and the *depth* is
the innermost variable of the sum (`k`). A product runs in one of two forms:

- as *register tiles*: the lanes of a vector are columns, and each element of the left side is broadcast to them;
- as *dot products*: the lanes run along the depth, and are added up at the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    as_expr,
    as_size,
    load,
    nodes,
    plain,
    product,
    same,
    substitute,
    transform,
    unravel,
    variable,
)
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.formula.rewrite import masked, rebuild
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, loads_in
from tensorscript.passes.analysis.statements import (
    Statement,
    dimension_sizes,
    new_tensor,
    stash,
    symbol_of,
    tensor_of,
    whole,
)
from tensorscript.passes.analysis.stepping import step

FEW_CHANNELS = 8
"""Fewer channels than this do not fill a vector, so nothing is gained by laying them side by side."""
FEW_COLUMNS = 4
"""With fewer columns than this, most lanes of a register tile would be idle."""
FEW_ROWS = 8
"""With fewer rows than this, packing a weight for one use costs more than it saves."""
MOST_DOTTED_ROWS = 48
"""Up to so many rows, dot products are quicker than packing a weight for one use and then running register tiles."""
MOST_LANES = 16
"""Of float32, in the widest vectors. Any loop of this length fills them."""


def column_loop(nest: Nest, contraction: Contraction) -> Expr | None:
    """The loop over a product's output channels, along which its register tiles are vectorised."""
    columns = contraction.own_loops(contraction.right, nest.long_loops)
    return max(reversed(columns), key=lambda loop: min(guess(loop.extent), MOST_LANES), default=None)


def sliding_taps(contraction: Contraction) -> set[Expr]:
    """The variables of the sum that run across a window, which moves with the rows."""
    taps = set(contraction.taps)
    rows = contraction.left.variables - contraction.right.variables - taps
    return {tap for index in contraction.left.position if index.variables & rows for tap in index.variables & taps}


def has_channels(contraction: Contraction) -> bool:
    """Whether the depth is the one dimension that is summed over whole, as the channels of a convolution are.

    The gradient of a weight has no such depth: it sums over the samples and the pixels.
    """
    return len(contraction.taps) == 1 or set(contraction.taps) - sliding_taps(contraction) == {contraction.depth}


def adjacent_row(nest: Nest, contraction: Contraction) -> Expr | None:
    """A long loop over rows along which the left side is consecutive, so that a tile finds its rows side by side."""
    left = contraction.left
    rows = (row for row in contraction.own_loops(left, nest.long_loops) if row not in left.mask.free)
    return next((row for row in rows if step(left, row) is ONE and guess(row.extent) >= FEW_ROWS), None)


def loops_of(access: Expr, nest: Nest, taps: Sequence[Expr]) -> list[Expr]:
    """The loops and taps that a load depends on, from outermost to innermost."""
    return [loop for loop in (*nest.loops, *taps) if loop in access.free]


def with_copy(op: Statement, nest: Nest, access: Expr, loops: Sequence[Expr], role: Role) -> Nest:
    """Copy what a load reads into a tensor that has one dimension for each of `loops`, and read that instead."""
    return nest.replacing(access, stash(Builder.at(op), loops, access, op.origins.data.helper(role)))


def with_unit_depth(op: Statement, nest: Nest, contraction: Contraction) -> Nest:
    """Copy the left side of a product, unless it already has stride 1 along the depth."""
    left, depth = contraction.left, contraction.depth
    stride = step(left, depth)
    if stride is ONE or depth not in left.free:
        return nest
    is_window = stride is not None and any(len(index.variables) > 1 for index in left.position)
    if not is_window:
        return with_copy(op, nest, left, loops_of(left, nest, contraction.taps), Role.TRANSPOSE)
    # Windows overlap, so copying each would repeat elements. The whole tensor is copied with its channels last.
    builder = Builder.at(op)
    channel = next(dimension for dimension, index in enumerate(left.position) if depth in index.free)
    loops = [variable(size) for size in dimension_sizes(builder, tensor_of(left))]
    order = (*(dimension for dimension in range(len(loops)) if dimension != channel), channel)
    copy = new_tensor(builder, loops, load(left.tensor, whole(loops)), op.origins.data.helper(Role.TRANSPOSE), order)
    return nest.replacing(left, rebuild(left, (symbol_of(copy), left.mask, left.other, *left.position)))


def merged_loop(loops: Sequence[Expr]) -> tuple[Expr, dict[Expr, Expr]]:
    """One variable that runs over all combinations of some loops, and each of those in terms of it."""
    extents = [plain(loop.extent) for loop in loops]
    merged = variable(as_size(product(extents)))
    return merged, {loop: as_expr(index) for loop, index in zip(loops, unravel(merged, extents))}


def with_one_row_loop(nest: Nest, rows: list[Expr]) -> Nest:
    """One loop over all rows, so that a register tile need not end where a row of an image does."""
    if len(rows) < 2:
        return nest
    row, parts = merged_loop(rows)
    outer_rows = set(rows[:-1])
    return nest.reindexed([row if loop is rows[-1] else loop for loop in nest.loops if loop not in outer_rows], parts)


@dataclass(frozen=True, eq=False)
class Panels:
    """The loop over a product's columns as two: one over panels, and one over the lanes of a panel."""

    column: Expr
    panel: Expr
    lane: Expr

    @staticmethod
    def of(column: Expr, width: int) -> Panels:
        return Panels(column, variable((column.extent + width - 1) // width), variable(width))

    @property
    def index(self) -> Expr:
        return whole([self.panel])[0] * self.lane.extent + self.lane

    @property
    def exists(self) -> Expr:
        """False for the lanes that fill up the last panel."""
        return TRUE if same(self.column.extent % self.lane.extent, 0) else self.index < self.column.extent

    def split(self, nest: Nest) -> Nest:
        """A nest whose sum reads packed panels already, over the two loops."""
        loops, exists = [*(loop for loop in nest.loops if loop is not self.column), self.panel, self.lane], self.exists
        nest = nest.reindexed(loops, {self.column: self.index})
        if exists is TRUE:
            return nest
        # The last panel is filled up with zeros, so only the epilogue and the store must avoid the missing columns.
        summed = set(loads_in(*(part for part in nodes(nest.value) if part.op is Op.REDUCE)))

        def guard(part: Expr) -> Expr:
            return masked(part, exists) if part.op is Op.LOAD and part not in summed else part

        guarded = nest.mapped(transform(guard, within=self.lane))
        return replace(guarded, mask=guarded.mask & exists)


def with_panels(op: Statement, nest: Nest, contraction: Contraction, column: Expr, width: int) -> Nest:
    """Store the weight in panels of `width` columns, in just the order in which a register tile reads it."""
    panels, right = Panels.of(column, width), contraction.right
    outer = [loop for loop in nest.loops if loop in right.free and loop is not column]
    source = masked(substitute(right, {column: panels.index}), panels.exists)
    loops = [*outer, panels.panel, *contraction.taps, panels.lane]
    return panels.split(nest.replacing(right, stash(Builder.at(op), loops, source, op.origins.data.helper(Role.PACK))))
