"""The `vectorize` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Op, nodes
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import Contraction, arithmetic_cost, guess, points, reductions_in
from tensorscript.passes.analysis.stepping import vector_cost, vectorizable_loops
from tensorscript.passes.analysis.tiles import left_by, panel_width
from tensorscript.passes.loops.kernels import (
    Kernel,
    flat_address,
    is_on_tensors,
    read_kernel,
    schedule_of,
    set_schedule,
)


def native_lanes(target: Target, *formulas: Expr) -> int:
    """How many elements of the widest type in some formulas one register holds."""
    parts = nodes(*formulas, enter=lambda part: part.op not in (Op.LOAD, Op.VARIABLE))
    return target.lanes(max([part.dtype.itemsize for part in parts if part.dtype is not INDEX and part.free] + [2]))


def _choose(kernel: Kernel, target: Target) -> tuple[int, int] | None:
    nest = kernel.nest.usual()
    lanes = native_lanes(target, nest.value)
    allowed = {nest.loops[position] for position in kernel.independent}
    loops = [
        loop for loop in vectorizable_loops(replace(nest, combine=None, position=tuple(allowed))) if loop in allowed
    ]
    contraction = Contraction.within(nest)
    columns = [] if contraction is None else contraction.own_loops(contraction.right, loops)
    column = next((loop for loop in columns if contraction and slope(contraction.right.address, loop) is ONE), None)
    if contraction is not None and column is not None:
        rows = points(contraction.own_loops(contraction.left, nest.loops))
        is_panel = column.extent.op is Op.CONST and column.extent.data % lanes == 0 and column.extent.data <= 8 * lanes
        is_panel = is_panel and (slope(contraction.right.address, contraction.taps[-1]) is column.extent)
        itemsize = contraction.total.dtype.itemsize
        room = left_by(target, contraction.total)
        width = panel_width(room, guess(column.extent), rows, points(contraction.taps), itemsize)
        is_narrow = rows < 2 or guess(column.extent) <= width * 2
        loop, width = column, guess(column.extent) if is_panel and is_narrow else width
    else:
        options: list[Expr | None] = [*loops, None]
        best = min(options, key=lambda loop: vector_cost(nest, loop, lanes, flat_address))
        if best is None:
            return None
        varying = [reduction for reduction in reductions_in(nest.value) if best in reduction.free]
        is_heavy = arithmetic_cost(nest.value) > 24 or (target.registers < 32 and bool(varying))
        loop, width = best, lanes * (1 if is_heavy else 2)
        if varying and points(varying[0].args[1:]) > 64:
            width = lanes * 4
    if loop.extent.op is Op.CONST:
        count = loop.extent.data
        if count < lanes:
            width = 1 << (count - 1).bit_length()
        elif count % width and (column is None or count < width):
            # The last tile overlaps the one before, and a narrower one repeats less.
            width = min(range(min(width, count // lanes * lanes), 0, -lanes), key=lambda n: -(-count // n) * (n + 2))
    return next(position for position, other in enumerate(nest.loops) if other is loop), width


@dataclass(frozen=True)
class Vectorize(ModulePass):
    """Chooses for each kernel the loop that its vectors run along, by what its loads and stores would then cost.

    A reduction that does not vary along that loop is vectorised along one of its own.
    """

    name = "vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in filter(is_on_tensors, kernel_functions(op)):
            vector = _choose(read_kernel(function), target_of(op))
            set_schedule(function, replace(schedule_of(function), vector=vector if vector and vector[1] > 1 else None))
