"""State that the first call sets."""

import copy
from collections import OrderedDict

import numpy as np
import pytest
import torch
from oracle import agrees, assert_close, frozen
from torch import nn

import tensorscript as ts
from tensorscript.jit.compiler import SHARED_COMPILER


class Stateful(nn.Module):
    shape = None

    def __init__(self):
        super().__init__()
        self.linear, self.table, self.is_ready, self.count, self.past = (
            nn.Linear(4, 4),
            None,
            False,
            0,
            torch.zeros(0, 4),
        )
        self.register_buffer("mask", None)


class Table(Stateful):
    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(4.0) + x.mean()
        return self.linear(x) + self.table


class Flag(Stateful):
    def forward(self, x):
        if not self.is_ready:
            self.is_ready, self.mask = True, x > 0
        return self.linear(x) * self.mask


class CachedShape(Stateful):
    def forward(self, x):
        if self.shape != x.shape:
            self.shape, self.grid = x.shape, torch.ones(x.shape).cumsum(0).t()
        return self.linear(x) + self.grid.t()


class Getter(Stateful):
    def offset(self, x):
        if hasattr(self, "cached"):
            return self.cached
        self.cached = x.sum(0)
        return self.cached

    def forward(self, x):
        for _ in range(3):
            x = x + self.offset(x)
        return x


class Mapper:
    def __init__(self, low, dtype):
        self.low, self.dtype = low, dtype

    def __call__(self, x):
        return x.clamp(min=self.low).to(self.dtype)


class Levels(Stateful):
    def forward(self, x):
        x = self.linear(x)
        if self.table is None:
            self.table = [x[0].clone(), x[:2] + 1], OrderedDict(scale=x.max().item())
            self.mapper = Mapper(x.mean().item(), torch.float64)
        (anchors, options), mapper = self.table, self.mapper
        return [mapper(x[:2] + each) * options["scale"] for each in anchors]


class Counter(Stateful):
    def forward(self, x):
        self.count += 1
        return x * self.count


class Growing(Stateful):
    def forward(self, x):
        self.past = torch.cat([self.past, x])
        return self.past.sum(0)


class Recurrent(Stateful):
    def forward(self, x):
        self.table = self.linear(x if self.table is None else x + self.table).tanh()
        return self.table


def calls(*batches):
    return [(torch.randn(batch, 4),) for batch in batches]


@pytest.mark.parametrize("compile", [ts.script, frozen])
@pytest.mark.parametrize("cls", [Table, Flag, CachedShape, Getter, Levels, Counter, Growing, Recurrent])
def test_one_program_serves_both_states(cls, compile):
    compiled = agrees(cls().eval(), *calls(3, 3, 3), compile=compile)
    assert ts.explain(compiled).compiles == 1, ts.explain(compiled)
    later, _ = compiled._tensorscript_call.variants()
    assert later.interface.is_pure == (cls not in (Counter, Growing, Recurrent))


def test_state_that_python_changes_is_seen():
    eager = Table().eval()
    compiled = ts.script(copy.deepcopy(eager))
    for table in (None, torch.ones(4), None, torch.ones(1), 2.5):
        eager.table = compiled.table = table
        for (x,) in calls(3, 3):
            assert_close(compiled(x), eager(x))


def test_a_cache_for_a_shape_that_changes_settles():
    assert ts.explain(agrees(CachedShape(), *calls(3, 3, 5, 5, 2, 7, 7, 3))).compiles == 2


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("cls", [Flag, Recurrent])
def test_gradients_are_eagers_in_both_states(cls, is_training):
    eager = cls().train(is_training)
    compiled, inputs = ts.script(copy.deepcopy(eager)), calls(3, 3, 3)
    for model in (eager, compiled):
        sum(model(x).square().sum() for (x,) in inputs).backward()
    assert_close(compiled.linear.weight.grad, eager.linear.weight.grad)


class InLoop(Stateful):
    def forward(self, x):
        while x.abs().sum() < 100:
            if self.table is None:
                self.table = [x.abs() + 1]
            x = x + self.table[0]
        return x


class Appended(Stateful):
    def forward(self, x):
        if self.table is None:
            self.table = [x]
        else:
            self.table.append(x)
        return sum(self.table)


class Sometimes(Stateful):
    def forward(self, x):
        if self.table is None and len(x.nonzero()) > 4:
            self.table = x.sum(0)
        return x if self.table is None else x + self.table


class WrittenInPlace(Stateful):
    def forward(self, x):
        if self.table is None:
            self.table = torch.zeros(4)
        self.table.add_(x[0])
        return self.table * 2


@pytest.mark.parametrize("cls", [InLoop, Appended, Sometimes, WrittenInPlace])
def test_state_that_is_hard_to_foresee_stays_right(cls):
    agrees(cls(), (torch.eye(4)[:3],), *calls(3, 3, 3))


class Scaler:
    peak = None

    def forward(self, x):
        if self.peak is None:
            self.peak = (x.max(), x * 2)
        return x / self.peak[0] + self.peak[1]


def test_the_program_comes_from_the_cache_too():
    for _ in range(2):
        SHARED_COMPILER._recent.clear()
        compiled = ts.script(Scaler())
        assert [compiled(np.full(2, value)).tolist() for value in (2.0, 4.0)] == [[5, 5], [6, 6]]
    assert [program.origin for program in ts.explain(compiled).programs] == ["read from the cache"]
