"""The register tile and the order of loops for a kernel that is a matrix product, a convolution or the like.

Its loops are of three kinds: only the left side changes along a row loop, only the right side (the weight) along a
column loop, and the others are batch loops. A panel is the part of the weight that one tile of columns reads.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tensorscript.dialects.formula import Op, const
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.kernel import Fetch, Schedule, Tiling, one_by_one
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import TYPICAL_SIZE, Contraction, Nest, divided_up, guess, points
from tensorscript.passes.analysis.products import FEW_ROWS
from tensorscript.passes.analysis.tiles import (
    ANY_HEIGHT,
    POINTER_REGISTERS,
    TALLEST_TILE,
    left_by,
    panels_abreast,
    tile_rows,
)
from tensorscript.passes.analysis.zeros import can_skip_zeros
from tensorscript.passes.loops.distant import distant_places

DOT_COLUMNS = 4
"""How many columns a tile of dot products has."""
REGISTERS_PER_DOT_ROW = 2 * DOT_COLUMNS
"""Their sums take half of the registers, and leave the others for loads."""
RESIDENT_SHARE = 1 / 4
"""A weight up to this share of the second-level cache stays there while the input and the output stream past it."""
BLOCK_SHARE = 1 / 2
"""A block of rows may take this share of that cache. A larger weight comes from further away on each pass."""
HALO = 2
"""A block of a convolution reads so many times its own pixels, with the lines and frames around it."""
FEW_TILES = 16
"""Up to so many tiles of rows, the first pass over a distant weight takes long enough to be worth prefetching."""
SMALLEST_DYNAMIC_BLOCK = 8
"""In tiles. Fewer would not repay the fetching of a panel."""
TERMS_AT_ONCE, SHORTEST_UNROLLED = 4, 32
"""A CPU foresees the end of a loop only if that has few iterations."""
FEWEST_TERMS_TO_UNROLL = 1 << 20
"""In a whole kernel. A smaller one does not repay the longer compile."""
MOST_SPARSE_ROWS, SPARSE_ROWS_IF_UNKNOWN = 112, 24
"""The rows of a sparse tile share the reading of each block, and their sums take up the stack."""
FEWEST_SPARSE_ROWS = {16: 48, 8: 24}
"""By the number of tiles that the threads get in return."""
ROWS_AHEAD = 3
"""So many rows of a sparse tile take as long as a fetch from memory."""


class _Product:
    def __init__(self, nest: Nest, contraction: Contraction, target: Target) -> None:
        self.nest, self.contraction, self.target = nest, contraction, target
        left, right = (set(contraction.own_loops(side, nest.loops)) for side in (contraction.left, contraction.right))
        self.rows = [position for position, loop in enumerate(nest.loops) if loop in left]
        # The last row is unrolled: the longest of those along which the left side is consecutive, if there is one.
        self.rows.sort(key=lambda at: self.count(at) if slope(contraction.left.address, nest.loops[at]) is ONE else 0)
        self.columns = [position for position, loop in enumerate(nest.loops) if loop in right]
        self.batch = [position for position in range(len(nest.loops)) if position not in self.rows + self.columns]
        self.room = left_by(target, contraction.total)
        self.block_bytes = int(target.l2_bytes * BLOCK_SHARE)

    def count(self, position: int) -> int:
        return guess(self.nest.loops[position].extent)

    def is_static(self, position: int) -> bool:
        return self.nest.loops[position].extent.op is Op.CONST

    def points(self, positions: Iterable[int]) -> int:
        return points(self.nest.loops[position] for position in positions)

    def as_dot_products(self, schedule: Schedule) -> Schedule:
        """Lanes run along the depth, and a few dot products at once share their loads."""
        unroll = []
        if schedule.vector is None and not self.nest.reads_target:
            limits = ((self.rows, self.target.registers // REGISTERS_PER_DOT_ROW), (self.columns, DOT_COLUMNS))
            unroll = [Tiling(side[-1], min(limit, self.count(side[-1]))) for side, limit in limits if side]
        return replace(schedule, unroll=tuple(unroll), order=one_by_one(*self.batch, *self.columns, *self.rows))

    def in_panels(self, schedule: Schedule, vector: Tiling) -> Schedule:
        """Lanes run along the columns, and each number of the left side is broadcast."""
        panels = [*(position for position in self.columns if position != vector.loop), vector.loop]
        vectors = divided_up(vector.size, self.target.lanes(self.contraction.total.dtype.itemsize))
        schedule = replace(schedule, order=one_by_one(*self.batch, *panels, *self.rows))
        if self.nest.reads_target:
            return schedule
        if can_skip_zeros(self.nest, self.nest.loops[vector.loop], vector.size):
            return self.sparse(schedule, panels, vector)
        # Sums of integers do not wait for one another.
        is_waiting = not self.contraction.has_groups and len(panels) > 1
        if is_waiting and all(map(self.is_static, range(len(self.nest.loops)))):
            abreast = panels_abreast(self.room, self.count(panels[-2]), self.points(self.rows), vectors)
            if abreast > 1:
                all_rows = [Tiling(position, self.count(position)) for position in self.rows]
                return replace(schedule, unroll=(*all_rows, Tiling(panels[-2], abreast)))
        if not self.rows:
            return schedule
        if distant_places(self.nest, self.nest.loops[vector.loop], self.target):
            schedule = replace(schedule, fetch=Fetch(self.rows[-1], 0))
        return self.with_terms(self.with_order(self.with_height(schedule, vectors), panels, vector.size))

    def sparse(self, schedule: Schedule, panels: list[int], vector: Tiling) -> Schedule:
        schedule = replace(schedule, sparse=True)
        if not self.rows:
            return schedule
        row, count = self.rows[-1], max(self.count(self.rows[-1]), 1)
        others = self.points([*self.batch, *self.rows[:-1], *panels[:-1]])
        wanted = (min(divided_up(tiles, others), count // rows) for tiles, rows in FEWEST_SPARSE_ROWS.items())
        tiles = max(*wanted, divided_up(count, MOST_SPARSE_ROWS))
        height = divided_up(count, tiles) if self.is_static(row) else SPARSE_ROWS_IF_UNKNOWN
        schedule = replace(schedule, unroll=(Tiling(row, height),))
        if distant_places(self.nest, self.nest.loops[vector.loop], self.target, is_sparse=True):
            schedule = replace(schedule, fetch=Fetch(row, ROWS_AHEAD))
        schedule = self.with_order(schedule, panels, vector.size)
        return replace(schedule, prefetch=schedule.prefetch and height >= FEW_ROWS)

    def with_terms(self, schedule: Schedule) -> Schedule:
        depth = self.contraction.depth.extent
        # LLVM would reorder the additions of integers, and run out of registers.
        is_of_floats = self.contraction.total.dtype.is_floating_point and not self.contraction.has_groups
        is_long = depth.op is Op.CONST and depth.integer >= SHORTEST_UNROLLED and is_of_floats
        is_heavy = points({*self.nest.loops, *self.contraction.taps}) >= FEWEST_TERMS_TO_UNROLL
        return replace(schedule, terms=TERMS_AT_ONCE) if is_long and is_heavy and not schedule.shorter else schedule

    def expected_rows(self) -> int:
        row = self.rows[-1]
        return self.count(row) if self.is_static(row) else ANY_HEIGHT

    def with_height(self, schedule: Schedule, vectors: int) -> Schedule:
        """Unroll the innermost row loop."""
        row, left = self.rows[-1], self.contraction.left
        step = slope(left.address, self.nest.loops[row])
        is_regular = (
            step is not None
            and step.op is Op.CONST
            and self.nest.loops[row] not in left.mask.free
            and self.is_static(row)
        )
        height = tile_rows(self.room, self.expected_rows(), vectors, TALLEST_TILE if is_regular else POINTER_REGISTERS)
        schedule = replace(schedule, unroll=(Tiling(row, height),))
        if self.is_static(row) or self.count(row) > TYPICAL_SIZE or height <= 2:
            return schedule
        # A few rows may make a whole call, so there are also tiles of two thirds and of one third of the height.
        return replace(schedule, shorter=(divided_up(2 * height, 3), divided_up(height, 3)))

    def with_order(self, schedule: Schedule, panels: list[int], width: int) -> Schedule:
        """Keep either the whole weight or a block of rows in the cache."""
        weight, taps = self.contraction.right, self.contraction.taps
        (row, height), outer = schedule.unroll[0], [*self.batch, *self.rows[:-1]]
        is_packed = slope(weight.address, taps[-1]) is const(width)
        is_distant = points(weight.variables) * weight.dtype.itemsize > self.block_bytes
        prefetch = is_packed and is_distant and not self.contraction.has_groups
        bytes_per_batch = self.points(self.columns) * points(taps) * weight.dtype.itemsize
        is_resident = bytes_per_batch <= self.target.l2_bytes * RESIDENT_SHARE
        if is_resident and not (prefetch and self.expected_rows() <= FEW_TILES * height):
            # Each tile of rows is read once, and its whole output is written at once.
            return replace(schedule, order=one_by_one(*outer, row, *panels))
        # One panel stays while a block of rows, which all panels share, passes it.
        order = (*one_by_one(*outer), *self.row_blocks(row, height), *one_by_one(*panels, row))
        return replace(schedule, order=order, prefetch=prefetch)

    def distance(self, row: int) -> int:
        """About how many elements of the left side a row adds to those before it; 0 if that is not known."""
        address = self.contraction.left.address
        if (step := slope(address, self.nest.loops[row])) is not None:
            return guess(step)
        is_one_image = len(self.contraction.taps) > 1 and all(map(self.is_static, self.rows)) and not self.batch
        return (address.high - address.low) // max(self.points(self.rows), 1) * HALO if is_one_image else 0

    def row_blocks(self, row: int, height: int) -> list[Tiling]:
        """The level that splits the rows into equal blocks that fit the cache; none if they all fit."""
        left, taps = self.contraction.left, self.contraction.taps
        # Windows overlap, so a row adds no more than the distance to the next.
        distance = min(points(taps), self.distance(row))
        tile_bytes = height * max(guess(taps[-1].extent), distance, 1) * left.dtype.itemsize
        if not self.is_static(row):
            return [Tiling(row, max(self.block_bytes // tile_bytes, SMALLEST_DYNAMIC_BLOCK))]
        tiles = max(divided_up(self.count(row), height), 1)
        blocks = divided_up(tiles * tile_bytes, self.block_bytes)
        return [Tiling(row, max(divided_up(tiles, blocks), 2))] if blocks > 1 else []


def tile_product(nest: Nest, contraction: Contraction, schedule: Schedule, target: Target) -> Schedule | None:
    """None if a tile would share no loads, as in a depthwise convolution."""
    product, vector = _Product(nest, contraction, target), schedule.vector
    if not product.columns and (vector is not None or not product.rows):
        return None
    if vector is None or vector.loop not in product.columns:
        return product.as_dot_products(schedule)
    return product.in_panels(schedule, vector)
