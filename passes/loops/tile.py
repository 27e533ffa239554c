"""The `tile` pass."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import TRUE, Expr, Op, const
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.kernel import Schedule
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import TYPICAL_SIZE, Contraction, guess, loads_in, points, reductions_in
from tensorscript.passes.analysis.tiles import ANY_HEIGHT, left_by, panels_abreast, tile_rows
from tensorscript.passes.loops.kernels import Kernel, is_on_tensors, read_kernel, schedule_of, set_schedule
from tensorscript.passes.loops.transposes import SIDE, crossing_loop

POINTER_REGISTERS = 8
"""Rows that do not lie a constant apart need a register each for their address."""


def _positions(kernel: Kernel, loops: list[Expr]) -> list[int]:
    return [position for position, loop in enumerate(kernel.nest.loops) if loop in set(loops)]


def _tile_product(kernel: Kernel, contraction: Contraction, schedule: Schedule, target: Target) -> Schedule | None:
    loops = kernel.nest.loops
    rows, columns = (
        _positions(kernel, contraction.own_loops(side, loops)) for side in (contraction.left, contraction.right)
    )
    if not columns and (schedule.vector is not None or not rows):
        return None
    batch = [(position, 1) for position in range(len(loops)) if position not in rows + columns]
    itemsize, depth = contraction.right.dtype.itemsize, points(contraction.taps)
    if schedule.vector is None or schedule.vector[0] not in columns:
        # Dot products along the depth: a few at once share their loads.
        sides = [side[-1] for side in (rows, columns) if side]
        unroll = tuple((p, min(4 if p in columns else target.registers // 8, guess(loops[p].extent))) for p in sides)
        is_plain = schedule.vector is None and not kernel.nest.reads_target
        return replace(schedule, unroll=unroll * is_plain, order=(*batch, *((p, 1) for p in columns + rows)))
    lane, width = schedule.vector
    panels = [(position, 1) for position in columns if position != lane] + [(lane, 1)]
    weight_bytes = points(loops[position] for position in columns) * depth * itemsize
    vectors = -(-width // target.lanes(contraction.total.dtype.itemsize))
    room, row_count = left_by(target, contraction.total), points(loops[position] for position in rows)
    if len(panels) > 1 and not kernel.nest.reads_target and all(loop.extent.op is Op.CONST for loop in loops):
        panel = panels[-2][0]
        if (abreast := panels_abreast(room, guess(loops[panel].extent), row_count, vectors)) > 1:
            unroll = (*((position, guess(loops[position].extent)) for position in rows), (panel, abreast))
            return replace(schedule, unroll=unroll, order=(*batch, *panels, *((position, 1) for position in rows)))
    if not rows or kernel.nest.reads_target:
        return replace(schedule, order=(*batch, *panels, *((position, 1) for position in rows)))
    row = rows[-1]
    step = slope(contraction.left.address, loops[row])
    is_static = loops[row].extent.op is Op.CONST
    is_regular = step is not None and step.op is Op.CONST and contraction.left.args[1] is TRUE and is_static
    count = guess(loops[row].extent) if is_static else ANY_HEIGHT
    height = tile_rows(room, count, vectors, 14 if is_regular else POINTER_REGISTERS)
    outer = [*batch, *((position, 1) for position in rows[:-1])]
    schedule = replace(schedule, unroll=((row, height),))
    if not is_static and guess(loops[row].extent) <= TYPICAL_SIZE and height > 2:
        # A few rows may make a whole call, which would then be spent on repeating the last.
        schedule = replace(schedule, shorter=(-(-2 * height // 3), -(-height // 3)))
    is_packed = slope(contraction.right.address, contraction.taps[-1]) is const(width)
    is_far = points(contraction.right.variables) * itemsize > target.l2_bytes // 2
    if weight_bytes <= target.l2_bytes // 4 and not (is_far and is_packed and count <= 16 * height):
        # The weight stays in the cache, so each tile of rows is read once and its whole output written at once.
        return replace(schedule, order=(*outer, (row, 1), *panels))
    # Else one panel stays while a block of rows, which all panels share, passes it.
    # Windows overlap, so a row adds no more than the distance to the next.
    reach = max(guess(contraction.taps[-1].extent), 0 if step is None else min(depth, guess(step)))
    row_bytes = max(reach, 1) * contraction.left.dtype.itemsize
    tiles = max(-(-guess(loops[row].extent) // height), 1)
    blocks = -(-tiles * height * row_bytes // (target.l2_bytes // 2))
    block = -(-tiles // blocks) if is_static else max(target.l2_bytes // 2 // (height * row_bytes), 8)
    is_blocked = blocks > 1 or not is_static
    return replace(
        schedule, order=(*outer, *[(row, max(block, 2))] * is_blocked, *panels, (row, 1)), prefetch=is_packed and is_far
    )


def _tile_window(kernel: Kernel, schedule: Schedule, target: Target) -> Schedule:
    """Neighbouring windows overlap, so computing a few together saves loads."""
    nest = kernel.nest
    for reduction in reductions_in(nest.value) if schedule.vector and not nest.reads_target else ():
        tap = reduction.args[-1]
        for access in loads_in(reduction):
            along = slope(access.address, tap)
            for position in reversed(kernel.independent):
                step, loop = slope(access.address, nest.loops[position]), nest.loops[position]
                is_neighbour = (
                    along is not None
                    and step is not None
                    and 0 < guess(along) <= guess(step) < guess(along) * guess(tap.extent)
                )
                if is_neighbour and position != schedule.vector[0]:  # type: ignore[index]
                    vectors = -(-schedule.vector[1] // target.lanes())  # type: ignore[index]
                    most = max(target.registers // 2 // vectors - 1, 1) if guess(tap.extent) > 3 else 4
                    count = guess(loop.extent)
                    together = max(
                        range(1, min(most, max(count, 1)) + 1), key=lambda n: count / (max(-(-count // n), 1) * (n + 2))
                    )
                    return replace(schedule, unroll=((position, together),))
    return schedule


def _streams_out(kernel: Kernel, schedule: Schedule, target: Target) -> bool:
    """Whether a kernel fills, from start to end, what may be more memory than the caches hold."""
    nest = kernel.nest
    if schedule.vector is None or schedule.vector[0] != schedule.order[-1][0] or reductions_in(*nest.formulas):
        return False
    is_large = math.prod(loop.extent.high for loop in nest.loops) * nest.target.dtype.itemsize > 4 * target.l2_bytes
    return is_large and not nest.reads_target and slope(nest.position[0], nest.loops[schedule.vector[0]]) is const(1)


def _tile(kernel: Kernel, schedule: Schedule, target: Target) -> Schedule:
    nest = kernel.nest
    contraction = Contraction.within(nest)
    is_free = len(kernel.independent) == len(nest.loops)
    if contraction is not None and is_free and (tiled := _tile_product(kernel, contraction, schedule, target)):
        return tiled
    order = list(range(len(nest.loops)))
    if is_free and (choosing := _positions(kernel, nest.choosing_loops())):
        unroll = tuple((position, guess(nest.loops[position].extent)) for position in choosing)
        return replace(schedule, unroll=unroll, order=tuple((position, 1) for position in order))
    if schedule.vector is not None and (crossing := crossing_loop(kernel, schedule.vector[0])) is not None:
        return replace(schedule, vector=(schedule.vector[0], SIDE), unroll=((crossing, SIDE),))
    if is_free:
        # A reduction runs where its last loop does, so the loops that it does not depend on go inside.
        reductions = reductions_in(*nest.formulas)
        order.sort(key=lambda position: sum(nest.loops[position] not in reduction.free for reduction in reductions))
    schedule = replace(schedule, order=tuple((position, 1) for position in order))
    return _tile_window(kernel, replace(schedule, prefetch=_streams_out(kernel, schedule, target)), target)


@dataclass(frozen=True)
class Tile(ModulePass):
    """Chooses each kernel's register tile and the order of its loops, from the target's registers and cache."""

    name = "tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in filter(is_on_tensors, kernel_functions(op)):
            set_schedule(function, _tile(read_kernel(function), schedule_of(function), target_of(op)))
