"""Winograd's method for int8, in whole numbers. It gives exactly the sums of the direct form.

Transformed inputs and weights fit 16 bits, so `dot2` multiplies them. Sums may wrap on the way, since the results fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorscript.dialects.dtypes import INT32
from tensorscript.dialects.formula import Expr, Op, apply, cast, reduce, variable
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.statements import stash
from tensorscript.passes.tensor.winograd_planning import SPARE_BITS, SQUARE_TAPS
from tensorscript.passes.tensor.winograd_tiles import TiledLayer
from tensorscript.passes.tensor.winograd_transforms import Grid, Transform, on_each_axis, pick

_EVEN_BYTES, _HALF_SIGN = 0x00FF00FF, 0x8000
_INVERSE_OF_225 = pow(225, -1, 1 << 32)
"""Multiplying by it undoes a multiplication by 225, in 32 bits."""


class WholeWinograd:
    """As `Winograd`, with every fraction multiplied out.

    The points are 0, 1, -1, and for four outputs 2 and -1/2. Their fractions have only one factor 2 in the denominator.
    With -2 there would be three, and an odd factor can be divided out of a sum that has wrapped, but no even one.
    """

    def __init__(self, outputs: int) -> None:
        self.outputs, self.size = outputs, outputs + SQUARE_TAPS - 1

    def inputs(self, x: Sequence[Expr]) -> list[Expr]:
        if self.outputs == 2:
            return [x[0] - x[2], x[1] + x[2], x[2] - x[1], x[3] - x[1]]
        a, b = x[3] - x[1], x[4] - x[2]
        odd, even = (a << 1) - x[2] * 3, (b << 1) - x[3] * 3
        first, last = ((b - x[2] + x[0]) << 1) - a * 3, ((x[5] - x[3] - a) << 1) - b * 3
        return [first, even + odd, even - odd, a + (b << 1), b - (a << 1), last]

    def weights(self, w: Sequence[Expr]) -> list[Expr]:
        plus, minus = w[0] + w[2] + w[1], w[0] + w[2] - w[1]
        if self.outputs == 2:
            return [w[0], plus, minus, w[2]]
        return [w[0] * 15, plus * -5, minus * 5, w[0] + w[1] * 2 + w[2] * 4, w[1] * 2 - w[0] * 4 - w[2], w[2] * 15]

    def results(self, m: Sequence[Expr]) -> list[Expr]:
        """2 or 30 times too large."""
        even, odd = m[1] + m[2], m[1] - m[2]
        if self.outputs == 2:
            return [m[0] + m[0] + even, m[3] + m[3] + odd]
        return [
            m[0] + even + m[3] + (m[4] << 3),
            odd + (m[3] << 1) - (m[4] << 2),
            even + (m[3] << 2) + (m[4] << 1),
            odd + (m[3] << 3) - m[4] + m[5],
        ]

    def exact(self, result: Expr) -> Expr:
        return (result * _INVERSE_OF_225 if self.outputs == 4 else result) >> SPARE_BITS


def _in_halves(transform: Transform, is_signed: bool, part: Expr, words: Grid) -> Grid:
    """Transforms the even or the odd bytes of each word, two at once as the number `low + 65536 * high`."""

    def spread(word: Expr) -> Expr:
        pair = word >> cast(part * 8, INT32) & _EVEN_BYTES
        return (pair ^ 0x00800080) - 0x00800080 if is_signed else pair

    # A negative low half has borrowed from the high one.
    square = on_each_axis(transform, {place: spread(word) for place, word in words.items()})
    return {place: (number + _HALF_SIGN) ^ _HALF_SIGN for place, number in square.items()}


class ByteLayer(TiledLayer):
    def emit(self, group: str) -> None:
        scheme, part, taps = WholeWinograd(self.shape.outputs), variable(self.expansion), self.contraction.taps
        weight = stash(self.builder, [*taps, self.column], self.contraction.right, self._helper(Role.PACK))
        weights = self._transformed_weight(weight, partial(_in_halves, scheme.weights, True, part), [part])
        inputs = self._transformed_input(partial(_in_halves, scheme.inputs, False, part), [part])
        square = self._products(reduce(Op.ADD, apply(Op.DOT2, inputs, weights), [part, *self.taps]))
        results = {at: scheme.exact(result) for at, result in on_each_axis(scheme.results, square).items()}
        place = self._place()
        self._finish(pick(results, place.offsets), square[0, 0], place, group)
