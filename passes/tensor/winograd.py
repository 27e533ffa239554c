"""The `use-winograd` pass."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.dtypes import INT32
from tensorscript.dialects.formula import (
    Expr,
    Op,
    Size,
    all_of,
    as_expr,
    linear_index,
    load,
    minimum,
    only_if,
    plain,
    reduce,
    select,
    substitute,
    variable,
)
from tensorscript.dialects.formula.index import opaque
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.operators.core.primitives import choose
from tensorscript.dialects.origins import Role
from tensorscript.dialects.target import target_of
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.products import merged_loop
from tensorscript.passes.analysis.repeats import rewrite_statements
from tensorscript.passes.analysis.statements import (
    Statement,
    read,
    stash,
    tensor_of,
)
from tensorscript.passes.tensor.winograd_bytes import ByteLayer
from tensorscript.passes.tensor.winograd_checks import (
    DISTRUST,
    IGNORED_SHARE,
    OCTAVE,
    ORDINARY_LENIENCY,
    WIDEST_RANGE,
    drowning,
    is_ordinary,
    is_uneven,
    largest_magnitude,
    sees_few_channels,
)
from tensorscript.passes.tensor.winograd_planning import (
    Convolution,
)
from tensorscript.passes.tensor.winograd_tiles import TiledLayer
from tensorscript.passes.tensor.winograd_transforms import Winograd, on_each_axis, pick


class _FloatLayer(TiledLayer):
    """A tile whose rounding would show is summed directly."""

    def _packed(self) -> tuple[Expr, Expr, Expr]:
        """Copy the weight. Gives a load over the taps, and one over a single loop for the window, with that loop.

        Filters of all shapes can then be examined by the same short kernels.
        """
        *taps, depth = self.contraction.taps
        window, parts = merged_loop(taps)
        source = substitute(self.contraction.right, parts)
        filters = stash(self.builder, [window, depth, self.column], source, self._helper(Role.PACK))
        place = linear_index(taps, dense_strides([plain(tap.extent) for tap in taps]))
        return substitute(filters, {window: place}), filters, window

    def _weakest_tap(self, filters: Expr, window: Expr) -> Expr:
        """A load of how much a filter makes of the pixel that it weighs least, beside the one that it weighs most."""
        depth = self.contraction.depth
        size, largest = largest_magnitude(filters, [depth]), largest_magnitude(filters, [window, depth])
        # A weight that is not finite may meet only frames of the padding, which the products skip.
        share = select(largest < math.inf, reduce(Op.MINIMUM, size, [window]) / largest, 0)
        return stash(self.builder, [self.column], share, self._helper(Role.WINOGRAD_TAPS))

    def _leniency(self, filters: Expr, window: Expr, weakest_tap: Expr) -> Expr:
        """How much more evidence than usual it takes to distrust the outputs of a filter."""
        is_usual = is_ordinary(filters, [window, self.contraction.depth])
        value = select(is_usual, as_expr(ORDINARY_LENIENCY * OCTAVE, INT32), 0)
        # A causal or heavily pruned filter does not see some pixels at all, so not even their rounding may reach it.
        is_blind = (weakest_tap < IGNORED_SHARE) | sees_few_channels(filters, window, self.contraction.depth)
        value = select(is_blind, DISTRUST, value)
        return stash(self.builder, [self.column], value, self._helper(Role.WINOGRAD_TAPS))

    def _windows_meet_the_image(self, by_half: bool = False) -> Expr:
        """Whether all those of a tile do. One that lies wholly in the padding gives zero under any filter."""
        conditions = list[Expr]()
        for axis, start in zip(self.axes, self._tile_start()[1]):
            last, margin = minimum(start + self.shape.outputs, axis.loop.extent) - 1, axis.width // 2 * by_half
            conditions.append(start * axis.stride + axis.width - margin > axis.first)
            conditions.append(last * axis.stride + margin < axis.stop)
        return all_of(conditions)

    def _skips_pixels(self, weakest_tap: Expr) -> Expr:
        """A load of whether some filter all but ignores a pixel of its window."""
        each = variable(self.column.extent)
        value = reduce(Op.MAXIMUM, substitute(weakest_tap, {self.column: each}) < 1 / WIDEST_RANGE, [each])
        return stash(self.builder, [], value, self._helper(Role.WINOGRAD_TAPS))

    def _is_uneven(self, skips_pixels: Expr) -> Expr:
        """Whether some window of a tile holds nothing near the tile's largest input."""
        depth = self.taps[-1]
        # Each frame of a video, and each pixel across a line, is looked at once for all the windows that hold it.
        (channel,) = [each.loop for each in (*self.frames, *self.inner) if each.wanted is depth]
        frames, inner = ([each for each in side if each.wanted is not depth] for side in (self.frames, self.inner))

        def largest(offsets: Sequence[Size], loops: Sequence[Expr] = ()) -> Expr:
            # For a pixel of the padding stands the nearest of the image, which any window with both kinds holds too.
            return largest_magnitude(self._input(offsets, None), [*loops, channel])

        # Each window holds one of the centres. If a filter may skip that, every pixel must be looked at, and a window
        # that lies mostly in the padding may hold only pixels that it skips.
        everywhere = [variable(self.shape.span) for _ in self.axes]
        count = opaque(select(skips_pixels, self.shape.span, self.shape.centres), (1, self.shape.span))
        looked_at = [variable(count) for _ in self.axes]
        offsets = [select(skips_pixels, number, self.shape.centre(number)) for number in looked_at]
        is_inside = self._windows_meet_the_image() & (~skips_pixels | self._windows_meet_the_image(by_half=True))
        least, end = select(is_inside, reduce(Op.MINIMUM, largest(offsets), looked_at), 0), variable(2)
        loops, value = [end, *(each.loop for each in inner)], choose(end, [largest(everywhere, everywhere), least])
        tensor = self._stage([frame.loop for frame in frames], loops, value, Role.WINOGRAD_RANGE)
        position = self._in_stage([frame.wanted for frame in frames], [end, *(each.wanted for each in inner)])
        found, others = load(tensor, position, self._is_in_a_frame()), self.taps[:-1]
        return is_uneven(*(largest_magnitude(substitute(found, {end: as_expr(n)}), others) for n in range(2)))

    def emit(self, group: str) -> None:
        left, taps, scheme = self.contraction.left, self.contraction.taps, Winograd(self.shape.outputs, self.shape.taps)
        weight, filters, window = self._packed()
        weights = self._transformed_weight(weight, partial(on_each_axis, scheme.weights), self.parts)
        weakest_tap = self._weakest_tap(filters, window)
        inputs = self._transformed_input(partial(on_each_axis, scheme.inputs), self.parts)
        has_outliers = self._is_uneven(self._skips_pixels(weakest_tap))
        spectrum, place = self._products(reduce(Op.ADD, inputs * weights, [*self.parts, *self.taps])), self._place()
        (offsets, moved, exists), results = place, on_each_axis(scheme.results, spectrum)
        outputs = [(result, substitute(exists, dict(zip(offsets, map(as_expr, at))))) for at, result in results.items()]
        leniency = self._leniency(filters, window, weakest_tap) + select(has_outliers, DISTRUST, 0)
        is_doubtful = drowning(scheme, spectrum, outputs, leniency) > 0
        term = masked(substitute(left, moved), exists, within=set(offsets)) * weight
        result = select(is_doubtful, reduce(Op.ADD, term, [only_if(is_doubtful), *taps]), pick(results, offsets))
        self._finish(result, spectrum[min(spectrum)], place, group)


@dataclass(frozen=True)
class UseWinograd(ModulePass):
    """Computes convolutions with as few as a quarter of the multiplications, where a cost model says that it pays.

        %y = aten.compute "conv2d+relu", <...> (%x, %w) : 1x64x56x56

    becomes, for 196 tiles of 4x4 outputs in 8 blocks of 25,

        %p = aten.compute "conv2d:pack", <...> (%w) : 9x64x64
        %u = aten.compute "conv2d:winograd_weight", <...> (%p) : 6x6x64x64
        %s = aten.compute "conv2d:winograd_taps", <...> (%p) : 64
        %v = aten.compute "conv2d:winograd_input", <...> (%x) : 8x25x6x6x64
        %a = aten.compute "conv2d:winograd_taps", <...> (%s) : bool
        %r = aten.compute "conv2d:winograd_range", <...> (%x, %a) : 8x25x2
        %m = aten.compute "conv2d:winograd_product", <...> (%v, %u) : 8x25x6x6x64
        %l = aten.compute "conv2d:winograd_taps", <...> (%s, %p) : 64
        %y = aten.allocate <...> : 1x64x56x56
        aten.write "conv2d:winograd_output+relu", <...> (%y, %m, %l, %r, %x, %p)

    The last step transforms back and takes over the epilogue. It also finds the tiles whose rounding would show (see
    `winograd_checks`), and computes those in the direct form. An int8 layer on a CPU without VNNI gets the same steps
    in whole numbers, which need no checks. Filters of other sizes get tiles along one axis: see `TileShape`.
    """

    name = "use-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target, numbers = target_of(op), itertools.count()

        def convert(statement: Statement, invariants: Invariants) -> None:
            if (convolution := Convolution.within(read(statement))) is None:
                return
            is_packed_once = invariants.outlasts(tensor_of(convolution.contraction.right), statement)
            if (shape := convolution.best_shape(target, is_packed_once)) is not None:
                layer = ByteLayer if convolution.is_of_bytes else _FloatLayer
                layer(statement, convolution, shape, target).emit(f"winograd{next(numbers)}")

        rewrite_statements(op, convert, only_reductions=True)
