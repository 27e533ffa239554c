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
