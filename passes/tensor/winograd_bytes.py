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
_NINTH = pow(9, -1, 1 << 32)
"""Multiplying by it undoes a multiplication by 9, in 32 bits."""


class WholeWinograd:
    """As `Winograd`, at the points 0, 1, -1 and for four outputs 2 and -2, with every fraction multiplied out."""

    def __init__(self, outputs: int) -> None:
        self.outputs, self.size = outputs, outputs + SQUARE_TAPS - 1

    def inputs(self, x: Sequence[Expr]) -> list[Expr]:
        if self.outputs == 2:
            return [x[0] - x[2], x[1] + x[2], x[2] - x[1], x[3] - x[1]]
        a, b, c, d = x[4] - x[2], x[3] - x[1], x[4] - (x[2] << 2), x[3] - (x[1] << 2)
        return [((x[0] - x[2]) << 2) + a, c + d, c - d, a + (b + b), a - (b + b), x[5] - x[3] - (b << 2)]

    def weights(self, w: Sequence[Expr]) -> list[Expr]:
        far = [w[0] + w[2] * 4 + w[1] * sign for sign in (2, -2)] if self.outputs == 4 else []
        return [w[0], w[0] + w[2] + w[1], w[0] + w[2] - w[1], *far, w[2]]

    def results(self, m: Sequence[Expr]) -> list[Expr]:
        """2 or 24 times too large."""
        even, odd = m[1] + m[2], m[1] - m[2]
        if self.outputs == 2:
            return [m[0] + m[0] + even, m[3] + m[3] + odd]
        far_even, far_odd = m[3] + m[4], m[3] - m[4]
        return [
            m[0] * 6 + far_even - (even << 2),
            (far_odd - odd - odd) << 1,
            (far_even - even) << 2,
            (m[5] * 6 + far_odd + far_odd - odd) << 2,
        ]

    def exact(self, result: Expr) -> Expr:
        return (result * _NINTH if self.outputs == 4 else result) >> SPARE_BITS[self.outputs]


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
