"""The `use-winograd` pass."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    Substitution,
    all_of,
    any_of,
    as_expr,
    as_size,
    load,
    maximum,
    minimum,
    only_if,
    plain,
    product,
    reduce,
    select,
    substitute,
    transform,
    unravel,
    variable,
)
from tensorscript.dialects.formula.index import opaque
from tensorscript.dialects.formula.rewrite import conjuncts, masked
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.operators.core.primitives import choose
from tensorscript.dialects.origins import Origins, Role
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, points, points_in_batch
from tensorscript.passes.analysis.products import with_unit_depth
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import (
    Statement,
    dimension_sizes,
    join_group,
    new_tensor,
    read,
    rewrite,
    stash,
    symbol_of,
    tensor_of,
    whole,
)
from tensorscript.passes.tensor.winograd_checks import (
    ORDINARY_LENIENCY,
    WIDEST_RANGE,
    is_drowned,
    is_ordinary,
    is_uneven,
    largest_magnitude,
)
from tensorscript.passes.tensor.winograd_planning import (
    FEWEST_BLOCKED_ROWS,
    FEWEST_BLOCKED_TILES,
    Convolution,
    tiles_per_block,
)
from tensorscript.passes.tensor.winograd_transforms import TAPS, Winograd, on_both_axes


def _pick(square: Sequence[Sequence[Expr]], row: Expr, column: Expr) -> Expr:
    """`square[row][column]`. The choice costs nothing, since the loops over a square are unrolled."""
    return choose(row, [choose(column, line) for line in square])


class _Layer:
    """Rewrites one convolution. The *spectrum* is the square of numbers that a tile has between the transforms."""

    def __init__(self, op: Statement, convolution: Convolution, outputs: int, target: Target) -> None:
        nest, axes = with_unit_depth(op, convolution.nest, convolution.contraction), convolution.axes
        contraction = Contraction.within(nest)
        assert contraction is not None
        self.op, self.builder, self.nest, self.contraction = op, Builder.at(op), nest, contraction
        self.axes, self.column, self.scheme = axes, convolution.column, Winograd(outputs)
        index = contraction.left.position
        rows = contraction.own_loops(contraction.left, nest.long_loops)
        rows = [loop for loop in rows if all(loop is not axis.loop for axis in axes)]
        self.images = [loop for loop in rows if any(loop is i for i in index)]
        """Loops, such as that over the batch, whose iterations share no input. They are tiled along with the axes."""
        self.layers = [loop for loop in rows if loop not in set(self.images)]
        """The others, such as the depth of a video."""
        self.taps = [tap for tap in contraction.taps if all(tap is not axis.tap for axis in axes)]
        self.grid = [plain(loop.extent) for loop in self.images]
        self.grid += [as_size((axis.loop.extent + outputs - 1) // outputs) for axis in axes]
        """How many tiles there are along each image loop and each axis."""
        self.count = as_size(product(self.grid))
        self.height = self._block_height(target)
        self.block = variable(1 if self.height is None else (self.count + self.height - 1) // self.height)
        self.tile = variable(self.count if self.height is None else self.height)
        self.spectrum = [variable(self.scheme.size) for _ in axes]
        self.members: list[Operation] = []
        """The steps that run block by block."""

    def _block_height(self, target: Target) -> int | None:
        """How many tiles one thread takes through all three steps while they are in its cache; None for all."""
        layers = points(self.layers)
        if any(loop.extent.op is not Op.CONST for loop in (*self.layers, *self.taps, self.column)):
            return None
        tiles = points_in_batch(self.images) * math.prod(map(guess, self.grid[len(self.images) :]))
        if tiles * layers < FEWEST_BLOCKED_ROWS or tiles < FEWEST_BLOCKED_TILES:
            return None
        depth, columns = points(self.taps), guess(self.column.extent)
        spectrum_bytes = self.scheme.size**2 * FLOAT32.itemsize
        tile_bytes, weight_bytes = spectrum_bytes * (depth + columns), spectrum_bytes * depth * columns
        return tiles_per_block(self.count, layers, tile_bytes, weight_bytes, target)

    def _tile_start(self) -> tuple[dict[Expr, Expr], list[Expr]]:
        """The values of the image loops in a tile, and where it starts along each axis."""
        block, tile = whole([self.block, self.tile])
        number = tile if self.height is None else block * self.height + tile
        if self.height is not None:
            number = opaque(minimum(number, self.count - 1), (0, number.high))
        place = unravel(number, self.grid)
        starts = []
        for axis, position in zip(self.axes, place[len(self.images) :]):
            start, last = position * self.scheme.outputs, axis.loop.extent - self.scheme.outputs
            # The last tile overlaps the one before, if the image is known to be large enough for that.
            starts.append(minimum(start, last) if last.low >= 0 else start)
        return dict(zip(self.images, place)), starts

    def _helper(self, role: Role) -> Origins:
        return self.op.origins.data.helper(role)

    def _stage(self, loops: Sequence[Expr], value: Expr, role: Role) -> Expr:
        """Add a step that runs for each tile, and give its tensor."""
        tensor = new_tensor(self.builder, [self.block, self.tile, *loops], value, self._helper(role))
        assert isinstance(tensor.owner, Operation)
        self.members.append(tensor.owner)
        return symbol_of(tensor)

    def _is_untiled(self, formula: Expr) -> bool:
        return formula.free.isdisjoint([*self.images, *(axis.loop for axis in self.axes)])

    def _untiled_dimensions(self) -> list[int]:
        """Those of the input of which a tile has all, with the channels last."""
        position = self.contraction.left.position
        found = [d for d, index in enumerate(position) if index.variables and self._is_untiled(index)]
        return sorted(found, key=lambda d: self.taps[-1] in position[d].free)

    def _untiled_mask(self) -> Expr:
        return all_of(part for part in conjuncts(self.contraction.left.mask) if self._is_untiled(part))

    def _transformed_input(self) -> Expr:
        """Add the step that transforms each tile of the input, and give the load of its result for the product."""
        left, (images, starts) = self.contraction.left, self._tile_start()
        kept, sizes = self._untiled_dimensions(), dimension_sizes(self.builder, tensor_of(left))
        own = {d: variable(sizes[d]) for d in kept}

        def element(offsets: Sequence[int]) -> Expr:
            at = {axis.loop: start + offset for axis, start, offset in zip(self.axes, starts, offsets)}
            moved = Substitution({**images, **at, **{axis.tap: as_expr(0) for axis in self.axes}})
            index = [own.get(d, moved(i)) for d, i in enumerate(left.position)]
            inside = all_of((index[a.dimension] >= 0) & (index[a.dimension] < sizes[a.dimension]) for a in self.axes)
            return load(left.tensor, index, inside)

        span = range(self.scheme.size)
        square = on_both_axes(self.scheme.inputs, [[element((y, x)) for x in span] for y in span])
        outer, inner = [own[d] for d in kept[:-1]], own[kept[-1]]
        tensor = self._stage([*outer, *self.spectrum, inner], _pick(square, *self.spectrum), Role.WINOGRAD_INPUT)
        index = [left.position[d] for d in kept]
        position = [*whole([self.block, self.tile]), *index[:-1], *self.spectrum, index[-1]]
        return load(tensor, position, self._untiled_mask())

    def _at_each_tap(self, weight: Expr) -> list[list[Expr]]:
        first, second = (axis.tap for axis in self.axes)
        span = list(map(as_expr, range(TAPS)))
        return [[substitute(weight, {first: y, second: x}) for x in span] for y in span]

    def _weakest_tap(self, weight: Expr) -> Expr:
        """A load of how much a filter makes of the pixel that it weighs least, beside the one that it weighs most."""
        sizes = [largest_magnitude(tap, self.taps) for line in self._at_each_tap(weight) for tap in line]
        share = functools.reduce(minimum, sizes) / functools.reduce(maximum, sizes)
        return stash(self.builder, [self.column], share, self._helper(Role.WINOGRAD_TAPS))

    def _leniency(self, weight: Expr) -> Expr:
        value = select(is_ordinary(weight, self.contraction.taps), as_expr(ORDINARY_LENIENCY, FLOAT32), 1)
        return stash(self.builder, [self.column], value, self._helper(Role.WINOGRAD_TAPS))

    def _skips_pixels(self, weakest_tap: Expr) -> Expr:
        """Whether some filter all but ignores a pixel of its window."""
        each = variable(self.column.extent)
        return reduce(Op.MAXIMUM, substitute(weakest_tap, {self.column: each}) < 1 / WIDEST_RANGE, [each])

    def _transformed_weight(self, weight: Expr) -> Expr:
        loops = [*self.spectrum, *self.taps, self.column]
        value = _pick(on_both_axes(self.scheme.weights, self._at_each_tap(weight)), *self.spectrum)
        return load(symbol_of(new_tensor(self.builder, loops, value, self._helper(Role.WINOGRAD_WEIGHT))), loops)

    def _is_uneven(self, skips_pixels: Expr) -> Expr:
        """A load of whether some window of a tile holds nothing near the tile's largest input."""
        left, (images, starts), depth = self.contraction.left, self._tile_start(), self.taps[-1]
        sizes = dimension_sizes(self.builder, tensor_of(left))
        # Each frame of a video is looked at once, for all the windows that hold it.
        frames = {d: variable(sizes[d]) for d in self._untiled_dimensions()[:-1]}

        def largest(offsets: Sequence[Size], loops: Sequence[Expr] = ()) -> Expr:
            at = {axis.loop: start + offset for axis, start, offset in zip(self.axes, starts, offsets)}
            channel = variable(depth.extent) if loops else shared
            moved = Substitution({**images, **at, depth: channel, **{axis.tap: as_expr(0) for axis in self.axes}})
            index = [frames.get(d, moved(i)) for d, i in enumerate(left.position)]
            # For a pixel of the padding stands the nearest of the image, which any window with both kinds holds too.
            for axis in self.axes:
                index[axis.dimension] = maximum(minimum(index[axis.dimension], sizes[axis.dimension] - 1), 0)
            exists = all_of(sizes[axis.dimension] > 0 for axis in self.axes)
            return largest_magnitude(load(left.tensor, index, exists), [*loops, channel])

        # Reductions over the same variables share their loops.
        shared = variable(depth.extent)
        everywhere = [variable(self.scheme.size) for _ in self.axes]
        centres = itertools.product(range(1, self.scheme.size - 1, TAPS), repeat=len(self.axes))
        # Each window holds one of these centres. If a filter may skip that, every pixel must be looked at.
        anywhere = [variable(self.scheme.size) for _ in self.axes]
        least = reduce(Op.MINIMUM, largest(anywhere), [only_if(skips_pixels), *anywhere])
        value = is_uneven(largest(everywhere, everywhere), [*map(largest, centres), least])
        tensor = self._stage(list(frames.values()), value, Role.WINOGRAD_RANGE)
        position = [*whole([self.block, self.tile]), *(left.position[d] for d in frames)]
        found = load(tensor, position, self._untiled_mask())
        each = itertools.product(*(map(as_expr, range(tap.extent.integer)) for tap in self.taps[:-1]))
        return any_of(substitute(found, dict(zip(self.taps, values))) for values in each)

    def emit(self, group: str) -> None:
        right, taps = self.contraction.right, self.contraction.taps
        weight = stash(self.builder, [*taps, self.column], right, self._helper(Role.PACK))
        transformed, weakest_tap = self._transformed_weight(weight), self._weakest_tap(weight)
        total = reduce(Op.ADD, self._transformed_input() * transformed, self.taps)
        # A causal or heavily pruned filter does not see some pixels at all, so not even their rounding may reach it.
        is_doubtful = self._is_uneven(self._skips_pixels(weakest_tap)) | (weakest_tap <= 0)
        products = self._stage([*self.layers, *self.spectrum, self.column], total, Role.WINOGRAD_PRODUCT)
        origins = self._helper(Role.WINOGRAD_OUTPUT) + self.op.origins.data.rest
        self.members.append(rewrite(self.op, self._output(products, weight, is_doubtful), origins))
        if self.height is not None:
            for member in self.members:
                join_group(member, group)

    def _output(self, products: Expr, weight: Expr, is_doubtful: Expr) -> Nest:
        """The last step: transform the products back, or sum a doubtful tile directly, and apply the epilogue."""
        left, taps = self.contraction.left, self.contraction.taps
        leading, span = whole([self.block, self.tile, *self.layers]), range(self.scheme.size)
        square = [[load(products, [*leading, y, x, self.column]) for x in span] for y in span]
        results = on_both_axes(self.scheme.results, square)
        offsets = [variable(self.scheme.outputs) for _ in self.axes]
        images, starts = self._tile_start()
        pixel = {axis.loop: start + offset for axis, start, offset in zip(self.axes, starts, offsets)}
        exists = all_of(index < loop.extent for loop, index in pixel.items())
        outputs = [
            (result, substitute(exists, {offsets[0]: as_expr(y), offsets[1]: as_expr(x)}))
            for y, line in enumerate(results)
            for x, result in enumerate(line)
        ]
        is_doubtful = is_doubtful | is_drowned(self.scheme, square, outputs, self._leniency(weight))
        term = masked(substitute(left, {**images, **pixel}), exists, within=set(offsets)) * weight
        result = select(is_doubtful, reduce(Op.ADD, term, [only_if(is_doubtful), *taps]), _pick(results, *offsets))
        # The result already is in terms of the new loops, so a placeholder stands for it while the rest is reindexed.
        placeholder = load(products, [0] * len(square[0][0].position))
        nest = self.nest.mapped(transform(lambda part: placeholder if part is self.contraction.total else part))
        loops: list[Expr] = [self.block, self.tile, *self.layers, *offsets, self.column]
        moved: dict[Expr, Size] = {**images, **pixel}
        nest = nest.reindexed(loops, moved).mapped(lambda formula: masked(formula, exists, within=set(offsets)))
        nest = nest.mapped(transform(lambda part: result if part is placeholder else part, within=products))
        return replace(nest, mask=nest.mask & exists)


@dataclass(frozen=True)
class UseWinograd(ModulePass):
    """Computes 3x3 convolutions with up to a quarter of the multiplications, where a cost model says that it pays.

        %y = aten.compute "conv2d+relu", <...> (%x, %w) : 1x64x56x56

    becomes, for 196 tiles of 4x4 outputs in 8 blocks of 25,

        %p = aten.compute "conv2d:pack", <...> (%w) : 3x3x64x64
        %u = aten.compute "conv2d:winograd_weight", <...> (%p) : 6x6x64x64
        %s = aten.compute "conv2d:winograd_taps", <...> (%p) : 64
        %v = aten.compute "conv2d:winograd_input", <...> (%x) : 8x25x6x6x64
        %r = aten.compute "conv2d:winograd_range", <...> (%x, %s) : 8x25
        %m = aten.compute "conv2d:winograd_product", <...> (%v, %u) : 8x25x6x6x64
        %y = aten.allocate <...> : 1x64x56x56
        aten.write "conv2d:winograd_output+relu", <...> (%y, %r, %s, %m, %x, %p)

    The last step transforms back and takes over the epilogue. It also finds the tiles whose rounding would show (see
    `winograd_checks`), and computes those in the direct form.
    """

    name = "use-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, numbers = target_of(op), itertools.count()

        def convert(statement: Statement, invariants: Invariants) -> None:
            if (convolution := Convolution.within(read(statement))) is None:
                return
            is_packed_once = invariants.outlasts(tensor_of(convolution.contraction.right), statement)
            if (outputs := convolution.best_outputs(target, is_packed_once)) is not None:
                _Layer(statement, convolution, outputs, target).emit(f"winograd{next(numbers)}")

        rewrite_statements(op, convert, only_reductions=True)
