"""How Winograd's method cuts a convolution into tiles, and takes them through its three steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from xdsl.ir import Operation

from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    Substitution,
    all_of,
    as_expr,
    as_size,
    load,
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
from tensorscript.dialects.operators.core.primitives import choose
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
from tensorscript.passes.tensor.winograd_planning import (
    FEWEST_BLOCKED_ROWS,
    FEWEST_BLOCKED_TILES,
    Convolution,
    tiles_per_block,
)
from tensorscript.passes.tensor.winograd_transforms import TAPS

OnSquare = Callable[[list[list[Expr]]], list[list[Expr]]]


class Scheme(Protocol):
    outputs: int
    size: int


class Place(NamedTuple):
    """Of an output in its tile."""

    offsets: list[Expr]
    loops: dict[Expr, Expr]
    """The values of the convolution's own."""
    exists: Expr


def pick(square: Sequence[Sequence[Expr]], row: Expr, column: Expr) -> Expr:
    """`square[row][column]`. The choice costs nothing, since the loops over a square are unrolled."""
    return choose(row, [choose(column, line) for line in square])


class TiledLayer:
    """For floats and for bytes. The *spectrum* is the square of numbers that a tile has between the transforms."""

    def __init__(self, op: Statement, convolution: Convolution, scheme: Scheme, target: Target) -> None:
        nest, axes = with_unit_depth(op, convolution.nest, convolution.contraction), convolution.axes
        contraction = Contraction.within(nest)
        assert contraction is not None
        self.op, self.builder, self.nest, self.contraction = op, Builder.at(op), nest, contraction
        self.axes, self.column, self.scheme = axes, convolution.column, scheme
        self.expansion, outputs = convolution.expansion, scheme.outputs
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
        depth, columns = points(self.taps) * self.expansion, guess(self.column.extent)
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

    def _stage(self, frames: Sequence[Expr], loops: Sequence[Expr], value: Expr, role: Role, major: int = 0) -> Expr:
        """Add a step that runs for each tile of some frames, and give its tensor.

        The frames come first, so that a register tile has rows of one, and can skip the padding of a video. In memory,
        the first `major` of `loops` come before them.
        """
        every, first = (self.block, *frames, self.tile, *loops), len(frames) + 2
        order = [0, *range(first, first + major), *range(1, first), *range(first + major, len(every))]
        tensor = allocate(self.builder, every, value.dtype, order)
        self.members.append(write(self.builder, Nest(tensor, every, value, whole(every)), self._helper(role)))
        return tensor

    def _in_stage(self, frames: Sequence[Expr], rest: Sequence[Size] = ()) -> list[Size]:
        block, tile = whole([self.block, self.tile])
        return [block, *frames, tile, *rest]

    def _is_untiled(self, formula: Expr) -> bool:
        return formula.free.isdisjoint([*self.images, *(axis.loop for axis in self.axes)])

    def _untiled_dimensions(self) -> list[int]:
        """Those of the input of which a tile has all, with the channels last."""
        position = self.contraction.left.position
        found = [d for d, index in enumerate(position) if index.variables and self._is_untiled(index)]
        return sorted(found, key=lambda d: self.taps[-1] in position[d].free)

    def _untiled_mask(self) -> Expr:
        return all_of(part for part in conjuncts(self.contraction.left.mask) if self._is_untiled(part))

    def _transformed_input(self, transformed: OnSquare, parts: Sequence[Expr] = ()) -> Expr:
        """Add the step that transforms each tile of the input, and give the load of its result for the product.

        `parts` run over the numbers that one element of the input gives.
        """
        left, (images, starts) = self.contraction.left, self._tile_start()
        kept, sizes = self._untiled_dimensions(), dimension_sizes(self.builder, tensor_of(left))
        own = {d: variable(sizes[d]) for d in kept}

        def element(offsets: Sequence[int]) -> Expr:
            at = {axis.loop: start + offset for axis, start, offset in zip(self.axes, starts, offsets)}
            moved = Substitution({**images, **at, **{axis.tap: as_expr(0) for axis in self.axes}})
            index = [own.get(d, moved(i)) for d, i in enumerate(left.position)]
            inside = all_of((index[a.dimension] >= 0) & (index[a.dimension] < sizes[a.dimension]) for a in self.axes)
            return load(left.tensor, index, inside, left.other)

        span = range(self.scheme.size)
        square = transformed([[element((y, x)) for x in span] for y in span])
        outer, inner = [own[d] for d in kept[:-1]], own[kept[-1]]
        tensor = self._stage(outer, [*self.spectrum, *parts, inner], pick(square, *self.spectrum), Role.WINOGRAD_INPUT)
        index = [left.position[d] for d in kept]
        position = self._in_stage(index[:-1], [*self.spectrum, *parts, index[-1]])
        return load(tensor, position, self._untiled_mask(), left.other)

    def _at_each_tap(self, weight: Expr) -> list[list[Expr]]:
        first, second = (axis.tap for axis in self.axes)
        span = list(map(as_expr, range(TAPS)))
        return [[substitute(weight, {first: y, second: x}) for x in span] for y in span]

    def _transformed_weight(self, weight: Expr, transformed: OnSquare, parts: Sequence[Expr] = ()) -> Expr:
        loops = [*self.spectrum, *self.taps[:-1], *parts, self.taps[-1], self.column]
        value = pick(transformed(self._at_each_tap(weight)), *self.spectrum)
        return load(symbol_of(new_tensor(self.builder, loops, value, self._helper(Role.WINOGRAD_WEIGHT))), loops)

    def _products(self, total: Expr) -> list[list[Expr]]:
        """Add the step that multiplies, and give the loads of a tile's spectrum."""
        # With the spectrum outermost, each product fills one run of memory.
        loops = [*self.spectrum, self.column]
        tensor = self._stage(self.layers, loops, total, Role.WINOGRAD_PRODUCT, major=len(self.spectrum))
        leading, span = self._in_stage(whole(self.layers)), range(self.scheme.size)
        return [[load(tensor, [*leading, y, x, self.column]) for x in span] for y in span]

    def _place(self) -> Place:
        offsets, (images, starts) = [variable(self.scheme.outputs) for _ in self.axes], self._tile_start()
        pixel = {axis.loop: start + offset for axis, start, offset in zip(self.axes, starts, offsets)}
        return Place(offsets, {**images, **pixel}, all_of(index < loop.extent for loop, index in pixel.items()))

    def _finish(self, result: Expr, product: Expr, place: Place, group: str) -> None:
        """The last step applies the epilogue to `result`, which comes of loads like `product`."""
        offsets, moved, exists = place
        # The result already is in terms of the new loops, so a placeholder stands for it while the rest is reindexed.
        placeholder = load(product.tensor, [0] * len(product.position))
        nest = self.nest.replacing(self.contraction.total, placeholder)
        loops: list[Expr] = [self.block, self.tile, *self.layers, *offsets, self.column]
        nest = nest.reindexed(loops, moved).mapped(lambda formula: masked(formula, exists, within=set(offsets)))
        nest = nest.replacing(placeholder, result)
        origins = self._helper(Role.WINOGRAD_OUTPUT) + self.op.origins.data.rest
        self.members.append(rewrite(self.op, replace(nest, mask=nest.mask & exists), origins))
        if self.height is not None:
            for member in self.members:
                join_group(member, group)
