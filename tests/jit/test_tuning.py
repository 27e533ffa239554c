import copy

import pytest
import torch
from oracle import assert_close
from torch import nn

import tensorscript as ts
from tensorscript import tuning
from tensorscript.dialects.interface import EVERY_KERNEL, Choice
from tensorscript.dialects.kernel import Alternative
from tensorscript.jit.frozen import frozen_of


@pytest.mark.parametrize("which", [which for which in Alternative if which is not Alternative.MODEL])
@torch.no_grad()
def test_every_alternative_gives_the_same_bits(which):
    layers = [nn.Conv2d(3, 40, 3, 2), nn.Conv2d(40, 40, 3, padding=1), nn.Conv2d(40, 40, 5, groups=40), nn.MaxPool2d(2)]
    model = ts.script(nn.Sequential(*layers, nn.Flatten(2), nn.Linear(49, 700), nn.Softmax(2)).eval())
    usual, other, x = ts.freeze(model), ts.freeze(model), torch.randn(2, 3, 37, 37)
    frozen_of(other).choices = (Choice(EVERY_KERNEL, which),)
    assert torch.equal(other(x), usual(x))


@torch.no_grad()
def test_tuning_keeps_the_winners(monkeypatch):
    def times(entry, arguments, measure=tuning._times):
        found = measure(entry, arguments)
        trials.add(entry)
        return dict.fromkeys(found, 1000 if len(trials) < 4 or entry is not list(trials)[3] else 500)

    class Ordered(dict):
        add = dict.setdefault

    trials, eager, x = Ordered(), nn.Linear(40, 50).eval(), torch.randn(30, 40)
    monkeypatch.setattr(tuning, "_times", times)
    monkeypatch.setattr(tuning, "SECONDS", 0)
    tuned = ts.freeze(ts.script(copy.deepcopy(eager)), tune_for=(x,))
    assert {choice.alternative for choice in frozen_of(tuned).choices} == {list(Alternative)[3]}
    assert_close(tuned(x), eager(x))

    trials.clear()
    again = ts.freeze(ts.script(nn.Linear(40, 50).eval()), tune_for=(x,))
    assert len(trials) == 1 and frozen_of(copy.deepcopy(again)).choices == frozen_of(tuned).choices


def test_the_arguments_come_as_a_tuple():
    with pytest.raises(TypeError, match="as a tuple"):
        ts.freeze(ts.script(nn.ReLU().eval()), tune_for=torch.ones(2))


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.rand(3)


@pytest.mark.parametrize(
    "model, cause", [(Counting(), "changes calls"), (nn.ReLU(inplace=True), "changes input"), (Noisy(), "random")]
)
def test_a_call_with_effects_is_refused_before_it_runs(model, cause):
    x, generator = -torch.ones(3), torch.get_rng_state()
    with pytest.raises(ValueError, match=cause):
        ts.freeze(ts.script(model.eval()), tune_for=(x,))
    assert x.eq(-1).all() and torch.get_rng_state().equal(generator)


def test_an_argument_may_have_a_history(monkeypatch):
    monkeypatch.setattr(tuning, "SECONDS", 0)
    leaf, model = torch.randn(4, 8, requires_grad=True), nn.Tanh().eval()
    x = leaf * 2
    assert_close(ts.freeze(ts.script(model), tune_for=(x,))(x), model(x))
    assert leaf.grad is None


@pytest.mark.filterwarnings("ignore:with .*autocast")
def test_a_call_that_runs_as_eager_cannot_be_timed():
    compiled, x = ts.script(nn.Linear(8, 8).eval()), torch.ones(8)
    with torch.autocast("cpu"):
        with pytest.raises(RuntimeError, match="under autocast"):
            ts.freeze(compiled, tune_for=(x,))
        with pytest.raises(RuntimeError, match="ran as eager"):
            ts.profile(compiled, x)
