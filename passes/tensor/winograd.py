"""The `use-winograd` pass."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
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
    load,
    maximum,
    minimum,
    only_if,
    reduce,
    select,
    substitute,
    variable,
)
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.dialects.origins import Role
from tensorscript.dialects.target import target_of
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import (
    Statement,
    dimension_sizes,
    read,
    stash,
    tensor_of,
)
from tensorscript.passes.tensor.winograd_bytes import ByteLayer, WholeWinograd
from tensorscript.passes.tensor.winograd_checks import (
    ORDINARY_LENIENCY,
    WIDEST_RANGE,
    is_drowned,
    is_ordinary,
    is_uneven,
    largest_magnitude,
)
from tensorscript.passes.tensor.winograd_planning import (
    Convolution,
)
from tensorscript.passes.tensor.winograd_tiles import TiledLayer, pick
from tensorscript.passes.tensor.winograd_transforms import TAPS, Winograd, on_both_axes


class _FloatLayer(TiledLayer):
    """A tile whose rounding would show is summed directly."""

    scheme: Winograd

    def _weakest_tap(self, weight: Expr) -> Expr:
        """A load of how much a filter makes of the pixel that it weighs least, beside the one that it weighs most."""
        sizes = [largest_magnitude(tap, self.taps) for line in self._at_each_tap(weight) for tap in line]
        largest = functools.reduce(maximum, sizes)
        # A weight that is not finite may meet only frames of the padding, which the products skip.
        share = select(largest < math.inf, functools.reduce(minimum, sizes) / largest, 0)
        return stash(self.builder, [self.column], share, self._helper(Role.WINOGRAD_TAPS))

    def _leniency(self, weight: Expr) -> Expr:
        value = select(is_ordinary(weight, self.contraction.taps), as_expr(ORDINARY_LENIENCY, FLOAT32), 1)
        role = self._helper(Role.WINOGRAD_TAPS)
        return select(self._windows_meet_the_image(), stash(self.builder, [self.column], value, role), 1)

    def _windows_meet_the_image(self) -> Expr:
        """One that lies wholly in the padding gives zero under any filter."""
        left, conditions = self.contraction.left, list[Expr]()
        sizes = dimension_sizes(self.builder, tensor_of(left))
        for axis in self.axes:
            start = left.position[axis.dimension] - axis.loop - axis.tap
            conditions += [start + TAPS > 0, start + axis.loop.extent <= sizes[axis.dimension]]
        return all_of(conditions)

    def _skips_pixels(self, weakest_tap: Expr) -> Expr:
        """Whether some filter all but ignores a pixel of its window."""
        each = variable(self.column.extent)
        return reduce(Op.MAXIMUM, substitute(weakest_tap, {self.column: each}) < 1 / WIDEST_RANGE, [each])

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
        tensor = self._stage(list(frames.values()), [], value, Role.WINOGRAD_RANGE)
        position = self._in_stage([left.position[d] for d in frames])
        found = load(tensor, position, self._untiled_mask())
        each = itertools.product(*(map(as_expr, range(tap.extent.integer)) for tap in self.taps[:-1]))
        return any_of(substitute(found, dict(zip(self.taps, values))) for values in each)

    def emit(self, group: str) -> None:
        left, taps, scheme = self.contraction.left, self.contraction.taps, self.scheme
        weight = stash(self.builder, [*taps, self.column], self.contraction.right, self._helper(Role.PACK))
        transformed = self._transformed_weight(weight, partial(on_both_axes, scheme.weights))
        weakest_tap = self._weakest_tap(weight)
        total = reduce(Op.ADD, self._transformed_input(partial(on_both_axes, scheme.inputs)) * transformed, self.taps)
        # A causal or heavily pruned filter does not see some pixels at all, so not even their rounding may reach it.
        is_doubtful = self._is_uneven(self._skips_pixels(weakest_tap)) | (weakest_tap <= 0)
        square, place = self._products(total), self._place()
        (offsets, moved, exists), results = place, on_both_axes(scheme.results, square)
        outputs = [
            (result, substitute(exists, {offsets[0]: as_expr(y), offsets[1]: as_expr(x)}))
            for y, line in enumerate(results)
            for x, result in enumerate(line)
        ]
        is_doubtful = is_doubtful | is_drowned(scheme, square, outputs, self._leniency(weight))
        term = masked(substitute(left, moved), exists, within=set(offsets)) * weight
        result = select(is_doubtful, reduce(Op.ADD, term, [only_if(is_doubtful), *taps]), pick(results, *offsets))
        self._finish(result, square[0][0], place, group)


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
    `winograd_checks`), and computes those in the direct form. An int8 layer on a CPU without VNNI gets the same steps
    in whole numbers, which need no checks.
    """

    name = "use-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, numbers = target_of(op), itertools.count()

        def convert(statement: Statement, invariants: Invariants) -> None:
            if (convolution := Convolution.within(read(statement))) is None:
                return
            is_packed_once = invariants.outlasts(tensor_of(convolution.contraction.right), statement)
            if (outputs := convolution.best_outputs(target, is_packed_once)) is None:
                return
            if convolution.is_of_bytes:
                ByteLayer(statement, convolution, WholeWinograd(outputs), target).emit(f"winograd{next(numbers)}")
            else:
                _FloatLayer(statement, convolution, Winograd(outputs), target).emit(f"winograd{next(numbers)}")

        rewrite_statements(op, convert, only_reductions=True)
