"""Exports an interatomic potential for main.c, beside it. In an empty folder:

python path/to/potential.py && cc path/to/main.c -I. -L. -lpotential -lm -Wl,-rpath,'$ORIGIN' && ./a.out
"""

import math

import torch
from torch import Tensor, nn

import tensorscript as ts


class Potential(nn.Module):
    """A Morse bond for each pair of neighbours, and a small network that corrects the energy of each atom."""

    def __init__(self, cutoff: float = 2.0, features: int = 8) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.centres = nn.Parameter(torch.linspace(0.8, cutoff, features))
        self.correction = nn.Sequential(nn.Linear(features, 16), nn.SiLU(), nn.Linear(16, 1))

    def energy(self, positions: Tensor, pairs: Tensor) -> Tensor:
        first, second = pairs.unbind(1)
        distances = (positions[first] - positions[second]).norm(dim=1)
        # Energy is conserved only if a pair's share and its slope both vanish at the cutoff.
        fade = (1 + torch.cos(math.pi * (distances / self.cutoff).clamp(max=1))) / 2
        bonds = (1 - torch.exp(3 * (1 - distances))).square() - 1
        shells = fade[:, None] * torch.exp(-8 * (distances[:, None] - self.centres).square())
        density = shells.new_zeros(len(positions), len(self.centres))
        density = density.index_add(0, first, shells).index_add(0, second, shells)
        return (fade * bonds).sum() + self.correction(density).sum()

    def forward(self, positions: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The energy, and the force on each atom. `pairs` has a row for each two atoms within the cutoff."""
        positions = positions.detach().requires_grad_()
        energy = self.energy(positions, pairs)
        (slopes,) = torch.autograd.grad(energy, positions)
        return energy.detach(), -slopes


def make_potential() -> Potential:
    torch.manual_seed(0)
    return Potential().double().eval()


if __name__ == "__main__":
    example = torch.rand(5, 3, dtype=torch.float64), torch.combinations(torch.arange(5))
    sizes = {"positions": [0], "pairs": [0]}
    ts.export_library(ts.script(make_potential()), example, "libpotential.so", dynamic_sizes=sizes)
