"""What keeps the wait for a compile short: shared work, workers, stubs, tables, and the cache of kernels."""

import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from oracle import run_script
from torch import nn

import tensorscript as ts
from tensorscript.backend import cache, runtime_objects
from tensorscript.dialects import aten
from tensorscript.frontend import program
from tensorscript.jit import batches, workers

ROOT = Path(__file__).parents[2]


@pytest.fixture
def lowered(monkeypatch):
    """The names of the kernels that this process lowers."""
    names, lower = [], batches.Batch.lower

    def recording(batch, lowering):
        names.extend(kernel.name for kernel in batch.kernels)
        return lower(batch, lowering)

    monkeypatch.setattr(batches.Batch, "lower", recording)
    return names


class Layers(nn.Module):
    """The layers look alike, but differ in what a rewrite must not overlook."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))

    def forward(self, x, weight):
        cache = torch.zeros(4, x.size(0), 32)
        for i, layer in enumerate(self.layers):
            y = layer(x).tanh()
            cache[i] = y
            x = nn.functional.linear(y * y, weight, layer.bias).tanh() + y * x + (x[1:] * x[:-1]).sum(0)
        return x, cache


@pytest.mark.parametrize("is_frozen", [False, True])
@torch.no_grad()
def test_layers_that_repeat_keep_their_own_operands(is_frozen):
    model, weight = Layers().eval(), torch.randn(32, 32) / 6
    compiled = ts.freeze(ts.script(model)) if is_frozen else ts.script(model)
    for rows in (40, 33):
        x = torch.rand(rows, 32) / 8
        torch.testing.assert_close(compiled(x, weight), model(x, weight), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_layers_of_any_width_share_the_kernels_that_pack_their_weights(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", "avx2")  # Layers share a kernel only if their panels have one width.
    widths = (48, 96, 144, 192, 240)
    model = nn.Sequential(*(nn.Linear(a, b) for a, b in zip(widths, widths[1:]))).eval()
    frozen, x = ts.freeze(ts.script(model)), torch.randn(1, 48)
    torch.testing.assert_close(frozen(x), model(x))
    launches = [op for op in ts.lower(frozen, x, stage="tensor").walk() if isinstance(op, aten.LaunchOp)]
    packs = [op.kernel.data for op in launches if op.parent_op().sym_name.data == "initialize"]
    assert len(packs) == 4 and len(set(packs)) < 4


def test_torchs_layers_of_any_size_are_translated_once():
    compiled = ts.script(nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4)))
    classes = [op for op in ts.lower(compiled, torch.ones(2), stage="module").ops if op.name == "module.class"]
    assert sum("Linear" in op.python_name.data for op in classes) == 1
    assert compiled[0].class_type != compiled[1].class_type


def test_an_edited_model_compiles_only_its_new_kernels(tmp_path):
    source = """
        import sys
        import numpy as np
        import tensorscript as ts
        from tensorscript.jit import batches

        def f(x):
            return np.tanh(x), np.{}(x[:3])

        lower = batches.Batch.lower
        batches.Batch.lower = lambda batch, lowering: print(len(batch.kernels)) or lower(batch, lowering)
        ts.script(f)(np.ones(7))
    """
    environment = {"TENSORSCRIPT_CACHE_DIR": str(tmp_path / "cache")}
    counts = [
        run_script(tmp_path, source.format(name), hide_torch=True, environment=environment) for name in ("exp", "sqrt")
    ]
    assert counts == ["2\n", "1\n"]


def test_two_installs_share_a_cache(tmp_path):
    for folder in ("tensorscript", "dialects", "frontend", "passes", "backend"):
        shutil.copytree(
            ROOT / folder, tmp_path / folder, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("*.pyc")
        )
    code = "from tensorscript.backend import cache; print(cache.__file__, cache.key_for('a'))"

    def key():
        file, key = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
        assert Path(file).is_relative_to(tmp_path)
        return key

    assert key() == cache.key_for("a")
    with open(tmp_path / "passes" / "scalars.py", "a") as file:
        file.write("\n")
    assert key() != cache.key_for("a")


def test_a_runtime_that_was_built_from_other_sources_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime_objects, "PREBUILT", tmp_path / "runtime.bin")
    assert runtime_objects.prebuilt_runtime() is None
    file = runtime_objects.ObjectFile(b"code", ("a",), ())
    runtime_objects.PREBUILT.write_bytes(runtime_objects._stamp() + file.to_bytes())
    assert runtime_objects.prebuilt_runtime() == file
    monkeypatch.setattr(cache, "digest_of_sources", lambda *_: "edited")
    assert runtime_objects.prebuilt_runtime() is None


def wide(x):
    return [(x[:size] * 1.375).sum() for size in (3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20)]


@pytest.fixture
def worker(monkeypatch):
    """Any compile has a worker, and leaves it the first batch. Gives the processes that have been started."""
    from tensorscript.jit.compilation import Compilation

    started, take = [], workers.Workers.take

    def patiently(self):
        started.extend(self._processes)
        while self._threads[0].is_alive() and self.queue and not self.files:
            time.sleep(0.01)
        return take(self)

    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    monkeypatch.setattr(Compilation, "_worker_count", lambda *_: 1)
    monkeypatch.setattr(workers.Workers, "take", patiently)
    return started


def test_a_worker_takes_some_kernels_and_ends_with_the_compile(worker, lowered):
    x = torch.randn(23)
    torch.testing.assert_close(ts.script(wide)(x), wide(x))
    assert len(lowered) < 18 and worker and all(process.returncode is not None for process in worker)


def test_the_parent_compiles_what_a_broken_worker_does_not(worker, lowered, tmp_path, monkeypatch):
    fake = tmp_path / "python"
    fake.write_text(f"#!/bin/sh\necho {cache.key_for('worker')}\nhead -c 1 > /dev/null\n")
    fake.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(fake))
    x = torch.randn(23, dtype=torch.float64)
    torch.testing.assert_close(ts.script(wide)(x), wide(x))
    assert len(lowered) == 18


def test_a_compile_needs_neither_a_working_directory_nor_a_tidy_path(tmp_path, monkeypatch):
    (folder := tmp_path / "deleted").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    monkeypatch.setattr(sys, "path", ["", *sys.path, None])
    with workers.Workers() as pool:
        pool.start(1)
        assert len(pool._processes) == 1


def test_a_worker_ends_when_its_parent_is_killed(tmp_path):
    code = (
        "import os; from tensorscript.jit.workers import Workers; w = Workers(); w.start(1); "
        "print(w._processes[0].pid, flush=True); os.kill(os.getpid(), 9)"
    )
    status = Path(
        "/proc", subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip(), "stat"
    )
    assert status.parent.name.isdigit()
    for _ in range(1200):
        if not status.exists() or status.read_text().split()[2] == "Z":
            return
        time.sleep(0.05)
    pytest.fail("the worker is still running")


SCALE = torch.tensor(2.0, requires_grad=True)


def never_run(x):
    return os.getcwd()


def scaled(x):
    return x * SCALE


class Chooser(nn.Module):
    def inner(self, x):
        return scaled(x) + 1

    def forward(self, x):
        return self.inner(x) if x.dim() == 1 else never_run(x)


def test_beyond_the_budget_a_function_is_translated_when_it_runs(monkeypatch):
    monkeypatch.setattr(program, "EAGER_FUNCTIONS", 1)
    x = torch.arange(3.0)
    for expected in ("compiled in", "found in memory"):
        compiled = ts.script(Chooser())
        result = compiled(x)
        assert torch.equal(result, x * 2 + 1) and torch.autograd.grad(result.sum(), SCALE)[0] == 3
        text = str(ts.lower(compiled, x, stage="module"))
        assert "prim.mul" in text and "getcwd" not in text
        assert expected in str(ts.explain(compiled))
    with pytest.raises(ts.CompileError, match="getcwd"):
        compiled(x[None])


def test_a_method_beyond_the_budget_has_the_names_of_its_parameters(monkeypatch):
    monkeypatch.setattr(program, "EAGER_FUNCTIONS", 0)
    compiled = ts.script(Chooser(), dynamic_sizes={"x": [0]})
    with torch.no_grad():
        for size in (3, 5):
            assert torch.equal(compiled(torch.ones(size)), torch.full((size,), 3.0))
    assert ts.explain(compiled).compiles == 1


NUMBERS = tuple(range(-7, 49_993))
MIXED = tuple((i * 2**53, f"\U0001f600{i}", (i / 3, None, i % 2 == 0)) for i in range(-300, 300)) + (
    (0, "", (math.inf, None, True)),
)


def looked_up(i: int, j: int):
    return NUMBERS[i], MIXED[j], [*MIXED][j][1]


def test_a_long_tuple_is_indexed_at_run_time():
    compiled = ts.script(looked_up)
    for i, j in ((0, 1), (49_999, 600), (-3, -601), (12_345, 300)):
        assert compiled(i, j) == looked_up(i, j)
    with pytest.raises(IndexError):
        compiled(50_000, 0)


FEWER_NUMBERS = NUMBERS[:4000]


def is_listed(i: int):
    return i in FEWER_NUMBERS, i / 2 not in FEWER_NUMBERS


def test_a_long_tuple_is_searched_at_run_time():
    compiled = ts.script(is_listed)
    for i in (0, -7, -8, 3992, 3993):
        assert compiled(i) == is_listed(i)


def test_a_thread_compiles_after_the_main_thread_has_ended(tmp_path):
    source = """
        import threading
        import numpy as np
        import tensorscript as ts

        def f(x):
            return x * 3

        def later():
            threading.main_thread().join()
            print(ts.script(f)(np.ones(1)))

        threading.Thread(target=later).start()
    """
    assert run_script(tmp_path, source, hide_torch=True, environment={"TENSORSCRIPT_CACHE_DIR": ""}) == "[3.]\n"
