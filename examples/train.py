"""Trains a compiled model whose depth depends on its input: it refines a state until that has settled."""

import torch
from torch import Tensor, nn

import tensorscript as ts


class Equilibrium(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.embed, self.refine, self.head = nn.Linear(2, width), nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, points: Tensor) -> Tensor:
        drive = self.embed(points)
        state = torch.zeros_like(drive)
        for _ in range(20):
            previous, state = state, torch.tanh(drive + self.refine(state) / 2)
            if (state - previous).abs().max() < 1e-2:
                break
        return self.head(state)[:, 0]


def train(model: nn.Module, steps: int = 200) -> list[float]:
    """Fits the product of a point's coordinates. Gives the loss of each step."""
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.02), []
    for _ in range(steps):
        points = 2 * torch.rand(64, 2) - 1
        loss = (model(points) - points.prod(1)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    torch.manual_seed(0)
    losses = train(ts.script(Equilibrium()))
    print(f"the loss fell from {losses[0]:.4f} to {losses[-1]:.4f}")
