"""Matrix products. Each is a sum of products of two elements, the form that the tuned schedules look for."""

from __future__ import annotations

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, DType
from tensorscript.dialects.formula import Expr, Size, select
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
    with_zero_gradient,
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


def _product(input: Tensor, other: Tensor, dtype: DType) -> Tensor:
    require(input.rank and other.rank, "both arguments to matmul need to be at least 1D")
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
    return compute(shape, dtype, element)


@operator("matmul", "linalg_matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    _require_no_promotion(input, other)
    return _product(input, other, input.dtype)


def unrounded_product(input: Tensor, other: Tensor) -> Tensor:
    """In float32 for half precision: eager adds a bias before it rounds, which shows where the two cancel."""
    _require_no_promotion(input, other)
    return _product(input, other, input.dtype.computed_as)


def mixed_product(input: Tensor, other: Tensor) -> Tensor:
    """Either side may have half precision where the other is float32. Converting it first would copy it."""
    return _product(input, other, input.dtype.computed_as)


def _require_matrices(first: Tensor, second: Tensor) -> None:
    require(first.rank == second.rank == 2, "both arguments to mm must be matrices")


def require_batches(first: Tensor, second: Tensor) -> None:
    require(first.rank == second.rank == 3, "both arguments to bmm must be 3D tensors")
    require(first.shape[0] == second.shape[0], f"bmm: batch sizes {first.shape[0]} and {second.shape[0]} differ")


@operator("mm", "spmm", "_sparse_mm")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _require_matrices(input, mat2)
    return matmul(input, mat2)


@operator()
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    require_batches(input, mat2)
    return matmul(input, mat2)


def add_scaled(input: Tensor, product: Tensor, beta: Number, alpha: Number, *, follows_blas: bool = True) -> Tensor:
    """`beta * input + alpha * product`. With `beta` 0 the input is ignored, NaN included.

    BLAS, which has float32 and float64, ignores the product likewise if `alpha` is 0.
    """
    spread, ignores_product = broadcast_to(input, product.shape), follows_blas and input.dtype in (FLOAT32, FLOAT64)

    def scaled(p: Expr, a: Expr) -> Expr:
        return select(a == 0, 0, p * a) if ignores_product else p * a

    if beta == 0:
        return with_zero_gradient(pointwise(scaled, product, alpha, dtype=input.dtype), input)
    return pointwise(lambda p, a, x, b: scaled(p, a) + x * b, product, alpha, spread, beta, dtype=input.dtype)


@operator(in_place=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    _require_matrices(mat1, mat2)
    _require_no_promotion(input, mat1)
    return add_scaled(input, unrounded_product(mat1, mat2), beta, alpha)


@operator(in_place=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    require_batches(batch1, batch2)
    _require_no_promotion(input, batch1)
    return add_scaled(input, unrounded_product(batch1, batch2), beta, alpha)


@operator()
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _require_no_promotion(input, weight, bias)
    if bias is None:
        return matmul(input, weight.t())
    product = unrounded_product(input, weight.t())
    # A vector is taken for a matrix of one row.
    spread = broadcast_to(bias.squeeze(0) if input.rank == 1 and bias.rank == 2 else bias, product.shape)
    return (product + spread).to(input.dtype)
