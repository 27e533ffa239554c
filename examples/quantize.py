"""Quantizes ResNet-18 to int8, leaves out the layer that loses most, and compares with float32."""

import io
import timeit

import torch
import torchvision

import tensorscript as ts

quantization = ts.quantization
torch.set_grad_enabled(False)
compiled = ts.script(torchvision.models.resnet18().eval())
# A real model is calibrated on a few dozen inputs of the kind that it will see.
*samples, image = torch.randn(5, 1, 3, 224, 224)


def calibrated(configs: dict[str, quantization.QConfig | None]) -> torch.nn.Module:
    prepared = quantization.prepare_jit(compiled, configs)
    for sample in samples:
        prepared(sample)
    return prepared


configs = {"": quantization.default_per_channel_qconfig}
report = quantization.report(calibrated(configs), image)
print(report.table(limit=3))
worst = next(iter(report))
models = {"float32": ts.freeze(compiled), "int8": quantization.convert_jit(calibrated({**configs, worst: None}))}

want, got = (model(image) for model in models.values())
print(f"with {worst} in float, the output has {20 * torch.log10(want.norm() / (got - want).norm()):.1f} dB")
for name, model in models.items():
    ts.save(model, file := io.BytesIO())
    seconds = min(timeit.repeat(lambda model=model: model(image), number=1, repeat=20))
    print(f"{name:>7}: {1000 * seconds:5.1f} ms, {file.tell() / 1e6:4.1f} MB")
