"""Which convolutions Winograd's method pays for, and in tiles and blocks of what size."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import partial

from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import TRUE, Expr, Op, Size, const
from tensorscript.dialects.formula.build import ABSENT
from tensorscript.dialects.operators.torch.quantized import PAIR_LIMIT
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up, guess, points, points_in_batch
from tensorscript.passes.analysis.products import FEW_CHANNELS, column_loop, has_channels
from tensorscript.passes.analysis.zeros import sparse_cost, sparse_panel_width
from tensorscript.passes.tensor.winograd_axes import Axis, TileShape, sliding_axes

FEWEST_CHANNELS = 16
"""With fewer on either side, the transforms cost more than the products save."""
SQUARE_TAPS, SQUARE_OUTPUTS, EXACT_OUTPUTS = 3, (2, 3, 4), (2, 4)
"""The sides of the squares that are tried, for floats and for whole numbers. Larger ones round too coarsely."""
LINE_SIZES, LINE_TAPS, MOST_PARTS = (6, 7, 8), range(2, 6), 8
"""The lines that are tried, by their number of products. The longest rounds as finely as the larger square."""
LEAST_SAVING = 1 << 24
"""A line that saves fewer operations does not repay the compile of its kernels."""
SPARE_BITS = 2
"""In whole numbers the outputs come 4 or 900 times too large, and lose so many bits when that is divided out."""

# Costs are in the multiplications and additions that the tuned kernel does in the same time.
TRANSFORM_COST, EXACT_TRANSFORM_COST = 20, 11
"""Of moving one element through a transform, for each axis. Whole numbers need no checks."""
FETCHED_BYTES = 5
"""So many bytes of a weight come from memory for the cost of `Target.vector_bytes` operations."""
UNFROZEN_FETCHES = 4
"""A weight that is packed and transformed in every call moves through memory so many times."""
UNHIDDEN_SHARE = 0.25
"""Computing and fetching overlap, but for this share of the shorter one."""
MARGIN = 1.15
"""A form is kept unless it costs this much more than the next, since the estimate is rough."""

FEWEST_BLOCKED_ROWS, FEWEST_BLOCKED_TILES = 96, 8
"""A smaller layer would give too few blocks for the threads, and runs each step on all its tiles."""
BLOCKS_PER_CACHE = 3
"""The transformed inputs and the products of a block take this fraction of the second-level cache."""
FEWEST_ROWS_IF_CACHED, FEWEST_ROWS, MOST_ROWS = 12, 24, 48
"""Of a block. Each reads all weights, so it needs more rows if those do not stay in the cache."""
TILE_HEIGHTS = (5, 6)
"""The numbers of rows that a register tile of the products is likely to have."""
TILE_OVERHEAD, BLOCK_OVERHEAD = 0.5, 1
"""In the time of one row."""


@dataclass(frozen=True, eq=False)
class Convolution:
    """A dense convolution whose windows overlap: of float32, padded with zeros if at all, or of int8."""

    nest: Nest
    contraction: Contraction
    axes: list[Axis]
    column: Expr

    @staticmethod
    def within(nest: Nest) -> Convolution | None:
        contraction = Contraction.within(nest)
        if contraction is None or nest.reads_target or len(nest.independent_loops()) < len(nest.long_loops):
            return None
        left, right, depth = contraction.left, contraction.right, contraction.depth
        is_float = all(part.dtype is FLOAT32 for part in (left, right, contraction.total))
        is_flat_int8 = contraction.total.body.op is Op.DOT4 and len(contraction.taps) == 3 and left.other.is_uniform
        if not (is_flat_int8 or (is_float and left.other in {ABSENT, const(0, FLOAT32)})) or right.mask is not TRUE:
            return None
        axes, column = sliding_axes(nest, contraction), column_loop(nest, contraction)
        if not axes or column is None or guess(column.extent) < FEWEST_CHANNELS:
            return None
        is_dense = right.variables == {column, *contraction.taps} and any(depth is index for index in left.position)
        is_static = all(tap.extent.op is Op.CONST for tap in contraction.taps[:-1])
        found = Convolution(nest, contraction, axes, column)
        return found if is_dense and is_static and has_channels(contraction) and found._is_separable() else None

    def _is_separable(self) -> bool:
        """Whether images and channels each have their dimension to themselves, and no padding."""
        left, plain = self.contraction.left, {*self.images, self.contraction.depth}
        return plain.isdisjoint(left.mask.free) and all(i in plain or plain.isdisjoint(i.free) for i in left.position)

    @property
    def rows(self) -> list[Expr]:
        return self.contraction.own_loops(self.contraction.left, self.nest.long_loops)

    @property
    def images(self) -> list[Expr]:
        """Loops, such as that over the batch, whose iterations share no input."""
        return [loop for loop in self.rows if any(loop is index for index in self.contraction.left.position)]

    @property
    def is_shallow(self) -> bool:
        """Whether the channels are too few to fill vectors, as in an image of three colours."""
        return guess(self.contraction.depth.extent) < FEW_CHANNELS

    @property
    def is_of_bytes(self) -> bool:
        return self.contraction.total.body.op is Op.DOT4

    @property
    def expansion(self) -> int:
        """Four bytes become two words of two halves."""
        return 2 if self.is_of_bytes else 1

    @property
    def _is_exact(self) -> bool:
        """Whether every sum of bytes, times the power of two that the transforms leave in it, fits 32 bits."""
        largest_sum = 255 * PAIR_LIMIT * 2 * SQUARE_TAPS**2 * self.contraction.depth.extent.high
        return largest_sum << SPARE_BITS < 1 << 31

    def _squares(self) -> list[TileShape]:
        axes = [axis for axis in self.axes if (axis.width, axis.stride) == (SQUARE_TAPS, 1)][-2:]
        if len(axes) < 2 or guess(self.contraction.depth.extent) < FEWEST_CHANNELS:
            return []
        sides = SQUARE_OUTPUTS if not self.is_of_bytes else EXACT_OUTPUTS if self._is_exact else ()
        return [TileShape(axes, outputs, SQUARE_TAPS) for outputs in sides]

    def _lines(self) -> list[TileShape]:
        # The transform of few channels is vectorised along the last axis.
        axes = [] if self.is_of_bytes else self.axes[:-1] if self.is_shallow else self.axes
        options = itertools.product(axes, LINE_SIZES, LINE_TAPS)
        shapes = (TileShape([axis], size - taps + 1, taps) for axis, size, taps in options)
        return [shape for shape in shapes if shape.parts <= MOST_PARTS]

    def best_shape(self, target: Target, is_packed_once: bool) -> TileShape | None:
        """None if the direct form is quickest."""
        if self.is_of_bytes and "avx2" not in target.features:
            return None
        cost = partial(self._cost, target=target, is_packed_once=is_packed_once)
        best = None
        for shapes, saving in ((self._squares(), 0), (self._lines(), LEAST_SAVING)):
            rival = min(shapes, key=cost, default=best)
            if max(cost(rival) * MARGIN, cost(rival) + saving) < cost(best):
                best = rival
        return best

    def _cost(self, shape: TileShape | None, target: Target, is_packed_once: bool) -> float:
        """None stands for the direct form."""
        axes, columns = shape.axes if shape else (), guess(self.column.extent)
        tiles = points_in_batch(set(self.rows) - {axis.loop for axis in self.axes})
        tiles *= points(axis.loop for axis in self.axes if axis not in axes)
        weights, transforming = points(set(self.contraction.taps) - {axis.tap for axis in axes}) * columns, 0
        if shape is not None:
            tiles *= math.prod(divided_up(guess(axis.loop.extent), shape.outputs) for axis in axes)
            weights *= shape.spectrum * shape.parts
            strides = math.prod(axis.stride for axis in self.axes if axis not in axes)
            inputs = guess(self.contraction.depth.extent) * self.expansion * shape.parts * strides
            each = EXACT_TRANSFORM_COST if self.is_of_bytes else TRANSFORM_COST
            transforming = tiles * shape.spectrum * (inputs + columns) * len(axes) * each
        # Without VNNI, a word of bytes takes about as long as two of halves.
        computing: float = 2 * tiles * weights * (self.expansion if shape or not target.has_dot4 else 1)
        if shape is None and is_packed_once and sparse_panel_width(self.nest, self.contraction, target):
            computing *= sparse_cost(self.contraction)
        weights *= self.expansion if shape else 1
        # At batch 1 the larger weights of a Winograd layer come from memory, which may take longer than the products.
        fetching = weights * FLOAT32.itemsize * (target.vector_bytes / FETCHED_BYTES)
        if not is_packed_once:
            fetching *= UNFROZEN_FETCHES
        return max(computing, fetching) + min(computing, fetching) * UNHIDDEN_SHARE + transforming


def tiles_per_block(count: Size, rows_per_tile: int, tile_bytes: int, weight_bytes: int, target: Target) -> int:
    """How many of `count` tiles one thread takes through all steps while they are in its cache."""
    fewest = FEWEST_ROWS_IF_CACHED if weight_bytes < target.l2_bytes else FEWEST_ROWS
    rows = min(max(target.l2_bytes // BLOCKS_PER_CACHE // tile_bytes, fewest), MOST_ROWS)
    if not isinstance(count, int):
        return max((rows - rows % max(TILE_HEIGHTS)) // rows_per_tile, 1)

    def time(tiles: int) -> float:
        """On two threads. The last block and the last register tile of each block take as long as a full one."""
        blocks = divided_up(count, tiles)
        block = min(divided_up(tiles * rows_per_tile, height) * (height + TILE_OVERHEAD) for height in TILE_HEIGHTS)
        return (blocks + blocks % 2) * (block + BLOCK_OVERHEAD)

    # From three quarters to one and a half of the size that suits the cache, whichever wastes least.
    least, most = (max(rows * quarters // 4 // rows_per_tile, 1) for quarters in (3, 6))
    if rows_per_tile * min(TILE_HEIGHTS) <= MOST_ROWS:
        # In a short video, each register tile then has rows of one frame.
        least = max(least, min(TILE_HEIGHTS))
    return min(range(least, max(least, most) + 1), key=time)
