"""`backward` and the attribute `grad` inside a program."""

import copy
import io

import pytest
import torch
from derivatives import leaf, same_derivatives
from oracle import assert_close, run_script
from torch import nn

import tensorscript as ts


def grads_in(*values):
    return [value.grad for value in values if torch.is_tensor(value) and value.is_leaf]


def same_grads(program, *calls, repeats=1):
    """The results, and the values and gradients of the results, the arguments and the parameters."""
    eager, compiled = copy.deepcopy(program), ts.script(program)
    for arguments in calls:
        seen = []
        for each in (compiled, eager):
            given = copy.deepcopy(arguments)
            results = [each(*given) for _ in range(repeats)]
            state = [*given, *getattr(each, "parameters", list)()]
            seen.append((results, state, grads_in(*results, *state)))
        assert_close(*seen)


def forces(x):
    x = x.detach().requires_grad_()
    (x[1:] - x[:-1]).norm(dim=1).sin().sum().backward()
    return -x.grad


def attack(x, weight, steps: int):
    x = x.clone()
    for _ in range(steps):
        x.requires_grad = True
        (x * weight).cos().sum().backward()
        x = (x + 0.1 * x.grad).detach()
    return x


def descend(x, steps: int):
    step = torch.zeros_like(x, requires_grad=True)
    for i in range(steps):
        (x + step).cos().prod().backward()
        step.data -= 0.1 * step.grad
        if i % 3 == 0:
            step.grad.zero_()
    return step


def test_a_leaf_that_the_program_makes():
    same_grads(forces, (torch.randn(4, 3),))


def test_a_new_leaf_in_each_iteration_and_a_weight_that_accumulates():
    same_grads(attack, (torch.randn(3).double(), leaf(3), 40), repeats=2)


def test_one_leaf_for_all_iterations_is_returned_with_its_grad():
    same_grads(descend, (torch.randn(3), 40))


class Learner(nn.Module):
    def __init__(self, clears_first):
        super().__init__()
        self.layer, self.unused, self.clears_first = nn.Linear(3, 2), nn.Parameter(torch.ones(1)), clears_first

    def forward(self, x):
        if self.clears_first:
            self.zero_grad()
        loss = self.layer(x).square().mean()
        loss.backward()
        with torch.no_grad():
            for parameter in self.layer.parameters():
                parameter -= 0.1 * parameter.grad
        if not self.clears_first:
            self.layer.weight.grad = None
            self.layer.bias.grad.mul_(0.5)
        return loss.detach()


@pytest.mark.parametrize("clears_first", [True, False])
def test_a_training_step(clears_first):
    same_grads(Learner(clears_first), (torch.randn(4, 3),), repeats=3)


def with_options(x, y):
    hidden = x.sin() * y
    hidden.retain_grad()
    torch.autograd.backward([hidden.exp(), hidden.sum()], [y.detach(), None], retain_graph=True)
    retained = hidden.grad.clone()
    hidden.square().sum().backward(inputs=[y])
    return retained


def test_seeds_inputs_and_a_retained_grad():
    same_grads(with_options, (leaf(3), leaf(3)))


def penalty(x, weight):
    x = x.detach().requires_grad_()
    (x * weight).sin().sum().backward(create_graph=True, inputs=x)
    return x.grad.square()


@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_grad_with_a_graph():
    same_derivatives(penalty, (torch.randn(3).double(), leaf(3)), orders=(1,))


def binarized(weight, x):
    weight.data = weight.data.sign()
    return (weight * x).sin()


def test_assigning_data_keeps_a_tensor_in_the_graph():
    same_derivatives(binarized, (leaf(3), leaf(3)), orders=(1,))


def projected(x, steps: int):
    step = torch.zeros_like(x, requires_grad=True)
    for _ in range(steps):
        (x + step).sin().sum().backward()
        step.data = (step + 0.1 * step.grad).clamp(-0.15, 0.15)
        step.grad.zero_()
    return step.detach()


def test_a_leaf_stays_one_when_its_data_is_assigned():
    same_grads(projected, (torch.randn(3), 2))


def winding(x, weight):
    x = x.detach()
    if x.sum() > 0:
        x.requires_grad_()
    hidden = x * weight.exp()
    while hidden.abs().sum() < 20:
        hidden = hidden * 2 + x
    hidden.sum().backward()
    if x.sum() > 1:
        weight.grad = None
    return x.grad


def test_grads_that_depend_on_the_path():
    same_grads(winding, *[(torch.full((2,), value).double(), leaf(2)) for value in (1.0, 0.2, -1.0)])


class Recursive(nn.Linear):
    def grow(self, x):
        return x if x.abs().sum() > 9 else self.grow(x * 2 + self.bias.abs())

    def forward(self, x):
        self.grow(x).sum().backward()


def test_a_weight_that_only_a_recursive_function_reads():
    same_grads(Recursive(2, 2), (torch.ones(2),))


def product(a, b):
    (a * b.sin()).sum().backward()


def test_a_tensor_that_is_given_twice_has_one_grad_which_is_changed_in_place():
    compiled, x = ts.script(product), leaf(2)
    compiled(leaf(2), leaf(2))
    x.grad = grad = torch.ones_like(x)
    compiled(x, x)
    assert x.grad is grad and grad._version
    assert_close(grad, 1 + x.sin() + x * x.cos())


def test_a_gradient_by_a_tensor_that_is_given_twice_takes_both_ways():
    compiled, x = ts.script(lambda a, b: torch.autograd.grad((a * b).sum(), a)[0]), leaf(2)
    compiled(leaf(2), leaf(2))
    assert_close(compiled(x, x), 2 * x)


def test_a_gradient_by_an_input_does_not_miss_the_way_through_another():
    compiled = ts.script(lambda x, y: torch.autograd.grad((x * y).sum(), x)[0])
    for x in (leaf(2), leaf(2) * 2):
        assert_close(compiled(x, y := leaf(2) * 2), y)
        with pytest.raises(ts.CompileError, match="by x, and cannot follow it through y"):
            compiled(x, x.sin() + 1)


def total(x):
    x.square().sum().backward()


def hooked():
    (x := leaf(2)).register_hook(torch.neg)
    return x


def carried(x, steps: int):
    x = x.detach().requires_grad_()
    while x.sum() < steps:
        x.sum().backward()
        x = (x + x.grad).detach().requires_grad_()
    return x.detach()


def collected(x):
    leaves = []
    while x.sum() < 9:
        leaves.append(x.detach().requires_grad_())
        leaves[-1].sum().backward()
        x = x + 1
    return leaves


REFUSED = {
    "data.copy_": lambda: ts.script(projected)(torch.ones(2), 300),
    "history of x": lambda: ts.script(total)(leaf(2) * 2),
    "hooks of x": lambda: ts.script(total)(hooked()),
    "length varies": lambda: ts.script(lambda xs: xs[0].sum().backward())([leaf(1) for _ in range(70)]),
    "variable of a loop": lambda: ts.script(carried)(torch.ones(2), 9),
    "lost track of a leaf": lambda: ts.script(collected)(torch.ones(2)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_no_gradient_is_dropped(message):
    with pytest.raises(ts.CompileError, match=message):
        REFUSED[message]()


class Field(nn.Module):
    def forward(self, x):
        x.requires_grad_(True)
        x.square().sum().backward()
        force = x.grad
        assert force is not None
        return -force


def test_from_a_torchscript_archive_also_without_torch(tmp_path):
    torch.jit.script(Field()).save(path := tmp_path / "field.pt")
    x = torch.ones(2)
    loaded = ts.load(io.BytesIO(ts.load(path).save_to_buffer()))
    assert [loaded(x).tolist(), loaded(x).tolist(), x.grad.tolist()] == [[-2, -2], [-4, -4], [4, 4]]
    source = "import numpy as np, tensorscript as ts; print(ts.load(sys.argv[1])(np.ones(2)).tolist())"
    assert run_script(tmp_path, source, path, hide_torch=True).strip() == "[-2.0, -2.0]"
