"""How many cycles a nest takes on one core.

The estimate is rough. `parallelize` compares it with the cost of waking a thread, and `block-rows` with that of
missing the cache. For `y[i] = exp(x[i])` over 4096 elements, with 8 lanes:

    computing   4096 * (16 for exp + 1 load) / 8 lanes / 2 a cycle = 4352
    moving      (4096 read + 4096 written) / 8 a cycle             = 1024
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from tensorscript.dialects.formula import Expr, Op, nodes
from tensorscript.dialects.kernel import Schedule
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import (
    Contraction,
    Nest,
    arithmetic_cost,
    guess,
    loads_in,
    points,
    reductions_in,
)

INSTRUCTIONS_PER_CYCLE = 2
"""A core has two vector units, and two ports for loads."""
ELEMENTS_PER_CYCLE = 8
"""What the second-level cache delivers or takes: 32 bytes of float32."""
SHARE_OF_PEAK = 0.78
"""What a well-scheduled kernel reaches."""
MOST_READS_PER_RESULT = 64
"""A tensor counts as at most this many times the result. The arithmetic of a long reduction hides the other reads."""
SHORT_TASK = 8_000
"""In cycles. A few of these may not be worth threads, and where tasks are few, their tiles are mostly the shortest."""

Count = Callable[[Iterable[Expr]], int]
"""Estimates how many combinations of values some loops have, as `points` does."""


def _computing_cycles(nest: Nest, target: Target, count: Count, tiled: Contraction | None = None) -> float:
    """The time that the instructions of a nest take at the core's peak, if it is vectorised."""

    def instructions(formula: Expr, evaluations: int) -> int:
        loads = sum(part.op is Op.LOAD for part in nodes(formula, enter=lambda part: part.op is not Op.REDUCE))
        found = evaluations * (arithmetic_cost(formula) + loads)
        for total in reductions_in(formula):
            terms = count({*total.variables, *total.taps})
            # A register tile uses each load many times, which leaves one fused multiply-add for each term.
            found += terms if tiled is not None and total is tiled.total else instructions(total.body, terms)
        return found

    return instructions(nest.value, count(nest.loops)) / target.lanes() / INSTRUCTIONS_PER_CYCLE


def _moving_cycles(nest: Nest) -> float:
    written = points(nest.loops)
    read = sum(min(points(access.variables), written * MOST_READS_PER_RESULT) for access in loads_in(*nest.formulas))
    return (read + written) / ELEMENTS_PER_CYCLE


def cycles(nest: Nest, target: Target) -> int:
    """The time to compute a nest, however it is scheduled, and to move its data. Rare reductions do not count."""
    usual = nest.usual()
    return int(_computing_cycles(usual, target, points) + _moving_cycles(usual))


def cycles_in_cache(nest: Nest, target: Target, count: Count) -> float:
    """The time of a large nest whose data is at hand, and whose product, if it has one, runs in register tiles."""
    return _computing_cycles(nest, target, count, Contraction.to_schedule(nest)) / SHARE_OF_PEAK


def cycles_of_task(nest: Nest, schedule: Schedule, target: Target) -> int:
    """The time of one iteration of the loops that threads share out."""
    # A task may hold more than the typical size, so the numbers of tasks are not rounded up.
    tasks = math.prod(
        max(guess(nest.loops[position].extent), 1) / (schedule.step_of(position) * tiles)
        for position, tiles in schedule.order[: schedule.parallel]
    )
    each = cycles(nest, target) / tasks
    if schedule.shorter and each < SHORT_TASK:
        each *= schedule.shorter[-1] / schedule.unroll[0].size
    return int(each) + 1
