"""`svd` and `eigh`. A singular vector or an eigenvector may have either sign, as between builds of LAPACK."""

from __future__ import annotations

from tensorscript.dialects.dtypes import FLOAT64
from tensorscript.dialects.operators.core import (
    Tensor,
    call,
    call_for_tuple,
    named_result,
    operator,
    stage,
    with_gradient,
)
from tensorscript.dialects.operators.torch.singular_values import (
    linalg_eigvalsh,
    rotated,
    shifted_symmetric,
    singular_values,
)
from tensorscript.dialects.terms import Record

_SVD, _LINALG_SVD = named_result("svd", "U", "S", "V"), named_result("linalg_svd", "U", "S", "Vh")
_EIGH = named_result("linalg_eigh", "eigenvalues", "eigenvectors")


def _transposed(matrices: Tensor) -> Tensor:
    return matrices.transpose(-2, -1)


def _by_columns(matrices: Tensor, like: Tensor) -> Tensor:
    """Laid out as LAPACK's results are."""
    return _transposed(_transposed(matrices).to(like.dtype).contiguous())


def _sorted_rows(rows: Tensor, order: Tensor) -> Tensor:
    return call("take_along_dim", rows, order.unsqueeze(-1), -2)


def _gaps(values: Tensor) -> Tensor:
    """The reciprocal of value j less value i at [i, j], and 0 on the diagonal."""
    is_diagonal = call("eye", values.shape[-1]).ne(0)
    return (
        (values.unsqueeze(-2) - values.unsqueeze(-1))
        .masked_fill(is_diagonal, 1)
        .reciprocal()
        .masked_fill(is_diagonal, 0)
    )


def _vectors_of_tall(tall: Tensor, is_full: bool) -> tuple[Tensor, Tensor]:
    """U and V. Jacobi's method gives V. Reflections then make U orthogonal even where a singular value is 0."""
    height, width = tall.shape[-2:]

    def packed() -> Tensor:
        rows, lengths, rotation = rotated(_transposed(tall), "linalg.svd", keeps_rotation=True)
        values, order = call_for_tuple("sort", lengths, descending=True)
        basis, upper = call_for_tuple("linalg_qr", _transposed(_sorted_rows(rows, order)))
        signs = 1 - 2 * (upper.diagonal(0, -2, -1) < 0).to(FLOAT64).unsqueeze(-2)
        return call("cat", [basis * signs, values.unsqueeze(-2), _transposed(_sorted_rows(rotation, order))], -2)

    def parts(whole: Tensor) -> tuple[Tensor, ...]:
        return call_for_tuple("tensor.split", whole, [height, 1, width], -2)

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        (u, s, v), (of_u, of_s, of_v) = parts(result), parts(gradient)
        turn_u, turn_v = _transposed(u) @ of_u, _transposed(v) @ of_v
        twist = (turn_u - _transposed(turn_u)) * s + _transposed(s) * (turn_v - _transposed(turn_v))
        inside = u @ (twist * _gaps(s.squeeze(-2).square())) + u * of_s
        # Without a gradient for U, a singular value of 0 does no harm.
        outside = (of_u - u @ turn_u) / s.masked_fill(of_u.eq(0).all(-2, True), 1)
        return [(inside + outside if height > width else inside) @ _transposed(v)]

    u, _, v = parts(with_gradient(packed, [tall], rule))
    if is_full and height > width:
        with stage().no_grad():
            rest = call_for_tuple("linalg_qr", u, "complete")[0].narrow(-1, width, height - width)
        u = call("cat", [u, rest], -1)
    return u, v


def _vectors(input: Tensor, is_full: bool) -> tuple[Tensor, Tensor]:
    if input.shape[-2] >= input.shape[-1]:
        return _vectors_of_tall(input, is_full)
    v, u = _vectors_of_tall(_transposed(input), is_full)
    return u, v


@operator()
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: None = None) -> Record:
    values, (u, v) = singular_values(A), _vectors(A, full_matrices)
    return _LINALG_SVD(_by_columns(u, A), values, _by_columns(_transposed(v), A))


@operator()
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Record:
    values = singular_values(input)
    if not compute_uv:
        u, v = (input.new_zeros([*input.shape[:-2], size, size]) for size in input.shape[-2:])
        return _SVD(u, values, v)
    u, v = _vectors(input, not some)
    return _SVD(_by_columns(u, input), values, v.to(input.dtype).contiguous())


@operator()
def linalg_eigh(input: Tensor, UPLO: str = "L") -> Record:
    values = linalg_eigvalsh(input, UPLO)

    def packed() -> Tensor:
        shifted, shift = shifted_symmetric(input, UPLO)
        _, lengths, rotation = rotated(shifted, "linalg.eigh", keeps_rotation=True)
        ascending, order = call_for_tuple("sort", lengths)
        return call("cat", [(ascending - shift).unsqueeze(-2), _transposed(_sorted_rows(rotation, order))], -2)

    def parts(whole: Tensor) -> tuple[Tensor, ...]:
        return call_for_tuple("tensor.split", whole, [1, input.shape[-1]], -2)

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        (found, vectors), (of_values, of_vectors) = parts(result), parts(gradient)
        turn = _transposed(vectors) @ of_vectors
        inside = vectors @ ((turn - _transposed(turn)) * 0.5 * _gaps(found.squeeze(-2))) + vectors * of_values
        return [inside @ _transposed(vectors)]

    return _EIGH(values, _by_columns(parts(with_gradient(packed, [input], rule))[1], input))


@operator("schema._linalg_svd")
def svd_of_graphs(A: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: None = None) -> Record:
    return linalg_svd(A, full_matrices)


@operator("schema._linalg_eigh")
def eigh_of_graphs(A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Record:
    return linalg_eigh(A, UPLO)
