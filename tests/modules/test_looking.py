"""Taking a module over: looking at its attributes runs none of their code, and it may say what to compile."""

import collections
import copy
import io
import types

import pytest
import torch
from oracle import agrees, assert_close
from torch import nn

import tensorscript as ts

X = torch.arange(2.0)
CALLED = []
SPECIAL = "len iter reversed contains getitem eq ne hash bool getattr repr str format index".split()


def touchy(base, **members):
    """A subclass that notes each call of a special method, and of what a container is otherwise asked."""

    def noting(name):
        def method(self, *arguments):
            CALLED.append(f"{type(self).__name__}.{name}")
            raise NotImplementedError(CALLED[-1])

        return method

    names = [*(f"__{name}__" for name in SPECIAL), "copy", "items", "keys", "values"]
    return type(f"Touchy{base.__name__}", (base,), {**{name: noting(name) for name in names}, **members})


class Holder(nn.Module):
    __constants__ = ["constant"]

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.plain, self.slotted = touchy(object)(), touchy(object, __slots__=("gain", "unset"))()
        self.pair = touchy(tuple)((1, X))
        self.steps, self.table = touchy(list)([X]), touchy(dict)(a=X)
        self.queue, self.ordered = touchy(collections.deque)([1]), touchy(collections.OrderedDict)(a=1)
        self.reaching = touchy(list)([self.linear]), touchy(tuple)([self.linear])
        self.nested, self.constant = [{"a": self.plain}, self.pair], (self.plain, 1)
        self.plain.gain, self.slotted.gain, self.steps.gain = 2.0, 3.0, 4.0

    def forward(self, x, default=touchy(tuple)((1,))):
        is_there = self.pair is not None and self.nested[1] is not None
        return self.linear(x) * self.plain.gain * self.slotted.gain * self.steps.gain * is_there


def reloaded(module):
    ts.save(module, stream := io.BytesIO())
    return ts.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize("compile", [ts.script, lambda model: ts.trace(model, X)], ids=["script", "trace"])
def test_no_special_method_of_an_attribute_runs(compile):
    CALLED.clear()
    model = Holder().eval()
    compiled = compile(model)
    for form in (compiled, copy.deepcopy(compiled), reloaded(compiled)):
        assert_close(form(X), model(X))
    model.plain.gain, model.slotted.gain = 5.0, 6.0
    assert_close(compiled(X), model(X))
    assert compiled.class_type == compiled.class_type and not CALLED


def test_nor_when_a_module_is_frozen_or_cloned():
    CALLED.clear()
    model = nn.Linear(2, 2).eval()
    model.settings = types.SimpleNamespace(**vars(Holder()))
    model.settings.function = torch.jit.CompilationUnit("def f(x): return x\n").f
    compiled = ts.script(model)
    assert_close([ts.freeze(compiled)(X), compiled.clone()(X)], [model(X)] * 2)
    assert not CALLED


class Exact(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        return x * self.gain

    def __prepare_scriptable__(self):
        return nn.Sequential(self, nn.Hardtanh(0, 0.5))


class InPlace(nn.ReLU):
    prepared = 0

    def __prepare_scriptable__(self):
        self.prepared += 1
        return self


def test_a_module_says_what_to_script_in_its_place():
    exact, in_place = Exact(), InPlace()
    model = nn.Sequential(exact, in_place, exact, in_place)
    compiled = ts.script(model)
    assert compiled(X).tolist() == [0, 0.5] and compiled[0] is compiled[2] and compiled[0][0].gain is exact.gain
    assert model[0] is exact and in_place.prepared == 1
    assert ts.trace(model, X)(X).tolist() == [0, 9]


class ByName(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer0, self.gain, self.plain = nn.Linear(2, 2), nn.Parameter(torch.randn(2)), 1
        self.register_buffer("shift", torch.randn(2))

    def forward(self, x, name):
        x = self.__getattr__(f"layer{0}")(x) * self.__getattr__("gain") + nn.Module.__getattr__(self, "shift")
        return x + self.__getattr__(name)


class Aliasing(ByName):
    def __getattr__(self, name):
        return super().__getattr__("gain" if name == "scale" else name)


@pytest.mark.parametrize("cls", [ByName, Aliasing])
def test_a_module_calls_its_own_getattr(cls):
    agrees(cls(), (X, "shift"), (X, "scale"), (X, "plain"))


def imports_inside(x, turns):
    import torch
    import torch.nn.functional as F
    from torch import nn, tanh

    def inner(y):
        from math import sqrt

        return F.relu(y) * sqrt(2)

    try:
        import no_such_module
    except ImportError:
        no_such_module = None
    for _ in range(turns):
        import torch.linalg

        with torch.no_grad():
            x = inner(x) + sum(torch.sin(x * i) for i in range(2))
    if turns > 1:
        from torch import cos
    return tanh(x), nn.functional.gelu(x), no_such_module, (lambda: torch.ones(1))(), cos(x)


def test_imports_inside_a_function():
    agrees(imports_inside, (X, 2), (X, 3), (X, 0))
