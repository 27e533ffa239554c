"""Dropout, its variants, and other layers that are random in training."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import FLOAT64, DType
from tensorscript.dialects.formula import Expr, Size, cast, select
from tensorscript.dialects.operators.core import Index, Number, Tensor, compute, floating, operator, require
from tensorscript.dialects.operators.torch.activations import SELU_ALPHA, SELU_SCALE, leaky_relu
from tensorscript.dialects.operators.torch.sampling import uniform


def _require_probability(p: Number) -> None:
    require((p >= 0) & (p <= 1), "dropout probability has to be between 0 and 1", "ValueError")


def dropout_factors(shape: Sequence[Size], p: Number, dtype: DType) -> Callable[[Index], Expr] | None:
    """A new draw of what each element is multiplied by. None if nothing is dropped."""
    _require_probability(p)
    if p == 0:
        return None
    draw, scale = uniform(shape), select(p < 1, 1 / (1 - cast(p, FLOAT64)), 0.0)
    return lambda index: select(draw(index) >= p, cast(scale, dtype), 0)


def drop(input: Tensor, p: Number, training: bool, shared_from: int | None = None) -> Tensor:
    """Dropout, with one draw for all dimensions from `shared_from` on."""
    _require_probability(p)
    factors = dropout_factors(input.shape[:shared_from], p, input.dtype.computed_as) if training else None
    if factors is None:
        return input
    dtype = floating(input, "dropout").dtype
    return compute(input.shape, dtype, lambda index: input.at(index) * factors(index[:shared_from]))


@operator("functional.dropout")
def functional_dropout(input: Tensor, p: Number = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return drop(input, p, training)


@operator(in_place=True)
def dropout(input: Tensor, p: Number, train: bool) -> Tensor:
    return drop(input, p, train)


@operator(in_place=True)
def feature_dropout(input: Tensor, p: Number, train: bool) -> Tensor:
    require(input.rank > 1 or not train or p == 0, "Feature dropout requires at least 2 dimensions in the input")
    return drop(input, p, train, shared_from=2)


def _saturate(input: Tensor, p: float, train: bool, shared_from: int | None) -> Tensor:
    """Set elements to the lower limit of SELU, and restore the mean and the variance."""
    require(0 <= p <= 1, f"dropout probability has to be between 0 and 1, but got {p}")
    if not train or p == 0:
        return input
    if p == 1:
        return input * 0
    limit, draw = SELU_ALPHA * SELU_SCALE, uniform(input.shape[:shared_from])
    scale = 1 / math.sqrt((limit * limit * p + 1) * (1 - p))

    def element(index: Index) -> Expr:
        return (select(draw(index[:shared_from]) >= p, input.at(index), -limit) + limit * p) * scale

    return compute(input.shape, floating(input, "alpha_dropout").dtype, element)


@operator("functional.alpha_dropout")
def functional_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    return _saturate(input, p, training, None)


@operator("functional.feature_alpha_dropout")
def functional_feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    return _saturate(input, p, training, 2)


@operator(in_place=True)
def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return _saturate(input, p, train, None)


@operator(in_place=True)
def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return _saturate(input, p, train, 2)


@operator(in_place=True)
def rrelu(
    input: Tensor, lower: Number = 1 / 8, upper: Number = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    require(lower <= upper, "Lower bound should be less than or equal to the upper bound")
    if not training:
        return leaky_relu(input, (lower + upper) / 2)
    draw = uniform(input.shape)

    def element(index: Index) -> Expr:
        x = input.at(index)
        return select(x > 0, x, x * cast(lower + draw(index) * (upper - lower), x.dtype))

    return compute(input.shape, floating(input, "rrelu").dtype, element)
