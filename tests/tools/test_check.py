"""`check`. The differences are planted with `is_scripting`."""

import io

import pytest
import torch
from torch import nn

import tensorscript as ts


class Odd(nn.Module):
    def __init__(self, how=None):
        super().__init__()
        self.how, self.linear = how, nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        if ts.is_scripting() or ts.is_tracing():
            if self.how == "result" or (self.how == "second call" and self.calls == 2):
                return self.linear(x) + 0.01
            if self.how == "raise":
                raise ValueError("planted")
            if self.how == "state":
                self.calls += 1
            if self.how == "dtype":
                return self.linear(x).double()
        return self.linear(x)


def model_with(how):
    odd = Odd(how)
    return nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(True), odd, odd), Odd()).eval()


def test_a_model_that_agrees_is_left_as_it_was():
    model = model_with(None)
    found = ts.check(model, torch.randn(2, 4))
    assert found and str(found) == "eager and compiled agree" and model[2].calls == 0


@pytest.mark.parametrize(
    "how, text",
    [
        ("result", "the result differs in 8 of 8 elements"),
        ("second call", "the result differs"),
        ("raise", "compiled code raises ValueError"),
        ("state", "the state calls differs"),
        ("dtype", "the result is torch.float64[2, 4], and eager's is torch.float32[2, 4]"),
    ],
)
def test_the_innermost_submodule_that_differs_is_named(how, text):
    found = ts.check(model_with(how), torch.randn(2, 4))
    assert not found and found.submodule == "1.1" and f"in 1.1 (Odd): {text}" in str(found)


@pytest.mark.parametrize("compile", [lambda m, x: ts.freeze(ts.script(m)), ts.trace])
def test_a_compiled_module_is_compared_with_its_python_code(compile):
    x = torch.randn(2, 4)
    assert ts.check(compile(model_with("result"), x), x).submodule == "1.1"


def test_a_function_its_arguments_and_the_tolerance():
    def function(x, items, slip):
        items.append(x + slip * ts.is_scripting())

    assert ts.check(function, torch.ones(2), [], slip=0.01, tolerance=0.1)
    assert "in function: the argument 1[0] differs" in str(ts.check(ts.script(function), torch.ones(2), [], slip=0.01))


def test_weights_that_share_memory_share_it_in_the_copies():
    class Slip(nn.Module):
        def __init__(self):
            super().__init__()
            self.whole = nn.Parameter(torch.zeros(4), requires_grad=False)
            self.half_of_it = nn.Parameter(self.whole[:2], requires_grad=False)

        def forward(self):
            self.whole.add_(1)
            return self.half_of_it * ts.is_scripting()

    assert not ts.check(Slip())


def test_a_loaded_module_has_no_eager_side():
    stream = io.BytesIO()
    ts.save(ts.script(nn.ReLU()), stream)
    with pytest.raises(TypeError, match="Python code"):
        ts.check(ts.load(io.BytesIO(stream.getvalue())), torch.ones(2))


class Slope(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how, self.weight = how, nn.Parameter(torch.rand(4))

    def forward(self, x):
        weight = self.weight.detach() if self.how == "dropped" and ts.is_scripting() else self.weight
        if self.how == "doubled" and ts.is_scripting():
            x = 2 * x - x.detach()
        return x * weight


@pytest.mark.parametrize(
    "how, text",
    [("doubled", "the gradient by the argument 0 differs"), ("dropped", "the gradient by weight is None")],
)
def test_the_submodule_whose_gradient_differs_is_named(how, text):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Sequential(Slope(None), Slope(how))), torch.randn(2, 4)
    assert f"in 1.1 (Slope): {text}" in str(ts.check(model, x))
    with torch.no_grad():
        assert ts.check(model, x)


def test_gradients_and_state_are_left_as_they_were():
    # The bias has a gradient of 0, of which only rounding is left.
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(8, 4, requires_grad=True)
    model[0].weight.grad, stream = torch.ones(4, 4), torch.get_rng_state()
    assert ts.check(model, x)
    assert x.grad is None and model[0].bias.grad is None and model[0].weight.grad.eq(1).all()
    assert model[1].num_batches_tracked == 0 and torch.equal(stream, torch.get_rng_state())


def test_an_argument_with_a_history_inside_a_container():
    def function(data):
        x = data["x"].mul_(2)
        return x.detach() + 0 * x if ts.is_scripting() else x

    leaf = torch.ones(2, requires_grad=True)
    assert "the gradient by the argument 0['x'] differs" in str(ts.check(function, {"x": leaf * 2}))
    assert leaf.grad is None


def test_a_gradient_inside_the_program_is_compared():
    def function(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((x * x).sum() * (1 + ts.is_scripting()), x)

    assert "the result[0] differs" in str(ts.check(function, torch.ones(2)))
