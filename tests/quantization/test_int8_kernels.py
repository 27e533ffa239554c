"""int8 kernels against the same rounding in eager PyTorch, and recurrent layers and attention against float."""

import copy
import math

import numpy as np
import pytest
import torch
from quantized import calibrated, int8_layers, q, snr
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

import tensorscript as ts
from tensorscript.backend.cpu import host_cpu
from tensorscript.passes.tensor import winograd_planning
from tensorscript.quantization.rounding import round_weight

CPUS = ["native", "neon", *["haswell"] * ("avx2" in host_cpu().target.features)]


def simulated(layer, converted, x):
    scale, zero_point = converted.weight_input_levels
    levels = (x.double() * np.float32(1 / scale) + zero_point).round().clamp(0, 255)
    weight = converted.weight_int8 * converted.weight_int8_scale.double().view(-1, *[1] * (layer.weight.dim() - 1))
    state = {"weight": weight, **({} if layer.bias is None else {"bias": layer.bias.double()})}
    return torch.func.functional_call(layer, state, (levels - zero_point) * scale).float()


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(67, 35), (3, 5, 67)),
        (nn.Linear(1, 1, bias=False), (1,)),
        (nn.Conv2d(3, 20, 7, 2, 3), (2, 3, 19, 17)),
        (nn.Conv2d(36, 70, 3, padding=1, bias=False), (1, 36, 9, 9)),
        (nn.Conv2d(24, 24, 3, 2, 1, groups=24), (1, 24, 9, 11)),
        (nn.Conv2d(16, 32, 3, padding="same", dilation=2, groups=2), (16, 7, 7)),
        (nn.Conv1d(6, 9, 3, groups=3, padding=2, padding_mode="circular"), (2, 6, 11)),
        (nn.Conv3d(8, 8, 2, padding=1), (1, 8, 3, 4, 5)),
    ],
    ids=str,
)
def test_a_layer_computes_what_its_rounded_operands_give(layer, shape):
    x = torch.randn(shape)
    converted = q.convert_jit(calibrated(layer, x))
    assert_close(converted(1.2 * x), simulated(layer, converted, 1.2 * x), rtol=1e-5, atol=1e-5)


def test_other_sizes_and_the_debug_form_give_the_same():
    layer = nn.Conv2d(8, 16, 3, padding=1)
    prepared = calibrated(layer, torch.randn(1, 8, 6, 6))
    converted = q.convert_jit(prepared)
    for shape in ((1, 8, 6, 6), (3, 8, 5, 9), (0, 8, 5, 9)):
        x = torch.randn(shape)
        assert_close(converted(x), simulated(layer, converted, x), rtol=1e-5, atol=1e-5)
    x = torch.randn(1, 8, 6, 6)
    assert_close(q.convert_jit(prepared, debug=True)(x), converted(x))
    with pytest.raises(RuntimeError, match="takes float32"):
        converted(x.double())


@pytest.mark.parametrize("cpu", CPUS)
def test_the_largest_products_do_not_saturate(cpu, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", cpu)
    layer, x = nn.Linear(64, 32, bias=False), torch.ones(9, 64)
    layer.weight.data = torch.tensor([[1.0, 1], [-1, -1], [1, -1], [1, 0.5]]).repeat(8, 32)
    x[1, ::2] = 0
    converted = q.convert_jit(calibrated(layer, x))
    assert_close(converted(x), simulated(layer, converted, x), rtol=1e-6, atol=1e-5)
    assert snr(converted(x), layer(x)) > 35


def test_weights_that_could_saturate_are_refused():
    converted = q.quantize_dynamic_jit(ts.script(nn.Linear(8, 8)), {"": q.default_dynamic_qconfig})
    converted.weight_int8 = torch.full((8, 8), 100, dtype=torch.int8)
    with pytest.raises(RuntimeError, match="sum to more than 128"):
        converted(torch.ones(8))


@pytest.mark.parametrize("per_channel", [False, True])
def test_rounded_pairs_keep_their_limit(per_channel):
    weight = np.random.default_rng(0).standard_t(3, (16, 33, 3)).astype(np.float32)
    weight[3] = 0
    values, scale = round_weight(weight, per_channel)
    assert np.abs(values[:, :32:2].astype(int) + values[:, 1::2]).max() <= 128
    assert snr(torch.tensor(values * scale[:, None, None]), torch.tensor(weight)) > 25
    assert len(set(scale)) == (16 if per_channel else 1)


def dynamic(model):
    return q.quantize_dynamic_jit(ts.script(model.eval()), {"": q.per_channel_dynamic_qconfig})


def test_each_row_has_its_own_range_and_keeps_its_nan():
    layer, x = nn.Linear(30, 20, bias=False), torch.randn(5, 30) * torch.tensor([[1e-8], [1], [1e8], [0], [1]])
    x[4, 7] = torch.nan
    got, want = dynamic(layer)(x), layer(x)
    assert all(snr(got[row], want[row]) > 35 for row in range(3))
    assert not got[3].any() and got[4].isnan().all()


@pytest.mark.parametrize(
    ("layer", "x", "count"),
    [
        (nn.LSTM(10, 12, bidirectional=True, proj_size=6), torch.randn(5, 3, 10), 6),
        (nn.GRU(10, 12, 2, bias=False), pack_padded_sequence(torch.randn(5, 3, 10), [5, 3, 2]), 4),
        (nn.LSTMCell(10, 12), torch.randn(3, 10), 2),
    ],
    ids=["lstm", "gru", "cell"],
)
def test_recurrent_layers(layer, x, count):
    converted = dynamic(layer)
    assert len(int8_layers(converted)) == count and "dot4" in str(ts.lower(converted, x, stage="aten"))
    assert not any(isinstance(value, torch.Tensor) for value in vars(converted).get("_flat_weights", ()))
    assert 25 < snr(converted(x)[0].data, layer(x)[0].data) < 70


def test_the_projections_of_attention_are_layers_too():
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(2, 5, 16)
    converted = dynamic(layer)
    assert str(ts.lower(converted, x, stage="aten")).count("dot4") == len(int8_layers(converted)) == 4
    assert 30 < snr(converted(x), layer(x)) < 70


@pytest.mark.skipif("haswell" not in CPUS, reason="other CPUs keep the direct form")
@pytest.mark.parametrize(("channels", "side", "padding"), [(64, 22, 1), (228, 27, 0), (232, 6, 1), (3652, 15, 1)])
@torch.no_grad()
def test_winograd_gives_the_very_sums_of_the_direct_form(channels, side, padding, monkeypatch):
    layer, x = nn.Conv2d(channels, 72, 3, padding=padding), torch.randn(2, channels, side, side)
    # The largest sums of both signs, and the largest numbers in the transforms.
    layer.weight[0], layer.weight[1], layer.weight[2, ::2], layer.weight[2, 1::2] = 1, -1, 1, -1
    x[0], x[0, :, ::2, 10:], x[0, :, 10:, ::2] = 9, -9, -9
    converted, results = q.convert_jit(calibrated(nn.Sequential(layer), x)), []
    monkeypatch.setenv("TENSORSCRIPT_CPU", "haswell")
    assert "winograd_product" in str(ts.lower(converted, x, stage="tensor"))
    for cpu in ("haswell", "sse"):
        monkeypatch.setenv("TENSORSCRIPT_CPU", cpu)
        monkeypatch.setattr(winograd_planning, "MARGIN", 1.15 if cpu == "haswell" else math.inf)
        model = copy.deepcopy(converted)
        results.append([model(x), model(x[:1, :, 1:]), model(x[:, :, :3, :5])])
    assert all(map(torch.equal, *results))
