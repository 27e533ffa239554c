"""The `convert-linalg-to-loops` pass."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from xdsl.context import Context
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Attribute, Block, Region
from xdsl.passes import ModulePass

from tensorscript.dialects import dtypes
from tensorscript.dialects.formula import (
    MAX_SIZE,
    TRUE,
    Expr,
    Op,
    Substitution,
    all_of,
    apply,
    as_expr,
    cast,
    linear_index,
    load,
    minimum,
    plain,
    product,
    same,
    substitute,
    unravel,
    variable,
)
from tensorscript.dialects.formula.index import ONE, ZERO, opaque
from tensorscript.dialects.formula.rewrite import masked, slope
from tensorscript.dialects.ir.attributes import integer_attr
from tensorscript.dialects.ir.builder import Builder, segments
from tensorscript.dialects.ir.internals import dismantle
from tensorscript.dialects.kernel import TASK_CYCLES, Fetch, Schedule
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.target import CACHE_LINE, Target, target_of
from tensorscript.passes.analysis.costs import cycles_of_task
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import Contraction, Nest, arithmetic_cost, is_worth_skipping, reductions_in
from tensorscript.passes.analysis.windows import has_windows_in_groups
from tensorscript.passes.loops.distant import distant_places
from tensorscript.passes.loops.emitter import Level, memory_type
from tensorscript.passes.loops.kernels import flat_address, is_on_tensors, read_kernel, schedule_of
from tensorscript.passes.loops.launches import bind_launches
from tensorscript.passes.loops.reductions import ReducingEmitter
from tensorscript.passes.loops.row_tiles import RowTile
from tensorscript.passes.loops.sparse_tiles import SparseTile
from tensorscript.passes.loops.transposes import SIDE, load_squares

WRITE_AHEAD = 2048
"""In bytes: far enough for a line to arrive from main memory before the stores reach it."""
MASK_REGISTER_BYTES = 64
"""Only CPUs with vectors this wide have mask registers. Elsewhere a masked store takes as long as a small product."""
LONG_CHAIN, CHAINS_ABREAST = 16, 3
"""In instructions. A CPU does not look far enough ahead to overlap longer ones by itself."""
Tiles = dict[int, Expr]
"""For each loop that has been entered, the number of its first tile in the present iteration."""


def _ceiling(count: Expr, size: int) -> Expr:
    return (count + (size - 1)) // size


class _NestEmitter:
    def __init__(self, emitter: ReducingEmitter, nest: Nest, schedule: Schedule) -> None:
        self.emitter, self.nest, self.schedule = emitter, nest, schedule
        self.order, emitter.terms = schedule.levels(len(nest.loops)), schedule.terms
        emitter.skips_padding, emitter.has_windows = is_worth_skipping(nest), has_windows_in_groups(nest, flat_address)
        # LLVM takes a vector apart into scalars unless its length is a power of two, so 48 lanes are three of 16.
        self.lane = emitter.new_lane(math.gcd(schedule.vector.size, MAX_SIZE)) if schedule.vector else None

    def tile_count(self, position: int) -> Expr:
        return _ceiling(self.nest.loops[position].extent, self.schedule.step_of(position))

    def iterations(self, level: int, tiles: Tiles) -> Expr:
        """The trip count of a level: with 10 tiles and the order `[[0, 4], [0, 1]]`, 3 outside and 4, 4, 2 inside."""
        position, size = self.order[level]
        blocks = [block for loop, block in self.order[:level] if loop == position]
        count = self.tile_count(position)
        if not blocks:
            return _ceiling(count, size)
        if count % blocks[-1] is ZERO:
            return _ceiling(as_expr(blocks[-1]), size)
        return _ceiling(opaque(minimum(blocks[-1], count - tiles[position]), (0, blocks[-1])), size)

    def entered(self, level: int, tiles: Tiles, iteration: Expr) -> Tiles:
        position, size = self.order[level]
        return {**tiles, position: tiles.get(position, ZERO) + iteration * size}

    def emit(self) -> None:
        emitter, shared = self.emitter, self.schedule.parallel
        is_nonempty = all_of(loop.extent > 0 for loop in self.nest.loops)
        counts = [plain(self.iterations(level, {})) for level in range(shared)]
        task = variable(product(counts))

        def in_parallel() -> None:
            bounds = [emitter.value(bound) for bound in (ZERO, task.extent, ONE)]
            block = Block(arg_types=[dtypes.INDEX.ir_type])
            # The body becomes a function, which is cheaper to call if it computes for itself what it can.
            outer, emitter.guarded = emitter.levels, 0
            emitter.levels = [Level(Builder(block, location=outer[0].builder.location))]
            emitter.depths[task], emitter.levels[0].known[task] = 0, block.args[0]
            tiles: Tiles = {}
            for level, iteration in enumerate(unravel(task, counts)):
                tiles = self.entered(level, tiles, iteration)
            self.descend(shared, tiles)
            emitter.builder.op(scf.ReduceOp)
            emitter.levels = outer
            loop = emitter.builder.op(
                scf.ParallelOp, bounds, (), [Region(block)], operandSegmentSizes=segments(1, 1, 1, 0)
            )
            loop.attributes[TASK_CYCLES] = integer_attr(cycles_of_task(self.nest, self.schedule, emitter.target))

        emitter.when(is_nonempty, in_parallel if shared and task.extent is not ONE else lambda: self.descend(0, {}))

    def descend(self, level: int, tiles: Tiles) -> None:
        """Emit the loops from this level inwards."""
        if level == len(self.order):
            self.body(tiles)
        elif (count := self.iterations(level, tiles)) is ONE:
            self.descend(level + 1, self.entered(level, tiles, ZERO))
        else:
            counter = variable(count)
            self.emitter.repeat(counter, lambda: self.descend(level + 1, self.entered(level, tiles, counter)))

    def start_of(self, position: int, tile: Expr) -> Expr:
        return opaque(tile, (0, max(self.tile_count(position).high - 1, 0))) * self.schedule.step_of(position)

    def points(self, position: int, tile: Expr, heights: range | None) -> Sequence[Expr]:
        """The values of a loop in one tile. A short last tile overlaps the one before, or repeats a point.

        `heights` says how many values the tile is known to have.
        """
        extent, size = self.nest.loops[position].extent, self.schedule.step_of(position)
        first = self.start_of(position, tile)
        is_vector = self.schedule.vector is not None and self.schedule.vector.loop == position
        heights = heights or range(1, size + 1)
        offsets = list(map(as_expr, range(heights[-1])))
        if is_vector and self.lane is not None:
            offsets = [self.lane + start for start in range(0, size, self.lane.extent.data)]
        # Computing a point twice is harmless, unless it reads what the first time stored.
        if extent % size is not ZERO and extent.low >= size and not self.nest.reads_target:
            first = minimum(first, extent - heights[-1])
        elif extent % size is not ZERO and not is_vector:
            last = opaque(extent - 1, (0, extent.high))
            return [first + n if n < heights[0] else minimum(first + n, last) for n in range(heights[-1])]
        return [first + offset for offset in offsets]

    def body(self, tiles: Tiles) -> None:
        """One register tile, or a choice among tiles of several heights."""
        if self.schedule.sparse:
            self.sparse_tile(tiles)
            return
        if not self.schedule.shorter:
            self.tile(tiles, {})
            return
        position, full = self.schedule.unroll[0]
        remaining = minimum(self.nest.loops[position].extent - self.start_of(position, tiles[position]), full)
        for height, lower in itertools.pairwise((full, *self.schedule.shorter, 0)):
            emit = partial(self.tile, tiles, {position: range(lower + 1, height + 1)})
            self.emitter.when((remaining > lower) & (remaining <= height), emit)

    def tile(self, tiles: Tiles, heights: dict[int, range]) -> None:
        nest, emitter = self.nest, self.emitter
        values = [self.points(position, tiles[position], heights.get(position)) for position in range(len(nest.loops))]
        points = list(itertools.product(*values))
        common = nest.reindexed(
            (), {loop: options[0] for loop, options in zip(nest.loops, values) if len(options) == 1}
        )
        copies = [common.reindexed((), dict(zip(nest.loops, point))) for point in points]
        exists = [TRUE] * len(points)
        if self.schedule.vector is not None and self.lane is not None:
            position, width = self.schedule.vector
            extent = nest.loops[position].extent
            if extent % width is not ZERO and (extent.low < width or nest.reads_target):
                exists = [point[position] < extent for point in points]
        if self.schedule.prefetch and Contraction.to_schedule(nest):
            emitter.each_step = self.prefetcher(points[0], tiles)
        elif self.schedule.prefetch:
            self.fetch_destination(copies[0])
        if self.schedule.fetch is not None:
            self.fetch_tile(points, self.schedule.fetch)
        if exists[-1] is TRUE and self.has_long_epilogue:
            rows = values[self.schedule.unroll[0].loop]
            is_whole = same(rows[-1] - rows[0], len(rows) - 1)
            row_at = (lambda row: rows[0] + row) if is_whole else (lambda row: minimum(rows[0] + row, rows[-1]))
            self.row_tile(tiles, row_at, len(rows)).emit(self.store)
            return
        if self.lane is None or exists[-1] is TRUE or Contraction.to_schedule(copies[0]):
            self.store(copies, exists)
            return
        # Only the last vector needs masks, so the others get code of their own. Both share what has no lanes.
        is_full = substitute(exists[-1], {self.lane: self.lane.extent - 1})
        reductions = [reduction for copy in copies for reduction in reductions_in(*copy.formulas)]
        emitter.together(*[reduction for reduction in reductions if self.lane not in reduction.free])
        emitter.when(is_full, lambda: self.store(copies))
        emitter.when(~is_full, lambda: self.store(copies, exists))

    @cached_property
    def has_long_epilogue(self) -> bool:
        """Whether a tile has several rows of sums, and then much to do with each."""
        nest, schedule, product = self.nest, self.schedule, Contraction.within(self.nest)
        if product is None or schedule.vector is None or len(schedule.unroll) != 1 or nest.reads_target:
            return False
        is_tile = {nest.loops[schedule.vector.loop], nest.loops[schedule.unroll[0].loop]} <= product.total.free
        return is_tile and schedule.unroll[0].size > 2 and arithmetic_cost(nest.value) > LONG_CHAIN

    def row_tile(self, tiles: Tiles, row_at: Callable[[Expr], Expr], height: int) -> RowTile:
        """`row_at` gives the value of the unrolled loop, if there is one, in each row."""
        assert self.schedule.vector is not None and self.lane is not None
        rows, (columns, width) = dict(self.schedule.unroll), self.schedule.vector
        first = [self.points(position, tiles[position], range(1, 2))[0] for position in range(len(self.nest.loops))]
        steps = range(0, width, self.lane.extent.data)
        first[columns] = self.points(columns, tiles[columns], None)[0]

        def points(row: Expr) -> list[list[Expr]]:
            point = [row_at(row) if position in rows else value for position, value in enumerate(first)]
            return [[*point[:columns], point[columns] + step, *point[columns + 1 :]] for step in steps]

        return RowTile(self.emitter, self.nest, points, height, [self.lane + step for step in steps])

    def sparse_tile(self, tiles: Tiles) -> None:
        schedule, first, rows, height = self.schedule, ZERO, ONE, 1
        for position, height in schedule.unroll:
            first = self.start_of(position, tiles[position])
            rows = opaque(minimum(self.nest.loops[position].extent - first, height), (1, height))
        tile = self.row_tile(tiles, lambda row: first + row, height)
        fetch = None if (ahead := schedule.fetch) is None else lambda row: self.fetch_tile(tile.points(row), ahead)
        SparseTile(tile, rows, schedule.prefetch, fetch, self.store).emit()

    def prefetcher(self, point: Sequence[Expr], tiles: Tiles) -> Callable[[Substitution], None]:
        """The tiles of rows that use one panel of the weight fetch the next, each a part, from start to end."""
        contraction = Contraction.to_schedule(self.nest)
        assert contraction is not None and self.lane is not None and self.schedule.vector is not None
        tensor, width, row = contraction.right.tensor, self.schedule.vector.size, self.order[-1].loop
        address = substitute(contraction.right.address, dict(zip(self.nest.loops, point)))
        panel = substitute(address, dict.fromkeys((self.lane, *contraction.taps), ZERO))
        extents = [plain(tap.extent) for tap in contraction.taps]
        depth, step = product(extents), linear_index(contraction.taps, dense_strides(extents))
        block = next((size for loop, size in self.order[:-1] if loop == row and size > 1), MAX_SIZE)
        count, per_line = minimum(self.tile_count(row), block), CACHE_LINE // tensor.dtype.itemsize
        share = (count + (width - 1)) // count
        if share.op is not Op.CONST:
            share = opaque(minimum(share, per_line), (0, per_line))
        # Where a sum has been split, the other parts of this panel lie between it and the next.
        outer = [self.nest.loops[position] for position, _ in self.order[-3:-2]]
        distances = [slope(contraction.right.address, loop) for loop in contraction.own_loops(contraction.right, outer)]
        distance = distances[0] if distances and distances[0] is not None else depth * width
        ahead = panel + distance + (tiles[row] % block * depth + step) * share

        def fetch(taps: Substitution) -> None:
            for start in range(0, share.high, per_line):
                self.emitter.prefetch(tensor, taps(ahead) + start, level=2)

        return fetch

    def fetch_destination(self, copy: Nest) -> None:
        """A store must first read its line, and a CPU fetches ahead for stores far less than for loads."""
        assert self.lane is not None and self.schedule.vector is not None
        start, itemsize = Substitution({self.lane: ZERO})(copy.position[0]), copy.target.dtype.itemsize
        for offset in range(0, self.schedule.vector.size * itemsize, CACHE_LINE):
            self.emitter.prefetch(copy.target, start + (WRITE_AHEAD + offset) // itemsize, level=1)

    def fetch_tile(self, points: Sequence[Sequence[Expr]], fetch: Fetch) -> None:
        """The lines then arrive during the arithmetic. The loads and stores would wait for one after another."""
        assert self.lane is not None and self.schedule.vector is not None
        nest, first, wanted = self.nest, Substitution({self.lane: ZERO}), dict[tuple[Expr, Expr], None]()
        places = distant_places(nest, nest.loops[self.schedule.vector.loop], self.emitter.target, self.schedule.sparse)
        for point in points:
            values = dict(zip(nest.loops, map(first, point)))
            values[nest.loops[fetch.loop]] += fetch.ahead
            moved = Substitution(values)
            wanted.update(dict.fromkeys((tensor, moved(address)) for tensor, address in places))
        for tensor, address in wanted:
            for start in range(0, self.lane.extent.integer, CACHE_LINE // tensor.dtype.itemsize):
                self.emitter.prefetch(tensor, address + start, level=2)

    def store(self, copies: Sequence[Nest], masks: Sequence[Expr] = ()) -> None:
        """Emit the points of a tile, each where its mask holds, if it has one."""
        stores = []
        for copy, exists in zip(copies, masks or itertools.repeat(TRUE)):
            guarded = copy.mapped(partial(masked, mask=exists, within=self.emitter.lanes))
            value, mask = guarded.value, guarded.mask & exists
            if copy.combine is not None:
                old = cast(load(copy.target, guarded.position, mask), value.dtype)
                wide = value.dtype.computed_as
                value = apply(copy.combine, cast(old, wide), cast(value, wide))
            stores.append((guarded.position[0], cast(value, copy.target.dtype), mask))
        self.emitter.together(*[formula for store in stores for formula in store])
        # What is read back from the target must not be kept from an earlier iteration.
        self.emitter.changes_here(self.nest.target)
        if self.lane is not None and self.schedule.unroll and self.lane.extent.data == SIDE:
            load_squares(self.emitter, [value for _, value, _ in stores], self.lane)
        is_long = not self.nest.reads_target and arithmetic_cost(self.nest.value) > LONG_CHAIN
        abreast = CHAINS_ABREAST if is_long else 1
        tests_mask = (
            self.emitter.target.vector_bytes < MASK_REGISTER_BYTES and Contraction.to_schedule(self.nest) is not None
        )
        for start in range(0, len(stores), abreast):
            group = stores[start : start + abreast]
            if len(group) > 1:
                self.emitter.in_step(*(value for _, value, _ in group))
            for store in group:
                self.emitter.store(self.nest.target, *store, tests_mask)


def memory_argument(type_: Attribute) -> Attribute:
    return memory_type(dtypes.from_ir_type(type_.element_type)) if isinstance(type_, TensorType) else type_


def _lower(function: func.FuncOp, target: Target) -> func.FuncOp:
    kernel, given = read_kernel(function), function.function_type.inputs.data
    block = Block(arg_types=[*map(memory_argument, given), *(size.dtype.ir_type for size in kernel.implicit_sizes)])
    sizes = dict(zip(kernel.implicit_sizes, block.args[len(given) :]))
    builder = Builder(block, location=function.location)
    emitter = ReducingEmitter(builder, lambda leaf: sizes[leaf] if leaf in sizes else block.args[leaf.data[0]], target)
    _NestEmitter(emitter, kernel.nest, schedule_of(function)).emit()
    builder.op(func.ReturnOp)
    return func.FuncOp(function.sym_name.data, (block.arg_types, ()), Region(block), "private")


@dataclass(frozen=True)
class ConvertLinalgToLoops(ModulePass):
    """Emits each kernel as loops over memory, by the schedule that `vectorize`, `tile` and `parallelize` left on it.

    Intermediate tensors never come to exist: a reduction is computed where it is used, in registers. The pass also
    checks each launch against its kernel. A negation of `tensor<64xf32>` with `vector = [0, 8]`,

        %y = linalg.generic {...} ins(%x : tensor<64xf32>) outs(%out : tensor<64xf32>) { ... arith.negf ... }

    becomes

        scf.for %tile = %c0 to %c8 step %c1 {
          %at = arith.muli %c8, %tile : index
          %read = vector.load %x[%at] : memref<?xf32>, vector<8xf32>
          %negated = arith.negf %read : vector<8xf32>
          vector.store %negated, %out[%at] : memref<?xf32>, vector<8xf32>
        }
    """

    name = "convert-linalg-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernels = {function.sym_name.data: function for function in kernel_functions(op) if is_on_tensors(function)}
        bind_launches(op, kernels)
        for function in kernels.values():
            Builder.at(function).insert(_lower(function, target_of(op)))
            dismantle(op.body.block.detach_op(function))
