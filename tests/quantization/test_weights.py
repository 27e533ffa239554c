"""`quantize_weights`, and the products that all quantizers find."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from oracle import assert_close, run_script
from torch import nn

import tensorscript as ts
from tensorscript import quantization as q


class Mixed(nn.Module):
    """Sizes that fill neither the groups nor the panels, and each way to multiply by a matrix."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(53, 72), nn.Linear(72, 53)
        self.head.weight = self.embed.weight
        self.up, self.down, self.mix = (
            nn.Parameter(torch.randn(shape) / 8) for shape in [(72, 40), (40, 72), (72, 72)]
        )
        self.bias, self.offsets = nn.Parameter(torch.randn(40)), nn.Parameter(torch.randn(1, 72))

    def forward(self, tokens):
        x = self.embed(tokens) + self.offsets
        x = x + torch.addmm(self.bias, x.view(-1, 72), self.up).relu().matmul(self.down).view(x.shape)
        return self.head(x @ self.mix.T) + self.mix[3].sum()


def with_weights_of(quantized, model):
    """The eager model, with the weights that the codes stand for."""
    model = copy.deepcopy(model)
    for name, weight in model.named_parameters():
        holder, _, slot = name.rpartition(".")
        weight.data = getattr(quantized.get_submodule(holder), slot).clone()
    return model


def decibels(got, want):
    return 20 * torch.log10(want.float().norm() / (got.float() - want.float()).norm())


@pytest.mark.parametrize(
    ("bits", "group_size", "dtype", "cpu"),
    [
        (8, 32, torch.float32, ""),
        (4, 32, torch.float32, "haswell"),
        (4, 8, torch.bfloat16, ""),
        (8, 128, torch.half, ""),
    ],
)
@torch.no_grad()
def test_products_and_tables_use_the_codes(bits, group_size, dtype, cpu, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", cpu)
    model = Mixed().to(dtype).eval()
    small = q.quantize_weights(ts.script(model), bits, group_size)
    decoded = with_weights_of(small, model)
    assert small.head.weight_codes is small.embed.weight_codes and isinstance(model.up, nn.Parameter)
    assert decibels(small.mix, model.mix) > {8: 40, 4: 19}[bits]
    for tokens in (torch.tensor([7]), torch.randint(53, (2, 13)), torch.randint(53, (3, 4))):
        assert_close(small(tokens), decoded(tokens), 1e-4 if dtype is torch.float32 else 3e-2)
    assert "dot2" in (text := str(ts.lower(small, tokens, stage="tensor"))) and "72x72xf" not in text
    assert ("offsets: " + str(dtype).removeprefix("torch.")) in str(ts.explain(small))


def test_rows_of_any_size_and_gradients():
    layer = nn.Linear(64, 24, bias=False).eval()
    layer.weight.data *= torch.logspace(-20, 10, 24)[:, None]
    layer.weight.data[5] = 0
    small = q.quantize_weights(ts.script(layer), 4)
    x = (torch.randn(6, 64) * torch.tensor([0, 1e-9, 1, 1e20, torch.nan, torch.inf])[:, None]).requires_grad_()
    got, want = small(x), F.linear(x.double(), small.weight.double())
    sizes = x.double().norm(dim=1, keepdim=True) * small.weight.double().norm(dim=1)
    assert ((got - want).abs() <= 1e-4 * sizes)[:4].all() and not got[4:].isfinite().any()
    assert_close(*(torch.autograd.grad(each[2].sum(), x)[0][2] for each in (got, want)))


@torch.no_grad()
def test_a_quantized_trace_goes_on_tracing():
    class Branching(Mixed):
        def forward(self, tokens, scale=None):
            return super().forward(tokens) if scale is None else self.embed(tokens) @ self.up * scale

    model, tokens = Branching().eval(), torch.randint(53, (4,))
    small = q.quantize_weights(ts.trace(model, tokens))
    decoded = with_weights_of(small, model)
    assert_close((small(tokens), small(tokens, 2.0)), (decoded(tokens), decoded(tokens, 2.0)))


@torch.no_grad()
def test_a_large_file_of_bfloat16_runs_without_torch(tmp_path):
    model = nn.Sequential(nn.Embedding(1 << 16, 256), nn.Linear(256, 8)).bfloat16().eval()
    small = q.quantize_weights(ts.load(io.BytesIO(ts.script(model).save_to_buffer())))
    ts.save(small, file := tmp_path / "small.ts")
    assert 1 << 24 < file.stat().st_size < 1.1 * (1 << 24)
    program = """
        import sys, numpy as np, tensorscript as ts
        model = ts.load(sys.argv[1])
        result = model(np.array([40_000]))
        print(result.dtype, getattr(model, "1").weight.dtype, *result[0].astype(float))
    """
    *dtypes, numbers = run_script(tmp_path, program, file, hide_torch=True).split(maxsplit=2)
    assert dtypes == ["bfloat16"] * 2 and list(map(float, numbers.split())) == small(torch.tensor([40_000]))[0].tolist()


@pytest.mark.parametrize("is_dynamic", [True, False])
@torch.no_grad()
def test_int8_covers_addmm_and_matmul(is_dynamic):
    model, tokens = Mixed().eval(), torch.randint(53, (32,))
    config = q.per_channel_dynamic_qconfig if is_dynamic else q.default_per_channel_qconfig
    small = q.quantize_jit(ts.script(model), {"": config}, lambda prepared: prepared(tokens), ())
    assert sum(tensor.dtype is torch.int8 for tensor in small.state_dict().values()) == 4
    assert decibels(small(tokens), model(tokens)) > 25 and "embed.weight: float32" in str(ts.explain(small))


def test_what_cannot_be_quantized_is_named():
    scripted = ts.script(nn.Linear(64, 8))
    for options, reason in [({"bits": 3}, "8 or 4"), ({"group_size": 12}, "multiple of 8"), ({"group_size": 0}, "8")]:
        with pytest.raises(ValueError, match=reason):
            q.quantize_weights(scripted, **options)
    with pytest.raises(TypeError, match="compiled module"):
        q.quantize_weights(nn.Linear(64, 8))
    scripted.weight.data[0, 0] = torch.inf
    with pytest.raises(ValueError, match="'weight' holds NaN or infinity"):
        q.quantize_weights(scripted)
