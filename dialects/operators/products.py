"""Matrix products. Each is a sum of products of two elements, the form that the tuned schedules look for."""

from __future__ import annotations

from tensorscript.dialects.formula import Expr, Size
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    broadcast_shapes,
    broadcast_to,
    compute,
    numeric,
    operator,
    pointwise,
    require,
    sum_over,
)


def _require_no_promotion(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None:
            require(first.dtype is other.dtype, f"expected the same dtype, but got {first.dtype} and {other.dtype}")


def require_same_dtype(first: Tensor, *others: Tensor | None) -> None:
    _require_no_promotion(first, *others)
    numeric(first, "product")


def _shared_size(left: Tensor, right: Tensor) -> Size:
    rows, inner, (other, columns) = left.shape[-2], left.shape[-1], right.shape[-2:]
    require(inner == other, f"mat1 and mat2 shapes cannot be multiplied ({rows}x{inner} and {other}x{columns})")
    return other if isinstance(other, int) else inner


@operator("matmul", "linalg_matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    require(input.rank and other.rank, "both arguments to matmul need to be at least 1D")
    _require_no_promotion(input, other)
    left = input.unsqueeze(0) if input.rank == 1 else input
    right = other.unsqueeze(1) if other.rank == 1 else other
    inner = _shared_size(left, right)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    numeric(input, "product")
    left, right = (broadcast_to(side, (*batch, *side.shape[-2:])) for side in (left, right))

    def element(index: Index) -> Expr:
        row = index[len(batch)] if input.rank > 1 else 0
        column = index[-1] if other.rank > 1 else 0
        outer = index[: len(batch)]
        return sum_over([inner], lambda k: left.at([*outer, row, *k]) * right.at([*outer, *k, column]))

    shape = [*batch, *input.shape[-2:-1], *(other.shape[-1:] if other.rank > 1 else ())]
    return compute(shape, input.dtype, element)


@operator("mm", "spmm", "_sparse_mm")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    require(input.rank == mat2.rank == 2, "both arguments to mm must be matrices")
    return matmul(input, mat2)


@operator()
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    require(input.rank == mat2.rank == 3, "both arguments to bmm must be 3D tensors")
    require(input.shape[0] == mat2.shape[0], f"bmm: batch sizes {input.shape[0]} and {mat2.shape[0]} differ")
    return matmul(input, mat2)


def add_scaled(input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """`beta * input + alpha * product`. With `beta` 0 the input is ignored, NaN included."""
    require_same_dtype(input, product)
    spread = broadcast_to(input, product.shape)
    if beta == 0:
        return pointwise(lambda p, a: p * a, product, alpha, dtype=product.dtype)
    return pointwise(lambda p, a, x, b: p * a + x * b, product, alpha, spread, beta, dtype=product.dtype)


@operator(in_place=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return add_scaled(input, mm(mat1, mat2), beta, alpha)


@operator(in_place=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return add_scaled(input, bmm(batch1, batch2), beta, alpha)


@operator()
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _require_no_promotion(input, weight, bias)
    product = matmul(input, weight.t())
    if bias is None:
        return product
    # A vector is taken for a matrix of one row.
    return product + broadcast_to(bias.squeeze(0) if input.rank == 1 and bias.rank == 2 else bias, product.shape)
