"""Which rows of each tensor of a chain a block needs. `block-rows` uses this.

A block computes `height` rows of the chain's last tensor. The band of every other tensor follows from that. If the
last kernel is a 3x3 convolution with stride 2 and padding 1, and `height` is 4, then block 1 computes rows 4 to 7,
and reads the 9 rows 7 to 15 of its input: the band has `stride=2, low=-1, span=3`.
"""

from __future__ import annotations

from dataclasses import dataclass

from tensorscript.dialects.formula import Expr, Size, as_size, maximum, minimum
from tensorscript.dialects.formula.index import ZERO, opaque
from tensorscript.passes.analysis.nests import divided_up

USUAL_HEIGHT = 48
"""Enough rows to make up for fetching the weights again."""
_BAND_COUNTS = (*range(1, 17), *range(18, 65, 2), 128, 256, 512, 1024)
"""The numbers of bands that are tried. The more there are, the less one more changes."""


@dataclass(frozen=True)
class Band:
    """The rows of a tensor that one block needs: row `r` of the band `reader` reads `span` from `stride * r + low`."""

    rows: int
    """Of the whole tensor."""
    reader: Band | None = None
    stride: int = 1
    low: int = 0
    span: int = 1

    def height(self, last_height: int) -> int:
        if self.reader is None:
            return last_height
        return min((self.reader.height(last_height) - 1) * self.stride + self.span, self.rows)

    def heights(self) -> list[int]:
        """Those that are worth trying, if this is the band of the last tensor."""
        counts = (*_BAND_COUNTS, self.rows, divided_up(self.rows, USUAL_HEIGHT))
        return sorted({divided_up(self.rows, count) for count in counts})

    def count(self, last_height: int) -> Size:
        """How many bands there are, if this is the band of the last tensor."""
        return divided_up(self.rows, last_height)

    def extent(self, last_height: int) -> Size:
        """The height at run time."""
        return self.height(last_height)

    def start(self, number: Expr, last_height: int) -> Expr:
        """The first row of a band. One that would reach over an edge is moved inside, so all have one height."""
        if self.reader is None:
            wanted = number * last_height
        else:
            wanted = self.reader.start(number, last_height) * self.stride + self.low
        latest = self.rows - self.height(last_height)
        return opaque(minimum(maximum(wanted, 0), latest), (0, latest)) if latest else ZERO


@dataclass(frozen=True, eq=False, kw_only=True)
class DynamicBand(Band):
    """Of tensors that all have `length` rows, which is known only at run time.

    `rows` is an estimate, and `height` a limit: 100 rows with a height of 48 run as three bands of 34.
    """

    length: Expr

    def heights(self) -> list[int]:
        return [USUAL_HEIGHT // 4, USUAL_HEIGHT // 2, USUAL_HEIGHT]

    def count(self, last_height: int) -> Size:
        return as_size((self.length + last_height - 1) // last_height)

    def extent(self, last_height: int) -> Size:
        count = maximum(self.count(last_height), 1)
        return opaque((self.length + count - 1) // count, (0, last_height))

    def start(self, number: Expr, last_height: int) -> Expr:
        extent = self.extent(last_height)
        return opaque(minimum(number * extent, self.length - extent), (0, self.length.high))
