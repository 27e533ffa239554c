"""The module that docs/architecture.md follows: `tsopt examples/block.py --cpu haswell --pass=lower-to-aten`."""

import torch
from torch import nn

import tensorscript as ts


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.dim() == 1:
            x = x[None]
        return (self.linear(x) + x).relu_()


examples = [(ts.freeze(ts.script(Block().eval())), torch.randn(600, 64))]
