"""The dimensions along which the window of a convolution slides, and how a tile of Winograd's method covers them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Op, Size, as_expr, maximum, minimum
from tensorscript.dialects.formula.index import ZERO
from tensorscript.dialects.formula.rewrite import conjuncts, slope
from tensorscript.passes.analysis.nests import Contraction, Nest, divided_up


@dataclass(frozen=True, eq=False)
class Axis:
    """A dimension of the input whose index is `offset + pixel`, for the *pixel* `stride * loop + tap`."""

    dimension: int
    loop: Expr
    tap: Expr
    stride: int
    offset: Expr
    first: Expr
    stop: Expr
    """The pixels from `first` to before this are read. The rest is padding, also where a cropped tensor goes on."""

    @property
    def width(self) -> int:
        return self.tap.extent.integer

    @property
    def reach(self) -> Expr:
        """How many pixels all windows cover, with the padding."""
        return (self.loop.extent - 1) * self.stride + self.width

    def holds(self, pixel: Expr) -> Expr:
        return (pixel >= self.first) & (pixel < self.stop)

    def nearest(self, pixel: Expr) -> Expr:
        return maximum(minimum(pixel, self.stop - 1), self.first)


def _excess(condition: Expr) -> Expr | None:
    """What is negative just where a comparison of indices holds."""
    test = condition.args[0] if condition.op is Op.NOT else condition
    if test.op is not Op.LT or test.args[0].dtype is not INDEX:
        return None
    difference = test.args[0] - test.args[1]
    return difference if test is condition else -1 - difference


def _axis(access: Expr, dimension: int, loop: Expr, tap: Expr) -> Axis | None:
    index, stride = access.position[dimension], slope(access.position[dimension], loop)
    if stride is None or stride.op is not Op.CONST or tap.extent.op is not Op.CONST:
        return None
    pixel = loop * stride + tap
    is_alone = not any({loop, tap} & other.free for d, other in enumerate(access.position) if d != dimension)
    if not is_alone or not (index - pixel).is_uniform or not 0 < stride.integer < tap.extent.integer:
        return None
    first, stop = ZERO, (loop.extent - 1) * stride + tap.extent
    for condition in conjuncts(access.mask):
        if condition.free.isdisjoint((loop, tap)):
            continue
        if (excess := _excess(condition)) is not None and (pixel - excess).is_uniform:
            stop = minimum(stop, pixel - excess)
        elif excess is not None and (pixel + excess).is_uniform:
            first = maximum(first, pixel + excess + 1)
        else:
            return None
    return Axis(dimension, loop, tap, stride.integer, index - pixel, first, stop)


def sliding_axes(nest: Nest, contraction: Contraction) -> list[Axis]:
    """Those along which neighbouring windows overlap, outermost first."""
    left = contraction.left
    rows = contraction.own_loops(left, nest.long_loops)
    options = itertools.product(enumerate(left.position), rows, contraction.taps)
    found = (_axis(left, number, loop, tap) for (number, index), loop, tap in options if {loop, tap} <= index.free)
    return [axis for axis in found if axis is not None]


@dataclass(frozen=True, eq=False)
class TileShape:
    """A *square* over two axes of three taps, or a *line* along one axis of any width and stride.

    A line takes the filter apart into *parts* that each move one of their own pixels at a time: the even and the odd
    taps for a stride of 2, and the pieces of a long filter. The product sums over them, as over the channels.
    """

    axes: Sequence[Axis]
    outputs: int
    taps: int
    """Along each axis: of a tile, and of one part."""

    @property
    def size(self) -> int:
        """The number of products along each axis."""
        return self.outputs + self.taps - 1

    @property
    def spectrum(self) -> int:
        return math.prod(self.size for _ in self.axes)

    @property
    def stride(self) -> int:
        return self.axes[0].stride

    @property
    def parts(self) -> int:
        return self.stride * divided_up(self.axes[0].width, self.stride * self.taps)

    @property
    def span(self) -> int:
        """How many pixels a tile reads along each axis."""
        return (self.outputs - 1) * self.stride + self.parts * self.taps

    def pixel(self, part: Size, number: int) -> Expr:
        """Where a tap or an input of a part lies in the window or the tile."""
        return as_expr(part % self.stride + (part // self.stride * self.taps + number) * self.stride)

    @property
    def centres(self) -> int:
        """How many pixels along an axis it takes for each window of a tile to hold one."""
        return divided_up(self.outputs, self._sharing)

    def centre(self, number: Expr) -> Expr:
        return (minimum((number + 1) * self._sharing, self.outputs) - 1) * self.stride

    @property
    def _sharing(self) -> int:
        """So many neighbouring windows have a pixel in common."""
        return divided_up(self.axes[0].width, self.stride)
