"""The `convert-linalg-to-loops` pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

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
    unravel,
    variable,
)
from tensorscript.dialects.formula.index import ONE, ZERO, opaque
from tensorscript.dialects.formula.rewrite import masked, slope
from tensorscript.dialects.ir.attributes import (
    integer_attr,
)
from tensorscript.dialects.ir.builder import Builder, erase, segments
from tensorscript.dialects.kernel import TASK_CYCLES, Schedule
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.costs import cycles_of_task
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import Contraction, Nest, arithmetic_cost, reductions_in
from tensorscript.passes.loops.emitter import Level, memory_type
from tensorscript.passes.loops.kernels import is_on_tensors, read_kernel, schedule_of
from tensorscript.passes.loops.reductions import ReducingEmitter
from tensorscript.passes.loops.transposes import SIDE, load_squares

CACHE_LINE, WRITE_AHEAD = 64, 2048
LONG_CHAIN, CHAINS_ABREAST = 16, 3
"""In instructions. A CPU does not look far enough ahead to overlap longer ones by itself."""
Tiles = dict[int, Expr]
"""For each loop that has been entered, the number of its first tile in the present turn."""


def _ceiling(count: Expr, size: int) -> Expr:
    return (count + (size - 1)) // size


class _NestEmitter:
    def __init__(self, emitter: ReducingEmitter, nest: Nest, schedule: Schedule) -> None:
        self.emitter, self.nest, self.schedule = emitter, nest, schedule
        self.order = schedule.order or tuple((position, 1) for position in range(len(nest.loops)))
        # LLVM takes a vector apart into scalars unless its length is a power of two, so 48 lanes are three of 16.
        self.lane = emitter.new_lane(schedule.vector[1] & -schedule.vector[1]) if schedule.vector else None

    def tile_count(self, position: int) -> Expr:
        return _ceiling(self.nest.loops[position].extent, self.schedule.step_of(position))

    def turns(self, level: int, tiles: Tiles) -> Expr:
        position, size = self.order[level]
        outer = [blocks for other, blocks in self.order[:level] if other == position]
        count = self.tile_count(position)
        if outer and count % outer[-1] is not ZERO:
            count = opaque(minimum(outer[-1], count - tiles[position]), (0, outer[-1]))
        return _ceiling(as_expr(outer[-1]) if outer and count % outer[-1] is ZERO else count, size)

    def entered(self, level: int, tiles: Tiles, turn: Expr) -> Tiles:
        position, size = self.order[level]
        return {**tiles, position: tiles.get(position, ZERO) + turn * size}

    def emit(self) -> None:
        emitter, shared = self.emitter, self.schedule.parallel
        is_nonempty = all_of(loop.extent > 0 for loop in self.nest.loops)
        counts = [plain(self.turns(level, {})) for level in range(shared)]
        task = variable(product(counts))

        def in_parallel() -> None:
            bounds = [emitter.value(bound) for bound in (ZERO, task.extent, ONE)]
            block = Block(arg_types=[dtypes.INDEX.ir_type])
            # The body becomes a function, which is cheaper to call if it computes for itself what it can.
            outer, emitter.guarded = emitter.levels, 0
            emitter.levels = [Level(Builder(block, location=outer[0].builder.location))]
            emitter.depths[task], emitter.levels[0].known[task] = 0, block.args[0]
            tiles: Tiles = {}
            for level, turn in enumerate(unravel(task, counts)):
                tiles = self.entered(level, tiles, turn)
            self.descend(shared, tiles)
            emitter.builder.op(scf.ReduceOp)
            emitter.levels = outer
            loop = emitter.builder.op(
                scf.ParallelOp, bounds, (), [Region(block)], operandSegmentSizes=segments(1, 1, 1, 0)
            )
            loop.attributes[TASK_CYCLES] = integer_attr(cycles_of_task(self.nest, self.schedule, emitter.target))

        emitter.when(is_nonempty, in_parallel if shared and task.extent is not ONE else lambda: self.descend(0, {}))

    def descend(self, level: int, tiles: Tiles) -> None:
        if level == len(self.order):
            return self.body(tiles)
        count = self.turns(level, tiles)
        if count is ONE:
            return self.descend(level + 1, self.entered(level, tiles, ZERO))
        turn = variable(count)
        self.emitter.loop(turn, (), lambda _: self.descend(level + 1, self.entered(level, tiles, turn)) or ())  # type: ignore[func-returns-value]
        return None

    def start_of(self, position: int, tile: Expr) -> Expr:
        return opaque(tile, (0, max(self.tile_count(position).high - 1, 0))) * self.schedule.step_of(position)

    def points(self, position: int, tile: Expr, heights: range | None) -> Sequence[Expr]:
        """The values of a loop in one tile. A short last tile overlaps the one before, or repeats a point.

        `heights` says how many values the tile is known to have.
        """
        extent, size = self.nest.loops[position].extent, self.schedule.step_of(position)
        first = self.start_of(position, tile)
        is_vector = self.schedule.vector is not None and self.schedule.vector[0] == position
        heights = heights or range(1, size + 1)
        offsets = list(map(as_expr, range(heights[-1])))
        if is_vector and self.lane is not None:
            offsets = [self.lane + start for start in range(0, size, self.lane.extent.data)]
        if extent % size is not ZERO and extent.low >= size and not self.nest.reads_target:
            first = minimum(first, extent - heights[-1])
        elif extent % size is not ZERO and not is_vector:
            last = opaque(extent - 1, (0, extent.high))
            return [first + n if n < heights[0] else minimum(first + n, last) for n in range(heights[-1])]
        return [first + offset for offset in offsets]

    def body(self, tiles: Tiles) -> None:
        if not self.schedule.shorter:
            return self.tile(tiles, {})
        position, full = self.schedule.unroll[0]
        remaining = minimum(self.nest.loops[position].extent - self.start_of(position, tiles[position]), full)
        for height, lower in itertools.pairwise((full, *self.schedule.shorter, 0)):
            emit = partial(self.tile, tiles, {position: range(lower + 1, height + 1)})
            self.emitter.when((remaining > lower) & (remaining <= height), emit)
        return None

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
        if self.schedule.prefetch and Contraction.within(nest):
            emitter.each_step = self.prefetcher(copies[0], tiles)
        elif self.schedule.prefetch:
            self.fetch_destination(copies[0])
        if exists[-1] is TRUE or Contraction.within(copies[0]):
            return self.store(copies, exists)
        is_full = Substitution({self.lane: self.lane.extent - 1})(exists[-1])  # type: ignore[dict-item, union-attr]
        emitter.together(*[formula for copy in copies for formula in _without(copy, self.lane)])
        emitter.when(is_full, lambda: self.store(copies, [TRUE] * len(copies)))
        return emitter.when(~is_full, lambda: self.store(copies, exists))

    def prefetcher(self, copy: Nest, tiles: Tiles) -> Callable[[Substitution], None]:
        """The tiles of rows that use one panel of the weight fetch the next, each a part, from start to end."""
        contraction = Contraction.within(copy)
        assert contraction is not None and self.lane is not None and self.schedule.vector is not None
        tensor, width, row = contraction.right.args[0], self.schedule.vector[1], self.order[-1][0]
        panel = Substitution(dict.fromkeys((self.lane, *contraction.taps), ZERO))(contraction.right.address)
        extents = [plain(tap.extent) for tap in contraction.taps]
        depth, step = product(extents), linear_index(contraction.taps, dense_strides(extents))
        block = next((size for loop, size in self.order[:-1] if loop == row and size > 1), MAX_SIZE)
        count, per_line = minimum(self.tile_count(row), block), CACHE_LINE // tensor.dtype.itemsize
        share = (count + (width - 1)) // count
        if share.op is not Op.CONST:
            share = opaque(minimum(share, per_line), (0, per_line))
        # Where a sum has been split, the other parts of this panel lie between it and the next.
        whole = Contraction.within(self.nest)
        assert whole is not None
        outer = [self.nest.loops[position] for position, _ in self.order[-3:-2]]
        distances = [slope(whole.right.address, loop) for loop in whole.own_loops(whole.right, outer)]
        distance = distances[0] if distances and distances[0] is not None else depth * width
        ahead = panel + distance + (tiles[row] % block * depth + step) * share

        def fetch(taps: Substitution) -> None:
            for start in range(0, share.high, per_line):
                self.emitter.prefetch(tensor, taps(ahead) + start, 2)

        return fetch

    def fetch_destination(self, copy: Nest) -> None:
        """A store must first read its line, and a CPU fetches ahead for stores far less than for loads."""
        assert self.lane is not None and self.schedule.vector is not None
        start, itemsize = Substitution({self.lane: ZERO})(copy.position[0]), copy.target.dtype.itemsize
        for offset in range(0, self.schedule.vector[1] * itemsize, CACHE_LINE):
            self.emitter.prefetch(copy.target, start + (WRITE_AHEAD + offset) // itemsize, 1)

    def store(self, copies: Sequence[Nest], masks: Sequence[Expr]) -> None:
        stores = []
        for copy, exists in zip(copies, masks):
            guarded = copy.mapped(partial(masked, mask=exists, within=self.emitter.lanes))
            value, mask = guarded.value, guarded.mask & exists
            if copy.combine is not None:
                old = cast(load(copy.target, guarded.position, mask), value.dtype)
                wide = value.dtype.computed_as
                value = apply(copy.combine, cast(old, wide), cast(value, wide))
            stores.append((guarded.position[0], cast(value, copy.target.dtype), mask))
        self.emitter.together(*[formula for store in stores for formula in store])
        # What is read back from the target must not be kept from an earlier turn.
        self.emitter.changing = {self.nest.target: len(self.emitter.levels) - 1}
        if self.lane is not None and self.schedule.unroll and self.lane.extent.data == SIDE:
            load_squares(self.emitter, [value for _, value, _ in stores], self.lane)
        is_long = not self.nest.reads_target and arithmetic_cost(self.nest.value) > LONG_CHAIN
        abreast = CHAINS_ABREAST if is_long else 1
        # Without AVX-512's mask registers, a masked store takes as long as a small product.
        tests_mask = self.emitter.target.vector_bytes < 64 and Contraction.within(self.nest) is not None
        for start in range(0, len(stores), abreast):
            group = stores[start : start + abreast]
            if len(group) > 1:
                self.emitter.in_step(*(value for _, value, _ in group))
            for store in group:
                self.emitter.store(self.nest.target, *store, tests_mask)


def _without(copy: Nest, lane: Expr | None) -> list[Expr]:
    return [reduction for reduction in reductions_in(*copy.formulas) if lane not in reduction.free]


def memory_argument(type_: Attribute) -> Attribute:
    return memory_type(dtypes.from_ir_type(type_.element_type)) if isinstance(type_, TensorType) else type_


def _lower(kernel: func.FuncOp, target: Target) -> func.FuncOp:
    block = Block(arg_types=list(map(memory_argument, kernel.function_type.inputs)))
    builder = Builder(block, location=kernel.location)
    emitter = ReducingEmitter(builder, lambda leaf: block.args[leaf.data[0]], target)
    _NestEmitter(emitter, read_kernel(kernel).nest, schedule_of(kernel)).emit()
    builder.op(func.ReturnOp)
    lowered = func.FuncOp(kernel.sym_name.data, (block.arg_types, ()), Region(block), "private")
    return lowered


@dataclass(frozen=True)
class ConvertLinalgToLoops(ModulePass):
    """Emits each kernel as loops over memory, by the schedule that `vectorize`, `tile` and `parallelize` left on it.

    Intermediate tensors never come to exist: a reduction is computed where it is used, in registers.
    """

    name = "convert-linalg-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in filter(is_on_tensors, kernel_functions(op)):
            Builder.at(kernel).insert(_lower(kernel, target_of(op)))
            erase(kernel)
