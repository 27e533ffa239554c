import pytest
import torch
from oracle import agrees

import tensorscript as ts


def factorisations(x):
    square = x @ x.mT
    return (
        *[torch.linalg.qr(x, mode) for mode in ("reduced", "complete", "r")],
        torch.linalg.qr(x.mT).R,
        torch.linalg.eigvalsh(square - 3, "U"),
        torch.svd(x).S,
        torch.matrix_exp(square.triu(1) - square.tril()),
    )


def test_factorisations():
    agrees(factorisations, (torch.randn(2, 5, 3),))


def test_singular_vectors_are_refused_where_they_are_used():
    def whitened(x):
        u, _, _ = torch.svd(x)
        return u @ x

    with pytest.raises(ts.CompileError, match="signs would differ"):
        ts.script(whitened)(torch.eye(2))


def inverse_or_nothing(x):
    try:
        return x.inverse()
    except torch.linalg.LinAlgError:
        return None


def factor_or_nothing(x):
    try:
        return torch.linalg.cholesky(x)
    except RuntimeError:
        return torch.linalg.solve(x, x)


@pytest.mark.parametrize("program", [inverse_or_nothing, factor_or_nothing])
def test_a_singular_matrix_raises_torchs_own_error(program):
    agrees(program, (torch.eye(2),), (torch.ones(2, 2),))
