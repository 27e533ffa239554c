"""`torch.special`, and window functions. What C's library lacks is computed in float64 and then rounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from tensorscript.dialects.dtypes import FLOAT64, DType
from tensorscript.dialects.formula import Expr, Op, Size, apply, as_expr, cast, maximum, minimum, select
from tensorscript.dialects.operators.core import (
    Argument,
    Tensor,
    as_float,
    call,
    compute,
    default_dtype,
    operator,
    pointwise,
    require,
    signatures_of,
    stage,
    with_derivative,
)
from tensorscript.dialects.operators.torch.arithmetic import float_function

_STIRLING_TERMS = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
"""B(2k) / 2k, where B are Bernoulli's numbers."""
_SHIFT = 10
"""Recurrences move an argument so far up that these terms are enough."""


def _in_float64(*names: str, function: Callable[[Expr], Expr]) -> None:
    float_function(*names, function=lambda x: function(cast(x, FLOAT64)))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """From the constant term upwards."""
    return reduce(lambda higher, c: higher * x + c, reversed(coefficients[:-1]), as_expr(coefficients[-1]))


def _digamma(x: Expr) -> Expr:
    mirrored = select(x < 0, 1 - x, x)
    far = mirrored + _SHIFT
    series = apply(Op.LOG, far) - 0.5 / far - _polynomial(1 / (far * far), (0.0, *_STIRLING_TERMS))
    value = series - sum(1 / (mirrored + k) for k in range(1, _SHIFT)) - 1 / mirrored
    fraction = x - apply(Op.TRUNC, x)
    return select(x < 0, select(fraction == 0, math.nan, value - math.pi / apply(Op.TAN, math.pi * fraction)), value)


def _log_gamma(x: Expr) -> Expr:
    return with_derivative(apply(Op.LGAMMA, x), (x, _digamma(cast(x, FLOAT64))))


def _erfcx_far(x: Expr) -> Expr:
    return _polynomial(-0.5 / (x * x), (1.0, 1.0, 3.0, 15.0, 105.0, 945.0, 10395.0)) / (x * math.sqrt(math.pi))


def _erfcx(x: Expr) -> Expr:
    return select(x > 25, _erfcx_far(x), apply(Op.EXP, x * x) * apply(Op.ERFC, x))


def _inverse_error(x: Expr, tail: Expr) -> Expr:
    """The y >= 0 with erf(y) = `x` and erfc(y) = `tail`: Winitzki's estimate, and then Halley's method."""
    logarithm = select(x < 0.5, apply(Op.LOG1P, -x * x), apply(Op.LOG, tail * (1 + x)))
    half = 2 / (math.pi * 0.147) + logarithm / 2
    y = apply(Op.SQRT, maximum(apply(Op.SQRT, half * half - logarithm / 0.147) - half, 0))
    for _ in range(3):
        excess = select(x < 0.5, apply(Op.ERF, y) - x, tail - apply(Op.ERFC, y))
        y = y - excess / (2 / math.sqrt(math.pi) * apply(Op.EXP, -y * y) + y * excess)
    return select(tail == 0, math.inf, y)


_ERFINV = (
    *(0.6991453471278151, -1.7576267918514439, -1.4687351867140879, 17.26757823228221),
    *(73.06197357569148, -344.84634522839497, -2858.6551661557755, 11550.27152776408),
    *(96042.6613447482, -471385.51807218033, -2707815.25628511, 18268757.015389282),
    *(60651092.543759614, -607311443.8785977, -1074563938.2247915, 17456470502.628967),
    *(19527180319.761272, -481612659176.8964, -565680404241.1615, 14655710994264.113),
    *(16837921052096.56, -483015986482223.0, -228365705344747.66, 1.4777964747776516e16),
    *(-6647652620101425.0, -3.758597413819509e17, 4.601144672859098e17, 7.598127450956211e18),
    *(-1.3107482695302867e19, -1.1973253350142476e20, 2.2895258075383408e20, 1.4405312649827878e21),
    *(-2.5427975912061456e21, -1.2670030883316132e22, 1.6560633992563692e22, 7.351175674100837e22),
    *(-4.670505986645614e22, -2.119731182518812e23, -2.085945319486426e22),
)
"""t erfinv(x) / x in t - 0.33, where t = 1 / sqrt(4 - log(1 - x^2)): a least-squares fit for all of float64."""


def _erfinv(x: Expr) -> Expr:
    root = apply(Op.SQRT, 4 - apply(Op.LOG, (1 - x) * (1 + x)))
    offset = 1 / root - 0.33
    even, odd = (_polynomial(offset * offset, _ERFINV[first::2]) for first in range(2))
    y = x * select(abs(x) == 1, math.inf, root * (even + offset * odd))
    return with_derivative(y, (x, apply(Op.EXP, y * y) * (math.sqrt(math.pi) / 2)))


def _ndtri(p: Expr) -> Expr:
    y = apply(Op.COPYSIGN, math.sqrt(2) * _inverse_error(abs(2 * p - 1), 2 * minimum(p, 1 - p)), p - 0.5)
    return with_derivative(y, (p, apply(Op.EXP, y * y / 2) * math.sqrt(math.tau)))


def _entropy(x: Expr) -> Expr:
    logarithm = apply(Op.LOG, x)
    return with_derivative(select(x < 0, -math.inf, select(x == 0, 0, -x * logarithm)), (x, -1 - logarithm))


def _log_ndtr(x: Expr) -> Expr:
    t = x * math.sqrt(0.5)
    return select(x < -1, apply(Op.LOG, _erfcx(-t) / 2) - t * t, apply(Op.LOG1P, -apply(Op.ERFC, t) / 2))


def _bessel(x: Expr, order: int, is_scaled: bool = False) -> Expr:
    """I(order, x), times exp(-|x|) if scaled: by the power series near 0 and by the asymptotic one elsewhere.

    The power series is in x and not in |x|, so that its derivatives hold at 0.
    """
    size = abs(x)
    near = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    far = [math.prod(((2 * j - 1) ** 2 - 4 * order) / (8 * j) for j in range(1, k + 1)) for k in range(20)]
    small = _polynomial(x * x / 4, near) * (x / 2 if order else 1)
    large = _polynomial(1 / size, far) / apply(Op.SQRT, 2 * math.pi * size)
    large = apply(Op.COPYSIGN, large, x) if order else large
    if is_scaled:
        return select(size < 20, small * apply(Op.EXP, -size), large)
    return select(size < 20, small, large * apply(Op.EXP, size))


def _not_differentiable(name: str, function: Callable[[Expr], Expr]) -> None:
    @operator(f"special_{name}")
    def body(input: Tensor) -> Tensor:
        with stage().no_grad():
            return pointwise(function, input, dtype=as_float(input.dtype))


@operator("mvlgamma", "special_multigammaln", in_place=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    require(p >= 1, "p has to be greater than or equal to 1")
    constant = p * (p - 1) / 4 * math.log(math.pi)
    return pointwise(
        lambda x: sum(_log_gamma(x - k / 2) for k in range(p)) + constant, input, dtype=as_float(input.dtype)
    )


def _window(name: str, height: Callable[[Expr], Expr]) -> None:
    """`height` takes the place in the window, from 0 to 1."""

    @operator(f"{name}_window")
    def body(window_length: Size, periodic: bool = True, *, dtype: DType | None = None) -> Tensor:
        require((dtype or default_dtype()).is_floating_point, f"{name}_window expects floating point dtypes")
        span = cast(window_length if periodic else window_length - 1, FLOAT64)
        return compute(
            [window_length], dtype or default_dtype(), lambda i: select(window_length == 1, 1.0, height(i[0] / span))
        )


def _cosines(*weights: float) -> Callable[[Expr], Expr]:
    return lambda t: as_expr(sum(w * apply(Op.COS, 2 * math.pi * k * t) for k, w in enumerate(weights)))


def _synonym(name: str, target: str) -> None:
    @operator(f"special_{name}", takes=signatures_of(target))
    def body(*arguments: Argument, **keywords: Argument) -> Tensor:
        return call(target, *arguments, **keywords)


float_function("lgamma", function=_log_gamma)
_in_float64("digamma", "special_digamma", "special_psi", function=_digamma)
_in_float64("erfinv", "special_erfinv", function=_erfinv)
_in_float64("special_erfcx", function=_erfcx)
float_function("special_ndtr", function=lambda x: (1 + apply(Op.ERF, x * math.sqrt(0.5))) / 2)
_in_float64("special_ndtri", function=_ndtri)
_in_float64("special_log_ndtr", function=_log_ndtr)
_in_float64("i0", "special_i0", function=partial(_bessel, order=0))
_in_float64("special_i1", function=partial(_bessel, order=1))
_in_float64("special_i0e", function=partial(_bessel, order=0, is_scaled=True))
_in_float64("special_i1e", function=partial(_bessel, order=1, is_scaled=True))
float_function("special_entr", function=_entropy)
_not_differentiable("modified_bessel_i0", lambda x: _bessel(cast(x, FLOAT64), 0))
_not_differentiable("modified_bessel_i1", lambda x: _bessel(cast(x, FLOAT64), 1))
_not_differentiable(
    "spherical_bessel_j0", lambda x: select(x == 0, 1, select(abs(x) == math.inf, 0, apply(Op.SIN, x) / x))
)
_window("hann", _cosines(0.5, -0.5))
_window("hamming", _cosines(0.54, -0.46))
_window("blackman", _cosines(0.42, -0.5, 0.08))
_window("bartlett", lambda t: 1 - abs(2 * t - 1))
for _name in ("erf", "erfc", "exp2", "expm1", "log1p", "round"):
    _synonym(_name, _name)
_synonym("gammaln", "lgamma")
