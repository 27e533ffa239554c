"""Objects that go into a trace, come out of it, and are changed by it."""

import io
import itertools
from collections import OrderedDict, defaultdict
from dataclasses import dataclass

import pytest
import torch
from oracle import assert_close
from torch import nn

import tensorscript as ts


class Layer:
    def __init__(self):
        self.keys, self.length = None, 0

    def update(self, x):
        if self.keys is None:
            self.keys, self.dtype = x[:0], x.dtype
        self.keys, self.length = torch.cat([self.keys, x]), self.length + len(x)
        return self.keys


class Cache:
    def __init__(self):
        self.layers, self.kind = [], Layer

    def layer(self, position):
        if position == len(self.layers):
            self.layers.append(self.kind())
        return self.layers[position]


@dataclass
class Output(OrderedDict):
    logits: torch.Tensor
    cache: Cache

    def __post_init__(self):
        self.update(logits=self.logits, cache=self.cache)

    def __getitem__(self, key):
        return list(self.values())[key] if isinstance(key, int) else super().__getitem__(key)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])

    def forward(self, x, cache=None):
        cache = cache or Cache()
        for position, layer in enumerate(self.layers):
            x = x + cache.layer(position).update(layer(x)).sum(0) / cache.layers[position].length
        return Output(x, cache)


def decode(model, steps=5):
    torch.manual_seed(0)
    cache, found = model(torch.randn(2, 3)).cache, []
    for _ in range(steps):
        out = model(torch.randn(1, 3), cache)
        assert out.cache is cache and out["cache"] is cache
        found.append(out.logits)
    return found, [(layer.keys, layer.length, layer.dtype) for layer in cache.layers]


@pytest.mark.parametrize("finish", [lambda m: m, ts.freeze], ids=["live", "frozen"])
def test_a_cache_that_grows_compiles_once(finish):
    model = Decoder().eval()
    traced = finish(ts.trace(model, torch.randn(2, 3)))
    for _ in range(2):
        assert_close(decode(traced), decode(model))
        assert ts.explain(traced).compiles == 2, ts.explain(traced)
    out = traced(torch.randn(2, 3))
    assert type(out) is Output and out[0] is out.logits and type(out.cache.layers[0]) is Layer


def test_a_loaded_trace_takes_objects_and_gives_its_dataclass():
    model = Decoder().eval()
    filled = model(torch.randn(2, 3)).cache
    traced = ts.trace(model, torch.randn(2, 3), check_inputs=[(torch.randn(1, 3), filled)], check_trace=False)
    assert filled.layers[0].length == 2
    loaded = ts.load(io.BytesIO(traced.save_to_buffer())).eval()
    assert_close(decode(loaded), decode(model))
    assert type(loaded(torch.randn(1, 3), filled)) is Output and filled.layers[0].length == 3


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, cache=None):
        out = self.inner(x, cache)
        return Output(out[0] * out.cache.layers[1].length, out.cache)


@pytest.mark.parametrize(
    "compile_outer", [lambda m: ts.trace(m, torch.randn(2, 3)), ts.script], ids=["trace", "script"]
)
def test_a_traced_part_in_a_larger_model(compile_outer):
    model = Decoder().eval()
    assert_close(decode(compile_outer(Outer(ts.trace(model, torch.randn(2, 3))))), decode(Outer(model)))


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)


def test_the_class_and_the_fields_of_an_object_are_guarded():
    def read(box):
        return box.x * getattr(box, "scale", 2) + isinstance(box, Box) + (box.mode is torch.float32)

    other = type("Box", (), {"__init__": Box.__init__})
    x = torch.ones(2)
    traced = ts.trace(read, (Box(x=x, mode=torch.float32),))
    for cls, mode, more in itertools.product((Box, other), (torch.float32, torch.int8), ({}, {"scale": 5})):
        box = cls(x=x, mode=mode, **more)
        assert_close(traced(box), read(box))


def test_one_object_that_is_given_twice_is_changed_twice():
    def bump(a, b):
        a.x = a.x + 1
        b.x = b.x * 2
        return a.x + b.x

    traced = ts.trace(bump, (Box(x=torch.ones(1)), Box(x=torch.ones(1))))
    box = Box(x=torch.ones(1))
    box.me = box
    assert (traced(box, box).item(), box.x.item(), box.me is box) == (8, 4, True)
    box = Box(x=torch.ones(1))
    assert traced(box, box).item() == 8


SETTINGS = Box(scale=2)


def test_results_keep_their_classes_and_identities():
    def make(x, items):
        shared = [x + 1]
        return OrderedDict(a=x), defaultdict(list, b=shared), Box(shared=shared), items, SETTINGS

    items = [1]
    ordered, default, box, same, settings = ts.trace(make, (torch.ones(1), [1]))(torch.ones(1), items)
    assert (type(ordered), type(default), default["other"]) == (OrderedDict, defaultdict, [])
    assert default["b"] is box.shared and same is items and settings is SETTINGS


def test_what_an_object_cannot_hold_or_undergo_is_refused():
    def delete(box):
        del box.x
        return torch.ones(1)

    def cyclic(x):
        box = Box(x=x)
        box.me = box
        return box

    box = Box(x=torch.ones(1), stream=io.StringIO("3"))
    assert ts.trace(lambda box: box.x + 1, (box,))(box).item() == 2
    for function, example, reason in [
        (lambda box: box.x + len(box.stream.getvalue()), box, "box.stream, a StringIO"),
        (delete, box, "deletes the attribute x"),
        (cyclic, box.x, "holds itself"),
    ]:
        with pytest.raises(ts.CompileError, match=reason):
            ts.trace(function, (example,))


def test_an_ignored_function_runs_in_each_call():
    ticks = itertools.count()

    class Clocked(nn.Module):
        def __init__(self):
            super().__init__()
            self.last = 0

        @ts.ignore
        def tick(self, x):
            self.last = next(ticks)
            return torch.from_numpy(x.numpy() + 1), self.last

        def forward(self, x):
            y, tick = self.tick(x)
            return y * tick + self.last

    traced = ts.trace(Clocked(), torch.ones(1))
    found = [(traced(torch.full((1,), float(n))).item(), traced.last) for n in range(4)]
    assert [value for value, _ in found] == [(n + 2) * tick for n, (_, tick) in enumerate(found)]
    assert [tick - found[0][1] for _, tick in found] == [0, 1, 2, 3]
    assert "tick" in str(ts.explain(traced))


def test_a_failed_guard_names_its_attribute():
    class Scaled(nn.Module):
        def forward(self, x):
            return x * self.scale

    model = Scaled().eval()
    model.scale = 2
    traced = ts.trace(model, torch.ones(1))
    loaded, clone = ts.load(io.BytesIO(traced.save_to_buffer())), traced.clone()
    loaded.scale, clone.scale = 3, Box()
    for changed in (loaded, clone):
        with pytest.raises(RuntimeError, match="attribute scale"):
            changed.eval()(torch.ones(1))


def test_an_assignment_that_changes_nothing_keeps_a_saved_trace_whole():
    class Switched(nn.Module):
        def __init__(self):
            super().__init__()
            self.options, self._gain = object(), 2.0

        gain = property(lambda self: self._gain, lambda self, value: setattr(self, "_gain", value))

        def forward(self, x):
            return x * self.gain

    x = torch.ones(2)
    traced = ts.trace(Switched(), x)
    traced.gain, traced.options = 2.0, traced.options
    assert_close(ts.load(io.BytesIO(traced.eval().save_to_buffer()))(x), x * 2)
    traced.gain = 3.0
    assert_close(traced(x), x * 3)


def test_the_members_of_an_argument_and_the_order_of_its_fields_are_guarded():
    class Scaled(Box):
        gain = 2

        def joined(self):
            return torch.cat(list(vars(self).values())) * self.gain

    one, two = torch.ones(1), torch.full((1,), 2.0)
    traced = ts.trace(lambda box: box.joined(), (Scaled(a=one, b=two),))
    assert traced(Scaled(a=one, b=two)).tolist() == [2, 4] and traced(Scaled(b=two, a=one)).tolist() == [4, 2]
    Scaled.gain = 3
    assert traced(Scaled(a=one, b=two)).tolist() == [3, 6]
    Scaled.joined = lambda self: -self.a
    assert traced(Scaled(a=one, b=two)).tolist() == [-1]


def test_an_argument_that_is_also_reached_from_outside():
    outside = Box(x=torch.zeros(1))

    def changes(box):
        box.x = box.x + 1
        return outside.x * 2

    for function in (changes, lambda box: box.x + (box is outside)):
        traced = ts.trace(function, (Box(x=torch.ones(1)),))
        assert_close(traced(Box(x=torch.ones(1))), function(Box(x=torch.ones(1))))
        with pytest.raises(ts.CompileError, match="also reaches the argument box"):
            traced(outside)
    assert ts.trace(lambda box: box.x + outside.x + 1, (outside,))(outside).item() == 1


def test_a_new_branch_that_raises_keeps_its_effects():
    def count(x, box):
        box.calls += 1
        if x.neg_().sum() > 0:
            raise ValueError("negative")
        return x * 2

    traced, x, box = ts.trace(count, (torch.ones(1), Box(calls=0))), -torch.ones(1), Box(calls=0)
    with pytest.raises(ValueError, match="negative"):
        traced(x, box)
    assert (x.item(), box.calls) == (1, 1)


def test_an_ignored_function_cannot_assign_a_field():
    @ts.ignore
    def double(box):
        box.x = box.x * 2

    with pytest.raises(ts.CompileError, match=r"'double' is marked `ignore` and assigns Box\.x"):
        ts.trace(lambda box: double(box) or box.x, (Box(x=torch.ones(1)),))
