"""Writes the page that the README shows: python examples/explore.py"""

import torch
import torch.nn.functional as F
from torch import nn

import tensorscript as ts


class GatedMlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.dim() == 1:
            x = x[None]
        y = self.norm(x)
        value, gate = self.up(y).chunk(2, -1)
        y = self.down(value * F.silu(gate))
        return x + y


if __name__ == "__main__":
    compiled = ts.freeze(ts.script(GatedMlp(64).eval()))
    print(ts.explore(compiled, torch.randn(96, 64), path="explore.html"))
