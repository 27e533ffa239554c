"""Random chains of layers, compiled for a tiny cache so that small tensors are blocked and split as large ones are.

More seeds: python tests/test_generated_networks.py START STOP
"""

import dataclasses
import random
import sys

import pytest
import torch
from oracle import agrees, frozen
from torch import nn

import tensorscript as ts
from tensorscript.dialects.target import TARGETS
from tensorscript.passes.tensor import chains, share_reductions


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Attend(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(channels), nn.MultiheadAttention(channels, 2, batch_first=True)

    def forward(self, x):
        rows = self.norm(x.flatten(2).mT)
        return self.attention(rows, rows, rows, need_weights=False)[0].mT.reshape(x.shape)


class Center(nn.Module):
    def forward(self, x):
        return x.flip(3) - x.mean()


def layer(draw, channels):
    """A layer, and how many channels it gives."""
    wide, kernel = draw.choice([2, 6, 16, 20, 34, 66, 130]), draw.choice([2, 3, 3, 5])
    window = {"stride": draw.choice([1, 1, 2]), "padding": draw.choice([kernel // 2, kernel - 1])}
    same = [
        nn.Conv2d(channels, channels, kernel, groups=channels, **window),
        Residual(nn.Conv2d(channels, wide, 1), nn.SiLU(), nn.Conv2d(wide, channels, 1)),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(3, 1, 1),
        nn.GroupNorm(2, channels),
        nn.Softmax(draw.choice([1, 2, 3])),
        nn.ZeroPad2d((1, 0, 2, 3)),
        nn.GELU(),
        Attend(channels),
        Center(),
    ]
    changing = [nn.Conv2d(channels, wide, 1), nn.Conv2d(channels, wide, kernel, groups=draw.choice([1, 2]), **window)]
    return (draw.choice(same), channels) if draw.random() < 0.55 else (draw.choice(changing), wide)


def try_seed(seed, patch):
    draw, layers, channels, name = random.Random(seed), [], 4, ["avx512", "avx2"][seed % 2]
    torch.manual_seed(seed)
    patch.setenv("TENSORSCRIPT_CPU", name)
    patch.setenv("TENSORSCRIPT_CHECKED", "1")
    patch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    patch.setitem(TARGETS, name, dataclasses.replace(TARGETS[name], l2_bytes=draw.choice([1 << 13, 1 << 15, 1 << 16])))
    patch.setattr(chains, "SPILL_CYCLES", 100)
    patch.setattr(share_reductions, "FEWEST_TERMS", 100)
    for _ in range(draw.randint(3, 5)):
        made, channels = layer(draw, channels)
        layers.append(made)
    sizes = [(draw.randint(7, 30), draw.randint(7, 20)) for _ in range(draw.choice([1, 1, 2]))]
    calls = [(torch.randn(batch, 4, *size),) for size in sizes for batch in draw.choice([[1], [3], [2, 3]])]
    agrees(nn.Sequential(*layers).eval(), *calls, compile=draw.choice([frozen, ts.script]), tolerance=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_network(seed, monkeypatch):
    try_seed(seed, monkeypatch)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        with pytest.MonkeyPatch.context() as patch:
            try:
                try_seed(seed, patch)
            except (AssertionError, RuntimeError) as error:
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
