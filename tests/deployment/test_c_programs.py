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
from tensorscript.backend.cpu import host_cpu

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
    environment = os.environ | {"TENSORSCRIPT_NUM_THREADS": "2", "WINEDEBUG": "-all"}
    return subprocess.run(arguments, input=x.numpy().tobytes(), capture_output=True, env=environment, timeout=120)


def assert_runs(command, model, x, cpu):
    """The driver picks the code for this CPU, and agrees with the model."""
    done = run_driver(command, x)
    assert done.returncode == 0 and f"code for {cpu}" in done.stderr.decode().splitlines(), done.stderr
    want = [part.flatten() for part in model(x)]
    assert_close(torch.frombuffer(bytearray(done.stdout), dtype=torch.float32).split(list(map(len, want))), (*want,))


def assert_needs_no_glibc_after_2_28(library):
    wanted = [
        line for line in subprocess.check_output(["readelf", "-W", "--dyn-syms", library], text=True).splitlines()
    ]
    versions = [re.search(r"@GLIBC_2\.(\d+)", line) for line in wanted if re.search(r"UND \w", line)]
    assert len(versions) > 20 and all(version and int(version[1]) <= 28 for version in versions)


class Listed(nn.Sequential):
    def forward(self, x):
        return [super().forward(x)]


ON_ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
DRIVER = Path(__file__).with_name("driver.c")


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
@torch.no_grad()
def test_aarch64_with_neon_agrees_with_eager(tmp_path):
    model, x = Assorted().eval(), torch.randn(2, 3, 41, 41)
    ts.export_library(ts.script(model), x, tmp_path / "libnet.so", cpu="aarch64")
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", tmp_path / "libnet.so"], text=True)
    assert re.search(r"fmla\s+v\d+\.4s", listing)
    assert_needs_no_glibc_after_2_28(tmp_path / "libnet.so")
    assert_runs([*ON_ARM, "cortex-a72", build(DRIVER, tmp_path, "net", "aarch64-linux-gnu-gcc")], model, x, "aarch64")


@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
@torch.no_grad()
def test_each_arm_cpu_picks_its_int8_instructions(tmp_path):
    layers = Listed(nn.Conv2d(5, 22, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(22 * 81, 7)).eval()
    prepared = ts.quantization.prepare_jit(ts.script(layers), {"": ts.quantization.default_per_channel_qconfig})
    prepared(x := torch.randn(2, 5, 9, 9))
    model, kinds = ts.quantization.convert_jit(prepared), ["aarch64", "neoverse-n1", "neoverse-v1"]
    ts.export_library(model, x, tmp_path / "libnet.so", cpu=kinds)
    driver = build(DRIVER, tmp_path, "net", "aarch64-linux-gnu-gcc")
    for machine, cpu in zip(["cortex-a72", "neoverse-n1", "max"], kinds):
        assert_runs([*ON_ARM, machine, driver], model, x, cpu)


@needs("qemu-x86_64")
@torch.no_grad()
def test_the_default_library_serves_avx2_and_avx512_with_one_copy_of_the_weights(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORSCRIPT_CPU", raising=False)
    model, x = Listed(nn.Linear(1024, 1024), nn.GELU()).eval(), torch.randn(9, 1024)
    ts.export_library(ts.script(model), x, library := tmp_path / "libnet.so")
    assert library.stat().st_size < 1.2 * model[0].weight.nbytes
    assert "%zmm" in subprocess.check_output(["objdump", "-d", library], text=True)
    assert_needs_no_glibc_after_2_28(library)
    driver = build(DRIVER, tmp_path, "net")
    assert_runs([driver], model, x, "x86-64-v4" if host_cpu().target.name == "avx512" else "x86-64-v3")
    assert_runs(["qemu-x86_64", "-cpu", "Haswell", driver], model, x, "x86-64-v3")


@needs("qemu-x86_64")
@pytest.mark.parametrize(
    ("cpu", "machine", "message"),
    [
        (["x86-64-v3", "znver4"], "Nehalem", "x86-64-v3: this machine lacks avx2"),
        ("znver4", "Haswell", "znver4: this machine lacks avx512f"),
    ],
)
def test_an_older_cpu_gets_a_message(cpu, machine, message, tmp_path):
    ts.export_library(ts.script(nn.Tanh()), torch.zeros(64), tmp_path / "libnet.so", cpu=cpu)
    done = run_driver(["qemu-x86_64", "-cpu", machine, build(DRIVER, tmp_path, "net")], torch.zeros(64))
    assert done.returncode == 5 and f"compiled for {message}" in done.stderr.decode()


@pytest.mark.parametrize(
    ("cpu", "name", "message"),
    [
        ([], "libnet.so", "one or more"),
        (["haswell", "aarch64"], "libnet.so", "one architecture"),
        ("aarch64", "net.dll", "Windows"),
        ("haswell", "libnet.dylib", "misnamed"),
    ],
)
def test_cpus_and_names_that_do_not_go_together_are_refused(cpu, name, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ts.export_library(ts.script(nn.Tanh()), torch.zeros(4), tmp_path / name, cpu=cpu)


@pytest.mark.skipif(not all(map(shutil.which, ("wine", "x86_64-w64-mingw32-gcc"))), reason="needs Wine and MinGW")
@torch.no_grad()
def test_a_dll_agrees_with_eager_under_wine(tmp_path, monkeypatch):
    monkeypatch.setenv("WINEPREFIX", str(tmp_path / "wine"))
    model, x = Assorted().eval(), torch.randn(2, 3, 41, 41)
    for _ in range(2):
        ts.export_library(ts.script(model), x, tmp_path / "libnet.dll", cpu="x86-64-v3")
    subprocess.run(["x86_64-w64-mingw32-gcc", DRIVER, "-I.", "libnet.lib"], cwd=tmp_path, check=True)
    assert_runs(["wine", tmp_path / "a.exe"], model, x, "x86-64-v3")
