"""Linear systems, inverses and determinants, by elimination in float64."""

from __future__ import annotations

import math
import typing

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INT64, DType
from tensorscript.dialects.errors import LINALG_ERROR
from tensorscript.dialects.formula import Expr, Op, Size, all_of, as_expr, as_size, bitcast, maximum, minimum
from tensorscript.dialects.operators.core import (
    Index,
    Tensor,
    Unsupported,
    Value,
    broadcast_shapes,
    call,
    compute,
    copy,
    empty,
    fold,
    likely,
    named_result,
    operator,
    require,
    stage,
    with_gradient,
    with_no_gradient,
    with_zero_gradient,
)
from tensorscript.dialects.operators.torch.products import require_same_dtype
from tensorscript.dialects.operators.torch.views import take_range
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Record

_TAYLOR_TERMS = 18
"""For a matrix of norm 1, the next term is 1 / 19!, below the last place of a float64."""
_EXPONENT_BITS, _LEAST_NORMAL_BITS = 0x7FF << 52, 1 << 52


def beside_identity(matrices: Tensor, columns: Size) -> Tensor:
    """A float64 copy with so many columns of the identity on its right, which record what is done to its rows."""
    length = matrices.shape[-1]
    return compute(
        [*matrices.shape[:-1], length + columns],
        FLOAT64,
        lambda i: matrices.at(i, i[-1] < length, i[-1] - length == i[-2]),
    )


def by_columns(matrices: Tensor, dtype: DType) -> Tensor:
    """A copy that is laid out as LAPACK leaves its results."""
    *batch, rows, columns = range(matrices.rank)
    return compute(matrices.shape, dtype, matrices.at, [*batch, columns, rows])


def scale_of(matrices: Tensor) -> Value:
    """For each matrix, a power of two to divide it by so that the squares of its elements fit float64."""
    if matrices.dtype is not FLOAT64:
        return 1.0

    def scale(index: Index) -> Expr:
        largest = fold(Op.MAXIMUM, matrices.shape[-2:], lambda k: abs(matrices.at([*index[:-2], *k])))
        return bitcast(maximum(bitcast(largest, INT64) & _EXPONENT_BITS, _LEAST_NORMAL_BITS), FLOAT64)

    found = compute([*matrices.shape[:-2], 1, 1], FLOAT64, scale)
    return found.where(found.isfinite(), 1.0)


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
    stage().routine(Routine.MATRICES_ELIMINATE, work)
    return square.diagonal(0, -2, -1), solutions


def _solved(matrices: Tensor, right: Tensor, left: bool = True, checked: bool = True) -> Tensor:
    if not left:
        return _solved(matrices.transpose(-2, -1), right.transpose(-2, -1), checked=checked).transpose(-2, -1)
    require_same_dtype(matrices, right)
    require(right.rank >= 2 and right.shape[-2] == matrices.shape[-1], "Incompatible shapes of A and B for AX = B")

    def solve() -> Tensor:
        pivots, solutions = _eliminated(matrices, right)
        if checked:
            require(pivots.ne(0).all().item(), "The solver failed because the input matrix is singular.", LINALG_ERROR)
        return by_columns(solutions, matrices.dtype)

    def rule(gradient: Tensor, solutions: Tensor) -> list[Tensor]:
        of_right = _solved(matrices.transpose(-2, -1), gradient, checked=False)
        return [
            -(of_right @ solutions.transpose(-2, -1)).sum_to_size(matrices.shape),
            of_right.sum_to_size(right.shape),
        ]

    return with_gradient(solve, [matrices, right], rule)


def _identity_like(matrices: Tensor) -> Tensor:
    return compute(matrices.shape, matrices.dtype, lambda index: index[-1] == index[-2])


@operator("linalg_inv", "inverse")
def inverse(input: Tensor) -> Tensor:
    _require_square(input, "linalg.inv")
    return _solved(input, _identity_like(input))


_INVERSE = named_result("linalg_inv_ex", "inverse", "info")


@operator()
def linalg_inv_ex(A: Tensor, *, check_errors: bool = False) -> Record:
    """`info` counts from 1 to the first pivot that is zero, and is 0 if none is."""
    _require_square(A, "linalg.inv_ex")
    with stage().no_grad():
        good = _eliminated(A)[0].ne(0).cumprod(-1).sum(-1)
    info = (good + 1).where(good < A.shape[-1], 0).int()
    return _INVERSE(_solved(A, _identity_like(A), checked=check_errors), info)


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
    with stage().no_grad():
        value = _eliminated(input)[0].prod(-1).to(input.dtype)
    if not stage().is_recording():
        return value
    if not likely(input.shape[-1] != 1):
        return input[..., 0, 0].clone()

    def rule(gradient: Tensor, _: Tensor) -> list[Tensor]:
        """Eager gives a singular matrix the gradient 0, but its cofactors if the gradient is to have a history."""
        is_singular, has_history = value.eq(0), as_expr(stage().requires_grad(gradient))
        message = "the determinant of a singular matrix has no gradient with create_graph=True in compiled code"
        require(~(has_history & is_singular.any().item()), message, "NotImplementedError")
        return [_by_logarithm(_identity_like(input).where(is_singular[..., None, None], input), gradient)]

    # How much the logarithm has changed is 0, but has the derivatives. Through `exp`, the gradient that reaches the
    # rule depends on the input, and so has a history whenever one is asked for.
    return value * with_gradient(lambda: value.new_zeros(value.shape), [input], rule).exp()


def _by_logarithm(matrices: Tensor, gradient: Tensor) -> Tensor:
    """The gradient of the matrices, from that of the logarithm of their determinants."""
    return gradient[..., None, None] * _solved(matrices.transpose(-2, -1), _identity_like(matrices), checked=False)


_SLOGDET = named_result("linalg_slogdet", "sign", "logabsdet")


def _sign_and_logarithm(input: Tensor) -> tuple[Tensor, Tensor]:
    _require_square(input, "linalg.slogdet")
    with stage().no_grad():
        pivots, _ = _eliminated(input)
    logarithm = with_gradient(
        lambda: pivots.abs().log().sum(-1).to(input.dtype),
        [input],
        lambda gradient, _: [_by_logarithm(input, gradient)],
    )
    return with_no_gradient(pivots.sign().prod(-1).to(input.dtype), input), logarithm


@operator("linalg_slogdet", "slogdet")
def slogdet(input: Tensor) -> Record:
    return _SLOGDET(*_sign_and_logarithm(input))


@operator()
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = _sign_and_logarithm(input)
    return logarithm.masked_fill(sign < 0, math.nan)


_CHOLESKY = named_result("linalg_cholesky_ex", "L", "info")


def _factored(input: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """The factor, and the order of the first leading minor that is not positive-definite, or 0."""
    _require_square(input, "linalg.cholesky")
    with stage().no_grad():
        work = compute(input.shape, FLOAT64, (input.transpose(-2, -1) if upper else input).at)
        stage().routine(Routine.MATRICES_CHOLESKY, work)
    good = (work.diagonal(0, -2, -1) > 0).cumprod(-1).sum(-1)
    factor = work.tril().transpose(-2, -1) if upper else work.tril()

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        """As in eager, both triangles of the input get their share, though only one is read."""
        lower, given = (each.transpose(-2, -1) if upper else each for each in (result, gradient))
        inner = (lower.transpose(-2, -1) @ given).tril()
        inner = (inner + inner.tril(-1).transpose(-2, -1)) * 0.5
        halfway = linalg_solve_triangular(lower.transpose(-2, -1), inner, upper=True)
        return [linalg_solve_triangular(lower, halfway, upper=False, left=False)]

    result = with_gradient(lambda: by_columns(factor, input.dtype), [input], rule)
    return result, (good + 1).where(good < input.shape[-1], 0).int()


@operator("linalg_cholesky", "cholesky")
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    factor, failures = _factored(input, upper)
    require(failures.eq(0).all().item(), "linalg.cholesky: the input is not positive-definite", LINALG_ERROR)
    return factor


@operator()
def linalg_cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Record:
    if check_errors:
        cholesky(input, upper)
    return _CHOLESKY(*_factored(input, upper))


@operator()
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    def solve() -> Tensor:
        lower = input2.transpose(-2, -1) if upper else input2
        halfway = linalg_solve_triangular(lower, input, upper=False)
        return linalg_solve_triangular(lower.transpose(-2, -1), halfway, upper=True)

    def rule(gradient: Tensor, solutions: Tensor) -> list[Tensor]:
        """As in eager, both triangles of the factor get their share, though only one is read."""
        of_right = cholesky_solve(gradient, input2, upper)
        half = of_right @ solutions.transpose(-2, -1)
        of_matrix = -(half + half.transpose(-2, -1))
        of_factor = input2 @ of_matrix if upper else of_matrix @ input2
        return [of_right.sum_to_size(input.shape), of_factor.sum_to_size(input2.shape)]

    return with_gradient(solve, [input, input2], rule)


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
        return input.clone() if n else with_zero_gradient(_identity_like(input), input)
    even = matrix_power(input @ input, n // 2)
    return even @ input if n % 2 else even


@operator("linalg_matrix_exp", "matrix_exp")
def matrix_exp(input: Tensor) -> Tensor:
    """Taylor's series of a matrix that is halved until it is small, and then as many squarings."""
    if input.dtype is not input.dtype.computed_as:
        raise Unsupported("matrix_exp in half precision is not supported")
    _require_square(input, "linalg.matrix_exp")
    work = input.to(FLOAT64)
    halvings = work.detached().abs().sum((-2, -1), True).nan_to_num(0, 0).log2().ceil().clamp_min(0)
    small, result = work / halvings.exp2(), _identity_like(work)

    def add_term(iteration: Size) -> tuple[()]:
        copy(result, _identity_like(work) + small @ result / (_TAYLOR_TERMS - iteration))
        return ()

    def square(iteration: Size) -> tuple[()]:
        copy(result, (result @ result).where(halvings > iteration, result))
        return ()

    stage().repeat(_TAYLOR_TERMS, add_term)
    stage().repeat(typing.cast(Size, halvings.max().long().item()) if input.count > 0 else 0, square)
    return result.to(input.dtype)


def _reflected(A: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    rows, columns = A.shape[-2:]
    scale = scale_of(A)
    work = beside_identity(A / scale, 0 if mode == "r" else rows)
    stage().routine(Routine.MATRICES_REFLECT, columns, work)
    kept = take_range(work, A.rank - 2, 0, rows if mode == "complete" else as_size(minimum(rows, columns)))
    q = empty([0], A.dtype) if mode == "r" else by_columns(kept[..., columns:].transpose(-2, -1), A.dtype)
    return q, by_columns(kept[..., :columns].triu() * scale, A.dtype)


def _gradient_of_qr(A: Tensor, q: Tensor, r: Tensor, of_q: Tensor, of_r: Tensor, mode: str) -> Tensor:
    """The leading columns of a wide matrix decide Q, which then only turns the others."""
    rows, columns = A.shape[-2:]
    require(mode != "r", "The derivative of linalg.qr depends on Q, which is not computed when mode='r'.")
    message = "The QR decomposition is not differentiable when mode='complete' and nrows > ncols."
    require(mode != "complete" or rows <= columns, message)
    size = q.shape[-1]
    square, of_square, of_rest = r[..., :size], of_r[..., :size], of_r[..., size:]
    of_q = of_q + A[..., size:] @ of_rest.transpose(-2, -1)
    inner = (square @ of_square.transpose(-2, -1) - of_q.transpose(-2, -1) @ q).tril()
    turned = of_q + q @ (inner + inner.tril(-1).transpose(-2, -1))
    leading = linalg_solve_triangular(square.transpose(-2, -1), turned, upper=False, left=False)
    return call("cat", [leading, q @ of_rest], -1)


_QR = named_result("linalg_qr", "Q", "R")


@operator()
def linalg_qr(A: Tensor, mode: str = "reduced") -> Record:
    require(mode in ("reduced", "complete", "r"), f"qr received unrecognized mode '{mode}'")
    require(A.dtype in (FLOAT32, FLOAT64), f"linalg.qr: Expected a float or double tensor. Got {A.dtype}")
    require(A.rank >= 2, "linalg.qr: The input tensor A must have at least 2 dimensions.")
    with stage().no_grad():
        q, r = _reflected(A, mode)
    if stage().is_recording():
        stage().attach_rule([q, r], [A], lambda of_q, of_r: [_gradient_of_qr(A, q, r, of_q, of_r, mode)])
    return _QR(q, r)
