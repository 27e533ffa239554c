"""Judges the innermost loops for Arm with llvm-mca, since an emulator cannot time them."""

from __future__ import annotations

import os
import re
import subprocess

import torch
from torch import nn

import tensorscript as ts
from tensorscript.backend.codegen import to_assembly
from tensorscript.backend.cpu import named_cpu

CORES = ("neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2")
MULTIPLY = re.compile(r"^\s*(?:fmla|sdot|usdot)\s.*", re.MULTILINE)
LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?)\t(?:b\.\w+|cbnz\s+\w+,)\s+\1$", re.MULTILINE)
ITERATIONS = 200


def layers() -> dict[str, tuple[nn.Module, torch.Tensor]]:
    image, rows = torch.randn(1, 128, 28, 28), torch.randn(128, 512)
    found = {
        "linear": (ts.script(nn.Linear(512, 512).eval()), rows),
        "3x3 convolution": (ts.script(nn.Conv2d(128, 128, 3, 2, 1).eval()), image),
    }
    for name, (layer, x) in list(found.items()):
        prepared = ts.quantization.prepare_jit(layer, {"": ts.quantization.default_per_channel_qconfig})
        prepared(x)
        found[name], found[f"int8 {name}"] = (ts.freeze(layer), x), (ts.quantization.convert_jit(prepared), x)
    return found


def cycles(code: str, core: str) -> float:
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", "-mattr=+i8mm", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=code, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / ITERATIONS


def share_of_peak(layer: nn.Module, x: torch.Tensor, core: str) -> float:
    """The loop with the most multiplications, against those alone."""
    os.environ["TENSORSCRIPT_CPU"] = core
    assembly = to_assembly(ts.lower(layer, x, stage="llvm").body.block.ops, named_cpu(core))
    loop = max((body for _, body in LOOP.findall(assembly)), key=lambda body: len(MULTIPLY.findall(body)))
    return cycles("\n".join(MULTIPLY.findall(loop)), core) / cycles(loop, core)


if __name__ == "__main__":
    print(f"| Share of peak | {' | '.join(CORES)} |\n|---|{'--:|' * len(CORES)}")
    with torch.no_grad():
        for name, (layer, x) in layers().items():
            print(f"| {name} | {' | '.join(f'{share_of_peak(layer, x, core):.0%}' for core in CORES)} |")
