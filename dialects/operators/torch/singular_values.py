"""What follows from singular values."""

from __future__ import annotations

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64
from tensorscript.dialects.errors import LINALG_ERROR
from tensorscript.dialects.formula import Op, maximum
from tensorscript.dialects.operators.core import (
    Number,
    Tensor,
    Value,
    call,
    call_for_tuple,
    fold,
    likely,
    operator,
    require,
    stage,
    with_gradient,
)
from tensorscript.dialects.operators.torch.dtype_rules import epsilon
from tensorscript.dialects.operators.torch.reductions import reduction
from tensorscript.dialects.operators.torch.solving import beside_identity, scale_of
from tensorscript.dialects.routines import Routine


def rotated(input: Tensor, name: str, keeps_rotation: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Orthogonal rows, their lengths, and the rotation that takes the input to them."""
    require(input.dtype in (FLOAT32, FLOAT64), f"{name}: Expected a float or double tensor. Got {input.dtype}")
    require(input.rank >= 2, f"{name}: The input tensor must have at least 2 dimensions.")
    require(input.isfinite().all().item(), f"{name}: the input matrix contained non-finite values", LINALG_ERROR)
    size, length = input.shape[-2:]
    scale = scale_of(input)
    columns = size if keeps_rotation else 0
    work = beside_identity(input / scale, columns)
    stage().routine(Routine.MATRICES_ORTHOGONALIZE, length, work)
    rows, rotation = call_for_tuple("tensor.split", work, [length, columns], -1)
    return rows * scale, (rows.norm(2, -1, True) * scale).squeeze(-1), rotation


def _is_tall(input: Tensor) -> bool:
    return input.rank >= 2 and bool(input.shape[-2] > input.shape[-1])


@operator("linalg_svdvals")
def singular_values(A: Tensor, *, driver: None = None) -> Tensor:
    wide = A.transpose(-2, -1) if _is_tall(A) else A

    def rule(gradient: Tensor, _: Tensor) -> list[Tensor]:
        rows, lengths, rotation = rotated(wide, "linalg.svdvals", keeps_rotation=True)
        directions = (rows / lengths.unsqueeze(-1)).where(lengths.unsqueeze(-1) > 0, 0)
        # Any vectors would do for a matrix of zeros, and LAPACK takes the axes.
        axes = call("eye", *wide.shape[-2:], dtype=FLOAT64)
        directions = directions.where(lengths.any(-1)[..., None, None], axes)
        return [rotation.transpose(-2, -1) @ (directions * gradient.unsqueeze(-1))]

    lengths = with_gradient(lambda: rotated(wide, "linalg.svdvals")[1], [wide], rule)
    return call_for_tuple("sort", lengths, descending=True)[0].to(A.dtype)


def shifted_symmetric(input: Tensor, UPLO: str) -> tuple[Tensor, Tensor]:
    """Shifted until none is negative, the eigenvalues of a symmetric matrix are its singular values."""
    require(UPLO.upper() in ("L", "U"), f"Expected UPLO argument to be 'L' or 'U', but got {UPLO}")
    require(input.dtype in (FLOAT32, FLOAT64), f"linalg.eigh: Expected a float or double tensor. Got {input.dtype}")
    require(input.rank >= 2 and input.shape[-1] == input.shape[-2], "linalg.eigh: A must be batches of square matrices")
    matrices = _symmetric(input if UPLO.upper() == "L" else input.transpose(-2, -1)).to(FLOAT64)
    with stage().no_grad():
        scale = scale_of(matrices)
        shift = ((matrices / scale).square().sum((-2, -1), True).sqrt() * scale).squeeze(-1)
    if stage().is_recording():
        # A singular value of 0 has no gradient, so none may be shifted to there.
        shift = (shift * 1.5).masked_fill(shift.eq(0), 1)
    return matrices + shift.unsqueeze(-1) * call("eye", input.shape[-1], dtype=FLOAT64), shift


@operator()
def linalg_eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    shifted, shift = shifted_symmetric(input, UPLO)
    return (singular_values(shifted).flip(-1) - shift).to(input.dtype)


def _significant(values: Tensor, input: Tensor, atol: Value | None, rtol: Value | None) -> Tensor:
    """Which singular values count as other than 0."""
    absolute = call("as_tensor", 0 if atol is None else atol, FLOAT64).unsqueeze(-1)
    if rtol is None:
        rtol = (absolute[..., 0] <= 0).double() * (epsilon(input.dtype) * maximum(*input.shape[-2:]))
    greatest = reduction(values, [values.rank - 1], True, FLOAT64, lambda n, read, _: fold(Op.MAXIMUM, n, read))
    return values > absolute.maximum(greatest * call("as_tensor", rtol, FLOAT64).unsqueeze(-1))


def _symmetric(input: Tensor) -> Tensor:
    """As in eager, both triangles get their share of a gradient, though only one is read."""
    return with_gradient(lambda: input.tril() + input.tril(-1).transpose(-2, -1), [input], lambda given, _: [given])


@operator()
def linalg_matrix_rank(
    input: Tensor,
    tol: Value | None = None,
    hermitian: bool = False,
    *,
    atol: Value | None = None,
    rtol: Value | None = None,
) -> Tensor:
    values = singular_values(_symmetric(input) if hermitian else input)
    return _significant(values, input, atol if tol is None else tol, rtol if tol is None else 0).sum(-1)


@operator()
def linalg_pinv(
    input: Tensor,
    rcond: Value | None = None,
    hermitian: bool = False,
    *,
    atol: Value | None = None,
    rtol: Value | None = None,
) -> Tensor:
    if not likely(input.count > 0):
        return input.transpose(-2, -1).clone()

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        given, inverse = gradient.transpose(-2, -1), result.transpose(-2, -1)
        beside_columns, beside_rows = given - input @ (result @ given), given - given @ result @ input
        return [beside_columns @ result @ inverse + inverse @ result @ beside_rows - inverse @ gradient @ inverse]

    return with_gradient(
        lambda: _pseudoinverse(input, hermitian, atol, rtol if rcond is None else rcond), [input], rule
    )


def _pseudoinverse(input: Tensor, hermitian: bool, atol: Value | None, rtol: Value | None) -> Tensor:
    source, is_tall = _symmetric(input) if hermitian else input, _is_tall(input)
    rows, lengths, rotation = rotated(source.transpose(-2, -1) if is_tall else source, "linalg.pinv", True)
    kept = _significant(lengths, input, atol, rtol)
    scales = lengths.reciprocal().where(kept, 0).unsqueeze(-1)
    result = ((rows * scales * scales).transpose(-2, -1) @ rotation).to(input.dtype)
    return (result.transpose(-2, -1) if is_tall else result).contiguous()


@operator()
def pinverse(input: Tensor, rcond: Number = 1e-15) -> Tensor:
    return linalg_pinv(input, rcond)
