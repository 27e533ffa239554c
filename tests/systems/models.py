"""The torch models that the systems are compared on."""

from torch import nn


def make_network():
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 40, 3, padding=1), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(160, 37), nn.GELU()),
    ).eval()


class Narrow(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 64).bfloat16()

    def forward(self, x):
        return x.bfloat16().float(), x.half().float(), self.layer(x.bfloat16()).float().mean()
