"""`torch.set_default_dtype` decides what Python's floats, promoted integers and new tensors become."""

import numpy as np
import pytest
import torch
from oracle import assert_close

import tensorscript as ts


@pytest.fixture(autouse=True)
def restore_the_default():
    yield
    torch.set_default_dtype(torch.float32)


class Defaults(torch.nn.Module):
    def forward(self, ints, x):
        promoted = ints / 3, ints * 0.1, ints.sqrt(), torch.atan2(ints, ints), x * 0.1, torch.where(ints > 1, 0.1, 2)
        made = torch.ones(2), torch.eye(2), torch.full((2,), 0.1), torch.arange(0, 1, 0.25), torch.linspace(0, 1, 4)
        listed = torch.tensor([0.1, 2]), torch.tensor([i / 10 for i in range(int(ints[2]))]), torch.Tensor([0.1])
        return promoted, made, listed, torch.get_default_dtype(), torch.finfo().eps, torch.rand(1).dtype


ARGUMENTS = torch.tensor([1, 2, 3]), torch.tensor([1.5])


def test_it_may_change_between_calls():
    compiled = ts.script(Defaults())
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.float32):
        torch.set_default_dtype(dtype)
        assert_close(compiled(*ARGUMENTS), Defaults()(*ARGUMENTS), 2 * torch.finfo().eps)


def test_a_loaded_module_follows_it(tmp_path):
    ts.save(ts.script(Defaults()), tmp_path / "defaults")
    torch.set_default_dtype(torch.float64)
    assert_close(ts.load(tmp_path / "defaults")(*ARGUMENTS), Defaults()(*ARGUMENTS), 1e-15)


def test_the_module_stage_holds_it():
    torch.set_default_dtype(torch.float64)
    assert '["default_dtype", float64]' in str(ts.lower(ts.script(Defaults()), *ARGUMENTS, stage="module"))


def test_numpy_does_not_follow_it():
    def program(x):
        return np.mean(x), np.linspace(0, x[0], 3), np.array([i / 10 for i in range(x[2])])

    torch.set_default_dtype(torch.float16)
    assert_close(ts.script(program)(ARGUMENTS[0].numpy()), program(ARGUMENTS[0].numpy()), 1e-15)
