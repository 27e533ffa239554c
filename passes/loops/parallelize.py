"""The `parallelize` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Expr, Op, nodes
from tensorscript.dialects.kernel import SERIAL, Schedule, Tiling
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.costs import cycles
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import Nest, divided_up, guess, reductions_in
from tensorscript.passes.loops.kernels import Kernel, is_on_tensors, read_kernel, schedule_of, set_schedule

WORTH_THREADS = 12_000
"""In cycles. Waking a spinning thread, and moving data to its cache, costs a few thousand."""
ENOUGH_TASKS = 96
"""So many share out evenly among any usual number of threads, so further loops stay inside the tasks."""
SHORTEST_TASK = 1_000
"""In cycles. Shorter iterations are bundled, so that handing out a task costs little beside it."""


def _has_static_sizes(nest: Nest) -> bool:
    loops = (part for part in nodes(*nest.loops, nest.value) if part.op is Op.VARIABLE)
    return all(leaf.op is not Op.SYMBOL for loop in loops for leaf in loop.free)


def _would_repeat_work(loop: Expr, reductions: Sequence[Expr]) -> bool:
    """Whether the iterations of a loop share a reduction, which each task would then compute again."""
    return guess(loop.extent) > 1 and any(loop not in reduction.free for reduction in reductions)


def _parallelize(kernel: Kernel, schedule: Schedule, target: Target) -> Schedule:
    """Share out the levels of a schedule from the outermost on, until there are enough tasks or they get too short."""
    nest = kernel.nest.usual()
    work, is_static = cycles(nest, target), _has_static_sizes(nest)
    if is_static and work < WORTH_THREADS:
        return schedule
    order = list(schedule.levels(len(nest.loops)))
    reductions = reductions_in(*nest.formulas)
    tasks, shared = 1, list[int]()
    for position, tiles in order:
        loop = nest.loops[position]
        can_share = position in kernel.independent and position not in shared
        if tasks >= ENOUGH_TASKS or not can_share or _would_repeat_work(loop, reductions):
            break
        iterations = divided_up(guess(loop.extent), schedule.step_of(position) * tiles)
        bundle = SHORTEST_TASK * tasks * iterations // max(work, 1)
        if bundle > 1 and tiles == 1:
            # A new level runs over the bundles, unless one bundle is known to hold the whole loop.
            if bundle < iterations or not is_static:
                order.insert(len(shared), Tiling(position, bundle))
                shared.append(position)
            break
        tasks *= iterations
        shared.append(position)
    return replace(schedule, order=tuple(order), parallel=len(shared))


@dataclass(frozen=True)
class Parallelize(ModulePass):
    """Shares the outer loops of each kernel among threads, where there is enough work to pay for that.

    For `exp` of a transposed tensor, with a result of 128x1024, each row becomes a task:

        kernel.schedule = #kernel.schedule<vector = [1, 8]>

    becomes

        kernel.schedule = #kernel.schedule<vector = [1, 8], order = [[0, 1], [1, 1]], parallel = 1>

    A kernel whose sizes are not known is always prepared for threads. The runtime then decides in each call.
    """

    name = "parallelize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in filter(is_on_tensors, kernel_functions(op)):
            if SERIAL not in function.attributes:
                set_schedule(function, _parallelize(read_kernel(function), schedule_of(function), target_of(op)))
