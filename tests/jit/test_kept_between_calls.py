"""Packed weights and converted containers are kept from call to call, and every change to them is still seen."""

import threading
from collections import OrderedDict

import pytest
import torch
from oracle import assert_close
from torch import nn

import tensorscript as ts
from tensorscript.jit import cached_weights


def network():
    return nn.Sequential(nn.Conv2d(96, 96, 3, padding=1), nn.BatchNorm2d(96), nn.ReLU()).eval()


def flip_one_bit(model):
    model[0].weight.detach().numpy().view("int32")[-1, -1, -1, -1] ^= 1 << 30


def swap_two_filters(model):
    model[0].weight.data[[0, 1]] = model[0].weight.data[[1, 0]]


CHANGES = [
    lambda model: model[0].weight.mul_(2),
    lambda model: model[0].weight.data.neg_(),
    lambda model: model[1].running_var.numpy().fill(3),
    lambda model: setattr(model[0].weight, "data", torch.randn(96, 96, 3, 3)),
    lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(96, 96, 3, 3))),
    lambda model: model.load_state_dict(network().state_dict()),
    swap_two_filters,
    flip_one_bit,
]


@torch.no_grad()
def test_every_change_to_a_packed_weight_is_seen():
    compiled, eager, x = ts.script(network()), network(), torch.randn(1, 96, 12, 12)
    assert ", cached" in str(ts.lower(compiled, x, stage="tensor"))
    for change in CHANGES:
        compiled(x)
        change(compiled)
        eager.load_state_dict(compiled.state_dict())
        assert_close(compiled(x), eager(x))


@torch.no_grad()
def test_a_weight_that_changes_before_each_call_stays_right(monkeypatch):
    monkeypatch.setattr(cached_weights, "RECOMPILE_SECONDS", 1e-3)
    compiled, eager, x = ts.script(network()), network(), torch.randn(1, 96, 12, 12)
    for _ in range(20):
        compiled[0].weight.data.normal_()
        eager.load_state_dict(compiled.state_dict())
        assert_close(compiled(x), eager(x))


def test_threads_that_meet_a_change_together_all_see_it():
    compiled, eager, x, results = ts.script(network()), network(), torch.randn(1, 96, 12, 12), []
    call = torch.no_grad()(lambda: results.append(compiled(x)))
    for _ in range(5):
        compiled[0].weight.data.normal_()
        eager.load_state_dict(compiled.state_dict())
        results.clear()
        threads = [threading.Thread(target=call) for _ in range(4)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        assert_close(results, [eager(x)] * 4)


class Vocabulary(nn.Module):
    def __init__(self, kind=dict):
        super().__init__()
        self.numbers = kind((f"word{n}", n) for n in range(2000))
        self.rows = [[n, n + 1] for n in range(2000)]
        self.known = set(range(2000))

    def forward(self, word: str, n: int):
        return self.numbers.get(word, -1), next(iter(self.numbers)), sum(self.rows[n]), n in self.known

    @ts.export
    def learn(self, word: str):
        self.numbers[word] = len(self.numbers)

    @ts.export
    def row(self, n: int):
        return self.rows[n]


EDITS = [
    lambda model: model.numbers.__setitem__("word7", 70),
    lambda model: model.numbers.pop("word0"),
    lambda model: model.numbers.pop("word7"),
    lambda model: model.learn("word7"),
    lambda model: getattr(model.numbers, "move_to_end", len)("word1"),
    lambda model: model.rows[7].append(5),
    lambda model: model.rows[7].__setitem__(0, 1000),
    lambda model: model.row(7).append(9),
    lambda model: model.rows.reverse(),
    lambda model: model.known.symmetric_difference_update({7, -1}),
    lambda model: setattr(model, "numbers", type(model.numbers)(model.numbers, word7=3)),
    lambda model: model.numbers.__setitem__("word7", 0.5),
]


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_every_change_to_a_large_container_is_seen(kind):
    compiled, eager = ts.script(Vocabulary(kind)), Vocabulary(kind)
    for edit in EDITS:
        for model in (compiled, eager):
            edit(model)
        for _ in range(3):
            assert compiled("word7", 7) == eager("word7", 7)
