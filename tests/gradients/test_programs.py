"""Gradients pass through whatever a program is made of."""

import pytest
import torch
import torch.nn.functional as F
from derivatives import leaf, same_derivatives
from torch import nn


def test_to_the_third_order():
    same_derivatives(lambda x, y: (x * y).sin() + x, (leaf(3, 4), leaf(4)), orders=(1, 2, 3))


def test_several_results_of_which_one_is_an_input_and_one_a_view():
    same_derivatives(lambda x, y: (x.exp(), (x @ y).tanh()[1:], y, x.t()), (leaf(3, 4), leaf(4, 2)))


def rewrite(x, y):
    z = x * 2
    z[1] = y * z[0].clone()
    z.add_(x)
    z[:, 1].mul_(3)
    return z.sin()[1:, ::2].t() * x[0, 0]


def test_views_and_writes():
    same_derivatives(rewrite, (leaf(3, 4), leaf(4)), (leaf(5, 3), leaf(3)))


def branch(x):
    return x * (x.sin() if x.sum() > 0 else x * x)


def test_both_sides_of_a_branch():
    same_derivatives(branch, (leaf(3).abs(),), (-leaf(3).abs(),))


def grow(x, weight):
    while x.abs().sum() < 30:
        x = x * 1.3 + (x @ weight).tanh() * 0.1
    return x


def test_a_loop_whose_length_depends_on_the_data():
    same_derivatives(grow, (leaf(3), leaf(3, 3)), (leaf(3) * 100, leaf(3, 3)), orders=(1,))


def some_of(xs, weight):
    return torch.stack([(xs[i] * weight).sin() for i in range(int(weight.abs().sum() > 0) + 1)])


def test_an_item_that_is_not_reached_gets_no_gradient():
    same_derivatives(some_of, ([leaf(3) for _ in range(4)], leaf(3)), orders=(1,))


def test_a_network_in_training_mode():
    layers = (
        nn.Conv2d(3, 4, 3, 2, 1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2, 1),
        nn.Flatten(),
        nn.Linear(16, 2),
    )
    same_derivatives(nn.Sequential(*layers).double(), (leaf(2, 3, 6, 6),), orders=(1,))


KINKS = {
    "activations": lambda x: (x.relu(), F.hardtanh(x), F.hardswish(x * 3), F.softshrink(x, 1.0), F.logsigmoid(x)),
    "saturated": lambda x: ((x * 1e3).sigmoid(), F.silu(x * 1e3), F.softplus(x * 1e3)),
    "clamps": lambda x: (x.clamp(0, 1), x.clamp(x.flip(1), x.flip(0)), x.clamp(min=x.flip(1))),
    "extremes": lambda x: (x.amax(1), x.max(1)[0], x.min(), F.max_pool1d(x, 2, 1)),
    "norms": lambda x: (x.norm(dim=1), x.norm(p=0.5, dim=1), x.norm(p=3, dim=1), x.std(1)),
    "products": lambda x: (x.prod(1), x.cumprod(1), x.cumsum(0), x.logcumsumexp(1)),
}


@pytest.mark.parametrize("name", KINKS)
def test_kinks_ties_and_zeros_are_as_in_eager(name):
    x = torch.tensor([[0, 0, 0], [1, 1, -1], [2, 0, 1]], dtype=torch.float64, requires_grad=True)
    same_derivatives(KINKS[name], (x,), orders=(1,))


def linear_algebra(a, b):
    definite = a @ a.t() + torch.eye(3, dtype=a.dtype)
    return torch.linalg.solve(a, b), a.det(), a.slogdet()[1], torch.linalg.cholesky(definite), torch.linalg.inv_ex(a)[0]


def test_routines_have_rules():
    same_derivatives(linear_algebra, (leaf(3, 3), leaf(3, 2)))
    spectral = lambda a: (torch.linalg.svdvals(a), torch.linalg.pinv(a), torch.linalg.eigvalsh(a[:3]))
    same_derivatives(spectral, (leaf(4, 3),), orders=(1,))


def between_loops(x, weight, count: int):
    kept = (x * weight).sin()
    y = kept
    for _ in range(count):
        y = (y * kept).cos()
    kept = kept * 1
    scale = y.exp()
    for _ in range(count):
        y = y * scale + kept
    kept[0] = y[1] * weight[0]
    if y.sum() > 0:
        y = y * kept
    return y * scale + kept


def test_straight_code_between_loops_and_branches():
    calls = [(leaf(3), leaf(3), count) for count in (2, 3, 0, 4)]
    same_derivatives(between_loops, *calls, orders=(1,))
