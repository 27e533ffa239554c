"""Functions of float32 or float64 as truncated series, within a few units in the last place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INT32, INT64
from tensorscript.dialects.formula import Expr, Op, apply, bitcast, cast, const, fma, maximum, minimum, select

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")


class FloatFormat:
    """The layout of the bits of a float32 or a float64, and the tricks that rest on it."""

    def __init__(self, x: Expr) -> None:
        self.dtype, self.is_single = x.dtype, x.dtype is FLOAT32
        self.bits, self.fraction, self.bias = (INT32, 23, 127) if self.is_single else (INT64, 52, 1023)

    def terms(self, single: int, double: int) -> range:
        return range(single if self.is_single else double)

    def nearest(self, x: Expr, factor: Expr | float, bias: int = 0) -> tuple[Expr, Expr]:
        """The integer nearest to a product, and bits whose lowest hold it plus `bias`.

        Floats near 1.5 * 2^23 are 1 apart in float32, so adding that number rounds: 2.7 gives 12582915, which is it
        plus 3, and whose lowest bits are 3.
        """
        rounding = 1.5 * 2**self.fraction + bias
        shifted = fma(x, factor, rounding)
        return shifted - rounding, bitcast(shifted, self.bits)

    def less_multiple(self, x: Expr, n: Expr, unit: Fraction, parts: int) -> Expr:
        """x - n * unit. The unit is taken in several parts, each with what rounding the earlier ones lost."""
        for _ in range(parts):
            part = const(float(unit), self.dtype).data
            x, unit = fma(n, -part, x), unit - Fraction(part)
        return x

    def power_of_two(self, biased: Expr) -> Expr:
        """0 for the least exponent, and infinity for the greatest."""
        return bitcast(biased << self.fraction, self.dtype)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Lowest power first."""
    result = cast(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _expm1_near_zero(r: Expr) -> Expr:
    return fma(r * r, polynomial(r, [1 / math.factorial(k + 2) for k in FloatFormat(r).terms(6, 12)]), r)


def _scaled(form: FloatFormat, rest: Expr, bits: Expr) -> Expr:
    """Two factors reach subnormal results, and those near overflow."""
    half = form.power_of_two(bits >> 1)
    return fma(rest, half, half) * form.power_of_two(bits - (bits >> 1))


def exp(x: Expr) -> Expr:
    form = FloatFormat(x)
    x = minimum(maximum(x, -2 * form.bias * math.log(2)), (form.bias + 2) * math.log(2))
    n, bits = form.nearest(x, 1 / math.log(2), 2 * form.bias)
    return _scaled(form, _expm1_near_zero(form.less_multiple(x, n, LN2, 2)), bits)


def exp2(x: Expr) -> Expr:
    form = FloatFormat(x)
    x = minimum(maximum(x, -2.0 * form.bias), form.bias + 2.0)
    n, bits = form.nearest(x, 1.0, 2 * form.bias)
    return _scaled(form, _expm1_near_zero((x - n) * math.log(2)), bits)


def expm1(x: Expr) -> Expr:
    form = FloatFormat(x)
    limited = minimum(maximum(x, -40.0), (form.bias + 1.25) * math.log(2))
    n, bits = form.nearest(limited, 1 / math.log(2), form.bias - 1)
    half = form.power_of_two(bits)
    result = fma(_expm1_near_zero(form.less_multiple(limited, n, LN2, 2)), half, half - 0.5) * 2
    return select(abs(x) < 2.0**-60, x, result)


def tanh(x: Expr) -> Expr:
    above_one = expm1(minimum(abs(x), 20.0) * 2)
    return apply(Op.COPYSIGN, above_one / (above_one + 2), x)


def sinh(x: Expr) -> Expr:
    above_one = expm1(abs(x))
    return apply(Op.COPYSIGN, (above_one + above_one / (above_one + 1)) * 0.5, x)


def cosh(x: Expr) -> Expr:
    power = exp(abs(x))
    return fma(power, 0.5, 0.5 / power)


def has_finite_exp(x: Expr) -> Expr:
    return abs(x) < FloatFormat(x).bias * math.log(2)


def gaussian_tail(x: Expr, a: Expr, factor: Expr) -> Expr:
    """erfc(x), where `a` is its limited size and `factor` is erfc(a) exp(a^2)."""
    square = a * a
    # What rounding the square loses would be magnified by the power.
    tail = exp(-square) * fma(factor, fma(-a, a, square), factor)
    return select(x < 0, 2 - tail, tail)


def around_one(x: Expr) -> tuple[Expr, Expr]:
    """n and f, where x = 2^n (1 + f)."""
    form = FloatFormat(x)
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = bitcast(select(is_subnormal, x * 2.0**form.fraction, x), form.bits)
    # The bits of the square root of a half, so that the mantissa lies around 1.
    exponent = (bits - ((form.bias - 1 << form.fraction) + int((2**0.5 - 1) * 2**form.fraction))) >> form.fraction
    f = bitcast(bits - (exponent << form.fraction), x.dtype) - 1
    n = cast(cast(exponent, INT32), x.dtype) - select(is_subnormal, cast(form.fraction, x.dtype), 0)
    return n, f


def _logarithm(x: Expr, ln_base: Fraction) -> Expr:
    form, (n, f) = FloatFormat(x), around_one(x)
    s = f / (f + 2)
    near_one = fma(s, fma(s * s, polynomial(s * s, [2 / (2 * k + 3) for k in form.terms(4, 10)]), -f), f)
    high = const(float(LN2 / ln_base), x.dtype).data
    low, rest = float(LN2 / ln_base - Fraction(high)), near_one if ln_base == 1 else near_one * float(1 / ln_base)
    result = fma(n, high, fma(n, low, rest)) if low else fma(near_one, float(1 / ln_base), n)
    irregular = select(x == 0, cast(-math.inf, x.dtype), select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, irregular)


def log(x: Expr) -> Expr:
    return _logarithm(x, Fraction(1))


def log2(x: Expr) -> Expr:
    return _logarithm(x, LN2)


def log10(x: Expr) -> Expr:
    return _logarithm(x, _LN10)


def log1p(x: Expr, logarithm: Callable[[Expr], Expr] = log) -> Expr:
    # The second factor makes up for what rounding 1 + x loses.
    rounded = x + 1
    return select((rounded == 1) | (x == math.inf), x, logarithm(rounded) * (x / (rounded - 1)))


def asinh(x: Expr) -> Expr:
    return apply(Op.COPYSIGN, log1p(abs(x) + x * x / (apply(Op.SQRT, fma(x, x, 1)) + 1)), x)


def acosh(x: Expr) -> Expr:
    return select(x < 1, math.nan, log1p(x - 1 + apply(Op.SQRT, (x - 1) * (x + 1))))


def atanh(x: Expr) -> Expr:
    return apply(Op.COPYSIGN, log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x)


def has_finite_square(x: Expr) -> Expr:
    return abs(x) < 2.0 ** (FloatFormat(x).bias // 2)


def _by_quadrant(x: Expr, quarter_turns: int) -> tuple[Expr, Expr, Expr]:
    """The nearest number of quarter turns, in the lowest bits, and the sine and cosine of the rest."""
    form = FloatFormat(x)
    n, quadrant = form.nearest(x, 2 / math.pi, quarter_turns)
    r = form.less_multiple(x, n, _HALF_PI, 3)
    odd = [(-1) ** k / math.factorial(2 * k + 1) for k in form.terms(5, 9)]
    even = [(-1) ** k / math.factorial(2 * k) for k in form.terms(6, 9)]
    return quadrant, r * polynomial(r * r, odd), polynomial(r * r, even)


def _sine(x: Expr, quarter_turns: int) -> Expr:
    quadrant, sine, cosine = _by_quadrant(x, quarter_turns)
    result = select((quadrant & 1) == 0, sine, cosine)
    return select((quadrant & 2) == 0, result, -result)


def sin(x: Expr) -> Expr:
    return select(x == 0, x, _sine(x, 0))


def cos(x: Expr) -> Expr:
    return _sine(x, 1)


def tan(x: Expr) -> Expr:
    quadrant, sine, cosine = _by_quadrant(x, 0)
    is_even = (quadrant & 1) == 0
    return select(x == 0, x, select(is_even, sine, -cosine) / select(is_even, cosine, sine))


def is_moderate_angle(x: Expr) -> Expr:
    return abs(x) < (1e5 if x.dtype is FLOAT32 else 1e9)


def _small_arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is at most a half, and asin |x| if so, or else half of acos |x|."""
    is_small = abs(x) <= 0.5
    square = select(is_small, x * x, fma(abs(x), -0.5, 0.5))
    sine = select(is_small, abs(x), apply(Op.SQRT, square))
    factors = [math.comb(2 * k + 2, k + 1) / (4 ** (k + 1) * (2 * k + 3)) for k in FloatFormat(x).terms(9, 23)]
    return is_small, fma(sine * square, polynomial(square, factors), sine)


def asin(x: Expr) -> Expr:
    is_small, angle = _small_arcsine(x)
    return apply(Op.COPYSIGN, select(is_small, angle, fma(angle, -2.0, math.pi / 2)), x)


def acos(x: Expr) -> Expr:
    is_small, angle = _small_arcsine(x)
    steep = select(x < 0, fma(angle, -2.0, math.pi), angle * 2)
    return select(is_small, math.pi / 2 - apply(Op.COPYSIGN, angle, x), steep)


def atan2(y: Expr, x: Expr) -> Expr:
    form, is_steep = FloatFormat(x), abs(x) < abs(y)
    small, large = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    is_turned = large * math.tan(math.pi / 8) < small
    t = select(is_turned, small - large, small) / select(is_turned, small + large, select(large == 0, 1, large))
    angle = t * polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in form.terms(9, 20)])
    angle = select(is_turned, angle + math.pi / 4, angle)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return apply(Op.COPYSIGN, select(bitcast(x, form.bits) < 0, math.pi - angle, angle), y)


def atan(x: Expr) -> Expr:
    return atan2(x, cast(1, x.dtype))


def are_moderate(*values: Expr) -> Expr:
    return (abs(values[0]) < 1e38) & (abs(values[-1]) < 1e38)


def single_power(x: Expr, y: Expr) -> Expr:
    """Through float64, so that it is rounded once."""
    return cast(exp(log(cast(x, FLOAT64)) * cast(y, FLOAT64)), FLOAT32)


def single_hypot(x: Expr, y: Expr) -> Expr:
    """Through float64, in which the squares neither overflow nor vanish."""
    a, b = cast(x, FLOAT64), cast(y, FLOAT64)
    return cast(apply(Op.SQRT, fma(a, a, b * b)), FLOAT32)


_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def single_lgamma(x: Expr) -> Expr:
    """Stirling's series, eight steps further on, and reflected for x < 0. Float64 has the digits that cancel."""
    wide = abs(cast(x, FLOAT64))
    far, steps = wide + 8, math.prod([wide + k for k in range(1, 8)], start=wide)
    inverse = 1 / far
    rest = fma(inverse, polynomial(inverse * inverse, _STIRLING), math.log(2 * math.pi) / 2)
    turn = abs(wide - apply(Op.ROUNDEVEN, wide))
    sine = turn * polynomial(turn * turn, [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(9)])
    mirrored = select(x < 0, steps / (wide * sine), steps)
    stirling = fma(far - 0.5, log(far), -far) + rest
    result = cast(stirling - log(mirrored), FLOAT32)
    return select((x == 1) | (x == 2), 0, select(x < 0, -result, result))


def is_moderate(x: Expr) -> Expr:
    return abs(x) < 1e30


def is_plain_power(x: Expr, y: Expr) -> Expr:
    return (bitcast(x, INT32) >= 0) & (abs(y) < math.inf) & (y != 0)
