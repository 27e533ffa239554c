"""Compiles torchvision's ResNet-18, and compares it with eager PyTorch."""

import statistics
import time

import torch
import torchvision

import tensorscript as ts


def milliseconds(model: torch.nn.Module, image: torch.Tensor) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        model(image)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


torch.set_grad_enabled(False)
model, image = torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)
compiled = ts.freeze(ts.script(model))

print(f"largest difference from eager: {(compiled(image) - model(image)).abs().max():.1e}")
print(f"eager:        {milliseconds(model, image):.1f} ms")
print(f"tensorscript: {milliseconds(compiled, image):.1f} ms")
