"""The `pack-operands` pass. `analysis.products` explains rows, columns, depth and the two forms of a product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    Size,
    all_of,
    cast,
    load,
    reduce,
    same,
    substitute,
    variable,
)
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.dialects.formula.rewrite import slope, with_part
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Role
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, is_indirect, is_window, points, reductions_in
from tensorscript.passes.analysis.products import (
    FEW_CHANNELS,
    FEW_COLUMNS,
    FEW_ROWS,
    MOST_DOTTED_ROWS,
    MOST_LANES,
    adjacent_row,
    column_loop,
    loops_of,
    merged_loop,
    sliding_taps,
    with_copy,
    with_one_row_loop,
    with_panels,
    with_unit_depth,
)
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import (
    Statement,
    is_made_in_group,
    new_tensor,
    read,
    rewrite,
    shared_loops,
    stash,
    symbol_of,
    tensor_of,
    whole,
)
from tensorscript.passes.analysis.stepping import (
    REUSE,
    split_divided_loops,
    step,
    typical_address,
    vector_cost,
    vectorizable_loops,
)
from tensorscript.passes.analysis.tiles import ANY_HEIGHT, left_by, panel_width
from tensorscript.passes.tensor.pack_windows import for_depthwise, for_narrow_groups

SHORTEST_DOT_PRODUCT = 128
"""Adding up the lanes at the end of a dot product is a small share of one that is so long."""
SHORTEST_FOR_FEW_ROWS = 32
"""With few rows, as for one query and a cache of keys, reading the weight across its rows costs more still."""
LARGEST_TAILORED_WEIGHT = 1 << 16
"""In bytes. A larger frozen weight is packed alike for any number of rows, so that the code for all sizes shares it."""
SMALL_WEIGHTS_PER_CACHE = 8
"""A weight of which so many fit into the second-level cache stays there in any order, and needs no panels."""
FARTHEST_TERMS = 1024
"""In bytes. Terms that lie further apart fall into too few sets of the cache."""
CONVERTED_VECTORS = 2
"""The width of a panel of half precision. A tile converts each of its vectors, and so is best narrow and tall."""
STRIDED_STORE_PENALTY = 2
"""The factor on the cost of vectorising along a loop whose stores are not consecutive."""


class _DotProducts(NamedTuple):
    """The decision to run a product as dot products, with the copy that this needs, if any."""

    copies_weight: bool = False
    """Whether the weight is copied so that its depth has stride 1."""
    window_taps: tuple[Expr, ...] = ()
    """If the windows of a convolution are gathered: its taps, in the order in which the weight stores them."""


@dataclass(frozen=True, eq=False)
class _Product:
    """A statement whose one reduction is a contraction."""

    op: Statement
    nest: Nest
    contraction: Contraction
    target: Target
    invariants: Invariants

    @property
    def rows(self) -> list[Expr]:
        """Without the loops that the statement shares with its group."""
        loops = [loop for loop in self.nest.loops[shared_loops(self.op) :] if loop.extent is not ONE]
        return self.contraction.own_loops(self.contraction.left, loops)

    @property
    def has_many_rows(self) -> bool:
        return points(self.rows) >= FEW_ROWS

    @property
    def is_packed_once(self) -> bool:
        """Whether a copy of the weight would be hoisted, and so serve many runs of the product."""
        return self.invariants.outlasts(tensor_of(self.contraction.right), self.op)

    def prepared(self) -> Nest | None:
        """The nest for the better form of the product, after the copies that it needs. None if neither form suits."""
        column = column_loop(self.nest, self.contraction)
        if column is not None and guess(column.extent) < FEW_COLUMNS:
            column = None
        if (plan := self._choose_dot_products(can_tile=column is not None)) is not None:
            return self._for_dot_products(plan)
        given = (self.op, self.nest, self.contraction)
        if column is None:
            return for_depthwise(*given, self.target) if self.has_many_rows else None
        as_windows = for_narrow_groups(*given, column, self.target) if self.has_many_rows else None
        return as_windows or self._for_tiles(column)

    def _choose_dot_products(self, can_tile: bool) -> _DotProducts | None:
        """Dot products are chosen where columns cannot fill a vector, or the weight would be packed for a few rows."""
        left, right, depth = self.contraction.left, self.contraction.right, self.contraction.depth
        is_left_ready, is_right_ready = step(left, depth) is ONE, step(right, depth) is ONE
        if not can_tile:
            is_reused = points(right.variables) * REUSE <= points({*self.nest.loops, *self.contraction.taps})
            if guess(depth.extent) < FEW_CHANNELS or not is_left_ready or not is_reused:
                return None
            can_copy = depth in right.free and not is_made_in_group(tensor_of(right), self.op)
            return _DotProducts(copies_weight=can_copy and not is_right_ready)
        if self.is_packed_once:
            return None
        is_long = guess(depth.extent) >= (SHORTEST_DOT_PRODUCT if self.has_many_rows else SHORTEST_FOR_FEW_ROWS)
        if is_long and is_left_ready and is_right_ready and left.mask is TRUE and points(self.rows) <= MOST_DOTTED_ROWS:
            return _DotProducts()
        if not self.has_many_rows and not shared_loops(self.op) and (taps := self._taps_of_whole_filters()):
            return _DotProducts(window_taps=taps)
        return None

    def _taps_of_whole_filters(self) -> tuple[Expr, ...]:
        """A convolution's taps in the order of its weight, if each filter is dense and all read the same windows."""
        left, right = self.contraction.left, self.contraction.right
        strides = {tap: step(right, tap) for tap in self.contraction.taps if tap.extent is not ONE}
        known = {tap: stride.data for tap, stride in strides.items() if stride is not None and stride.op is Op.CONST}
        if len(strides) < 2 or len(known) < len(strides) or not left.variables <= {*self.rows, *self.contraction.taps}:
            return ()
        taps = tuple(sorted(known, key=lambda tap: -known[tap]))
        merged, parts = merged_loop(taps)
        return taps if step(substitute(right, parts), merged) is ONE else ()

    def _for_dot_products(self, plan: _DotProducts) -> Nest:
        """Make both sides consecutive along the sum."""
        nest, left, right, total = self.nest, self.contraction.left, self.contraction.right, self.contraction.total
        if plan.copies_weight:
            return with_copy(self.op, nest, right, loops_of(right, nest, total.taps), Role.PACK)
        if not plan.window_taps:
            return nest
        merged, parts = merged_loop(plan.window_taps)
        origins = self.op.origins.data.helper(Role.WINDOWS)
        windows = stash(Builder.at(self.op), [*self.rows, *plan.window_taps], left, origins)
        term = with_part(total.body, left, windows)
        dot = reduce(Op.ADD, substitute(term, parts), [merged])
        return nest.replacing(total, dot)

    def _for_tiles(self, column: Expr) -> Nest:
        nest = self.nest if self._has_adjacent_rows() else with_one_row_loop(self._with_prepared_left(), self.rows)
        nest = _with_wide_left(self.op, nest)
        contraction = Contraction.within(nest)
        if contraction is None or not self._pays_to_pack(column):
            return nest
        return with_panels(self.op, nest, contraction, column, self._panel_width(column, contraction.total))

    def _has_adjacent_rows(self) -> bool:
        """Whether a tile can read the left side as it is, one cache line for each term, as for a weight's gradient."""
        left, stride = self.contraction.left, step(self.contraction.left, self.contraction.depth)
        if stride is None or stride is ONE or adjacent_row(self.nest, self.contraction) is None:
            return False
        is_pixel = self.contraction.depth in sliding_taps(self.contraction)
        return is_pixel or guess(stride) * left.dtype.itemsize <= FARTHEST_TERMS

    def _with_prepared_left(self) -> Nest:
        """A tile reads the left side one element at a time: best consecutive ones, and without a mask."""
        left, depth = self.contraction.left, self.contraction.depth
        is_worth_copying = self.has_many_rows or step(left, depth) is None
        if not is_worth_copying or is_made_in_group(tensor_of(left), self.op):
            return self.nest
        is_channel = depth not in sliding_taps(self.contraction)
        if guess(depth.extent) >= FEW_CHANNELS and is_channel:
            return with_unit_depth(self.op, self.nest, self.contraction)
        padded = None if left.mask is TRUE else _padded_copy(self.op, left)
        return self.nest if padded is None else self.nest.replacing(left, padded)

    def _pays_to_pack(self, column: Expr) -> bool:
        if self.is_packed_once:
            return True
        taps = self.contraction.taps
        is_small = points([column, *taps]) * FLOAT32.itemsize <= self.target.l2_bytes // SMALL_WEIGHTS_PER_CACHE
        # Every block of a group reads the weight again, and a length that is not known yet may be long.
        may_be_long = bool(shared_loops(self.op)) and any(tap.extent.op is not Op.CONST for tap in taps)
        is_fine_as_it_is = is_small and not may_be_long and step(self.contraction.right, column) is ONE
        return self.has_many_rows and not is_fine_as_it_is and not self._is_one_panel(column)

    def _is_one_panel(self, column: Expr) -> bool:
        """Whether packing would only copy the weight."""
        right, total = self.contraction.right, self.contraction.total
        is_dense = step(right, column) is ONE and step(right, self.contraction.depth) is column.extent
        return is_dense and same(column.extent, self._panel_width(column, total))

    def _panel_width(self, column: Expr, total: Expr) -> int:
        right = self.contraction.right
        if right.dtype.computed_as is not right.dtype and guess(column.extent) >= CONVERTED_VECTORS * MOST_LANES:
            return CONVERTED_VECTORS * self.target.lanes(total.dtype.itemsize)
        is_large = points(right.variables) * right.dtype.itemsize > LARGEST_TAILORED_WEIGHT
        rows = ANY_HEIGHT if is_large and self.invariants.is_frozen(tensor_of(right)) else points(self.rows)
        depth = points(self.contraction.taps)
        return panel_width(left_by(self.target, total), guess(column.extent), rows, depth, total.dtype.itemsize)


def _is_inside(position: list[Expr], sizes: list[Size]) -> Expr:
    return all_of((index >= 0) & (index < size) for index, size in zip(position, sizes))


def _padded_copy(op: Statement, access: Expr) -> Expr | None:
    """For a load that is masked just where it leaves its tensor: a plain load from a copy that has the border in it.

    Only the first dimension, the batch, may have a size that is not known yet.
    """
    info = aten.info_of(tensor_of(access))
    batch, *inner = access.position
    if None in info.shape[1:] or any(leaf.op is Op.SYMBOL for index in inner for leaf in index.free):
        return None
    batch_size = batch.extent if batch.op is Op.VARIABLE else info.shape[0]
    if batch_size is None:
        return None
    sizes: list[Size] = [batch_size, *(size for size in info.shape[1:] if size is not None)]
    if access.mask is not _is_inside([batch, *inner], sizes):
        return None
    margins = [0, *(max(-index.low, 0) for index in inner)]
    loops = [variable(batch_size), *(variable(index.high + margin + 1) for index, margin in zip(inner, margins[1:]))]
    source = [index - margin for index, margin in zip(whole(loops), margins)]
    value = load(access.tensor, source, _is_inside(source, sizes), access.other)
    copy = new_tensor(Builder.at(op), loops, value, op.origins.data.helper(Role.PAD), info.order)
    return load(symbol_of(copy), [index + margin for index, margin in zip(access.position, margins)])


def _with_wide_left(op: Statement, nest: Nest) -> Nest:
    """Convert a left side of half precision beforehand. A tile would convert each element by itself, for each panel."""
    contraction = Contraction.within(nest)
    if contraction is None or (left := contraction.left).dtype.computed_as is left.dtype:
        return nest
    if is_window(left, contraction.total) or shared_loops(op):
        return nest
    narrow, origins = cast(left, contraction.total.dtype), op.origins.data.helper(Role.PACK)
    wide = stash(Builder.at(op), loops_of(left, nest, contraction.taps), narrow, origins)
    return nest.replacing(narrow, wide)


def _likely_vector_loop(op: Statement, nest: Nest, target: Target) -> Expr | None:
    """The loop that a nest will be vectorised along, if the operands that it reuses are packed to suit."""
    usual, shared = nest.usual(), set(nest.loops[: shared_loops(op)])

    def cost(loop: Expr) -> float:
        loads = vector_cost(usual, loop, target.lanes(), typical_address, counts_store=False)
        is_consecutive = slope(typical_address(nest.target, nest.position), loop) is ONE
        return loads if is_consecutive else loads * STRIDED_STORE_PENALTY

    return min((loop for loop in vectorizable_loops(usual) if loop not in shared), key=cost, default=None)


def _is_one_run(access: Expr) -> bool:
    """Whether a load moves along a single variable, with stride 1. No loop can then read it with a stride."""
    return len(access.variables) == 1 and step(access, next(iter(access.variables))) is ONE


def _with_reused_operands_packed(op: Statement, nest: Nest, target: Target) -> Nest:
    """Copy the operands that are read many times, and with a stride, into the order of the loops."""

    def may_pay(access: Expr, within: Sequence[Expr]) -> bool:
        reads = points({*within[-1].variables, *within[-1].taps} if within else nest.loops)
        if not access.variables or points(access.variables) * REUSE > reads or _is_one_run(access):
            return False
        is_regular = not is_indirect(access) and all(loop.extent.is_uniform for loop in access.variables)
        return is_regular and access.tensor is not nest.target and not is_made_in_group(tensor_of(access), op)

    reused = [each for each in nest.usual().accesses() if may_pay(*each)]
    # Choosing the loop takes longer than all the rest.
    if not reused or (lead := _likely_vector_loop(op, nest, target)) is None:
        return nest
    for access, within in reused:
        if (stride := step(access, lead)) is not ONE and stride is not ZERO:
            taps = [tap for reduction in within for tap in reduction.taps]
            outer = [loop for loop in loops_of(access, nest, taps) if loop is not lead]
            nest = with_copy(op, nest, access, [*outer, lead], Role.PACK)
    return nest


def _pack(statement: Statement, invariants: Invariants, target: Target) -> None:
    original = read(statement)
    if any(map(Contraction.of_sparse, reductions_in(original.value))):
        return
    nest = original if shared_loops(statement) else split_divided_loops(original)
    packed = None
    if nest.combine is None and (contraction := Contraction.within(nest)) is not None:
        packed = _Product(statement, nest, contraction, target, invariants).prepared()
    if packed is None:
        packed = _with_reused_operands_packed(statement, nest, target)
    if packed is not original:
        rewrite(statement, packed)


@dataclass(frozen=True)
class PackOperands(ModulePass):
    """Copies operands into the order in which their kernel reads them.

    A product gets one loop over all its rows and two over its columns: panels, and the lanes of one panel.

        %y = aten.compute "linear", <"i0 < 96, i1 < 256; sum([i2 < 128], a0[i0, i2] * a1[i1, i2])"> (%x, %w)

    becomes

        %p = aten.compute "linear:pack", <"i0 < 16, i1 < 128, i2 < 16; a0[16 * i0 + i2, i1]"> (%w)
        %y = aten.allocate <"i0 < 96, i1 < 256">
        aten.write "linear", <"i0 < 96, i1 < 16, i2 < 16;
            sum([i3 < 128], a1[i0, i3] * a2[i1, i3, i2]), True, i0, 16 * i1 + i2"> (%y, %x, %p)

    `hoist-frozen` then makes the copy of a frozen weight only once. Any other weight is copied in every call, so a
    product of few rows leaves it as it is, and runs as dot products.
    """

    name = "pack-operands"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_statements(op, partial(_pack, target=target_of(op)))
