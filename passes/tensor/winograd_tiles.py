"""How Winograd's method cuts a convolution into tiles, and takes them through its three steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Operation

from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    Size,
    Substitution,
    all_of,
    as_expr,
    as_size,
    load,
    maximum,
    minimum,
    plain,
    product,
    substitute,
    unravel,
    variable,
)
from tensorscript.dialects.formula.index import opaque
from tensorscript.dialects.formula.rewrite import conjuncts, masked
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Origins, Role
from tensorscript.dialects.target import Target
from tensorscript.passes.analysis.nests import Contraction, Nest, guess, points, points_in_batch
from tensorscript.passes.analysis.products import with_unit_depth
from tensorscript.passes.analysis.statements import (
    Statement,
    allocate,
    dimension_sizes,
    join_group,
    new_tensor,
    rewrite,
    symbol_of,
    tensor_of,
    whole,
    write,
)
from tensorscript.passes.tensor.winograd_axes import TileShape
from tensorscript.passes.tensor.winograd_planning import (
    FEWEST_BLOCKED_ROWS,
    FEWEST_BLOCKED_TILES,
    Convolution,
    tiles_per_block,
)
from tensorscript.passes.tensor.winograd_transforms import Grid, grid_of, pick

OnGrid = Callable[[Grid], Grid]


class Place(NamedTuple):
    """Of an output in its tile."""

    offsets: list[Expr]
    loops: dict[Expr, Expr]
    """The values of the convolution's own."""
    exists: Expr


class Dimension(NamedTuple):
    """Of the input, as the transformed input has it."""

    number: int
    loop: Expr
    wanted: Expr
    """The value of `loop` that the product reads."""
    source: Expr
    """Where in the input that lies, if it `exists` there."""
    exists: Expr = TRUE


class TiledLayer:
    """For floats and for bytes. The *spectrum* is the grid of numbers that a tile has between the transforms."""

    def __init__(self, op: Statement, convolution: Convolution, shape: TileShape, target: Target) -> None:
        nest, axes = convolution.nest, shape.axes
        nest = nest if convolution.is_shallow else with_unit_depth(op, nest, convolution.contraction)
        contraction = Contraction.within(nest)
        assert contraction is not None
        self.op, self.builder, self.nest, self.contraction = op, Builder.at(op), nest, contraction
        self.shape, self.axes, self.column, self.expansion = shape, axes, convolution.column, convolution.expansion
        self.images = convolution.images
        """They are tiled along with the axes."""
        self.layers = [loop for loop in convolution.rows if loop not in {*self.images, *(a.loop for a in axes)}]
        """The other loops over the input, such as that over the frames of a video."""
        self.across = [axis for axis in convolution.axes if axis.dimension > axes[-1].dimension]
        """The axes across a line. A tile has them whole, with their padding, so that the products need no mask."""
        self.taps = [tap for tap in contraction.taps if all(tap is not axis.tap for axis in axes)]
        self.parts = [variable(shape.parts)] if shape.parts > 1 else []
        self.grid = [plain(loop.extent) for loop in self.images]
        self.grid += [as_size((axis.loop.extent + shape.outputs - 1) // shape.outputs) for axis in axes]
        """How many tiles there are along each image loop and each axis."""
        self.count = as_size(product(self.grid))
        self.height = self._block_height(target)
        self.block = variable(1 if self.height is None else (self.count + self.height - 1) // self.height)
        self.tile = variable(self.count if self.height is None else self.height)
        self.spectrum = [variable(shape.size) for _ in axes]
        self.members: list[Operation] = []
        """The steps that run block by block."""
        self.frames, self.inner = self._untiled_dimensions(convolution.is_shallow)
        """The dimensions of the input that a tile has whole: those before it in memory, and those within it."""

    def _untiled_dimensions(self, is_shallow: bool) -> tuple[list[Dimension], list[Dimension]]:
        left, depth = self.contraction.left, self.taps[-1]
        sizes, tiled = dimension_sizes(self.builder, tensor_of(left)), {*self.images, *(a.loop for a in self.axes)}
        across, channels, frames = list[Dimension](), list[Dimension](), list[Dimension]()
        for number, index in enumerate(left.position):
            if (axis := next((axis for axis in self.across if axis.dimension == number), None)) is not None:
                pixel = variable(as_size(maximum(axis.reach, 0)))
                across.append(Dimension(number, pixel, index - axis.offset, pixel + axis.offset, axis.holds(pixel)))
            elif index.variables and tiled.isdisjoint(index.free):
                loop = variable(depth.extent if index is depth else sizes[number])
                (channels if index is depth else frames).append(Dimension(number, loop, index, loop))
        return ([*channels, *frames], across) if is_shallow else (frames, [*across, *channels])

    def _block_height(self, target: Target) -> int | None:
        """How many tiles one thread takes through all three steps while they are in its cache; None for all."""
        layers = points(self.layers)
        if any(loop.extent.op is not Op.CONST for loop in (*self.layers, *self.taps, self.column)):
            return None
        tiles = points_in_batch(self.images) * math.prod(map(guess, self.grid[len(self.images) :]))
        if tiles * layers < FEWEST_BLOCKED_ROWS or tiles < FEWEST_BLOCKED_TILES:
            return None
        depth, columns = points([*self.parts, *self.taps]) * self.expansion, guess(self.column.extent)
        spectrum_bytes = self.shape.spectrum * FLOAT32.itemsize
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
            start, last = position * self.shape.outputs, axis.loop.extent - self.shape.outputs
            # The last tile overlaps the one before, if the image is known to be large enough for that.
            starts.append(minimum(start, last) if last.low >= 0 else start)
        return dict(zip(self.images, place)), starts

    def _helper(self, role: Role) -> Origins:
        return self.op.origins.data.helper(role)

    def _stage(
        self, frames: Sequence[Expr], loops: Sequence[Expr], value: Expr, role: Role, major: Sequence[Expr] = ()
    ) -> Expr:
        """Add a step that runs for each tile of some frames, and give its tensor.

        The frames come first, so that a register tile has rows of one, and can skip the padding of a video. In memory,
        the `major` loops come before them.
        """
        every, first = (self.block, *frames, self.tile, *loops), {self.block, *major}
        order = sorted(range(len(every)), key=lambda dimension: every[dimension] not in first)
        tensor = allocate(self.builder, every, value.dtype, order)
        self.members.append(write(self.builder, Nest(tensor, every, value, whole(every)), self._helper(role)))
        return tensor

    def _in_stage(self, frames: Sequence[Expr], rest: Sequence[Size] = ()) -> list[Size]:
        block, tile = whole([self.block, self.tile])
        return [block, *frames, tile, *rest]

    def _is_in_a_frame(self) -> Expr:
        """What is left of the input's mask, once the transform has seen to the padding of the axes."""
        taps = {axis.tap for axis in (*self.axes, *self.across)}
        return all_of(part for part in conjuncts(self.contraction.left.mask) if taps.isdisjoint(part.free))

    def _input(self, offsets: Sequence[Size], other: Expr | None) -> Expr:
        """A load of a pixel of the tile, over the loops of the untiled dimensions.

        The padding of the axes holds `other`, or for None the nearest pixel of the image.
        """
        left, (images, starts) = self.contraction.left, self._tile_start()
        index = list(map(Substitution(images), left.position))
        conditions = [dimension.exists for dimension in self.inner]
        for dimension in (*self.frames, *self.inner):
            index[dimension.number] = dimension.source
        for axis, start, offset in zip(self.axes, starts, offsets):
            pixel = start * axis.stride + offset
            index[axis.dimension] = axis.offset + (axis.nearest(pixel) if other is None else pixel)
            conditions.append(axis.first < axis.stop if other is None else axis.holds(pixel))
        return load(left.tensor, index, all_of(conditions), 0 if other is None else other)

    def _transformed_input(self, transformed: OnGrid, parts: Sequence[Expr]) -> Expr:
        """Add the step that transforms each tile of the input, and give the load of its result for the product.

        `parts` run over the numbers that one element of the input gives.
        """
        other = self.contraction.left.other
        grid = grid_of(self.shape.size, len(self.axes), lambda place: self._input(self._pixels(place), other))
        loops = [*self.spectrum, *parts, *(dimension.loop for dimension in self.inner)]
        value = pick(transformed(grid), self.spectrum)
        tensor = self._stage([frame.loop for frame in self.frames], loops, value, Role.WINOGRAD_INPUT)
        rest = [*self.spectrum, *parts, *(dimension.wanted for dimension in self.inner)]
        return load(tensor, self._in_stage([frame.wanted for frame in self.frames], rest), self._is_in_a_frame(), other)

    def _pixels(self, place: Sequence[int]) -> list[Expr]:
        return [self.shape.pixel(self.parts[0] if self.parts else 0, number) for number in place]

    def _at_taps(self, weight: Expr, values: Sequence[Size]) -> Expr:
        """Zero beyond the filter, where its last part is short."""
        at = {axis.tap: as_expr(value) for axis, value in zip(self.axes, values)}
        return masked(substitute(weight, at), all_of(value < tap.extent for tap, value in at.items()))

    def _transformed_weight(self, weight: Expr, transformed: OnGrid, parts: Sequence[Expr]) -> Expr:
        loops = [*self.spectrum, *self.taps[:-1], *parts, self.taps[-1], self.column]
        grid = grid_of(self.shape.taps, len(self.axes), lambda place: self._at_taps(weight, self._pixels(place)))
        value = pick(transformed(grid), self.spectrum)
        return load(symbol_of(new_tensor(self.builder, loops, value, self._helper(Role.WINOGRAD_WEIGHT))), loops)

    def _products(self, total: Expr) -> Grid:
        """Add the step that multiplies, and give the loads of a tile's spectrum."""
        across = {axis.loop for axis in self.across}
        frames, inner = ([loop for loop in self.layers if (loop in across) == is_inner] for is_inner in (False, True))
        # With the spectrum outermost, each product fills one run of memory.
        tensor = self._stage(frames, [*inner, *self.spectrum, self.column], total, Role.WINOGRAD_PRODUCT, self.spectrum)
        leading = self._in_stage(whole(frames), whole(inner))
        return grid_of(self.shape.size, len(self.axes), lambda place: load(tensor, [*leading, *place, self.column]))

    def _place(self) -> Place:
        offsets, (images, starts) = [variable(self.shape.outputs) for _ in self.axes], self._tile_start()
        pixel = {axis.loop: start + offset for axis, start, offset in zip(self.axes, starts, offsets)}
        return Place(offsets, {**images, **pixel}, all_of(index < loop.extent for loop, index in pixel.items()))

    def _finish(self, result: Expr, product: Expr, place: Place, group: str) -> None:
        """The last step applies the epilogue to `result`, which comes of loads like `product`."""
        offsets, moved, exists = place
        # The result already is in terms of the new loops, so a placeholder stands for it while the rest is reindexed.
        placeholder = load(product.tensor, [0] * len(product.position))
        nest = self.nest.replacing(self.contraction.total, placeholder)
        # Along some loops only the epilogue changes, as where one image stands for a whole batch.
        repeats = [loop for loop in self.nest.long_loops if loop not in self.contraction.total.free]
        loops: list[Expr] = [self.block, self.tile, *repeats, *self.layers, *offsets, self.column]
        nest = nest.reindexed(loops, moved).mapped(lambda formula: masked(formula, exists, within=set(offsets)))
        nest = nest.replacing(placeholder, result)
        origins = self._helper(Role.WINOGRAD_OUTPUT) + self.op.origins.data.rest
        self.members.append(rewrite(self.op, replace(nest, mask=nest.mask & exists), origins))
        if self.height is not None:
            for member in self.members:
                join_group(member, group)
