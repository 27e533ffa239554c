"""The `tile` pass."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Op
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.interface import EVERY_KERNEL, options_of
from tensorscript.dialects.kernel import Alternative, Schedule, Tiling, one_by_one
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up, guess, points, reductions_in
from tensorscript.passes.analysis.tiles import TILE_OVERHEAD
from tensorscript.passes.analysis.windows import has_windows_in_groups, sliding_loops
from tensorscript.passes.loops.alternatives import alternative_to
from tensorscript.passes.loops.distant import fetch_of_next_tile
from tensorscript.passes.loops.kernels import (
    Kernel,
    flat_address,
    is_on_tensors,
    read_kernel,
    schedule_of,
    set_schedule,
)
from tensorscript.passes.loops.tile_products import tile_product
from tensorscript.passes.loops.transposes import SIDE, crossing_loop

POOLED_TOGETHER = 3
"""Pools have no weights to share, and a maximum that keeps NaN takes more registers than a sum."""
SCATTERED_COLUMNS = 64
"""So many elements of a row repay the reading of its position."""
NARROWEST_PANEL = 128
"""In bytes: the pair of cache lines that a CPU fetches together."""
STREAMING_CACHES = 4
"""An output of more than so many second-level caches is taken to go to main memory."""


def _windows_together(count: int, most: int) -> int:
    """How many of `count` neighbouring windows to compute at once."""
    options = range(1, min(most, max(count, 1)) + 1)
    return min(options, key=lambda size: divided_up(count, size) * (size + TILE_OVERHEAD))


def _tile_window(kernel: Kernel, schedule: Schedule, target: Target) -> Schedule:
    """Neighbouring windows overlap, so computing a few together saves loads."""
    if schedule.vector is None or kernel.nest.reads_target:
        return schedule
    nest, vector = kernel.nest, schedule.vector
    positions = {nest.loops[position]: position for position in kernel.independent if position != vector.loop}
    if (loop := next((loop for loop in sliding_loops(nest, flat_address) if loop in positions), None)) is None:
        return schedule
    # The sums take up to half of the registers, and the weights of one row of the window the others.
    most = max(target.registers // 2 // divided_up(vector.size, target.lanes()) - 1, 1)
    if Contraction.within(nest) is None:
        most = POOLED_TOGETHER
    together = _windows_together(guess(loop.extent), most)
    return replace(schedule, unroll=(Tiling(positions[loop], together),), order=_by_panels(nest, schedule.order))


def _by_panels(nest: Nest, order: tuple[Tiling, ...]) -> tuple[Tiling, ...]:
    """Take each panel or group of channels over the rows and columns of an image, if it is wide enough."""
    if (product := Contraction.within(nest)) is None:
        return order
    pixels = tuple(itertools.takewhile(lambda level: nest.loops[level.loop] not in product.right.free, order))
    panels, inner = order[len(pixels) :][:1], order[len(pixels) + 1 :]
    if points(nest.loops[loop] for loop, _ in inner) * product.left.dtype.itemsize < NARROWEST_PANEL:
        return order
    return (*pixels[:-2], *panels, *pixels[-2:], *inner)


def _streams_out(nest: Nest, schedule: Schedule, target: Target) -> bool:
    """Whether a kernel fills, from start to end, what may be more memory than the caches hold."""
    vector = schedule.vector
    if vector is None or vector.loop != schedule.order[-1].loop or reductions_in(*nest.formulas) or nest.reads_target:
        return False
    most_bytes = math.prod(loop.extent.high for loop in nest.loops) * nest.target.dtype.itemsize
    return most_bytes > STREAMING_CACHES * target.l2_bytes and slope(nest.position[0], nest.loops[vector.loop]) is ONE


def _blocks_of_columns(kernel: Kernel, schedule: Schedule) -> Tiling | None:
    """For a scatter of long rows: an outermost level over parts of the rows, which threads can share."""
    vector = schedule.vector
    if vector is None or 0 in kernel.independent or reductions_in(*kernel.nest.formulas):
        return None
    extent = kernel.nest.loops[vector.loop].extent
    is_wide = extent.op is Op.CONST and extent.integer >= 2 * SCATTERED_COLUMNS
    return Tiling(vector.loop, divided_up(SCATTERED_COLUMNS, vector.size)) if is_wide else None


def _tile(kernel: Kernel, schedule: Schedule, target: Target) -> Schedule:
    nest, order = kernel.nest, list(range(len(kernel.nest.loops)))
    if kernel.is_independent:
        contraction = None if has_windows_in_groups(nest, flat_address) else Contraction.to_schedule(nest)
        if contraction is not None and (tiled := tile_product(nest, contraction, schedule, target)):
            return tiled
        if choosing := set(nest.choosing_loops()):
            unroll = [Tiling(at, guess(loop.extent)) for at, loop in enumerate(nest.loops) if loop in choosing]
            fetch = schedule.vector and fetch_of_next_tile(nest, nest.loops[schedule.vector.loop], target)
            return replace(schedule, unroll=tuple(unroll), order=one_by_one(*order), fetch=fetch)
        if schedule.vector is not None and (crossing := crossing_loop(nest, schedule.vector.loop)) is not None:
            return replace(schedule, vector=Tiling(schedule.vector.loop, SIDE), unroll=(Tiling(crossing, SIDE),))
        # A reduction runs where its last loop does, so the loops that it does not depend on go inside.
        reductions = reductions_in(*nest.formulas)
        order.sort(key=lambda position: sum(nest.loops[position] not in reduction.free for reduction in reductions))
    elif (columns := _blocks_of_columns(kernel, schedule)) is not None:
        return replace(schedule, order=(columns, *one_by_one(*order)))
    schedule = replace(schedule, order=one_by_one(*order))
    return _tile_window(kernel, replace(schedule, prefetch=_streams_out(nest, schedule, target)), target)


@dataclass(frozen=True)
class Tile(ModulePass):
    """Chooses each kernel's register tile and the order of its loops, from the target's registers and cache.

    For a product of 96x128 by 128x256 with AVX2,

        #kernel.schedule<vector = [1, 16]>

    becomes tiles of 6 rows by 16 columns, each row of tiles in turn:

        #kernel.schedule<vector = [1, 16], unroll = [[0, 6]], order = [[0, 1], [1, 1]]>

    The `choices` among the options, which tuning has made, ask for an alternative instead.
    """

    name = "tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        choices = dict(options_of(op).choices)
        for function in filter(is_on_tensors, kernel_functions(op)):
            which = Alternative(choices.get(function.sym_name.data) or choices.get(EVERY_KERNEL, Alternative.MODEL))
            tile = partial(_tile, kernel := read_kernel(function), schedule_of(function))
            set_schedule(function, alternative_to(tile, kernel.nest, target_of(op), which))
