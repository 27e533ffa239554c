"""Activation functions."""

from __future__ import annotations

import math

from tensorscript.dialects.dtypes import FLOAT64, DType
from tensorscript.dialects.formula import Expr, Op, apply, cast, fma, maximum, minimum, select
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    compute,
    copy,
    floating,
    fold,
    numeric,
    operator,
    pointwise,
    replaced,
    require,
    require_representable,
    stage,
    with_derivative,
    wrap_dim,
)
from tensorscript.dialects.operators.torch.arithmetic import logistic
from tensorscript.dialects.operators.torch.conversion import contiguous

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _limit(x: Expr, low: Number, high: Number) -> Expr:
    """Its slope at either limit is 0."""
    lowest, highest = cast(low, x.dtype), cast(high, x.dtype)
    limited = minimum(maximum(x, lowest), highest)
    return with_derivative(limited, (x, ~((limited <= lowest) | (limited >= highest))))


def rectified(x: Expr) -> Expr:
    # The slope is told by the result, which the next layer keeps anyway.
    value = maximum(x, 0)
    return with_derivative(value, (x, ~(value <= 0)))


def _silu(x: Expr) -> Expr:
    return with_derivative(x / (1 + apply(Op.EXP, -x)), (x, logistic(x) * fma(x, 1 - logistic(x), 1)))


@operator(in_place=True)
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return pointwise(rectified, numeric(input, "relu"))


@operator(in_place=True)
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6)


@operator()
def hardtanh(input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0, inplace: bool = False) -> Tensor:
    require(min_val <= max_val, "min_val cannot be greater than max_val", "ValueError")
    return _clipped(input, min_val, max_val)


@operator()
def hardtanh_(input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0) -> Tensor:
    return copy(input, _clipped(input, min_val, max_val))


def _clipped(input: Tensor, low: Number, high: Number) -> Tensor:
    """Unlike those of `clamp`, the limits take the dtype of `input`."""
    for given in (low, high):
        limit = apply(Op.TRUNC, given) if input.dtype.is_integer and natural_dtype(given) is FLOAT64 else given
        require_representable(limit, input.dtype)
        require(input.dtype.kind != "unsigned" or limit >= 0, f"hardtanh of {input.dtype} takes no negative limits")
    return pointwise(lambda x: _limit(x, low, high), numeric(input, "hardtanh"))


@operator(in_place=True)
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return pointwise(lambda x: _limit(x + 3, 0, 6) * (1 / 6), floating(input, "hardsigmoid"))


@operator(in_place=True)
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return pointwise(lambda x: x * _limit(x + 3, 0, 6) * (1 / 6), floating(input, "hardswish"))


@operator(in_place=True)
def leaky_relu(input: Tensor, negative_slope: Number = 0.01, inplace: bool = False) -> Tensor:
    return pointwise(lambda x: select(x > 0, x, x * negative_slope), floating(input, "leaky_relu"))


@operator(in_place=True)
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return pointwise(_silu, floating(input, "silu"))


@operator(in_place=True)
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), "approximate argument must be either none or tanh.")

    def element(x: Expr) -> Expr:
        if approximate == "tanh":
            return x * logistic(x * fma(x * x, 0.044715, 1.0) * (2 * math.sqrt(2 / math.pi)))
        return x * fma(apply(Op.ERF, x * math.sqrt(0.5)), 0.5, 0.5)

    return pointwise(element, floating(input, "gelu"))


def exponential_unit(input: Tensor, alpha: Number, scale: Number = 1, input_scale: Number = 1) -> Tensor:
    def element(x: Expr) -> Expr:
        # At 0 eager takes the slope from the left, and the curvature from the right.
        exponent = x * input_scale
        curve = with_derivative(apply(Op.EXPM1, exponent), (exponent, select(x == 0, 1, apply(Op.EXP, exponent))))
        return select(x > 0, x * scale, curve * (alpha * scale))

    return pointwise(element, floating(input, "elu"))


@operator(in_place=True)
def elu(input: Tensor, alpha: Number = 1.0, inplace: bool = False) -> Tensor:
    return exponential_unit(input, alpha)


@operator(in_place=True)
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return exponential_unit(input, SELU_ALPHA, SELU_SCALE)


@operator(in_place=True)
def celu(input: Tensor, alpha: Number = 1.0, inplace: bool = False) -> Tensor:
    require(alpha != 0, "ZeroDivisionError: alpha cannot be 0 for CELU")
    return exponential_unit(input, alpha, input_scale=1 / alpha)


@operator()
def softplus(input: Tensor, beta: Number = 1.0, threshold: Number = 20.0) -> Tensor:
    def element(x: Expr) -> Expr:
        return select(x * beta > threshold, x, apply(Op.LOG1P, apply(Op.EXP, x * beta)) / beta)

    return pointwise(element, floating(input, "softplus"))


@operator(in_place=True)
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    def element(x: Expr) -> Expr:
        # tanh(log(1 + e)) as a ratio of polynomials in e, which is 1 in any float type from x = 20 on.
        e = apply(Op.EXP, minimum(x, 20))
        grown = e * (e + 2)
        return x * (grown / (grown + 2))

    return pointwise(element, floating(input, "mish"))


def log_logistic(x: Expr) -> Expr:
    return with_derivative(minimum(x, 0) - apply(Op.LOG1P, apply(Op.EXP, -abs(x))), (x, logistic(-x)))


@operator()
def log_sigmoid(input: Tensor) -> Tensor:
    return contiguous(pointwise(log_logistic, floating(input, "log_sigmoid")))


@operator()
def hardshrink(input: Tensor, lambd: Number = 0.5) -> Tensor:
    return pointwise(lambda x: select(abs(x) <= lambd, 0, x), floating(input, "hardshrink"))


@operator()
def softshrink(input: Tensor, lambd: Number = 0.5) -> Tensor:
    require(lambd >= 0, f"lambda must be greater or equal to 0, but found to be {lambd}.")

    def element(x: Expr) -> Expr:
        return with_derivative(x - _limit(x, -lambd, lambd), (x, ~(abs(x) <= lambd)))

    return pointwise(element, floating(input, "softshrink"))


@operator(in_place=True)
def threshold(input: Tensor, threshold: Number, value: Number) -> Tensor:
    require_representable(threshold, input.dtype.computed_as)
    require_representable(value, numeric(input, "threshold").dtype)
    return pointwise(lambda x: select(x <= cast(threshold, x.dtype), cast(value, x.dtype), x), input)


@operator()
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    require(input.dtype is weight.dtype, f"prelu: Type promoting not supported. Got {input.dtype} and {weight.dtype}")
    require(weight.rank < 2, f"prelu: Expected `weight` to be a scalar or 1D tensor, but got: ndim = {weight.rank}")
    channels = input.shape[1] if input.rank > 1 else 1
    message = f"Mismatch of parameter numbers ({weight.count}) and input channel size ({channels})"
    require((weight.count == 1) | (weight.count == channels), message)
    slopes = weight.reshape([weight.count] + [1] * (input.rank - 2) if input.rank > 1 else [])
    return pointwise(lambda x, slope: select(x > 0, x, x * slope), floating(input, "prelu"), slopes)


@operator()
def glu(input: Tensor, dim: int = -1) -> Tensor:
    require(input.rank > 0, "glu does not support scalars because halving size must be even")
    size = input.shape[wrap_dim(dim, input.rank)]
    require(size % 2 == 0, f"Halving dimension must be even, but dimension {dim} is size {size}")
    halves = [floating(input, "glu").narrow(dim, start, size // 2) for start in (0, size // 2)]
    return pointwise(lambda a, b: a * logistic(b), *halves)


def along(input: Tensor, dim: int, kind: Op) -> Tensor:
    """The largest element or the sum along `dim`, which stays with size 1."""
    shape = replaced(input.shape, {dim: 1})
    return compute(
        shape,
        input.dtype,
        lambda index: fold(kind, [input.shape[dim]], lambda k: input.at(replaced(index, {dim: k[0]}))),
    )


def peak_along(scores: Tensor, dim: int) -> Tensor:
    """What a softmax subtracts so that nothing overflows. It cancels out, so it needs no gradient."""
    with stage().no_grad():
        return along(scores, dim, Op.MAXIMUM)


def _softmax(input: Tensor, dim: int | None, dtype: DType | None, logarithm: bool) -> Tensor:
    result = floating(input if dtype is None else input.to(dtype), "softmax").dtype
    if dim is None:
        dim = 0 if input.rank in (0, 1, 3) else 1
    axis = wrap_dim(dim, input.rank)
    scores = input.to(result).to(result.computed_as).reshape(input.shape or [1])
    shifted = scores - peak_along(scores, axis)
    weights = shifted.exp()
    total = along(weights, axis, Op.ADD)
    factor = total.log() if logarithm else total.reciprocal()

    def element(index: Index) -> Expr:
        row = factor.at(replaced(index or [0], {axis: 0}))
        return shifted.at(index or [0]) - row if logarithm else weights.at(index or [0]) * row

    return compute(input.shape, result, element)


@operator("softmax", "special_softmax")
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _softmax(input, dim, dtype, logarithm=False)


@operator("log_softmax", "special_log_softmax")
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _softmax(input, dim, dtype, logarithm=True)


@operator("functional.softmax")
def functional_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    return _softmax(input, dim, dtype, logarithm=False)


@operator("functional.log_softmax")
def functional_log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    return _softmax(input, dim, dtype, logarithm=True)
