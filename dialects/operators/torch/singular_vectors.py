"""`svd`, `eigh` and `qr`. A singular vector or an eigenvector may have either sign, as between builds of LAPACK."""

from __future__ import annotations

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64
from tensorscript.dialects.formula import Size, minimum
from tensorscript.dialects.operators.core import (
    Tensor,
    call,
    call_for_tuple,
    named_result,
    operator,
    require,
    stage,
    with_gradient,
)
from tensorscript.dialects.operators.torch.singular_values import (
    linalg_eigvalsh,
    rotated,
    shifted_symmetric,
    singular_values,
)
from tensorscript.dialects.operators.torch.solving import scale_of
from tensorscript.dialects.terms import Record

_SVD, _LINALG_SVD = named_result("svd", "U", "S", "V"), named_result("linalg_svd", "U", "S", "Vh")
_EIGH, _QR = named_result("linalg_eigh", "eigenvalues", "eigenvectors"), named_result("linalg_qr", "Q", "R")


def _transposed(matrices: Tensor) -> Tensor:
    return matrices.transpose(-2, -1)


def _by_columns(matrices: Tensor, like: Tensor) -> Tensor:
    """Laid out as LAPACK's results are."""
    return _transposed(_transposed(matrices).to(like.dtype).contiguous())


def _householder(input: Tensor, columns: Size) -> tuple[Tensor, Tensor]:
    """The first columns of Q, and R with as many rows as the input, with LAPACK's signs."""
    *batch, height, width = input.shape
    count, places, scale = minimum(height, width), call("arange", height).unsqueeze(-1), scale_of(input)
    upper, mirrors = (input.to(FLOAT64) / scale).contiguous(), call("zeros", [*batch, height, count], dtype=FLOAT64)

    def reflect(matrices: Tensor, mirror: Tensor) -> None:
        matrices.sub_(mirror * (_transposed(mirror) @ matrices))

    def eliminate(step: Size) -> tuple[()]:
        column = upper.narrow(-1, step, 1)
        head, tail = column.narrow(-2, step, 1), column.masked_fill(places <= step, 0)
        rest = tail.square().sum(-2, True)
        length = (head.square() + rest).sqrt()
        pivot = head + length.where(head >= 0, -length)
        # A column that is zero below the diagonal already is left as it is.
        mirror = (pivot.where(places.eq(step), tail) * (2 / (pivot.square() + rest)).sqrt()).masked_fill(rest.eq(0), 0)
        mirrors.narrow(-1, step, 1).copy_(mirror)
        reflect(upper, mirror)
        return ()

    def accumulate(step: Size) -> tuple[()]:
        reflect(basis, mirrors.narrow(-1, count - 1 - step, 1))
        return ()

    stage().repeat(count, eliminate)
    basis = call("eye", height, columns, dtype=FLOAT64).expand([*batch, height, columns]).contiguous().clone()
    stage().repeat(count, accumulate)
    return basis, upper.triu() * scale


@operator()
def linalg_qr(A: Tensor, mode: str = "reduced") -> Record:
    require(A.rank >= 2, "linalg.qr: The input tensor A must have at least 2 dimensions.")
    require(A.dtype in (FLOAT32, FLOAT64), f"linalg.qr: Expected a float or double tensor. Got {A.dtype}")
    require(mode in ("reduced", "complete", "r"), f"qr received unrecognized mode '{mode}'")
    height, width = A.shape[-2:]
    inner = height if mode == "complete" else minimum(height, width)

    def both() -> Tensor:
        q, r = _householder(A, inner)
        return call("cat", [q, _transposed(r.narrow(-2, 0, inner))], -2)

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        require(mode != "r", "The derivative of linalg.qr depends on Q, which is not computed when mode='r'.")
        require(inner <= width, "The QR decomposition is not differentiable when mode='complete' and nrows > ncols.")
        (q, r), (of_q, of_r) = (
            call_for_tuple("tensor.split", each, [height, width], -2) for each in (result, gradient)
        )
        # The columns beyond the square part are Q times those of R, and so hand their gradient to Q.
        beyond = of_r.narrow(-2, inner, width - inner)
        of_q = of_q + A.to(FLOAT64).narrow(-1, inner, width - inner) @ beyond
        square, of_square = _transposed(r.narrow(-2, 0, inner)), of_r.narrow(-2, 0, inner)
        lower = (square @ of_square - _transposed(of_q) @ q).tril()
        pulled = of_q + q @ (lower + _transposed(lower.tril(-1)))
        first = _transposed(call("linalg_solve_triangular", square, _transposed(pulled), upper=True))
        return [call("cat", [first, q @ _transposed(beyond)], -1)]

    q, r = call_for_tuple("tensor.split", with_gradient(both, [A], rule), [height, width], -2)
    return _QR(A.new_empty([0]) if mode == "r" else _by_columns(q, A), _by_columns(_transposed(r).triu(), A))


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
        basis, upper = _householder(_transposed(_sorted_rows(rows, order)), width)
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
            rest = _householder(u, height)[0].narrow(-1, width, height - width)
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
