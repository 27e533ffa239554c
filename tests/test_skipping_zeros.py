"""Products that leave out the zeros of a ReLU."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from oracle import agrees, assert_close, frozen
from torch import nn

import tensorscript as ts
from tensorscript.dialects.target import TARGETS


@pytest.fixture(params=["avx2", "avx512"], autouse=True)
def schedule_and_checks(request, monkeypatch):
    monkeypatch.setitem(TARGETS, "avx512", replace(TARGETS["avx512"], l1_bytes=48 << 10))
    monkeypatch.setenv("TENSORSCRIPT_CPU", request.param)
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    with torch.no_grad():
        yield


def skips_zeros(compiled, x):
    return "kernel.bits" in str(ts.lower(compiled, x, stage="loops"))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.mix = nn.Conv2d(8, 40, 1), nn.Conv2d(8, 56, 3, padding=1), nn.Conv2d(96, 96, 1)

    def forward(self, x):
        joined = torch.cat([self.left(x).relu(), F.relu6(self.right(x))], 1)
        return self.mix((self.mix(joined) + joined).relu()).mean((2, 3))


def after_relu(layer, *rest):
    first = nn.Linear(8, layer.in_features) if isinstance(layer, nn.Linear) else nn.Conv2d(8, layer.in_channels, 1)
    return nn.Sequential(first, nn.ReLU(), layer, *rest)


MODELS = {
    "one_block": (lambda: after_relu(nn.Linear(64, 128)), (57, 8)),
    "overlapping_block": (lambda: after_relu(nn.Linear(130, 112), nn.GELU()), (2, 101, 8)),
    "ragged_panel": (lambda: after_relu(nn.Linear(192, 251)), (9, 8)),
    "one_row": (lambda: after_relu(nn.Linear(256, 192)), (1, 8)),
    "strided": (lambda: after_relu(nn.Conv2d(100, 128, 1, 2), nn.BatchNorm2d(128)), (2, 8, 13, 10)),
    "padded": (lambda: after_relu(nn.Conv2d(72, 96, 3, 2, 2)), (1, 8, 7, 6)),
    "starting_in_the_padding": (lambda: after_relu(nn.Conv2d(128, 96, 1, padding=1)), (1, 8, 2, 2)),
    "in_parts": (lambda: after_relu(nn.Conv2d(512, 256, 3, 2, 1)), (1, 8, 9, 8)),
    "joined_and_residual": (Residual, (2, 8, 9, 7)),
    "in_bands": (lambda: after_relu(nn.Linear(700, 96)), (1013, 8)),
}


@pytest.mark.parametrize("compile", [ts.script, frozen])
@pytest.mark.parametrize("name", MODELS)
def test_at_a_fixed_and_then_any_batch_size(name, compile):
    make, (_, *shape) = MODELS[name]
    model, x = make().eval(), torch.randn(MODELS[name][1])
    assert skips_zeros(frozen(model), x)
    agrees(model, (x,), (x,), *[(torch.randn(rows, *shape),) for rows in (3, 0, 1, 25)], compile=compile)


def test_rows_of_only_zeros_and_of_none():
    model, x = nn.Sequential(nn.ReLU(), nn.Linear(200, 128)).eval(), torch.randn(30, 200)
    x[0], x[1], x[2], x[3, 5], x[4, 199], x[5, 140] = -1, 1, -0.0, math.nan, math.inf, 1e-44
    assert skips_zeros(frozen(model), x)
    agrees(model, (x,), compile=frozen)


@pytest.mark.parametrize("compile", [ts.script, frozen])
@pytest.mark.parametrize("irregular", [math.inf, math.nan])
def test_zero_times_a_weight_that_is_not_finite_stays_nan(compile, irregular):
    model, x = nn.Sequential(nn.ReLU(), nn.Linear(200, 256)).eval(), torch.randn(30, 200)
    compiled = compile(model)
    for _ in range(3):
        assert_close(compiled(x), model(x))
    for layers in (model, compiled):
        state = {name: value.clone() for name, value in model.state_dict().items()}
        state["1.weight"][70, 199] = irregular
        layers.load_state_dict(state)
    assert model(x)[:, 70].isnan().any()
    assert_close(compiled(x), model(x))


def test_other_inputs_are_multiplied_in_register_tiles():
    x = torch.randn(30, 200)
    for before in (nn.Identity(), nn.LeakyReLU(), nn.Hardtanh(), nn.Sequential(nn.ReLU(), nn.LayerNorm(200))):
        assert not skips_zeros(frozen(nn.Sequential(before, nn.Linear(200, 128)).eval()), x)
