"""The commonest float32 functions as short polynomials, within a few units in the last place, for NaN and infinity too.

The coefficients are least-squares fits of relative error at Chebyshev points, on the stated intervals.
"""

from __future__ import annotations

import math

from tensorscript.dialects.dtypes import FLOAT32, INT32
from tensorscript.dialects.formula import Expr, Op, apply, bitcast, cast, fma, maximum, minimum, select
from tensorscript.passes.llvm import series
from tensorscript.passes.llvm.series import FloatFormat, polynomial

_LN2_HIGH, _LN2_LOW = 0.693145751953125, math.log(2) - 0.693145751953125
"""The first has so few digits that its product with an exponent is exact."""

_EXP = (1.0, 0.999999702, 0.499991506, 0.166676372, 0.0418979749, 0.00829030573)
"""exp(r), for |r| <= ln(2) / 2."""
_EXP_EVEN, _EXP_ODD = (0.625, 0.0624358741), (0.312499962, 0.00517690312)
"""Of r^2. For |r| <= ln(2), exp(r) = (even + r odd) / (even - r odd). Both stay below 1, so no product overflows."""
_EXPM1 = (0.693147182, 0.240226492, 0.0555035733, 0.00961823761, 0.00133907469, 0.000154035122)
"""(2^r - 1) / r, for |r| <= 1/2."""
_BIAS = 127
_SQRT_HALF_BITS = 0x3F3504F3
"""Taking these from the bits of a float32 leaves the exponent for which its mantissa lies around 1."""


def exp(x: Expr) -> Expr:
    # Two factors reach subnormal results too. At the lower limit they are 0, so masked scores never underflow slowly.
    form, x = FloatFormat(x), minimum(maximum(x, -176.0), 89.0)
    n, bits = form.nearest(x, 1 / math.log(2), 2 * _BIAS)
    rest = polynomial(fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x)), _EXP)
    return rest * form.power_of_two(bits >> 1) * form.power_of_two(bits - (bits >> 1))


def over_one_plus_exp(x: Expr, numerator: Expr) -> Expr:
    """As in the logistic function. That divides anyway, so exp(r) can be a quotient, with fewer steps in turn."""
    form, x = FloatFormat(x), minimum(maximum(x, -87.0), 89.0)
    # Rounded a little short, 2^n is infinite from just where exp(x) is.
    n, bits = form.nearest(x, 127.5 / 128 / math.log(2), _BIAS)
    r = fma(n, -math.log(2), x)
    even, odd = polynomial(r * r, _EXP_EVEN), polynomial(r * r, _EXP_ODD)
    above, below = fma(r, odd, even), fma(-r, odd, even)
    return numerator * below / fma(above, form.power_of_two(bits), below)


def _power_parts(a: Expr, b: Expr | float) -> tuple[Expr, Expr]:
    """2^r - 1 and 2^n, where a b = n + r."""
    n, bits = FloatFormat(a).nearest(a, b, _BIAS)
    r = fma(a, b, -n)
    return r * polynomial(r, _EXPM1), FloatFormat(a).power_of_two(bits)


def tanh(x: Expr) -> Expr:
    rest, scale = _power_parts(minimum(abs(x), 10.0), 2 / math.log(2))
    above_one = fma(rest, scale, scale - 1)
    return apply(Op.COPYSIGN, above_one / (above_one + 2), x)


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
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    f = bitcast(bits - (exponent << 23), FLOAT32) - 1
    n = cast(exponent, FLOAT32) - select(is_subnormal, cast(23, FLOAT32), 0)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, fma(f * f, polynomial(f, _LOG), f)))
    irregular = select(x == 0, cast(-math.inf, FLOAT32), select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, irregular)


def log1p(x: Expr) -> Expr:
    return series.log1p(x, log)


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
    rest, scale = _power_parts(a, polynomial(a, [coefficient / math.log(2) for coefficient in _ERF]))
    return apply(Op.COPYSIGN, fma(rest, -scale, 1 - scale), x)


_ROOT_ABOVE = (1.0, -0.28381443, -0.0140912086, 0.00681699859)
_ROOT_BELOW = (1.0, -0.00172002323, 0.104794212, 0.0206999779, -0.000272013509, 0.00216576946)
"""Their quotient is the fourth root of erfc(a), for 0 <= a <= 4, fitted so that the absolute error of erfc is least."""


def erf_beside_one(x: Expr) -> Expr:
    """For GELU, which adds 1 and so loses the digits of a small result anyway. The two polynomials run side by side."""
    a = minimum(abs(x), 4.0)
    root = polynomial(a, _ROOT_ABOVE) / polynomial(a, _ROOT_BELOW)
    square = root * root
    return apply(Op.COPYSIGN, fma(square, -square, 1.0), x)


_ERFC = (
    1.0,
    -1.25675609,
    0.486391419,
    0.213000612,
    -0.107982416,
    -0.0598089658,
    -0.0764685965,
    0.103714369,
    -0.00610898982,
    -0.0139183955,
)
"""erfc(a) exp(a^2) / (1 - t), where t = a / (a + 2), for 0 <= a <= 10.1."""


def erfc(x: Expr) -> Expr:
    a = minimum(abs(x), 10.5)
    share = 1 / (a + 2)
    return series.gaussian_tail(x, a, polynomial(a * share, _ERFC) * (share * 2))
