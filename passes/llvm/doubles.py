"""The float64 functions that no short series serves, within a few units in the last place.

The coefficients are least-squares fits of the result's relative error at Chebyshev points, on the stated intervals.
"""

from __future__ import annotations

import math
from fractions import Fraction

from tensorscript.dialects.formula import Expr, Op, apply, fma, maximum, minimum
from tensorscript.passes.llvm import series
from tensorscript.passes.llvm.series import FloatFormat

_ERF = (
    -1.1283791670955126,
    -2.546479089470251,
    -4.190840742325845,
    -4.6109817833886755,
    -3.7533486083994485,
    -3.301292866983347,
    -4.258208157897193,
    -4.948580879227379,
    -3.7599677759469423,
    -1.95214370295657,
    -8.630137053770815,
    18.087827245692683,
    -107.85034019953099,
    333.5967163676344,
    -798.3162817537426,
    1353.1452494901712,
    -1607.0849995321976,
    1172.9042660142172,
    -416.6099908340263,
)
"""log(erfc(a)) / a, in a / (a + 4), for 0 <= a <= 6."""
_ERFC = (
    1.2329951186255526,
    -0.13962111684056294,
    0.015379652102605843,
    0.06809705425474041,
    -0.10103906603555748,
    0.0937328349968594,
    -0.06633036582803539,
    0.037167515557438864,
    -0.016197733884416834,
    0.0050319698441127405,
    -0.0007577744037452183,
    -0.0001992562428235655,
    0.00015062615122803447,
    -2.439972986682996e-05,
    -1.1233495704108378e-05,
    5.708364621349353e-06,
    3.123802682703665e-07,
    -8.196597950651966e-07,
    5.6548926771521034e-08,
    1.0162648065177349e-07,
    -8.561131350680006e-09,
    -8.571214004757164e-09,
)
"""erfc(a) exp(a^2) (1 + 2a), in (a - 4) / (a + 4), for 0 <= a <= 27.3."""
_LN2_HIGH = math.floor(math.log(2) * 2**40) / 2**40
"""Its product with an exponent is exact."""
_LN2_LOW = float(series.LN2 - Fraction(_LN2_HIGH))
_TWO_THIRDS_LOW = float(Fraction(2, 3) - Fraction(2 / 3))


def _polynomial(x: Expr, coefficients: tuple[float, ...]) -> Expr:
    """The first terms in turn, for accuracy, and the rest in two chains, which do not wait for one another."""
    rest = fma(series.polynomial(x * x, coefficients[3::2]), x, series.polynomial(x * x, coefficients[2::2]))
    return fma(fma(rest, x, coefficients[1]), x, coefficients[0])


def erf(x: Expr) -> Expr:
    a = minimum(abs(x), 6.0)
    return apply(Op.COPYSIGN, series.expm1(a * _polynomial(a / (a + 4), _ERF)), x)


def erfc(x: Expr) -> Expr:
    a = minimum(abs(x), 27.3)
    return series.gaussian_tail(x, a, _polynomial((a - 4) / (a + 4), _ERFC) / fma(a, 2.0, 1.0))


def hypot(x: Expr, y: Expr) -> Expr:
    return apply(Op.SQRT, fma(x, x, y * y))


def have_plain_squares(x: Expr, y: Expr) -> Expr:
    size = abs(x) + abs(y)
    return (size < 1e150) & ((size > 1e-140) | (size == 0))


def _sum(large: Expr | float, small: Expr) -> tuple[Expr, Expr]:
    """Rounded, and what rounding loses."""
    total = large + small
    return total, (large - total) + small


def _long_logarithm(x: Expr) -> tuple[Expr, Expr]:
    """As the sum of two floats: 2s + 2s^3/3 + ... for the mantissa, whose first two terms need more digits."""
    n, f = series.around_one(x)
    divisor, lost = _sum(2.0, f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = fma(-s, lost, fma(-s, divisor, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))
    third = cube * (2 / 3)
    third_low = fma(cube_low, 2 / 3, fma(cube, _TWO_THIRDS_LOW, fma(cube, 2 / 3, -third)))
    rest = cube * square * series.polynomial(square, [2 / (2 * k + 5) for k in range(11)])
    partial, first_low = _sum(s * 2, third)
    whole, second_low = _sum(n * _LN2_HIGH, partial)
    small = fma(n, _LN2_LOW, fma(s_low * 2, fma(square, square, square) + 1, third_low + first_low + second_low))
    return _sum(whole, small + rest)


def power(x: Expr, y: Expr) -> Expr:
    """Rounded once at the end, so that a result which a float can hold, such as 2 ** 3, is exact."""
    form, (high, low) = FloatFormat(x), _long_logarithm(x)
    product = high * y
    limited = minimum(maximum(product, -800.0), 720.0)
    n, bits = form.nearest(limited, 1 / math.log(2), 2 * form.bias)
    r, r_low = fma(n, -_LN2_HIGH, limited), fma(n, -_LN2_LOW, fma(low, y, fma(high, y, -product)))
    near, lost = _sum(1.0, r)
    curve = r * r * series.polynomial(r, [1 / math.factorial(k + 2) for k in range(13)])
    scaled = near + (fma(near + curve, r_low, lost) + curve)
    return scaled * form.power_of_two(bits >> 1) * form.power_of_two(bits - (bits >> 1))


def is_plain_power(x: Expr, y: Expr) -> Expr:
    return (x > 0) & (x < math.inf) & (abs(y) < 1e9)
