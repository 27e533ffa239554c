"""Which results of Winograd's method cannot be trusted.

The direct form rounds each output by the terms of its own window, so zeros give zero. Winograd's form rounds all the
outputs of a tile by the largest terms in the tile. The two differ in more than the last places only where an output's
own terms are far smaller than the tile's. `is_uneven` looks for that in the input, and `is_drowned` in the outputs of
one filter, which also covers what the weights bring about: taps of zero, outliers, NaN and infinity.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce as fold

from tensorscript.dialects.dtypes import FLOAT32, INT32
from tensorscript.dialects.formula import Expr, Op, as_expr, bitcast, cast, fma, minimum, reduce, select
from tensorscript.passes.tensor.winograd_transforms import Winograd

WIDEST_RANGE = 32
"""How many times a tile's largest input may exceed a window's. In a trained ResNet on photographs it reaches 11."""
SMALL = {2: 2.0**-6, 4: 2.0**-12}
"""By the outputs along a tile's side: below this share of its terms, an output is smaller than most."""
NOISE = {2: 2.0**-20, 4: 2.0**-22}
"""An output that should be zero stays below this share. By chance, one filter in some thousands has one as small."""
ORDINARY_LENIENCY = 2.0**-10
"""Under an ordinary filter one small output is mere chance, so it takes this much more evidence."""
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
    return (
        (reduce(Op.MINIMUM, abs(weight), taps) > 0) & ~is_rounded & ~is_uneven(largest_magnitude(weight, taps), [mean])
    )


def is_uneven(largest: Expr, parts: Sequence[Expr]) -> Expr:
    """Whether the largest magnitude in a tile or a filter dwarfs the largest in one of its parts."""
    return largest > fold(minimum, parts) * WIDEST_RANGE


def is_drowned(
    scheme: Winograd, products: Sequence[Sequence[Expr]], outputs: Sequence[tuple[Expr, Expr]], leniency: Expr
) -> Expr:
    """Whether a product is not finite, or outputs are too small beside the products to owe that to chance.

    Each output comes with whether it lies in the image. Those that are `SMALL` multiply their shortfalls, so one that
    is mere `NOISE` is enough, and so are seven that are a hundred times smaller than the rest.
    """

    def weighted(sizes: Sequence[Expr]) -> Expr:
        total = sizes[0] * scheme.gains[0]
        for size, gain in zip(sizes[1:], scheme.gains[1:]):
            total = fma(size, gain, total)
        return total

    bound = weighted([weighted([abs(product) for product in line]) for line in zip(*products)])
    small = SMALL[scheme.outputs]
    per_small, evidence = (1 / small) / bound, as_expr(1, FLOAT32)
    for output, exists in outputs:
        share = abs(output) * per_small
        evidence = evidence * select(exists & (share < 1), share, 1)
    return (evidence < leniency * (NOISE[scheme.outputs] / small)) | ~(bound < math.inf)
