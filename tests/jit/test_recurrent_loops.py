"""Loops whose products of the inputs are computed many steps ahead, and loops for which that would be wrong."""

import pytest
import torch
from oracle import agrees, frozen
from torch import nn

import tensorscript as ts


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.joined, self.single, self.three = nn.Linear(64, 32), nn.Linear(32, 32), nn.Linear(96, 32)

    def forward(self, xs, steps: int):
        state, outputs = torch.zeros(xs.shape[1:]), []
        for t in range(steps):
            state = self.step(xs, t, state).tanh()
            outputs.append(state)
        return outputs


class InputFirst(Cell):
    def step(self, xs, t, state):
        return self.joined(torch.cat([xs[t], state], 1))


class InputLast(Cell):
    def step(self, xs, t, state):
        return self.three(torch.cat([state, -state, xs[len(xs) - 1 - t]], 1))


class Apart(Cell):
    def step(self, xs, t, state):
        return self.single(xs[t]) + state / 2


class ChangesItsInput(Cell):
    def step(self, xs, t, state):
        xs[t] += state
        return self.single(xs[t])


class ChangesItsWeight(Cell):
    def step(self, xs, t, state):
        self.single.weight.data[0, 0] += state.mean()
        return self.single(xs[t])


class SkipsSteps(Cell):
    def step(self, xs, t, state):
        return self.single(xs[t]) if t % 2 else state


class EndsEarly(Cell):
    def forward(self, xs, steps: int):
        total = torch.zeros(xs.shape[1:])
        for _ in range(2):
            for t in range(steps):
                total = total / 2 + self.single(xs[t])
                if t > 50 and total.sum() > 0:
                    break
        return total


BATCHED, PLAIN = [InputFirst, InputLast, Apart, EndsEarly], [ChangesItsInput, ChangesItsWeight, SkipsSteps]


@pytest.mark.parametrize("kind", BATCHED + PLAIN)
@torch.no_grad()
def test_a_loop_over_a_sequence(kind, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    sizes = [(100, 1, 100), (49, 2, 48), (49, 3, 49), (5, 2, 0), (30, 2, 1 << 40)]
    calls = [(torch.randn(length, batch, 32), steps) for length, batch, steps in sizes]
    text = str(ts.lower(ts.script(kind().eval()), *calls[0], stage="tensor"))
    assert ("48x32xf32" in text) == (kind in BATCHED)
    agrees(kind().eval(), *calls, compile=frozen if kind in BATCHED else ts.script)


def test_gradients_pass_through_the_steps():
    model, xs = InputFirst(), torch.randn(60, 2, 32, requires_grad=True)
    losses = [torch.stack(run(xs, 60)).square().sum() for run in (ts.script(model), model)]
    got, want = (torch.autograd.grad(loss, [xs, model.joined.weight]) for loss in losses)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
