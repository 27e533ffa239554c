"""Winograd's F(m, 3) along one axis: m outputs of a filter with 3 taps from m + 2 products.

It is Toom and Cook's scheme: evaluate two polynomials at m + 1 points and at infinity, multiply, interpolate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tensorscript.dialects.formula import Expr, fma

TAPS = 3
_MAGNITUDES = {2: (1.0,), 4: (0.625, 1.5)}
"""Each is used with both signs, after 0. These round several times better than the usual 1 and 2."""
Transform = Callable[[Sequence[Expr]], list[Expr]]


def _dot(weights: Sequence[float], values: Sequence[Expr]) -> Expr | None:
    # A term with weight 1 goes first, so that it needs no product.
    terms = sorted(((w, value) for w, value in zip(weights, values) if w), key=lambda term: term[0] != 1)
    if not terms:
        return None
    return reduce(lambda total, term: fma(term[1], term[0], total), terms[1:], terms[0][1] * terms[0][0])


def _by_parity(weights: Sequence[float], values: Sequence[Expr]) -> Expr:
    """A dot product whose even and odd halves are shared by the points p and -p."""
    scale = next((w for w in reversed(weights[1::2]) if w), 1.0)
    even, odd = _dot(weights[::2], values[::2]), _dot([w / scale for w in weights[1::2]], values[1::2])
    if odd is None:
        assert even is not None
        return even
    return odd * scale if even is None else fma(odd, scale, even)


class Winograd:
    """For `size` inputs `x` and 3 taps `w`, the outputs are `results(inputs(x) * weights(w))`, element by element."""

    def __init__(self, outputs: int) -> None:
        self.outputs, self.size = outputs, outputs + TAPS - 1
        self.points = [0.0, *(sign * magnitude for magnitude in _MAGNITUDES[outputs] for sign in (1, -1))]
        self.gains = [*(max(abs(point), 1.0) ** (outputs - 1) for point in self.points), 1.0]
        """The largest factor by which each product enters a result."""

    def _others(self, point: float | None) -> list[float]:
        return [other for other in self.points if other != point]

    def inputs(self, values: Sequence[Expr]) -> list[Expr]:
        rows = (np.polynomial.polynomial.polyfromroots(self._others(point)) for point in (*self.points, None))
        return [_by_parity([float(weight) for weight in row], values) for row in rows]

    def weights(self, taps: Sequence[Expr]) -> list[Expr]:
        scales = [1 / math.prod(point - other for other in self._others(point)) for point in self.points]
        return [*(_by_parity([1, p, p * p], taps) * scale for p, scale in zip(self.points, scales)), taps[-1]]

    def results(self, products: Sequence[Expr]) -> list[Expr]:
        pairs = list(zip(products[1:-1:2], products[2:-1:2]))
        results = []
        for power in range(self.outputs):
            values = [products[0], products[-1], *(a - b if power % 2 else a + b for a, b in pairs)]
            weights = [power == 0, power == self.outputs - 1, *(p**power for p in self.points[1::2])]
            results.append(_dot(list(map(float, weights)), values))
        return [result for result in results if result is not None]


def on_both_axes(transform: Transform, square: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
    """Apply a transform to the columns of a square, and then to the rows of that."""
    columns = [transform(column) for column in zip(*square)]
    return [transform(row) for row in zip(*columns)]
