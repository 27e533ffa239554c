"""Times gradients beside eager PyTorch and TorchScript: steps of training, and forces that a model computes itself."""

import argparse
import copy
import math
from collections.abc import Callable
from itertools import pairwise

import torch
import torchvision
from engines import Call, cpu_name, inductor, time_together, working_mebibytes
from models import NormalizedLstm, Workload
from torch import Tensor, nn

import tensorscript as ts

CUTOFF = 3.0


def slope(of: Tensor, by: Tensor, again: bool) -> Tensor:
    found = torch.autograd.grad([of.sum()], [by], create_graph=again)[0]
    assert found is not None
    return found


def two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.SiLU(), nn.Linear(outputs, outputs))


class Exchange(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.of_distance, self.of_sum = two_layers(16, 32), two_layers(32, 32)

    def forward(self, features: Tensor, basis: Tensor, pairs: Tensor) -> Tensor:
        sent = self.of_distance(basis) * features[pairs[1]]
        return features + self.of_sum(0.1 * torch.zeros_like(features).index_add_(0, pairs[0], sent))


class ForceField(nn.Module):
    """Three rounds of messages between neighbours, on a basis of sines of their distance."""

    def __init__(self) -> None:
        super().__init__()
        self.elements, self.energy = nn.Embedding(4, 32), nn.Linear(32, 1)
        self.rounds = nn.ModuleList(Exchange() for _ in range(3))
        self.register_buffer("waves", torch.arange(1, 17) * (math.pi / CUTOFF))

    def forward(self, elements: Tensor, places: Tensor, pairs: Tensor) -> Tensor:
        places = places.detach().requires_grad_()
        distances = torch.linalg.vector_norm(places[pairs[0]] - places[pairs[1]], dim=1, keepdim=True)
        basis, features = (distances * self.waves).sin() / distances, self.elements(elements)
        for exchange in self.rounds:
            features = exchange(features, basis, pairs)
        return -slope(self.energy(features), places, False)


def gas(atoms: int, dtype: torch.dtype = torch.float32) -> Workload:
    places = torch.rand(atoms, 3, dtype=dtype) * (4 * atoms) ** (1 / 3)
    pairs = (torch.cdist(places, places).fill_diagonal_(math.inf) < CUTOFF).nonzero().t().contiguous()
    return ForceField().to(dtype).eval().requires_grad_(False), (torch.randint(4, (atoms,)), places, pairs)


def perceptron(*sizes: int) -> nn.Module:
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


class HeatEquation(nn.Module):
    """The residual of a network that is to solve it. Training takes third derivatives."""

    def __init__(self) -> None:
        super().__init__()
        self.solution = perceptron(2, 32, 32, 32, 32, 1)

    def forward(self, points: Tensor) -> Tensor:
        points = points.detach().requires_grad_()
        first = slope(self.solution(points), points, True)
        return first[:, 0] - slope(first[:, 1], points, True)[:, 1]


def encoder() -> Workload:
    layer = nn.TransformerEncoderLayer(256, 8, 1024, 0.0, "gelu", batch_first=True, norm_first=True)
    return nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), (torch.randn(8, 64, 256),)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "forces_30": lambda: gas(30),
    "forces_1000": lambda: gas(1000),
    "forces_1000_float64": lambda: gas(1000, torch.float64),
    "policy": lambda: (perceptron(32, 64, 64, 8), (torch.randn(64, 32),)),
    "norm_cell": lambda: (NormalizedLstm(), (torch.randn(100, 4, 64),)),
    "heat_equation": lambda: (HeatEquation(), (torch.rand(2000, 2),)),
    "resnet18": lambda: (torchvision.models.resnet18(num_classes=10), (torch.randn(16, 3, 64, 64),)),
    "mobilenet_v2": lambda: (torchvision.models.mobilenet_v2(dropout=0.0), (torch.randn(8, 3, 96, 96),)),
    "encoder": encoder,
}
ENGINES = {
    "tensorscript": lambda model: ts.script(model) if model.training else ts.freeze(ts.script(model)),
    "eager": lambda model: model,
    "torchscript": torch.jit.script,
    "inductor": inductor,
}


def work(model: nn.Module, arguments: tuple[Tensor, ...], is_training: bool) -> Call:
    """Forward, a loss and backward, without an optimiser; or just the call of a force field."""
    weights = list(model.parameters())

    def step() -> list[Tensor]:
        return list(torch.autograd.grad(model(*arguments).square().mean(), weights, materialize_grads=True))

    return step if is_training else lambda: [model(*arguments)]


def row(name: str, engines: list[str]) -> str:
    torch.manual_seed(0)
    model, arguments = WORKLOADS[name]()
    calls = {engine: work(ENGINES[engine](copy.deepcopy(model)), arguments, model.training) for engine in engines}
    want = nn.utils.parameters_to_vector(calls["eager"]())
    for call in [*calls.values()] * 3:
        # By the norm: a ReLU that rounds to the other side of zero changes single elements by much more.
        assert torch.dist(torch.cat([each.flatten() for each in call()]), want) < 0.03 * want.norm()
    times = time_together(calls)
    lead = min(time for engine, time in times.items() if engine != "tensorscript") / times["tensorscript"]
    memory = ", ".join(f"{working_mebibytes(calls[engine]):.0f}" for engine in ("tensorscript", "eager"))
    return f"| {name} | {' | '.join(f'{1000 * time:.3g}' for time in times.values())} | {lead:.2f}x | {memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--inductor", action="store_true", help="time it too; it takes minutes to compile")
    options = parser.parse_args()
    engines = [engine for engine in ENGINES if engine != "inductor" or options.inductor]
    torch.set_num_threads(ts.get_num_threads())
    print(f"{cpu_name()}; milliseconds\n\n| Workload | {' | '.join(engines)} | lead | MiB, ours and eager's |")
    print(f"|---{'|--:' * (len(engines) + 2)}|")
    for name in options.workloads:
        print(row(name, engines), flush=True)


if __name__ == "__main__":
    main()
