import pytest
import torch
from oracle import agrees, assert_close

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


def whatever_the_signs(x):
    u, s, vh = torch.linalg.svd(x, full_matrices=False)
    values, vectors = torch.linalg.eigh(x @ x.mT + x[..., :1], "U")
    return u.square(), s, u @ vh, values, vectors.square()


def test_singular_vectors_eigenvectors_and_their_gradients():
    compiled = ts.script(whatever_the_signs)
    for shape in ((2, 5, 3), (3, 4)):
        x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        got, want = compiled(x), whatever_the_signs(x)
        seeds = [torch.randn_like(each) for each in want]
        assert_close((got, torch.autograd.grad(got, x, seeds)), (want, torch.autograd.grad(want, x, seeds)), 1e-8)


def test_singular_vectors_are_orthogonal_for_any_rank():
    def errors(x):
        u, s, v = torch.svd(x, some=False)
        return u.mT @ u - torch.eye(4), v.mT @ v - torch.eye(3), u[..., :3] * s.unsqueeze(-2) @ v.mT - x

    x = torch.stack([torch.zeros(4, 3), torch.ones(4, 3), torch.eye(4, 3), torch.randn(4, 3)])
    assert all(error.abs().max() < 1e-5 for error in ts.script(errors)(x))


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
