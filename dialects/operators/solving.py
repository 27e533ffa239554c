"""Linear systems, inverses and determinants, by elimination in float64."""

# mypy: warn-return-any=False
from __future__ import annotations

import math
from typing import Any

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64
from tensorscript.dialects.formula import all_of
from tensorscript.dialects.operators.core import (
    Tensor,
    broadcast_shapes,
    compute,
    copy,
    empty,
    named_result,
    operator,
    require,
    stage,
)
from tensorscript.dialects.operators.products import require_same_dtype
from tensorscript.dialects.operators.views import take_range


def _require_square(matrices: Tensor, name: str) -> None:
    require(matrices.dtype in (FLOAT32, FLOAT64), f"{name}: Expected a float or double tensor. Got {matrices.dtype}")
    require(matrices.rank >= 2, f"{name}: The input tensor must have at least 2 dimensions.")
    require(matrices.shape[-1] == matrices.shape[-2], f"{name}: A must be batches of square matrices")


def _eliminated(matrices: Tensor, right: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Pivots whose product is the determinant, and the solutions."""
    size, columns = matrices.shape[-1], 0 if right is None else right.shape[-1]
    batch = broadcast_shapes(matrices.shape[:-2], () if right is None else right.shape[:-2])
    work = empty([*batch, size, size + columns], FLOAT64)
    square, solutions = take_range(work, work.rank - 1, 0, size), take_range(work, work.rank - 1, size, columns)
    copy(square, matrices)
    if right is not None:
        copy(solutions, right)
    stage().routine("matrices.eliminate", work)
    return square.diagonal(0, -2, -1), solutions


def _solved(matrices: Tensor, right: Tensor, left: bool = True, checked: bool = True) -> Tensor:
    if not left:
        return _solved(matrices.transpose(-2, -1), right.transpose(-2, -1), checked=checked).transpose(-2, -1)
    require_same_dtype(matrices, right)
    require(right.rank >= 2 and right.shape[-2] == matrices.shape[-1], "Incompatible shapes of A and B for AX = B")
    pivots, solutions = _eliminated(matrices, right)
    if checked:
        require(pivots.ne(0).all().item(), "The solver failed because the input matrix is singular.")
    return compute(solutions.shape, matrices.dtype, solutions.at)


def _identity_like(matrices: Tensor) -> Tensor:
    return compute(matrices.shape, matrices.dtype, lambda index: index[-1] == index[-2])


@operator("linalg_inv", "inverse")
def inverse(input: Tensor) -> Tensor:
    _require_square(input, "linalg.inv")
    return _solved(input, _identity_like(input))


@operator()
def linalg_solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    _require_square(A, "linalg.solve")
    if B.rank == 1 or (B.rank == A.rank - 1 and all_of(a == b for a, b in zip(A.shape, B.shape))):
        require(left, "linalg.solve: Vector broadcasting of the left hand side is not supported for left=False")
        return _solved(A, B.unsqueeze(-1)).squeeze(-1)
    return _solved(A, B, left)


@operator()
def linalg_solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    _require_square(input, "linalg.solve_triangular")
    triangle = input.triu(int(unitriangular)) if upper else input.tril(-int(unitriangular))
    triangle = triangle + _identity_like(input) if unitriangular else triangle
    if upper == left:
        return _solved(triangle, B, left, checked=False)
    # Reversed, the system is an upper triangle, which elimination leaves as it is.
    require(B.rank >= 2, "linalg.solve_triangular: The input tensor B must have at least 2 dimensions.")
    return _solved(triangle.flip(-2, -1), B.flip(-2, -1), left, checked=False).flip(-2, -1)


@operator("linalg_det", "det")
def det(input: Tensor) -> Tensor:
    _require_square(input, "linalg.det")
    return _eliminated(input)[0].prod(-1).to(input.dtype)


_SLOGDET = named_result("linalg_slogdet", "sign", "logabsdet")


@operator("linalg_slogdet", "slogdet")
def slogdet(input: Tensor) -> Any:
    _require_square(input, "linalg.slogdet")
    pivots, _ = _eliminated(input)
    return _SLOGDET(pivots.sign().prod(-1).to(input.dtype), pivots.abs().log().sum(-1).to(input.dtype))


@operator()
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = slogdet(input).items
    return logarithm.masked_fill(sign < 0, math.nan)


@operator("linalg_cholesky", "cholesky")
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    _require_square(input, "linalg.cholesky")
    work = compute(input.shape, FLOAT64, (input.transpose(-2, -1) if upper else input).at)
    stage().routine("matrices.cholesky", work)
    require((work.diagonal(0, -2, -1) > 0).all().item(), "linalg.cholesky: the input is not positive-definite")
    lower = work.tril().to(input.dtype)
    return lower.transpose(-2, -1) if upper else lower


@operator()
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    lower = input2.transpose(-2, -1) if upper else input2
    halfway = linalg_solve_triangular(lower, input, upper=False)
    return linalg_solve_triangular(lower.transpose(-2, -1), halfway, upper=True)


@operator()
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    _require_square(input, "cholesky_inverse")
    return cholesky_solve(_identity_like(input), input, upper)


@operator("linalg_matrix_power", "matrix_power")
def matrix_power(input: Tensor, n: int) -> Tensor:
    require(input.rank >= 2 and input.shape[-1] == input.shape[-2], "matrix_power expects batches of square matrices")
    if n < 0:
        return matrix_power(inverse(input), -n)
    if n < 2:
        return input.clone() if n else _identity_like(input)
    even = matrix_power(input @ input, n // 2)
    return even @ input if n % 2 else even
