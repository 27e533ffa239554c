"""Quantized archives of TorchScript, which is the oracle here."""

import io

import pytest
import torch
from oracle import assert_close, run_script
from torch import nn
from torch.ao import quantization

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore")


def both(module):
    torch.jit.save(module, stream := io.BytesIO())
    return ts.load(io.BytesIO(stream.getvalue())), module


class Static(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
        self.sum, self.join = (torch.ao.nn.quantized.FloatFunctional() for _ in range(2))
        self.conv, self.relu = nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.ReLU()
        self.line, self.linear = nn.Conv1d(8, 3, 3, stride=2), nn.Linear(21, 5)

    def forward(self, x):
        x = self.relu(self.conv(self.enter(x)))
        x = nn.functional.max_pool2d(self.join.cat([x, self.sum.add_relu(x, x)], 1), 2)
        return self.leave(self.linear(self.line(x.flatten(2)).flatten(1)))


@pytest.mark.parametrize("is_traced", [False, True])
@torch.no_grad()
def test_static_layers_are_within_one_level(is_traced):
    model, x = quantization.fuse_modules(Static().eval(), ["conv", "relu"]), torch.randn(16, 2, 8, 8)
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    (prepared := quantization.prepare(model))(x)
    small = quantization.convert(prepared)
    ours, theirs = both(torch.jit.trace(small, x) if is_traced else torch.jit.script(small))
    levels = (ours(x) - theirs(x)).abs() / small.linear.scale
    assert levels.max() < 1.01 and (levels < 0.01).float().mean() > 0.9
    # The depthwise layer multiplies its integers as floats.
    assert str(ts.lower(ours, x, stage="aten")).count("dot2(") == 2


class Dynamic(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.lstm = nn.Linear(6, 8), nn.LSTM(6, 8, 2, bidirectional=True)
        self.gru = nn.GRU(6, 4, batch_first=True)

    def forward(self, x):
        return self.linear(x), self.lstm(x)[0], self.gru(x)[0]


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
@torch.no_grad()
def test_dynamic_layers(dtype):
    ours, theirs = both(torch.jit.script(quantization.quantize_dynamic(Dynamic().eval(), dtype=dtype)))
    x = torch.randn(5, 3, 6)
    got, want = ts.load(io.BytesIO(ours.save_to_buffer()))(x), theirs(x)
    assert_close(got[0], want[0])
    # torch also rounds each state to 7 bits.
    assert_close(got[1:], want[1:], 5e-2 if dtype is torch.qint8 else 1e-3)
    assert ("dot2(" in str(ts.lower(ours, x, stage="aten"))) == (dtype is torch.qint8)


def test_a_scripted_one_runs_without_torch(tmp_path):
    layers = torch.ao.nn.quantized
    model = nn.Sequential(layers.Quantize(0.1, 3, torch.quint8), layers.Conv1d(2, 1, 1), layers.DeQuantize())
    model[1].set_weight_bias(torch.quantize_per_tensor(torch.tensor([[[1.0], [2.0]]]), 0.5, 0, torch.qint8), None)
    torch.jit.save(torch.jit.script(model), tmp_path / "a.pt")
    source = """
        import sys, warnings, numpy as np, tensorscript as ts
        warnings.simplefilter("error")
        print(ts.load(sys.argv[1])(np.full((1, 2, 1), 2, np.float32)).item())
    """
    assert run_script(tmp_path, source, tmp_path / "a.pt", hide_torch=True).strip() == "6.0"
