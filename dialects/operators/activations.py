"""Activation functions."""

from __future__ import annotations

import math

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula import Expr, apply, cast, fma, maximum, minimum, select
from tensorscript.dialects.operators.arithmetic import logistic
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    compute,
    fold,
    operator,
    pointwise,
    replaced,
    require,
    wrap_dim,
)


def floating(input: Tensor, name: str) -> Tensor:
    require(input.dtype.is_floating_point, f'"{name}" not implemented for {input.dtype}')
    return input


def _limit(x: Expr, low: Number, high: Number) -> Expr:
    return minimum(maximum(x, cast(low, x.dtype)), cast(high, x.dtype))


@operator(in_place=True)
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return pointwise(lambda x: maximum(x, 0), input)


@operator(in_place=True)
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6)


@operator(in_place=True)
def hardtanh(input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0, inplace: bool = False) -> Tensor:
    require(min_val <= max_val, "min_val cannot be greater than max_val", "ValueError")
    return pointwise(lambda x: _limit(x, min_val, max_val), input)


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
    return pointwise(lambda x: x / (1 + apply("exp", -x)), floating(input, "silu"))


@operator(in_place=True)
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), "approximate argument must be either none or tanh.")

    def element(x: Expr) -> Expr:
        if approximate == "tanh":
            return x * logistic(x * fma(x * x, 0.044715, 1.0) * (2 * math.sqrt(2 / math.pi)))
        return x * fma(apply("erf", x * math.sqrt(0.5)), 0.5, 0.5)

    return pointwise(element, floating(input, "gelu"))


def _along(input: Tensor, dim: int, kind: str) -> Tensor:
    """The largest element or the sum along `dim`, which stays with size 1."""
    shape = replaced(input.shape, {dim: 1})
    return compute(
        shape,
        input.dtype,
        lambda index: fold(kind, [input.shape[dim]], lambda k: input.at(replaced(index, {dim: k[0]}))),
    )


def _softmax(input: Tensor, dim: int | None, dtype: DType | None, logarithm: bool) -> Tensor:
    result = floating(input if dtype is None else input.to(dtype), "softmax").dtype
    axis = wrap_dim((0 if input.rank in (0, 1, 3) else 1) if dim is None else dim, input.rank)
    scores = input.to(result).to(result.computed_as).reshape(input.shape or [1])
    shifted = scores - _along(scores, axis, "maximum")
    weights = shifted.exp()
    total = _along(weights, axis, "add")
    factor = total.log() if logarithm else total.reciprocal()

    def element(index: Index) -> Expr:
        row = factor.at(replaced(index or [0], {axis: 0}))
        return shifted.at(index or [0]) - row if logarithm else weights.at(index or [0]) * row  # type: ignore[no-any-return]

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
