"""Schedules beside the one that the cost model prefers, for `freeze` to time. All add in the same order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tensorscript.dialects.kernel import Alternative, Schedule, Tiling
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Nest, guess, reductions_in

CACHE_FACTOR = 4
"""Enough to take most kernels across a threshold of the model."""


def _with_height(nest: Nest, schedule: Schedule, change: Callable[[int], int]) -> Schedule:
    is_free = reductions_in(nest.value) and not (nest.reads_target or nest.choosing_loops() or schedule.shorter)
    if len(schedule.unroll) != 1 or not is_free:
        return schedule
    ((loop, height),) = schedule.unroll
    return replace(schedule, unroll=(Tiling(loop, max(min(change(height), guess(nest.loops[loop].extent)), 1)),))


def alternative_to(tile: Callable[[Target], Schedule], nest: Nest, target: Target, which: Alternative) -> Schedule:
    """`tile` gives the model's schedule for a target. An alternative that does not apply gives that too."""
    match which:
        case Alternative.SMALL_BLOCKS:
            return tile(replace(target, l2_bytes=target.l2_bytes // CACHE_FACTOR))
        case Alternative.LARGE_BLOCKS:
            return tile(replace(target, l2_bytes=target.l2_bytes * CACHE_FACTOR))
        case Alternative.SHORTER:
            return _with_height(nest, tile(target), lambda height: height * 3 // 4)
        case Alternative.TALLER:
            return _with_height(nest, tile(target), lambda height: height + 1)
        case Alternative.ROLLED:
            return replace(tile(target), terms=1)
        case Alternative.OTHER_PREFETCH:
            schedule = tile(target)
            return replace(schedule, prefetch=not schedule.prefetch) if schedule.vector else schedule
    return tile(target)
