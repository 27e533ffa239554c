"""What is timed. Each entry of NETWORKS and PROGRAMS makes a module in eval mode and its arguments."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

Workload = tuple[nn.Module, tuple[Any, ...]]


def vision(name: str, *shape: int, **options: Any) -> Workload:
    """With batch statistics that keep activations in range, so that comparing results means something."""
    model, shape = torchvision.models.get_model(name, **options).eval(), shape or (1, 3, 224, 224)
    norms = [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, *shape[1:]))
    return model.eval(), (torch.randn(shape),)


class First(nn.Module):
    """The first of a module's results."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x)[0]


class Trunk(First):
    """GoogLeNet gives a tensor in eager mode and a tuple when scripted; this gives the tensor in both."""

    def forward(self, x: Tensor) -> Tensor:
        return self.inner._forward(x)[0]


def googlenet() -> Workload:
    model, arguments = vision("googlenet", init_weights=False, aux_logits=False)
    return Trunk(model).eval(), arguments


def encoder() -> Workload:
    layer = nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)).eval(), (
        torch.randn(1, 128, 384),
    )


def vit() -> Workload:
    model, arguments = vision("vit_b_32")
    # Its head starts as zeros, which would hide a wrong result.
    nn.init.normal_(model.heads.head.weight, std=0.02)
    return model, arguments


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers = [(nn.Conv2d(n, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for n in (inputs, outputs)]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    """One level, with all that lie below it."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        below = UNet(width, 2 * width, depth - 1) if depth > 1 else _two_convolutions(width, 2 * width)
        self.down, self.up = _two_convolutions(inputs, width), _two_convolutions(2 * width, width)
        self.below = nn.Sequential(nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * width, width, 2, 2))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1))


def policy() -> Workload:
    sizes = [(32, 64, nn.Tanh()), (64, 64, nn.Tanh()), (64, 8, nn.Softmax(-1))]
    layers = [layer for fan_in, fan_out, activation in sizes for layer in (nn.Linear(fan_in, fan_out), activation)]
    return nn.Sequential(*layers).eval(), (torch.randn(1, 32),)


class NormalizedLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.norm = nn.Linear(128, 256), nn.LayerNorm(256)

    def forward(self, steps: Tensor) -> Tensor:
        hidden, cell = torch.zeros_like(steps[0]), torch.zeros_like(steps[0])
        outputs = []
        for step in steps:
            admit, keep, update, show = self.norm(self.project(torch.cat([step, hidden], 1))).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * update.tanh()
            hidden = show.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs)


class GreedyDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table, self.step, self.scores = nn.Embedding(256, 64), nn.GRUCell(64, 64), nn.Linear(64, 256)

    def forward(self, state: Tensor, longest: int) -> list[int]:
        text = [1]
        while len(text) < longest and text[-1] != 0:
            state = self.step(self.table(torch.tensor(text[-1:])), state)
            text.append(int(self.scores(state).argmax()))
        return text


class BestPath(nn.Module):
    """The Viterbi algorithm."""

    def __init__(self) -> None:
        super().__init__()
        self.moves = nn.Parameter(torch.randn(17, 17))

    def forward(self, evidence: Tensor) -> list[int]:
        totals, choices = evidence[0], []
        for row in evidence[1:]:
            totals, choice = (totals[:, None] + self.moves).max(0)
            totals = totals + row
            choices.append(choice)
        path = [int(totals.argmax())]
        for choice in choices[::-1]:
            path.append(int(choice[path[-1]]))
        return path[::-1]


class BoxOverlap(nn.Module):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return torchvision.ops.box_iou(first, second)


def boxes() -> Tensor:
    centres, sizes = 500 * torch.rand(1000, 2), 1 + 100 * torch.rand(1000, 2)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1)


NETWORKS: dict[str, Callable[[], Workload]] = {
    "resnet18": lambda: vision("resnet18"),
    "resnet50": lambda: vision("resnet50"),
    "resnet50_batch8": lambda: vision("resnet50", 8, 3, 224, 224),
    "googlenet": googlenet,
    "mobilenet_v2": lambda: vision("mobilenet_v2"),
    "efficientnet_b0": lambda: vision("efficientnet_b0"),
    "convnext_tiny": lambda: vision("convnext_tiny"),
    "resnext50": lambda: vision("resnext50_32x4d"),
    "vit_b_32": vit,
    "unet": lambda: (nn.Sequential(UNet(3, 32, 4), nn.Conv2d(32, 2, 1)).eval(), (torch.randn(1, 3, 128, 128),)),
    "r3d_18": lambda: vision("r3d_18", 1, 3, 8, 112, 112),
    "encoder": encoder,
    "lstm": lambda: (First(nn.LSTM(128, 256, 2)).eval(), (torch.randn(100, 1, 128),)),
}
PROGRAMS: dict[str, Callable[[], Workload]] = {
    "policy": policy,
    "norm_cell": lambda: (NormalizedLstm().eval(), (torch.randn(100, 1, 64),)),
    "decoder": lambda: (GreedyDecoder().eval(), (torch.randn(1, 64), 100)),
    "viterbi": lambda: (BestPath().eval(), (torch.randn(200, 17),)),
    "box_iou": lambda: (BoxOverlap().eval(), (boxes(), boxes())),
}
UNTRACEABLE = ("decoder", "viterbi")
"""Their control flow depends on data, so an engine that traces them would fix one answer."""


def make(name: str) -> Workload:
    torch.manual_seed(0)
    return (NETWORKS | PROGRAMS)[name]()
