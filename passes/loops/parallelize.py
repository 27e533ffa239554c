"""The `parallelize` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Op, nodes
from tensorscript.dialects.kernel import SERIAL, Schedule
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.costs import cycles
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import guess, reductions_in
from tensorscript.passes.loops.kernels import Kernel, is_on_tensors, read_kernel, schedule_of, set_schedule

WORTH_THREADS = 12_000
"""In cycles. Waking a spinning thread, and moving data to its cache, costs a few thousand."""
ENOUGH_TASKS = 96
SHORTEST_TASK = 1_000


def _parallelize(kernel: Kernel, schedule: Schedule, target: Target) -> Schedule:
    nest = kernel.nest.usual()
    work = cycles(nest, target)
    is_static = all(
        leaf.op is not Op.SYMBOL
        for part in nodes(*nest.loops, nest.value)
        if part.op is Op.VARIABLE
        for leaf in part.free
    )
    if is_static and work < WORTH_THREADS:
        return schedule
    order = list(schedule.order or [(position, 1) for position in range(len(nest.loops))])
    reductions = reductions_in(*nest.formulas)
    tasks, levels, covered = 1, 0, {}
    for position, tiles in order:
        loop = nest.loops[position]
        is_shared = any(loop not in reduction.free for reduction in reductions) and guess(loop.extent) > 1
        if position not in kernel.independent or position in covered or is_shared or tasks >= ENOUGH_TASKS:
            break
        count = -(-guess(loop.extent) // (schedule.step_of(position) * tiles))
        per_task = max(SHORTEST_TASK * tasks * count // max(work, 1), 1)
        levels += 1
        if per_task > 1 and tiles == 1:
            if per_task >= count and is_static:
                levels -= 1
            else:
                order.insert(levels - 1, (position, per_task))
            break
        tasks, covered[position] = tasks * count, tiles
    return replace(schedule, order=tuple(order), parallel=levels)


@dataclass(frozen=True)
class Parallelize(ModulePass):
    """Shares the outer loops of each kernel among threads, where there is enough work to pay for that."""

    name = "parallelize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in filter(is_on_tensors, kernel_functions(op)):
            if SERIAL not in function.attributes:
                set_schedule(function, _parallelize(read_kernel(function), schedule_of(function), target_of(op)))
