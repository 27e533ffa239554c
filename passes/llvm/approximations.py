"""float32 functions as polynomials, within a few units in the last place, for NaN and infinity too.

The coefficients are least-squares fits of relative error at Chebyshev points, on the stated intervals.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import FLOAT32, INT32
from tensorscript.dialects.formula import Expr, apply, bitcast, cast, fma, maximum, minimum, select

_LN2_HIGH, _LN2_LOW = 0.693145751953125, math.log(2) - 0.693145751953125
"""The first has so few digits that its product with an exponent is exact."""
_ROUNDING = 1.5 * 2**23
"""Adding this rounds to an integer, which then stands in the low bits."""


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    result = cast(coefficients[-1], FLOAT32)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


_EXP = (0.49999997, 0.16666542, 0.0416675992, 0.00836674031, 0.00138580997)
"""(exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2."""


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """An integer n and exp(r) - 1, where x = n ln 2 + r."""
    shifted = fma(x, 1 / math.log(2), _ROUNDING)
    n = shifted - _ROUNDING
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return bitcast(shifted, INT32) - 0x4B400000, fma(r * r, _polynomial(r, _EXP), r)


def _power_of_two(n: Expr) -> Expr:
    return bitcast((n + 127) << 23, FLOAT32)


def exp(x: Expr) -> Expr:
    n, rest = _exp_parts(minimum(maximum(x, -104.0), 89.0))
    # In two steps, so that results near overflow and subnormal ones come out right.
    half = _power_of_two(n >> 1)
    return fma(rest, half, half) * _power_of_two(n - (n >> 1))


def tanh(x: Expr) -> Expr:
    n, rest = _exp_parts(minimum(abs(x), 10.0) * 2)
    scale = _power_of_two(n)
    above_one = fma(rest, scale, scale - 1)
    return apply("copysign", above_one / (above_one + 2), x)


_LOG = (
    -0.499999881,
    0.333333373,
    -0.250015765,
    0.200011745,
    -0.166085958,
    0.141966864,
    -0.132619947,
    0.128195122,
    -0.0747321099,
)
"""(log(1 + f) - f) / f^2, for sqrt(1/2) <= 1 + f <= sqrt(2)."""


def log(x: Expr) -> Expr:
    is_subnormal = x < 2.0**-126
    bits = bitcast(select(is_subnormal, x * 2.0**23, x), INT32)
    exponent = (bits - 0x3F3504F3) >> 23
    f = bitcast(bits - (exponent << 23), FLOAT32) - 1
    n = cast(exponent, FLOAT32) - select(is_subnormal, cast(23, FLOAT32), 0)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, fma(f * f, _polynomial(f, _LOG), f)))
    irregular = select(x == 0, cast(-math.inf, FLOAT32), select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, irregular)


def log1p(x: Expr) -> Expr:
    # The second factor makes up for what rounding 1 + x loses.
    rounded = x + 1
    return select((rounded == 1) | (x == math.inf), x, log(rounded) * (x / (rounded - 1)))


_ERF = (
    -1.12837923,
    -0.636618674,
    -0.102786809,
    0.019194996,
    6.86298881e-05,
    -0.00156252482,
    0.000569456664,
    -9.83503487e-05,
    6.95291101e-06,
)
"""log(erfc(a)) / a, for 0 <= a <= 4, fitted so that the relative error of erf is least."""


def erf(x: Expr) -> Expr:
    a = minimum(abs(x), 4.0)
    n, rest = _exp_parts(a * _polynomial(a, _ERF))
    scale = _power_of_two(n)
    return apply("copysign", fma(rest, -scale, 1 - scale), x)


APPROXIMATIONS: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "tanh": tanh, "log": log, "log1p": log1p, "erf": erf}
