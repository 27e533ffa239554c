import copy

import pytest
import torch
from oracle import agrees, assert_close
from torch import nn

import tensorscript as ts

X = torch.linspace(-1, 1, 6).reshape(2, 3)


class Logged(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.asked, self.log, self.sizes = 0, 0, [], []

    @ts.ignore
    def median(self, x, scale=1):
        self.log.append((self.step, list(self.sizes)))
        self.asked += 1
        return torch.from_numpy(x.numpy() * scale).median(), {"rows": len(x)}

    def forward(self, x):
        total = x.sum() * self.asked
        for scale in (1, 2):
            self.step += 1
            self.sizes.append(scale)
            value, facts = self.median(x + 1, scale=scale)
            total = total + value.add_(1) * facts["rows"] + self.asked
        return total


@pytest.mark.parametrize("compile", [ts.script, lambda m: ts.script(m).clone()], ids=["script", "clone"])
def test_each_side_sees_the_state_of_the_other_and_nothing_runs_twice(compile):
    eager, compiled = Logged(), compile(Logged())
    for x in (X, X * 2, X[:1].double()):
        assert_close(compiled(x), eager(x))
        assert [compiled.step, compiled.asked, compiled.log, compiled.sizes] == [
            eager.step,
            eager.asked,
            eager.log,
            eager.sizes,
        ]


@torch.jit.ignore
def anything(n):
    return [None, "text", 2.5, torch.ones(2)][n] if n < 4 else {}[n]


def test_the_result_may_have_any_type():
    def describe(n):
        found = anything(n)
        return 0 if found is None else len(found) if isinstance(found, str) else found * 2

    agrees(describe, (0,), (1,), (2,), (3,), (4,))


@ts.ignore
def same(x):
    return x


def test_a_result_that_is_an_argument_stays_that_tensor():
    def bump(x):
        y = x + 1
        same(y).add_(1)
        return y

    agrees(bump, (X,), (X,))


def test_random_numbers_are_the_same_when_the_call_runs_again():
    def difference(x):
        noise = torch.rand_like(x)
        return noise - doubled(noise) / 2

    assert not ts.script(difference)(X).any()


@ts.ignore
def doubled(x):
    return x * 2


@ts.ignore
def spoil(value):
    return value.append(1) if isinstance(value, list) else value.zero_()


def test_what_compiled_code_would_not_see_is_refused():
    def caught(n):
        try:
            return anything(n)
        except KeyError:
            return None

    for function, argument in [(lambda x: spoil(x + 1), X), (lambda n: spoil([n]), 1)]:
        with pytest.raises(ts.CompileError, match="changed an argument in place"):
            ts.script(function)(argument)
    with pytest.raises(ts.CompileError, match="inside a compiled `try`"):
        ts.script(caught)(4)


def test_a_result_that_cannot_cross_is_an_error():
    @ts.ignore
    def make():
        return object()

    with pytest.raises(TypeError, match="left to Python"):
        ts.script(lambda: make())()


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.turns, self.seen = nn.Linear(3, 3), 0, []

    @ts.ignore
    def step(self, x):
        self.seen.append(self.turns)
        return self.layer(x).relu()

    def forward(self, x):
        for _ in range(int(x.abs().sum())):
            x = self.step(x)
            self.turns += 1
        return x


@torch.no_grad()
def test_it_gets_tensors_in_a_loop_and_calls_compiled_children_though_the_caller_passed_arrays():
    eager = Looping()
    compiled = ts.script(copy.deepcopy(eager))
    assert_close(compiled(X.numpy()), eager(X).numpy())
    assert compiled.seen == eager.seen == [0, 1, 2]


def test_what_it_assigns_before_it_raises_stays():
    class Failing(nn.Module):
        step = 0

        @ts.ignore
        def fail(self):
            self.step += 50
            raise ValueError

        def forward(self):
            self.step += 1
            self.fail()

    assert agrees(Failing(), (), ()).step == 102


@ts.ignore
def writes_unseen(x):
    x.numpy()[-1] += 1


def test_a_write_that_no_version_counter_sees_is_refused_too():
    with pytest.raises(ts.CompileError, match="changed an argument in place"):
        ts.script(lambda x: (x.sum(), writes_unseen(x)))(torch.zeros(1 << 16))
