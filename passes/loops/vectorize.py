"""The `vectorize` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Op, nodes
from tensorscript.dialects.formula.index import ONE
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.dialects.kernel import Tiling
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis import zeros
from tensorscript.passes.analysis.functions import kernel_functions
from tensorscript.passes.analysis.nests import (
    Contraction,
    Nest,
    arithmetic_cost,
    divided_up,
    guess,
    points,
    reductions_in,
)
from tensorscript.passes.analysis.stepping import vector_cost, vectorizable_loops
from tensorscript.passes.analysis.tiles import PANEL_VECTORS, TILE_OVERHEAD, left_by, panel_width
from tensorscript.passes.loops.kernels import (
    Kernel,
    flat_address,
    is_on_tensors,
    read_kernel,
    schedule_of,
    set_schedule,
)

NARROWEST_LANE = 2
"""In bytes. A register full of single bytes would make a tile of up to 64 points, which few loops fill."""
HEAVY_FORMULA = 24
"""In instructions. Two copies of a longer formula no longer fit the registers."""
AMPLE_REGISTERS = 32
"""With fewer, two vectors of sums and their operands do not fit."""
LONG_REDUCTION, LONG_REDUCTION_VECTORS = 64, 4
"""A reduction of more terms waits for its own additions, unless it has so many independent sums."""


def native_lanes(target: Target, *formulas: Expr) -> int:
    """How many elements of the widest type in some formulas one register holds."""
    parts = nodes(*formulas, enter=lambda part: part.op not in (Op.LOAD, Op.VARIABLE))
    itemsizes = [part.dtype.itemsize for part in parts if part.dtype is not INDEX and part.free]
    return target.lanes(max([*itemsizes, NARROWEST_LANE]))


def _contiguous_column(contraction: Contraction, loops: Sequence[Expr]) -> Expr | None:
    """The loop along which the weight of a product is contiguous and the other side does not change."""
    columns = contraction.own_loops(contraction.right, loops)
    return next((loop for loop in columns if slope(contraction.right.address, loop) is ONE), None)


def _product_width(nest: Nest, contraction: Contraction, column: Expr, lanes: int, target: Target) -> int:
    """The width of a packed panel if the registers allow, and else the best for a tile of this product."""
    rows, columns = points(contraction.own_loops(contraction.left, nest.loops)), guess(column.extent)
    if contraction.zero is not None and column.extent.op is Op.CONST and columns <= max(zeros.PANEL_VECTORS) * lanes:
        return columns
    room, itemsize = left_by(target, contraction.total), contraction.total.dtype.itemsize
    best = panel_width(room, columns, rows, points(contraction.taps), itemsize)
    is_panel = (
        column.extent.op is Op.CONST
        and columns % lanes == 0
        and columns <= max(PANEL_VECTORS) * lanes
        and slope(contraction.right.address, contraction.taps[-1]) is column.extent
    )
    return columns if is_panel and (rows < 2 or columns <= 2 * best) else best


def _vectors_at_once(nest: Nest, loop: Expr, target: Target) -> int:
    """Two vectors halve the overhead of the loop, where the registers allow."""
    varying = [reduction for reduction in reductions_in(nest.value) if loop in reduction.free]
    if varying and points(varying[0].taps) > LONG_REDUCTION:
        return LONG_REDUCTION_VECTORS
    is_crowded = arithmetic_cost(nest.value) > HEAVY_FORMULA or (varying and target.registers < AMPLE_REGISTERS)
    return 1 if is_crowded else 2


def _fitted(width: int, extent: Expr, lanes: int, is_product: bool) -> int:
    """A width that suits a loop of known extent.

    The last tile overlaps the one before it, and a narrower one repeats less: 24 points take 3 tiles of 8, not 2 of 16.
    A product keeps its width, which its weight is packed for.
    """
    if extent.op is not Op.CONST:
        return width
    count: int = extent.data
    if count < lanes:
        return 1 << (count - 1).bit_length()
    if count % width == 0 or (is_product and count >= width):
        return width
    options = range(min(width, count // lanes * lanes), 0, -lanes)
    return min(options, key=lambda option: divided_up(count, option) * (option + TILE_OVERHEAD))


def _choose(kernel: Kernel, target: Target) -> Tiling | None:
    nest = kernel.nest.usual()
    # The time goes into the reductions, so a wider result, such as the position of a maximum, does not count.
    lanes = native_lanes(target, *(reductions_in(nest.value) or [nest.value]))
    # The flat position no longer shows which loops are independent, so this asks about a nest that stores along those.
    independent = tuple(nest.loops[position] for position in kernel.independent)
    loops = vectorizable_loops(replace(nest, combine=None, position=independent))
    loops = [loop for loop in loops if loop not in kernel.bounding_loops]
    contraction = Contraction.to_schedule(nest)
    if contraction is not None and (column := _contiguous_column(contraction, loops)) is not None:
        chosen = column
        width = _fitted(_product_width(nest, contraction, column, lanes, target), column.extent, lanes, is_product=True)
    else:
        options: list[Expr | None] = [*loops, None]
        best = min(options, key=lambda loop: vector_cost(nest, loop, lanes, flat_address))
        if best is None:
            return None
        chosen = best
        width = _fitted(lanes * _vectors_at_once(nest, best, target), best.extent, lanes, is_product=False)
    position = next(position for position, loop in enumerate(nest.loops) if loop is chosen)
    return Tiling(position, width) if width > 1 else None


@dataclass(frozen=True)
class Vectorize(ModulePass):
    """Chooses for each kernel the loop that its vectors run along, by what its loads and stores would then cost.

    A reduction that does not vary along that loop is vectorised along one of its own. To add a row to each row of a
    matrix, with AVX2:

        func.func @add(%y: tensor<64x128xf32>, %x: tensor<64x128xf32>, %row: tensor<128xf32>) -> ... {

    becomes

        func.func @add(...) -> ... attributes {kernel.schedule = #kernel.schedule<vector = [1, 16]>} {
    """

    name = "vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in filter(is_on_tensors, kernel_functions(op)):
            vector = _choose(read_kernel(function), target_of(op))
            set_schedule(function, replace(schedule_of(function), vector=vector))
