import warnings

import pytest
import torch
from oracle import assert_close
from torch import Tensor, nn

import tensorscript as ts


@ts.interface
class Stage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


with warnings.catch_warnings():
    warnings.simplefilter("ignore")

    @torch.jit.interface
    class TorchStage(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            pass


class Double(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 2


class NeedsTwo(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y


class GivesInt(nn.Module):
    def forward(self, x: Tensor) -> int:
        return 1


class Host(nn.Module):
    stage: Stage

    def __init__(self, stage=None):
        super().__init__()
        self.stage = stage or Double()

    def forward(self, x):
        return self.stage.forward(x) + 1


class TorchHost(Host):
    stage: TorchStage


X = torch.linspace(-1, 1, 3)
MAKERS = {
    "script": lambda: ts.script(Host()),
    "torch's marker": lambda: ts.script(TorchHost()),
    "clone": lambda: ts.script(Host()).clone(),
    "frozen": lambda: ts.freeze(ts.script(Host()).eval()),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_slot_takes_what_fits_and_keeps_it_otherwise(make):
    host = make()
    assert_close(host(X), X * 2 + 1)
    host.stage = nn.ReLU()
    with pytest.raises(
        ts.CompileError, match=r"Stage.*forward\(x: Tensor, y: Tensor\) -> Tensor.*forward\(x: Tensor\)"
    ):
        host.stage = NeedsTwo()
    with pytest.raises(ts.CompileError, match="-> int"):
        host.add_module("stage", GivesInt())
    host.graph.verify()
    assert_close(host(X), X.relu() + 1)


def test_script_refuses_a_module_that_never_fitted():
    with pytest.raises(ts.CompileError, match="NeedsTwo cannot be assigned to Host.stage"):
        ts.script(Host(NeedsTwo()))


@ts.interface
class Scorer:
    def score(self, n: int) -> int:
        pass


class Add:
    def __init__(self, by):
        self.by = by

    def score(self, n: int) -> int:
        return n + self.by


class Square:
    def score(self, n: int) -> int:
        return n * n


class Judge:
    scorer: Scorer

    def __init__(self):
        self.scorer = Add(1)

    def judge(self, n):
        return self.scorer.score(n)


def test_plain_classes_have_interfaces_too():
    judge = ts.script(Judge())
    assert judge.judge(3) == 4
    judge.scorer = ts.script(Square())
    with pytest.raises(ts.CompileError, match="Scorer: it has no method score"):
        judge.scorer = Judge()
    judge.graph.verify()
    assert judge.judge(3) == 9
