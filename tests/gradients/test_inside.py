"""Programs that take gradients themselves."""

import pytest
import torch
from derivatives import leaf, same_derivatives
from oracle import assert_close
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorscript as ts


def forces(positions, stiffness):
    positions = positions.detach().requires_grad_()
    energy = (stiffness * (positions[1:] - positions[:-1]).norm(dim=1).sin()).sum()
    return energy, -torch.autograd.grad(energy, positions, create_graph=True)[0]


def test_training_on_forces():
    same_derivatives(forces, (leaf(5, 3), leaf(4)), (leaf(7, 3), leaf(6)))


def by_columns(points):
    x, t = points[:, 0], points[:, 1]
    u = (x * t).sin() + points.sum(1)
    slope, rate = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
    return rate - torch.autograd.grad(slope, x, torch.ones_like(x), create_graph=True)[0]


def test_a_view_has_a_gradient_apart_from_its_base():
    same_derivatives(by_columns, (leaf(4, 2),), orders=(1,))


def descend(x, steps: int):
    for _ in range(steps):
        x = x.detach().requires_grad_()
        x = x - 0.1 * torch.autograd.grad(x.cos().prod(), x)[0]
    return x.detach()


def test_a_gradient_in_each_iteration():
    compiled, x = ts.script(descend), torch.randn(3)
    with torch.enable_grad():
        assert_close([compiled(x, steps) for steps in (2, 50)], [descend(x, steps) for steps in (2, 50)])


def test_an_unused_input_is_none_or_an_error():
    def both(x, y, allow_unused):
        return torch.autograd.grad((x * x).sum(), [x, y], allow_unused=allow_unused)

    compiled, x, y = ts.script(both), leaf(2), leaf(2)
    with torch.enable_grad():
        assert_close(compiled(x, y, True), both(x, y, True))
        with pytest.raises(RuntimeError, match="not have been used"):
            compiled(x, y, False)


class Exponential(torch.autograd.Function):
    """Its rule is twice the true one, and uses its own result."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(result := x.exp())
        ctx.factor = factor
        return result

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * ctx.factor, None


def test_a_function_is_differentiated_by_its_own_rule():
    same_derivatives(lambda x: Exponential.apply(x[1:], 2.0) * x[:-1], (leaf(4),))


def test_a_checkpoint_changes_no_gradient():
    same_derivatives(
        lambda x, w: checkpoint(lambda y: (y @ w).tanh() @ w, x, use_reentrant=False), (leaf(2, 3), leaf(3, 3))
    )


def transforms(xs, weight):
    def layer(x, w):
        return (x @ w).sin()

    per_sample = torch.func.vmap(torch.func.grad(lambda x, w: layer(x, w).sum(), 1), (0, None))(xs, weight)
    result, pull_back = torch.func.vjp(layer, xs, weight)
    return per_sample, pull_back(result), torch.func.jacrev(layer, (0, 1))(xs[0], weight)


def test_functional_transforms():
    arguments = torch.randn(4, 3), torch.randn(3, 2)
    assert_close(ts.script(transforms)(*arguments), transforms(*arguments))


def nested(xs, ys):
    return torch.vmap(torch.vmap(lambda x, y: (x * y).sum(), (None, 1)), (0, None), 1)(xs, ys)


def test_nested_maps_and_an_empty_batch():
    compiled, ys = ts.script(nested), torch.randn(3, 2)
    for xs in (torch.randn(4, 3), torch.randn(0, 3)):
        assert_close(compiled(xs, ys), (xs @ ys).t())


def test_a_map_draws_random_numbers_only_if_asked_to():
    def noisy(xs, randomness):
        return torch.vmap(lambda x: x + torch.rand(()), randomness=randomness)(xs)

    compiled, xs = ts.script(noisy), torch.zeros(3)
    assert len(compiled(xs, "different").unique()) == 3
    for randomness in ("error", "same"):
        with pytest.raises(RuntimeError, match="randomness"):
            compiled(xs, randomness)


class PerSample(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2, bias=False))
        self.net[2].weight = self.net[0].weight

    def forward(self, xs):
        def loss(weights, x):
            return torch.func.functional_call(self.net, weights, (x,)).square().sum()

        weights = {name: each.detach() for name, each in self.net.named_parameters()}
        return torch.vmap(torch.func.grad(loss), (None, 0))(weights, xs)


def test_gradients_for_each_sample():
    model, xs = PerSample(), torch.randn(5, 2)
    before = list(model.parameters())
    assert_close(ts.script(model)(xs), model(xs))
    assert all(now is then for now, then in zip(model.parameters(), before, strict=True))


def curvature(x):
    return torch.func.hessian(lambda v: v.sin().prod())(x), torch.func.jacfwd(lambda v: v.cos() * v.sum())(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_hessian_and_jacfwd():
    x = torch.randn(3)
    assert_close(ts.script(curvature)(x), curvature(x))
