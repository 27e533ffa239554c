import copy
from typing import NamedTuple

import pytest
import torch
from oracle import assert_close
from records import Mode
from torch import nn

import tensorscript as ts
from tensorscript.dialects import parse, to_text
from tensorscript.frontend.class_types import SOURCE
from tensorscript.frontend.stored import StoredClass, StoredProgram
from tensorscript.passes.module.clone_classes import CloneClasses
from tensorscript.transforming import program_of, transformed

GAIN = 2.0


class Both(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


class Box:
    def __init__(self, value):
        self.value = value

    def doubled(self):
        return self.value * 2


def scaled(x):
    return x * GAIN


class Base(nn.Module):
    def forward(self, x):
        return x + 1


class Rich(Base):
    offset = 3

    def __init__(self):
        super().__init__()
        self.first, self.second, self.extra = nn.Linear(3, 3), nn.Linear(3, 3), nn.Tanh()
        self.again = self.first
        self.second.weight = self.first.weight
        self.mode, self.calls = Mode.SCALED, 0

    def forward(self, x):
        self.calls += 1
        x = self.again(self.second(self.first(super().forward(x))))
        if self.extra is not None:
            x = self.extra(x)
        both = Both(x, scaled(x) if self.mode is Mode.SCALED else x)
        return both.high + Box(both.low).doubled() + self.offset

    def spare(self, x):
        return -x


class Parent(nn.Module):
    def __init__(self, child):
        super().__init__()
        self.child = child

    def forward(self, x):
        return self.child.spare(self.child(x))


X = torch.linspace(-1, 1, 6).reshape(2, 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: m.clone_instance(), lambda m: m.clone().clone()])
def test_a_copy_has_its_own_state_with_the_same_ties(duplicate):
    model = Rich()
    compiled = ts.script(model)
    twin = duplicate(compiled)
    twin.graph.verify()
    assert twin.again is twin.first and twin.second.weight is twin.first.weight is not model.first.weight
    assert_close(twin(X), model(X))
    assert (twin.calls, compiled.calls) == (1, 0) and isinstance(twin, Rich)


def test_only_a_clone_has_new_types():
    compiled = ts.script(Rich())
    twin = compiled.clone()
    assert twin.first.class_type == twin.second.class_type != compiled.first.class_type
    assert compiled.clone_instance().class_type == compiled.class_type != twin.class_type
    assert copy.deepcopy(twin).class_type == twin.class_type


@pytest.mark.parametrize("extra", [None, nn.Linear(3, 3, bias=False)], ids=["none", "other class"])
def test_stored_code_is_typed_anew_when_a_slot_changes(extra):
    model = Rich()
    twin = ts.script(model).clone()
    twin.extra = model.extra = extra
    twin.first.bias = model.first.bias = None
    twin.graph.verify()
    assert_close(twin(X), model(X))


def test_a_stored_module_is_a_child_of_a_new_one():
    model = Rich()
    compiled = ts.script(Parent(ts.script(model).clone()))
    compiled.graph.verify()
    assert_close(compiled(X), -model(X))


def test_a_clone_sees_globals_and_hooks(monkeypatch):
    model = Rich()
    handle = model.first.register_forward_hook(lambda module, args, result: result * 5)
    twin = ts.script(model).clone()
    monkeypatch.setitem(globals(), "GAIN", 7.0)
    assert_close(twin(X), model(X))
    handle.remove()
    twin.first._forward_hooks.clear()
    for each in (model, twin):
        each.second.register_forward_pre_hook(lambda module, args: args[0] * 3)
    assert_close(twin(X), model(X))


def test_the_stored_code_runs_and_not_the_python_class():
    model = nn.Sequential(Base())
    twin = transformed(ts.script(model), [CloneClasses()])
    program = program_of(twin)
    text = to_text(program.module)
    assert text.count("prim.add") == 1
    stored = StoredProgram(parse(text.replace("prim.add", "prim.sub")))
    vars(twin[0])[SOURCE] = StoredClass(stored, "Base")
    assert_close(twin(X), X - 1)


def test_the_dump_names_everything_and_shows_shared_things_once():
    text = ts.script(Rich()).dump_to_str()
    assert "weight = float32[3, 3]" in text and "calls = 0" in text and "again is self.first" in text
    assert text.count("aten.linear") + text.count("aten.functional.linear") == 1
    assert "module.method" not in ts.script(Rich()).dump_to_str(print_method_bodies=False)


def test_many_equal_blocks_have_one_class():
    graph = ts.script(nn.Sequential(*[nn.Sequential(nn.Linear(2, 2), Base()) for _ in range(200)])).clone().graph
    assert to_text(graph).count(':Linear"') == 1


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.fixed, self.tuned, self.calls = nn.Linear(3, 3), nn.Linear(3, 3), 0
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.calls += 1
        return self.total.add_(self.tuned(self.fixed(x))) * self.calls


@pytest.mark.parametrize("duplicate", [copy.deepcopy, ts.ScriptModule.clone, lambda m: copy.deepcopy([m])[0]])
@torch.no_grad()
def test_the_copy_of_a_frozen_module_is_frozen_alike(duplicate):
    model, x = Counting().eval(), torch.ones(3)
    original = ts.freeze(ts.script(model), preserved_attrs=["tuned.weight"])
    assert_close(original(x), model(x))
    twin = duplicate(original)
    for module in (model, twin):
        module(x)
        module.tuned.weight.mul_(2)
    assert_close(twin(x), model(x))
    inputs = str(ts.lower(twin, x, stage="aten"))
    assert '"self.fixed.weight", frozen' in inputs and '"self.tuned.weight", frozen' not in inputs
    model.fixed.bias = twin.fixed.bias = nn.Parameter(torch.ones(3))
    assert_close(twin(x), model(x))
    assert original.calls == 1 and twin.calls == 4
