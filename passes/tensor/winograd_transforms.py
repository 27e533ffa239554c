"""Winograd's F(m, r) along one axis: m outputs of a filter with r taps from m + r - 1 products.

It is Toom and Cook's scheme: evaluate two polynomials at m + r - 2 points and at infinity, multiply, interpolate.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tensorscript.dialects.formula import Expr, fma
from tensorscript.dialects.operators.core.primitives import choose

_MAGNITUDES = {4: (1.0,), 5: (0.4375, 1.375), 6: (0.625, 1.5), 7: (0.25, 0.875, 1.75), 8: (0.5, 1.0, 2.0)}
"""By the number of products: the points that round best. Each is used with both signs, after 0 if there is room."""
Transform = Callable[[Sequence[Expr]], list[Expr]]
Grid = dict[tuple[int, ...], Expr]
"""The numbers of a tile, by their place along each axis."""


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
    """For `size` inputs `x` and taps `w`, the outputs are `results(inputs(x) * weights(w))`, element by element."""

    def __init__(self, outputs: int, taps: int) -> None:
        self.outputs, self.size = outputs, outputs + taps - 1
        self.magnitudes = _MAGNITUDES[self.size]
        self.zero = [] if self.size % 2 else [0.0]
        self.points = [*self.zero, *(sign * magnitude for magnitude in self.magnitudes for sign in (1, -1))]
        self.gains = [*(max(abs(point), 1.0) ** (outputs - 1) for point in self.points), 1.0]
        """The largest factor by which each product enters a result."""

    def _vanishing_elsewhere(self, point: float | None) -> np.polynomial.Polynomial:
        """Those of `p` and `-p` have the same even half."""
        sign = 1 if self.zero or point is None else math.copysign(1, point)
        return sign * np.polynomial.Polynomial.fromroots([other for other in self.points if other != point])

    def inputs(self, values: Sequence[Expr]) -> list[Expr]:
        rows = (self._vanishing_elsewhere(point).coef for point in (*self.points, None))
        return [_by_parity([float(weight) for weight in row], values) for row in rows]

    def weights(self, taps: Sequence[Expr]) -> list[Expr]:
        values = [_by_parity([point**power for power in range(len(taps))], taps) for point in self.points]
        scales = [1 / float(self._vanishing_elsewhere(point)(point)) for point in self.points]
        return [*(value * scale for value, scale in zip(values, scales)), taps[-1]]

    def results(self, products: Sequence[Expr]) -> list[Expr]:
        at_zero, paired = products[: len(self.zero)], products[len(self.zero) : -1]
        results = []
        for power in range(self.outputs):
            halves = [a - b if power % 2 else a + b for a, b in zip(paired[::2], paired[1::2])]
            weights = [*(zero**power for zero in self.zero), float(power == self.outputs - 1)]
            results.append(_dot([*weights, *(p**power for p in self.magnitudes)], [*at_zero, products[-1], *halves]))
        return [result for result in results if result is not None]


def grid_of(side: int, axes: int, element: Callable[[tuple[int, ...]], Expr]) -> Grid:
    return {place: element(place) for place in itertools.product(range(side), repeat=axes)}


def on_each_axis(transform: Transform, grid: Grid) -> Grid:
    """Apply a transform to the lines along the first axis of a grid, and then to those along the next."""
    for axis in range(len(min(grid))):
        lines = defaultdict[tuple[int, ...], list[Expr]](list)
        for place in sorted(grid):
            lines[place[:axis] + place[axis + 1 :]].append(grid[place])
        grid = {
            (*rest[:axis], number, *rest[axis:]): value
            for rest, line in lines.items()
            for number, value in enumerate(transform(line))
        }
    return grid


def pick(grid: Grid, place: Sequence[Expr]) -> Expr:
    """`grid[place]`. The choice costs nothing, since the loops over a grid are unrolled."""

    def within(outer: tuple[int, ...]) -> Expr:
        if len(outer) == len(place):
            return grid[outer]
        return choose(place[len(outer)], [within((*outer, number)) for number in range(max(grid)[0] + 1)])

    return within(())
