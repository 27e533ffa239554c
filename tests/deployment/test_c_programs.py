"""C programs that link to exported libraries: on this machine, and under QEMU as on others."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from oracle import assert_close
from torch import nn
from torch.nn import functional as F

import tensorscript as ts

EXAMPLE = Path(__file__).parents[2] / "examples" / "from_c"


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing) and "CI" not in os.environ, reason=f"needs {missing}: see .ci/run")


def build(source, folder, library, compiler="cc"):
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I.", "-L.", f"-l{library}", "-lm"]
    subprocess.run([compiler, source, *flags, "-Wl,-rpath,$ORIGIN"], cwd=folder, check=True)
    return folder / "a.out"


@torch.no_grad()
def test_the_example_agrees_with_eager(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    eager = runpy.run_path(str(EXAMPLE / "export.py"), run_name="__main__")["make_detector"]()
    program = build(EXAMPLE / "main.c", tmp_path, "detector")
    lines = subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (frames, gain) in zip(lines, [(3, 1.0), (7, 0.5), (1, 2.0)]):
        count, *scores = re.findall(r"[\d.]+", line)
        chunk = (torch.arange(frames * 8.0) + frames).sin().view(frames, 8)
        assert_close((torch.tensor(list(map(float, scores))), int(count)), eager(chunk, gain))
    assert lines[3] == "error 1: ValueError: the gain must be positive, not -1.0" and "export.py:" in lines[4]


class Assorted(nn.Module):
    """Convolutions of each kind, products, reductions, approximated functions, narrow types and the runtime."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.SiLU()),
            *(nn.Conv2d(32, 32, 3, groups=32), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            *(nn.Linear(32, 37), nn.LayerNorm(37), nn.GELU()),
        )

    def forward(self, x):
        y, row = self.body(x), x[0, 0, 0]
        narrow = (row.half() + row.bfloat16().half(), (row * 20).to(torch.int8) // 3, row.double().sin(), row.round())
        return [y.softmax(1), y.tanh(), y.sort().values, F.embedding(row.argmax() % 2, y), *[n.float() for n in narrow]]


def run_driver(command, x):
    arguments = [*map(str, command), *map(str, x.shape)]
    environment = os.environ | {"TENSORSCRIPT_NUM_THREADS": "2"}
    return subprocess.run(arguments, input=x.numpy().tobytes(), capture_output=True, env=environment, timeout=120)


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
@torch.no_grad()
def test_aarch64_with_neon_agrees_with_eager(tmp_path):
    model, x = Assorted().eval(), torch.randn(2, 3, 41, 41)
    ts.export_library(ts.script(model), x, tmp_path / "libnet.so", cpu="aarch64")
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", tmp_path / "libnet.so"], text=True)
    assert re.search(r"fmla\s+v\d+\.4s", listing)
    driver = build(Path(__file__).with_name("driver.c"), tmp_path, "net", "aarch64-linux-gnu-gcc")
    done = run_driver(["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", driver], x)
    assert done.returncode == 0, done.stderr
    want = [part.flatten() for part in model(x)]
    assert_close(torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).split(list(map(len, want))), (*want,))


@needs("qemu-x86_64")
@pytest.mark.parametrize(
    ("cpu", "machine", "lack"), [("x86-64-v3", "Nehalem", "avx2"), ("znver4", "Haswell", "avx512f")]
)
def test_an_older_cpu_gets_a_message(cpu, machine, lack, tmp_path):
    ts.export_library(ts.script(nn.Tanh()), torch.zeros(64), tmp_path / "libnet.so", cpu=cpu)
    driver = build(Path(__file__).with_name("driver.c"), tmp_path, "net")
    done = run_driver(["qemu-x86_64", "-cpu", machine, driver], torch.zeros(64))
    assert done.returncode == 5 and f"compiled for {cpu}: this machine lacks {lack}" in done.stderr.decode()
