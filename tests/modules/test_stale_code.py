"""Code that Python replaces after it was compiled is seen by the next call."""

import functools
import math
import sys

import pytest
import torch
import torch.nn.functional as F
from oracle import assert_close, frozen
from torch import nn

import tensorscript as ts
from tensorscript.frontend.assumptions import Assumptions
from tensorscript.frontend.patches import TorchPatches

X = torch.tensor([[-1.0, 2.0]])
HERE = sys.modules[__name__]


def helper(x, shift=1.0, *, gain=2.0):
    return x * gain + shift


@torch.no_grad()
def decorated(x, shift=1.0):
    return x + shift


def other_helper(x, shift=1.0, *, gain=2.0):
    return x * gain - shift


class Base(nn.Module):
    @classmethod
    def factor(cls):
        return 1.5

    @staticmethod
    def offset():
        return 0.5

    @property
    def width(self):
        return 2.0


class Model(Base):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.ReLU())

    def forward(self, x):
        y = self.layers(x) * self.factor() + self.offset() + Base.offset() + self.width
        return decorated(helper(y)) + torch.tanh(x) + x.sin() + x.split(1, 1)[0] * math.sqrt(abs(-4))


def plus_one(original):
    """A patch that has the name of what it replaces."""

    @functools.wraps(original)
    def patch(*args, **kwargs):
        return original(*args, **kwargs) + 1

    return patch


PATCHES = {
    "class method": lambda: (Base, "factor", classmethod(lambda cls: 4.0)),
    "override": lambda: (Model, "factor", classmethod(lambda cls: 5.0)),
    "static method": lambda: (Base, "offset", staticmethod(lambda: 3.0)),
    "property": lambda: (Base, "width", property(lambda self: 7.0)),
    "code": lambda: (helper, "__code__", other_helper.__code__),
    "defaults": lambda: (helper, "__defaults__", (8.0,)),
    "keyword defaults": lambda: (helper, "__kwdefaults__", {"gain": 9.0}),
    "under a decorator": lambda: (decorated.__wrapped__, "__defaults__", (8.0,)),
    "global": lambda: (HERE, "helper", other_helper),
    "hidden builtin": lambda: (HERE, "abs", lambda value: 9),
    "math": lambda: (math, "sqrt", math.log),
    "layer": lambda: (nn.Linear, "forward", plus_one(nn.Linear.forward)),
    "container": lambda: (nn.Sequential, "forward", lambda self, x: x),
    "new __call__": lambda: (nn.ReLU, "__call__", lambda self, x: -x),
    "every __call__": lambda: (nn.Module, "__call__", plus_one(nn.Module.__call__)),
    "functional": lambda: (F, "relu", plus_one(F.relu)),
    "torch": lambda: (torch, "tanh", plus_one(torch.tanh)),
    "behind functional": lambda: (torch, "relu", torch.sigmoid),
    "tensor method": lambda: (torch.Tensor, "sin", plus_one(torch.Tensor.sin)),
    "tensor method in Python": lambda: (torch.Tensor, "split", lambda self, *_: (self * 3,)),
}


@pytest.fixture(scope="module")
def compiled():
    model = Model().eval()
    nn.init.constant_(model.layers[0].bias, 3.0)
    return model, [ts.script(model), frozen(model), ts.trace(model, X)]


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_is_seen_and_so_is_its_end(compiled, name):
    model, forms = compiled
    with torch.no_grad():
        before = model(X)
        assert_close([form(X) for form in forms], [before] * 3)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*PATCHES[name](), raising=False)
            assert not torch.allclose(model(X), before)
            assert_close([form(X) for form in forms], [model(X)] * 3)
        assert_close([form(X) for form in forms], [before] * 3)


def test_a_new_method_of_tensors(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "twice", lambda self: self * 2, raising=False)
    compiled = ts.script(lambda x: x.twice())
    assert_close(compiled(X), X * 2)
    monkeypatch.setattr(torch.Tensor, "twice", lambda self: self * 3)
    assert_close(compiled(X), X * 3)


@pytest.mark.parametrize("name", ["__add__", "__rsub__"])
def test_a_replaced_operator_of_tensors_is_refused(monkeypatch, name):
    compiled = ts.script(lambda x: 1 - (x + 1))
    compiled(X)
    monkeypatch.setattr(torch.Tensor, name, lambda self, other: self)
    with pytest.raises(ts.CompileError, match=rf"Tensor.{name} has been replaced(.|\n)*test_stale_code.py"):
        compiled(X)


def test_a_wrapper_of_a_compiled_function_is_not_taken_for_that():
    wrapped = plus_one(ts.script(helper))
    assert_close(ts.script(lambda x: wrapped(x))(X), helper(X) + 1)


def test_nothing_of_torchs_own_is_taken_for_a_patch():
    patches = TorchPatches(Assumptions())
    functions = [each for each in vars(F).values() if isinstance(each, type(helper))]
    assert not patches.members and not [each for each in functions if patches.is_reached_by(each)]
