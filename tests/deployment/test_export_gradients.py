"""Libraries whose programs take gradients."""

import runpy
import subprocess
from pathlib import Path

import pytest
import torch
from c_caller import Failure, Handle
from oracle import assert_close, run_script
from test_c_programs import build
from torch import nn

import tensorscript as ts

EXAMPLE = Path(__file__).parents[2] / "examples" / "molecular_dynamics"


def exported(folder, program, examples, **options):
    ts.export_library(ts.script(program), examples, folder / "libnet.so", **options)
    return Handle(folder / "libnet.so")


def atoms(count, pairs, dtype):
    return 2 * torch.rand(count, 3, dtype=dtype), torch.combinations(torch.arange(count))[:pairs].contiguous()


def assert_same_forces(handle, eager, dtype, tolerance):
    for count, pairs in [(5, 10), (3, 3), (40, 500), (2, 1), (1, 0)]:
        arguments = atoms(count, pairs, dtype)
        assert_close(handle(*arguments), eager(*arguments), tolerance)


def test_the_example_conserves_energy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    eager = runpy.run_path(str(EXAMPLE / "potential.py"), run_name="__main__")["make_potential"]()
    assert_same_forces(Handle(tmp_path / "libpotential.so", "potential"), eager, torch.float64, 1e-11)
    _, *lines = subprocess.check_output([build(EXAMPLE / "main.c", tmp_path, "potential")], text=True).splitlines()
    _, pairs, _, kinetic, total = torch.tensor([list(map(float, line.split())) for line in lines]).T
    assert len(pairs.unique()) > 3 and kinetic.max() > 1
    assert total.max() - total.min() < 1e-3 * kinetic.max()


def test_a_saved_potential_in_float32_is_exported_without_torch(tmp_path):
    eager = runpy.run_path(str(EXAMPLE / "potential.py"))["make_potential"]().float()
    ts.save(ts.script(eager), tmp_path / "potential.ts")
    source = """
        import numpy as np, tensorscript as ts
        example = np.eye(4, 3, dtype=np.float32), np.array([[0, 1], [1, 2]])
        ts.export_library(ts.load(sys.argv[1]), example, sys.argv[2], dynamic_sizes={"positions": [0], "pairs": [0]})
    """
    run_script(tmp_path, source, tmp_path / "potential.ts", tmp_path / "libnet.so", hide_torch=True)
    assert_same_forces(Handle(tmp_path / "libnet.so"), eager, torch.float32, 1e-4)


class Descent(nn.Module):
    """Takes a gradient by its argument itself, through a loop and a list, and changes its own weight by another."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(3))

    def forward(self, x, steps: int):
        terms = [x.requires_grad_() * self.weight.requires_grad_()]
        for _ in range(steps):
            terms.append(terms[-1].sin() * x)
        by_x, by_weight = torch.autograd.grad(terms[-1].sum(), (x, self.weight))
        with torch.no_grad():
            self.weight.sub_(by_weight / 10)
        return by_x


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_grad_mode_of_an_export_does_not_matter(mode, tmp_path):
    eager, x = Descent(), torch.rand(2, 3)
    with mode():
        before = torch.is_grad_enabled()
        handle = exported(tmp_path, eager, (x, 2))
        assert torch.is_grad_enabled() == before
    for steps in (2, 0, 5):
        assert_close(handle(x, steps), eager(x.clone(), steps))


def test_a_model_in_training_gets_no_backward(tmp_path):
    model, x = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), torch.rand(4, 3)
    handle = exported(tmp_path, model, x.clone().requires_grad_())
    assert_close(handle(x), model(x))
    with pytest.raises(Failure, match="BAD_ARGUMENT"):
        handle(x[0])


def test_c_cannot_pass_a_tensor_that_requires_grad(tmp_path):
    with pytest.raises(RuntimeError, match="call `requires_grad_\\(\\)` on it inside"):
        exported(tmp_path, lambda x: torch.autograd.grad(x.sin().sum(), x), torch.rand(3, requires_grad=True))


def pushed(x, steps: int):
    x.requires_grad_()
    x.sin().sum().backward()
    y = x.grad.clone()
    while y.sum() < steps:
        y.requires_grad = True
        y.square().sum().backward()
        y = (y + y.grad).detach()
    return y


def test_backward_and_grad(tmp_path):
    assert_close(exported(tmp_path, pushed, (torch.ones(2), 9))(torch.ones(2), 9), pushed(torch.ones(2), 9))
