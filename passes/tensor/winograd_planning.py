"""Which convolutions Winograd's method pays for, and in tiles and blocks of what size."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import TRUE, Expr, Op, Size, const, same
from tensorscript.dialects.formula.build import ABSENT
from tensorscript.dialects.operators.torch.quantized import PAIR_LIMIT
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up, guess, points, points_in_batch
from tensorscript.passes.analysis.products import column_loop, has_channels
from tensorscript.passes.tensor.winograd_transforms import TAPS

FEWEST_CHANNELS = 16
"""With fewer on either side, the transforms cost more than the products save."""
OUTPUTS = (2, 4)
"""The sides of the tiles that are tried. Larger ones round too coarsely."""
SPARE_BITS = {2: 2, 4: 6}
"""In whole numbers the outputs come 4 or 576 times too large, and lose so many bits when that is divided out."""

# Costs are in the multiplications and additions that the tuned kernel does in the same time.
TRANSFORM_COST = 40
"""Of moving one element through a transform."""
FETCHED_BYTES = 5
"""So many bytes of a weight come from memory for the cost of `Target.vector_bytes` operations."""
UNFROZEN_FETCHES = 4
"""A weight that is packed and transformed in every call moves through memory so many times."""
UNHIDDEN_SHARE = 0.25
"""Computing and fetching overlap, but for this share of the shorter one."""
MARGIN = 1.15
"""The direct form is kept unless it costs this much more, since the estimate is rough."""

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
class Axis:
    """A dimension of the input whose index is `loop + tap`, apart from padding."""

    dimension: int
    loop: Expr
    tap: Expr


def sliding_axes(nest: Nest, contraction: Contraction) -> list[Axis]:
    """The last two dimensions along which a window of three moves one element at a time."""
    position, found = contraction.left.position, []
    rows = contraction.own_loops(contraction.left, nest.long_loops)
    for dimension, loop, tap in itertools.product(range(len(position)), rows, contraction.taps):
        is_alone = not any({loop, tap} & other.free for d, other in enumerate(position) if d != dimension)
        if same(tap.extent, TAPS) and (position[dimension] - loop - tap).op is Op.CONST and is_alone:
            found.append(Axis(dimension, loop, tap))
    return found[-2:]


@dataclass(frozen=True, eq=False)
class Convolution:
    """A dense convolution with a 3x3 window and stride 1: of float32, padded with zeros if at all, or of int8."""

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
        if len(axes) < 2 or column is None or min(guess(depth.extent), guess(column.extent)) < FEWEST_CHANNELS:
            return None
        is_dense = right.variables == {column, *contraction.taps} and any(depth is index for index in left.position)
        is_static = all(tap.extent.op is Op.CONST for tap in contraction.taps[:-1])
        is_fit = is_dense and is_static and has_channels(contraction)
        return Convolution(nest, contraction, axes, column) if is_fit else None

    @property
    def is_of_bytes(self) -> bool:
        return self.contraction.total.body.op is Op.DOT4

    @property
    def expansion(self) -> int:
        """Four bytes become two words of two halves. Without VNNI those take as long as the one word did."""
        return 2 if self.is_of_bytes else 1

    def _is_exact(self, outputs: int) -> bool:
        """Whether every sum of bytes, times the power of two that the transforms leave in it, fits 32 bits."""
        largest_sum = 255 * PAIR_LIMIT * 2 * TAPS**2 * self.contraction.depth.extent.high
        return largest_sum << SPARE_BITS[outputs] < 1 << 31

    def best_outputs(self, target: Target, is_packed_once: bool) -> int | None:
        """The number of outputs along each side of a tile. None if the direct form is quickest."""
        if self.is_of_bytes and ("avx2" not in target.features or target.has_dot4):
            return None
        options = [outputs for outputs in OUTPUTS if not self.is_of_bytes or self._is_exact(outputs)]
        costs = {outputs: self._cost(outputs, target, is_packed_once) * MARGIN for outputs in options}
        best = min(options, key=costs.__getitem__, default=None)
        return best if best and costs[best] < self._cost(1, target, is_packed_once) else None

    def _cost(self, outputs: int, target: Target, is_packed_once: bool) -> float:
        """Tiles of one output are the direct form, which has no transforms."""
        contraction, square = self.contraction, (outputs + TAPS - 1) ** 2
        window = {axis.loop for axis in self.axes} | {axis.tap for axis in self.axes}
        tiles = points_in_batch(set(contraction.own_loops(contraction.left, self.nest.long_loops)) - window)
        for axis in self.axes:
            tiles *= divided_up(guess(axis.loop.extent), outputs)
        columns = guess(self.column.extent)
        weights = square * points(set(contraction.taps) - window) * columns
        computing, depth = 2 * tiles * weights * self.expansion, guess(contraction.depth.extent) * self.expansion
        weights *= self.expansion if outputs > 1 else 1
        # At batch 1 the larger weights of a Winograd layer come from memory, which may take longer than the products.
        fetching = weights * FLOAT32.itemsize * (target.vector_bytes / FETCHED_BYTES)
        if not is_packed_once:
            fetching *= UNFROZEN_FETCHES
        transformed = tiles * square * (depth + columns) if outputs > 1 else 0
        return max(computing, fetching) + min(computing, fetching) * UNHIDDEN_SHARE + transformed * TRANSFORM_COST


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
