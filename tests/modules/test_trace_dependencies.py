"""What a traced call reads and does outside its tensors is guarded, repeated or refused."""

import array
import configparser
import contextvars
import copy
import datetime
import functools
import gc
import glob
import io
import itertools
import logging
import operator
import os
import random
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor
from random import random as draw

import numpy as np
import pytest
import torch
from oracle import agrees, assert_close
from torch import nn

import tensorscript as ts

X = torch.tensor([1.0, 2.0])
HERE = sys.modules[__name__]
SCALE, OFFSET, OPTIONS, WEIGHTS = 2.0, torch.ones(2), {"bias": 1.0}, np.ones(2, "float32")
MODE, REGISTRY = contextvars.ContextVar("mode", default=1.0), {}
DROPOUT = nn.Dropout(1.0).eval()


def reloaded(module):
    ts.save(module, stream := io.BytesIO())
    return ts.load(io.BytesIO(stream.getvalue()))


class Config:
    temperature = 1.0

    def __init__(self):
        self.inner, self.sizes, self.gain_1, self.table = types.SimpleNamespace(power=1), [1], 1.0, torch.ones(2)


class Tempered(nn.Module):
    floor = 0.0

    def __init__(self):
        super().__init__()
        self.config, shift = Config(), 0.0
        self.shifted = lambda x: x + shift

    def forward(self, x):
        config = self.config
        x = self.shifted(x) ** config.inner.power / config.temperature * sum(config.sizes) + self.floor
        x = x * getattr(config, f"gain_{1}") * getattr(config, "extra", 1) * config.table * MODE.get()
        x = x * SCALE + OFFSET + OPTIONS["bias"] + OPTIONS.get("more", 0) + torch.from_numpy(WEIGHTS)
        return DROPOUT(x) + float(os.environ.get("TRACED_SHIFT", 0)) + REGISTRY.get(type(self).__name__, 0)


CHANGES = {
    "field": lambda patch, model: patch.setattr(model.config, "temperature", 2.0),
    "nested": lambda patch, model: patch.setattr(model.config.inner, "power", 2),
    "list": lambda patch, model: model.config.sizes.append(3),
    "computed name": lambda patch, model: patch.setattr(model.config, "gain_1", 3.0),
    "new field": lambda patch, model: patch.setattr(model.config, "extra", 3, raising=False),
    "tensor": lambda patch, model: patch.setattr(model.config, "table", X),
    "class attribute": lambda patch, model: patch.setattr(Tempered, "floor", 1.0),
    "closure": lambda patch, model: patch.setattr(model.shifted.__closure__[0], "cell_contents", 1.0),
    "global": lambda patch, model: patch.setattr(HERE, "SCALE", 3.0),
    "global tensor": lambda patch, model: patch.setattr(HERE, "OFFSET", X),
    "item": lambda patch, model: patch.setitem(OPTIONS, "bias", 2.0),
    "new item": lambda patch, model: patch.setitem(OPTIONS, "more", 2.0),
    "computed key": lambda patch, model: patch.setitem(REGISTRY, "Tempered", 2.0),
    "array": lambda patch, model: np.negative(WEIGHTS, out=WEIGHTS),
    "mode of a global module": lambda patch, model: patch.setattr(DROPOUT, "training", True),
    "environment": lambda patch, model: patch.setenv("TRACED_SHIFT", "4"),
    "context variable": lambda patch, model: MODE.set(MODE.get() + 1),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_follows_every_change_to_what_it_read():
    model = Tempered().eval()
    traced = ts.trace(model, X)
    for name, change in CHANGES.items():
        with pytest.MonkeyPatch.context() as patch:
            before = traced(X)
            change(patch, model)
            assert not torch.equal(model(X), before), name
            assert_close(traced(X), model(X), where=name)
        assert_close(traced(X), model(X), where=f"after {name}")


def follows(function, *changes):
    traced = ts.trace(function, X)
    for number, change in enumerate(changes):
        before = traced(X)
        change()
        assert not torch.equal(function(X), before), number
        assert_close(traced(X), function(X), where=f"change {number}")


@pytest.mark.parametrize("size", [None, 1, 8])
def test_settings_behind_a_cache_are_followed(size):
    @functools.lru_cache(size)
    def get_settings(profile, version):
        return Config()

    def change():
        get_settings("fast", 1).temperature = 2.0

    def renew():
        get_settings.cache_clear()
        get_settings("fast", 1)

    follows(lambda x: x / get_settings("fast", 1).temperature, change, renew)


def test_a_cache_may_grow_or_be_too_small():
    small, large = (functools.lru_cache(size)(lambda n: [n]) for size in (1, 8))
    traced = ts.trace(lambda x: x * small(2)[0] * small(3)[0] * large(4)[0], X)
    small(5), large(5)
    assert_close(reloaded(traced)(X), X * 24)


def test_settings_behind_other_wrappers_are_followed():
    table, config, numbers = {"scale": 1.0}, Config(), array.array("f", [1])
    proxy, power_of = types.MappingProxyType(table), operator.attrgetter("inner.power")
    parser = configparser.ConfigParser()
    parser["model"] = {"shift": "0"}
    follows(
        lambda x: x ** power_of(config) * proxy["scale"] * numbers[0] + parser.getint("model", "shift"),
        lambda: table.update(scale=2.0),
        lambda: setattr(config.inner, "power", 2),
        lambda: numbers.insert(0, 3),
        lambda: parser.set("model", "shift", "1"),
    )


class Tagged(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.tensors = nn.Parameter(torch.ones(2)), types.SimpleNamespace(outside=torch.ones(2))
        self.weight.gain = 1.0

    def forward(self, x):
        return x * self.weight.gain * getattr(self.tensors.outside, "gain", 1.0)


def test_attributes_of_tensors_are_followed_or_refused():
    model = Tagged()
    tags = [(model.weight, 2.0), (model.tensors.outside, 3.0), (model.tensors.outside, 4.0)]
    follows(model, *(functools.partial(setattr, tensor, "gain", gain) for tensor, gain in tags))
    with pytest.raises(ts.CompileError, match="the attribute gain of a tensor that it is given"):
        ts.trace(lambda x: x * getattr(x, "gain", 1.0), model.weight)


def test_what_the_file_system_said_is_asked_again(tmp_path):
    flag, folder = tmp_path / "flag", tmp_path / "folder"
    follows(lambda x: x + os.path.exists(flag) + 2 * folder.is_dir(), flag.touch, folder.mkdir, flag.unlink)


def test_settings_of_torch_are_asked_again():
    def function(x):
        settings = torch.is_inference_mode_enabled(), torch.are_deterministic_algorithms_enabled()
        return x + settings[0] + 2 * settings[1] + 4 * torch.backends.mkldnn.enabled

    traced = ts.trace(function, X)
    try:
        for setting in (torch.inference_mode(), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)):
            with setting:
                assert_close(traced(X), function(X))
        torch._C._set_deterministic_algorithms(True)
        assert_close(traced(X), function(X))
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert_close(traced(X), function(X))


def test_a_copy_follows_its_own_attributes_and_a_saved_trace_needs_none(monkeypatch):
    model = Tempered().eval()
    traced, before = ts.trace(model, X), model(X)
    monkeypatch.setitem(REGISTRY, "Another", 1.0)
    twin, frozen, clone, loaded = copy.deepcopy(traced), ts.freeze(traced), traced.clone(), reloaded(traced)
    model.config.temperature = 2.0
    assert_close([form(X) for form in (twin, frozen, clone, loaded)], [before] * 4)
    for form in (twin, frozen, clone):
        form.config.temperature = 2.0
    assert_close([twin(X), frozen(X)], [model(X)] * 2)
    with pytest.raises(RuntimeError, match="a change to the attributes of Config"):
        clone(X)
    del clone.config.temperature
    assert_close(clone(X), before)


def test_a_trace_is_not_saved_or_cloned_under_a_setting_that_it_has_not_seen():
    model = Tempered().eval()
    traced = ts.trace(model, X)
    model.config.temperature = 2.0
    for keep in (reloaded, lambda module: module.clone()):
        with pytest.raises(ts.CompileError, match="does not cover a change to the attributes of Config"):
            keep(traced)
    traced(X)
    assert_close(reloaded(traced)(X), model(X))


COLLECTIONS = 0


def test_what_the_garbage_collector_runs_is_no_part_of_a_trace():
    def count(phase, info):
        global COLLECTIONS
        COLLECTIONS += 1

    def makes_garbage(x):
        return x * len([[] for _ in range(5000)])

    gc.callbacks.append(count)
    try:
        traced = ts.trace(makes_garbage, X)
        gc.collect()
        assert_close(reloaded(traced)(X), X * 5000)
    finally:
        gc.callbacks.remove(count)


def test_a_copy_uses_its_own_tensors():
    twin = copy.deepcopy(ts.trace(Tempered().eval(), X))
    twin.config.table.zero_()
    assert_close(twin(X), twin.config.table + OFFSET + 1 + torch.from_numpy(WEIGHTS))


CACHE, STATE = {}, types.SimpleNamespace(calls=0, is_first=True, total=X)


class Lazy(nn.Module):
    def forward(self, x):
        if "table" not in CACHE:
            CACHE["table"] = torch.arange(2.0)
        self.dtype = x.dtype
        return (x + CACHE["table"]).to(self.dtype)


def test_what_the_first_call_sets_up_is_kept():
    traced = agrees(Lazy(), (X,), (X.double(),), (X,), compile=lambda model: ts.trace(model, X))
    assert traced.dtype == X.dtype
    assert_close(reloaded(traced)(-X), Lazy()(-X))


class Listener:
    def hear(self, module, arguments, output):
        self.heard = output


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_tensor_that_each_call_stores_outside_the_module_is_stored():
    model, listener = nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 2)), nn.Tanh()), Listener()
    model[1].register_forward_hook(listener.hear)
    for traced in (ts.trace(model, X), ts.trace(lambda x: model(x), X)):
        with torch.no_grad():
            model[0].weight_g.add_(1)
            result, heard = traced(-X), listener.heard
            assert_close([result, heard, reloaded(traced)(-X)], [model(-X)] * 3)


def accumulates(x):
    STATE.total = STATE.total + x
    return x


def counts(x):
    STATE.calls += 1
    return x


def first_is_special(x):
    was_first, STATE.is_first = STATE.is_first, False
    return -x if was_first else x


def in_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.neg, x).result() + 1


def seeds(x):
    torch.manual_seed(0)
    return torch.rand_like(x)


GENERATOR, COUNTER = np.random.default_rng(0), itertools.count()
REFUSED = {
    "random": (lambda x: x + 1 if random.random() < 0.999 else x, "random number"),
    "imported by name": (lambda x: x + 1 if draw() < 0.999 else x, "random numbers by draw"),
    "choice": (lambda x: x * random.choice([1, 1]), "random numbers by choice"),
    "numpy": (lambda x: x + (np.random.rand(2) < 2).sum(), "random numbers by rand"),
    "generator": (lambda x: x + (GENERATOR.random() < 2), "random numbers by GENERATOR"),
    "new generator": (lambda x: x + (np.random.default_rng().random() < 2), "random number"),
    "unseeded": (lambda x: x + (random.Random().random() < 2), "random number"),
    "time": (lambda x: x * (time.time() > 0), "the time"),
    "date": (lambda x: x * datetime.datetime.now().year, "the time"),
    "iterator": (lambda x: x * (next(COUNTER) < 99), "iterator COUNTER"),
    "counter": (counts, "each call changes calls"),
    "state": (accumulates, "each call changes total"),
    "first call": (first_is_special, "something else each time"),
    "thread": (in_another_thread, "another thread"),
    "seed": (seeds, "seeds torch's"),
    "folder": (lambda x: x * len(os.listdir()), "the file system"),
    "pattern": (lambda x: x * len(glob.glob("*")), "the file system"),
    "file": (lambda x: x * len(open(__file__).read()), "a file"),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", REFUSED)
def test_what_compiled_code_cannot_repeat_is_refused_at_its_line(name):
    function, reason = REFUSED[name]
    hooks = sys.gettrace(), sys.getprofile(), print, time.time
    with pytest.raises(ts.CompileError, match=rf"{reason}(.|\n)*test_trace_dependencies.py:\d+"):
        ts.trace(function, X)
    assert hooks == (sys.gettrace(), sys.getprofile(), print, time.time)


def test_randomness_and_time_that_do_not_matter_are_no_obstacle():
    def function(x, training=False):
        start, chance = time.perf_counter(), np.random.uniform(0, 1)
        if training and chance < 0.5:
            return x
        logging.getLogger(__name__).debug("took %f", time.perf_counter() - start)
        return x + random.Random(0).random() + np.random.default_rng(0).random()

    agrees(function, (-X,), compile=lambda program: reloaded(ts.trace(program, X)))


class Keeps(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("kept", torch.ones(2))

    def forward(self, x):
        return x * 2 if x is self.kept else x


def converts(x, _):
    y = x.float()
    return y.clone() * 2 if y is x else y


def appends(first, second):
    first.append(len(second))
    second.append(len(first))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (lambda q, k: q * 2 if q is k else q + k * 10, [(X, X), (X, X + 1)]),
        (lambda *xs: xs[0] * 2 if max(xs, key=len) is min(xs[1:], key=len) else xs[1], [(X, X), (X, X + 1)]),
        (lambda q, k: q * len({id(q), id(k)}), [(X, X), (X, X + 1)]),
        (converts, [(X, X), (X.double(), X)]),
        (appends, [([],) * 2, ([], [])]),
    ],
    ids=["is", "of calls", "id", "of a result", "lists"],
)
def test_whether_two_objects_are_one_is_guarded(function, calls, order):
    agrees(function, *calls, compile=lambda program: ts.trace(program, calls[::order][0]))


def test_an_argument_may_be_an_attribute():
    traced = ts.trace(Keeps(), X)
    assert_close([traced(traced.kept), traced(X)], [traced.kept * 2, X])


def writes_to_an_array(x):
    array = np.zeros(2, "float32")
    torch.from_numpy(array).add_(x)
    return x * float(array.sum())


def fills_an_array_again(x):
    array = np.zeros(2, "float32")
    shared = torch.from_numpy(array)
    y = x + shared
    array += 1
    return y * shared


@pytest.mark.parametrize(
    "function",
    [
        writes_to_an_array,
        fills_an_array_again,
        lambda x: x + len(f"{x}"),
        lambda x: x * (2 if type(x.size(0)) is int else 3),
    ],
    ids=["torch writes", "numpy writes", "text", "type of a size"],
)
def test_what_no_mode_sees_is_right_all_the_same(function):
    agrees(function, (X * 100,), compile=lambda program: ts.trace(program, torch.zeros(2)))


def test_print_is_repeated_once_in_each_call(capsys):
    def function(x):
        print("sum", x.sum(), len(x), sep=": ")
        return x if x.sum() > 0 else -x

    traced = ts.trace(function, X)
    traced(X), traced(-torch.ones(3))
    assert capsys.readouterr().out == "sum: tensor(3.): 2\nsum: tensor(-3.): 3\n"


@torch.no_grad()
def without_grad(x):
    with torch.enable_grad():
        tracked = x * 2
    return x * 3, tracked


def switches_modes(x):
    with torch.set_grad_enabled(False):
        plain = x + 1
    return plain, *without_grad(x), x * 4


def test_grad_modes_are_repeated():
    x = X.clone().requires_grad_()
    results = ts.trace(switches_modes, X)(x)
    assert [y.requires_grad for y in results] == [y.requires_grad for y in switches_modes(x)]
