"""What real modules do."""

import collections
import copy
import types
import warnings

import pytest
import torch
from oracle import agrees, assert_close
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import tensorscript as ts

X = torch.linspace(-1, 1, 6).reshape(2, 3)


class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
        self.gains = nn.ParameterList([torch.randn(3) for _ in range(3)])
        self.table = nn.ParameterDict({"a": torch.randn(3), "b": torch.randn(3)})
        self.register_buffer("shift", torch.randn(3))

    def forward(self, x):
        for step, gain in zip(reversed(self.steps), self.gains[::-1]):
            x = step(x) * gain
        x = self.steps[1:](x) + self.gains[int(x[0].argmax())] + self.gains[-1] * len(self.gains)
        for name, value in self.table.items():
            x = x + value * self.table[name] * ("a" in self.table)
        kinds = [isinstance(t, nn.Parameter) for t in (self.shift, self.gains[0], self.gains[0] + 1)]
        return x, kinds, [name for name, _ in self.named_parameters()], [name for name, _ in self.named_modules()]


def test_containers():
    agrees(Containers(), (X,), (-X,))


class Scale(nn.Module):
    def forward(self, x, by=1):
        if by < 0:
            raise ValueError("negative")
        return x * by


@pytest.mark.parametrize("freeze", [False, True])
def test_hooks_come_and_go_after_scripting(freeze):
    compiled = ts.script(nn.Sequential(Scale()).eval())
    compiled = ts.freeze(compiled) if freeze else compiled
    assert_close(compiled(X), X)
    seen = {}

    def record(module, args, kwargs, result):
        seen["by"] = kwargs["by"]
        return result + 1

    before = compiled[0].register_forward_pre_hook(lambda m, args, kwargs: (args, {"by": 3}), with_kwargs=True)
    after = compiled[0].register_forward_hook(record, with_kwargs=True)
    assert_close(compiled(X), X * 3 + 1)
    assert seen == {"by": 3}
    before.remove()
    after.remove()
    assert_close(compiled(X), X)


def test_a_hook_that_is_always_called_runs_after_an_error():
    compiled, seen = ts.script(Scale()), []
    compiled.register_forward_hook(lambda module, args, result: seen.append(result is None), always_call=True)
    with pytest.raises(ValueError, match="negative"):
        compiled(X, -1)
    compiled(X, 1)
    assert seen == [True, False]


def test_global_hooks_are_refused():
    compiled = ts.script(Scale())
    compiled(X)
    with (
        nn.modules.module.register_module_forward_hook(lambda *_: None),
        pytest.raises(ts.CompileError, match="global"),
    ):
        compiled(X)
    assert_close(compiled(X), X)


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight + weight.t()


WRAPPERS = {
    "weight_norm hook": nn.utils.weight_norm,
    "spectral_norm hook": nn.utils.spectral_norm,
    "weight_norm": parametrizations.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "own": lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_reparametrized_weights(wrap):
    def make():
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return wrap(nn.Linear(3, 3))

    eager, compiled = make(), ts.script(make())
    for mode in (True, True, False):
        assert_close(compiled.train(mode)(X), eager.train(mode)(X))
    assert_close(dict(compiled.state_dict()), dict(eager.state_dict()))
    assert_close(ts.freeze(compiled)(X), eager(X))


def test_a_parametrization_is_added_after_scripting():
    compiled = ts.script(nn.Linear(3, 3, bias=False))
    weight = compiled.weight.detach()
    compiled(X)
    parametrize.register_parametrization(compiled, "weight", Symmetric())
    assert_close(compiled(X), X @ (weight + weight.t()))


def test_a_lazy_module_needs_its_first_call():
    model = nn.Sequential(nn.LazyLinear(2))
    with pytest.raises(ts.CompileError, match="call the lazy module once"):
        ts.script(model)
    model(X)
    agrees(model, (X,))


@ts.script_if_tracing
def halved(x):
    return x if ts.is_tracing() else x / 2


class Marked(ts.ScriptModule):
    count: ts.Final[int]

    def __init__(self):
        super().__init__()
        self.count, self.names = 2, ts.Attribute(["a"], list[str])
        self.steps = nn.Sequential(nn.Tanh(), nn.ReLU())

    @ts.script_method
    def forward(self, x):
        futures = [ts.fork(halved, x), torch.jit.fork(self.steps, x)]
        x = ts.wait(futures[0]) + torch.jit.wait(futures[1]) * self.count
        x = checkpoint(self.steps, x, use_reentrant=False)
        return checkpoint_sequential(self.steps, 2, x, use_reentrant=False) + len(self.names)

    @ts.export
    def debug(self, x):
        return self.plot(x)

    @ts.unused
    def plot(self, x):
        import this

        return this

    @ts.script_method
    def recount(self):
        self.count = 3


def test_markers():
    model, steps = Marked(), nn.Sequential(nn.Tanh(), nn.ReLU())
    assert_close(model(X), steps(steps(X / 2 + steps(X) * 2)) + 1)
    with pytest.raises(RuntimeError, match="unused"):
        model.debug(X)
    with pytest.raises(ts.CompileError, match="constant"):
        model.recount()


def test_changes_to_a_class_are_seen():
    class Base(nn.Module):
        gain = 2

        def shift(self, x):
            return x + 1

    class Model(Base):
        def forward(self, x):
            return self.shift(x) * self.gain

    compiled = ts.script(Model())
    assert_close(compiled(X), (X + 1) * 2)
    Base.gain = 3
    assert_close(compiled(X), (X + 1) * 3)
    Model.gain, Model.shift = 4, lambda self, x: x - 1
    assert_close(compiled(X), (X - 1) * 4)


class Wrapped(Scale):
    def __call__(self, x):
        return super().__call__(x + 1, by=2)


def test_call_is_overridden():
    model = nn.Sequential(Wrapped(), Wrapped())
    model[1].register_forward_hook(lambda module, args, result: -result)
    agrees(model, (X,))


class Indirect(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(1.0)
        self.listed, self.closure, self.bound = [self.drop], lambda x: self.drop(x), self.drop.forward

    def forward(self, x):
        return self.listed[0](x), self.closure(x), self.bound(x)


def test_references_to_submodules_lead_to_the_compiled_ones():
    assert_close(ts.script(Indirect()).eval()(X), (X, X, X))


@pytest.mark.parametrize("freeze", [False, True])
def test_the_surface_of_a_module(freeze):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh()).eval()
    compiled = ts.script(copy.deepcopy(model))
    compiled = ts.freeze(compiled) if freeze else compiled
    assert repr(compiled) == repr(model)
    compiled(X)
    other = nn.Sequential(nn.Linear(3, 3)).state_dict()
    for change in (lambda m: m.load_state_dict(other), lambda m: m.add_module("2", nn.ReLU()), lambda m: m.double()):
        change(model), change(compiled)
        x = X.to(model[0].weight.dtype)
        assert_close(compiled(x), model(x))
    for each in (model, compiled):
        each.apply(lambda m: isinstance(m, nn.Linear) and nn.init.ones_(m.weight))
    assert_close(compiled(x), model(x))
    assert_close(compiled[:2](x), model[:2](x))
    assert_close(copy.copy(compiled)(x), model(x))
    assert all(isinstance(module, ts.ScriptModule) for module in compiled.modules())


class Overlapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 3))
        self.register_buffer("row", self.total[1])

    def forward(self, x):
        self.total.add_(x)
        return x + self.row.exp()


def test_freezing_keeps_the_views_of_what_changes():
    agrees(Overlapping().eval(), (X,), (X,), compile=lambda m: ts.freeze(ts.script(m)))


class Walker(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.more = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh()), nn.ModuleList([nn.ReLU()])

    def forward(self, x):
        if not hasattr(self, "peak"):
            self.register_buffer("peak", x.max())
            self.register_buffer("scratch", x.min(), persistent=False)
        names = []
        self.steps.eval().apply(lambda module: names.append(module._get_name()))
        x = self.steps[:2].forward(x) + self.get_parameter("steps.0.bias") + nn.Parameter(self.peak + self.scratch)
        return [step(x) for step in self.more + self.more], names, self.steps[1].training


def test_the_surface_of_a_module_in_compiled_code():
    agrees(Walker(), (X,), (X * 2,))


@pytest.mark.parametrize("finish", [lambda module: module, ts.freeze])
def test_a_container_is_rearranged_after_scripting(finish):
    compiled = finish(ts.script(nn.Sequential(nn.Tanh()).eval()))
    compiled(X)
    compiled.insert(1, nn.ReLU())
    assert isinstance(compiled[1], ts.ScriptModule)
    assert_close(compiled(X), X.tanh().relu())


def test_a_function_that_is_defined_again_is_seen(monkeypatch):
    def step(x):
        return x + 1

    monkeypatch.setitem(globals(), "activation", torch.tanh)
    compiled = ts.script(lambda x: activation(step(x)))  # noqa: F821
    assert_close(compiled(X), (X + 1).tanh())
    monkeypatch.setitem(globals(), "activation", torch.relu)
    assert_close(compiled(X), (X + 1).relu())
    step = torch.neg  # noqa: F811
    assert_close(compiled(X), (-X).relu())


class Proxy(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.scale = nn.Linear(3, 2), None

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.inner, name)

    def __setattr__(self, name, value):
        super().__setattr__(name, 2 * value if name == "gain" else value)

    def forward(self, x):
        self.gain = self.out_features
        self.scale = nn.Parameter(x.max() if self.scale is None else self.scale * 2)
        return self.inner(x) * self.gain * self.scale


def test_a_module_with_its_own_accessors_makes_a_parameter():
    model = Proxy()
    eager, compiled = copy.copy(model), ts.script(model)
    vars(eager)["_parameters"] = {}
    for _ in range(2):
        assert_close(compiled(X), eager(X))
    assert isinstance(compiled.scale, nn.Parameter) and list(compiled.state_dict()) == list(eager.state_dict())


class Runner:
    __slots__ = ("layer", "peers", "seen")

    def __init__(self, layer):
        self.layer, self.peers, self.seen = layer, collections.deque([self], 3), []


class HeldElsewhere(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(1.0)
        self.runner = self.same_runner = Runner(self.drop)
        self.settings = types.SimpleNamespace(gains={self.drop: 2.0}, unregistered=nn.Sequential(self.drop))
        layers = [self.drop]
        self.run = lambda x, last=self.drop: last(layers[0](x))

    def forward(self, x):
        return self.runner.peers[0].layer(x), self.settings.unregistered[0](x), self.run(x)


@pytest.mark.parametrize("compile", [ts.script, lambda model: ts.trace(model, X)], ids=["script", "trace"])
def test_eval_reaches_a_submodule_through_whatever_holds_it(compile):
    model = HeldElsewhere()
    compiled = compile(model).eval()
    assert_close(compiled(X), (X, X, X))
    assert compiled.runner is compiled.same_runner and compiled.runner.peers.maxlen == 3
    assert compiled.runner.seen is model.runner.seen and compiled.settings.gains == {compiled.drop: 2.0}
    assert model.runner.layer is model.drop and model.drop.training


class Recorder:
    def __init__(self, model):
        self.model, self.output = model, None
        model[0].register_forward_hook(self.record)

    def record(self, module, arguments, output):
        self.output = output


def test_the_owner_of_a_hook_is_not_copied_for_holding_the_model():
    recorder = Recorder(nn.Sequential(nn.ReLU()))
    ts.script(recorder.model)(X)
    assert_close(recorder.output, X.relu())
