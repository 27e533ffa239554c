"""Which results of Winograd's method cannot be trusted.

The direct form rounds each output by the terms of its own window, so zeros give zero. Winograd's form rounds all the
outputs of a tile by the largest terms in the tile. The two differ in more than the last places only where an output's
own terms are far smaller than the tile's. `is_uneven` looks for that in the input, and `drowning` in the outputs of
one filter, which also covers what the weights bring about: taps of zero, outliers, NaN and infinity.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tensorscript.dialects.dtypes import FLOAT32, INT32
from tensorscript.dialects.formula import Expr, Op, as_expr, bitcast, cast, fma, maximum, minimum, reduce, select
from tensorscript.passes.tensor.winograd_transforms import Grid, Winograd, on_each_axis

WIDEST_RANGE = 32
"""How many times a tile's largest input may exceed a window's. In a trained ResNet on photographs it reaches 11."""
IGNORED_SHARE = 2.0**-12
"""A filter that weighs some pixel by less than this share of another is always applied directly."""
FEW_SEEN_CHANNELS = 2
"""So is one whose zeros leave it no more than these. The largest input of a window says nothing about its terms."""
_SQUARE_SHARES, _LINE_SHARES = {2: (6, 20), 3: (8, 21), 4: (12, 22)}, (7, 20)
"""In octaves below its terms, for a square by its side. Beyond the first, an output is *small*: smaller than most. One
that should be zero lies beyond the second, in the *noise*. By chance, one filter in some thousands has one as small."""
ORDINARY_LENIENCY = 10
"""In octaves. Under an ordinary filter one small output is mere chance, so it takes this much more evidence."""
_DROPPED_BITS = 5
OCTAVE, _INFINITY = 1 << 23 - _DROPPED_BITS, 255 << 23 - _DROPPED_BITS
"""As `_logarithm` has them. It drops some bits, so that the sum over a tile does not overflow."""
DISTRUST = as_expr(-_INFINITY, INT32)
"""A leniency under which no output is trusted."""
_LOW_BITS = 0xFF
"""Of a weight. Sums of weights that lack these, such as whole numbers, may cancel exactly."""


def largest_magnitude(element: Expr, loops: Sequence[Expr]) -> Expr:
    # Magnitudes are ordered as their bits are, and the maximum of integers need not look out for NaN.
    return bitcast(reduce(Op.MAXIMUM, bitcast(abs(element), INT32), loops), FLOAT32)


def is_ordinary(weight: Expr, taps: Sequence[Expr]) -> Expr:
    """Whether a filter has no zero, is not made of round numbers, and is not dwarfed by a few of its weights."""
    # The weights are counted, so that layers of all sizes share one kernel.
    mean = reduce(Op.ADD, abs(weight), taps) / reduce(Op.ADD, cast(weight != 0, FLOAT32), taps)
    is_rounded = reduce(Op.MAXIMUM, bitcast(weight, INT32) & _LOW_BITS, taps) == 0
    return (reduce(Op.MINIMUM, abs(weight), taps) > 0) & ~is_rounded & ~is_uneven(largest_magnitude(weight, taps), mean)


def sees_few_channels(weight: Expr, window: Expr, channel: Expr) -> Expr:
    seen = reduce(Op.MAXIMUM, reduce(Op.ADD, cast(weight != 0, FLOAT32), [channel]), [window])
    return (seen <= FEW_SEEN_CHANNELS) & (reduce(Op.MINIMUM, abs(weight), [window, channel]) == 0)


def is_uneven(largest: Expr, part: Expr) -> Expr:
    """Whether the largest magnitude in a tile or a filter dwarfs the largest in one of its parts."""
    return largest > part * WIDEST_RANGE


def _logarithm(magnitude: Expr) -> Expr:
    """The bits of a float are its logarithm to a tenth of an octave, and integers wait less for each other."""
    return bitcast(magnitude, INT32) >> _DROPPED_BITS


def _total(terms: Sequence[Expr]) -> Expr:
    half = len(terms) // 2
    return _total(terms[:half]) + _total(terms[half:]) if half else terms[0]


def drowning(scheme: Winograd, products: Grid, outputs: Sequence[tuple[Expr, Expr]], leniency: Expr) -> Expr:
    """Positive if a product is not finite, or if outputs are too small beside the products to owe that to chance.

    Each output comes with whether it lies in the image. Those that are small add up their shortfalls, so one that
    is mere noise is enough, and so are seven that are a hundred times smaller than the rest.
    """

    def weighted(sizes: Sequence[Expr]) -> list[Expr]:
        by_gain = defaultdict[float, list[Expr]](list)
        for size, gain in zip(sizes, scheme.gains):
            by_gain[gain].append(size)
        total = _total(by_gain.pop(1))
        for gain, group in by_gain.items():
            total = fma(_total(group), gain, total)
        return [total]

    ((place, bound),) = on_each_axis(weighted, {place: abs(product) for place, product in products.items()}).items()
    small, noise = _LINE_SHARES if len(place) == 1 else _SQUARE_SHARES[scheme.outputs]
    terms = _logarithm(abs(bound))
    usual = terms - small * OCTAVE
    found = _total([select(exists, minimum(_logarithm(abs(output)), usual), usual) for output, exists in outputs])
    return maximum(usual * len(outputs) - (leniency + (noise - small) * OCTAVE) - found, terms - (_INFINITY - 1))
