"""Distances and similarities between vectors."""

from __future__ import annotations

import math

from tensorscript.dialects.dtypes import FLOAT64, INDEX
from tensorscript.dialects.formula import Expr, Op, apply, cast, maximum, minimum
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    broadcast_shapes,
    broadcast_to,
    compute,
    floating,
    likely,
    operator,
    pointwise,
    require,
    result_type,
    root_of,
    with_derivative,
    with_gradient,
    with_zero_gradient,
)
from tensorscript.dialects.operators.torch.products import linear, require_same_dtype
from tensorscript.dialects.operators.torch.reductions import sum_
from tensorscript.dialects.operators.torch.statistics import linalg_vector_norm


@operator()
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: Number = 1e-6, keepdim: bool = False) -> Tensor:
    return linalg_vector_norm(x1 - x2 + eps * 1.0, p, -1, keepdim)


@operator()
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: Number = 1e-8) -> Tensor:
    dtype, shape = result_type(x1, x2), broadcast_shapes(x1.shape, x2.shape)
    require(dtype.is_floating_point, f"expected common dtype to be floating point, yet common dtype is {dtype}")
    require(eps >= 0, "eps must be non-negative")
    sides = [broadcast_to(side.to(dtype), shape) for side in (x1, x2)]

    def normalized(x: Expr, length: Expr) -> Expr:
        # Eager raises a length to `eps` unseen by autograd.
        return x / with_derivative(maximum(length, eps), (length, 1))

    first, second = (pointwise(normalized, side, linalg_vector_norm(side, 2, dim, True)) for side in sides)
    return sum_(first * second, dim)


def _lengths(differences: Tensor, p: float) -> Tensor:
    """Vectors without elements are at no distance, whatever the norm."""
    if not likely(differences.shape[-1] > 0):
        return linalg_vector_norm(differences, 1, -1)
    if p == 0:
        return with_zero_gradient(linalg_vector_norm(differences, p, -1), differences)
    if p != math.inf:
        return linalg_vector_norm(differences, p, -1)

    def rule(gradient: Tensor, lengths: Tensor) -> list[Tensor]:
        """Unlike in a norm, each of several greatest differences gets the whole gradient."""
        return [differences.sign() * differences.abs().eq(lengths.unsqueeze(-1)) * gradient.unsqueeze(-1)]

    return with_gradient(lambda: linalg_vector_norm(differences, p, -1), [differences], rule)


MOST_ROWS_BY_DIFFERENCES = 25
"""For more rows, eager takes Euclidean distances from a matrix product."""
_CDIST_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")


@operator()
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | int | None = None) -> Tensor:
    is_known = compute_mode in (None, *_CDIST_MODES, *range(len(_CDIST_MODES)))
    require(is_known, f"{compute_mode} is not a valid value for compute_mode", "ValueError")
    require(x1.rank >= 2 and x2.rank >= 2 and p >= 0, "cdist only supports at least 2D tensors and non-negative p")
    require_same_dtype(floating(x1, "cdist"), x2)
    require(x1.shape[-1] == x2.shape[-1], "X1 and X2 must have the same number of columns.")
    mode = _CDIST_MODES.index(compute_mode) if isinstance(compute_mode, str) else compute_mode or 0
    is_large = maximum(x1.shape[-2], x2.shape[-2]) > MOST_ROWS_BY_DIFFERENCES
    if p == 2 and x1.dtype.computed_as is x1.dtype and (mode == 1 or (mode == 0 and is_large)):
        # As in eager, this is faster, and loses the small distances of long vectors.
        first, second = sum_(x1 * x1, -1, True), sum_(x2 * x2, -1, True).transpose(-1, -2)
        products = x1 @ x2.transpose(-1, -2)
        return pointwise(lambda ab, a, b: root_of(maximum(a + b - 2 * ab, 0)), products, first, second)
    return _lengths(x1.unsqueeze(-2) - x2.unsqueeze(-3), p)


@operator()
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    require(input.rank == 2 and p >= 0, "pdist only supports 2D tensors and non-negative p values")
    rows, width = floating(input, "pdist").shape
    pairs = rows * (rows - 1) // 2

    def difference(index: Index) -> Expr:
        # Counted from the last, the pairs fill a triangle whose row r has r + 1 of them.
        back = pairs - 1 - index[0]
        row = cast((apply(Op.SQRT, cast(8 * back + 1, FLOAT64)) - 1) / 2, INDEX)
        positions = (rows - 2 - row, rows - 1 - (back - row * (row + 1) // 2))
        first, second = (input.at([minimum(maximum(i, 0), rows - 1), index[1]]) for i in positions)
        return first - second

    return _lengths(compute([pairs, width], input.dtype, difference), p)


@operator()
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require_same_dtype(input1, input2, weight, bias)
    require(input1.rank == input2.rank > 0 and weight.rank == 3, "bilinear(): the ranks of the arguments do not fit")
    for ours, theirs in zip(
        (*input1.shape[:-1], *weight.shape[1:]), (*input2.shape[:-1], input1.shape[-1], input2.shape[-1])
    ):
        require(ours == theirs, f"bilinear(): the sizes {ours} and {theirs} do not match")
    fits = bias is None or (bias.rank == 1 and bias.shape[0] == weight.shape[0])
    require(fits, "bilinear(): bias size does not match weight size")
    halves = linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    products = sum_(halves * input1.unsqueeze(-2), -1, dtype=input1.dtype)
    return products if bias is None else products + bias
