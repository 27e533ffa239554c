"""What a compile costs the process, and what it shows meanwhile."""

import gc
import io
import os
import pty
import sys
import tempfile

import pytest
import torch
from oracle import assert_close, frozen
from torch import nn

import tensorscript as ts
from tensorscript.backend import codegen
from tensorscript.backend.cpu import selected_cpu
from tensorscript.dialects import aten
from tensorscript.jit import progress


def test_a_compile_leaves_none_of_its_ir_behind(monkeypatch):
    def alive():
        gc.collect()
        return sum(issubclass(type(item), aten.FormulaOp) for item in gc.get_objects())

    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    before, compiled = alive(), frozen(nn.Sequential(nn.Conv2d(3, 5, 3), nn.Softsign()).eval())
    compiled(torch.randn(1, 3, 9, 11))
    assert alive() <= before


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compile_shows_progress_on_a_terminal_only(is_terminal, monkeypatch):
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with open(writer, "w") as stream, open(reader, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", stream)
        ts.script(nn.Softsign())(torch.ones(37 + is_terminal))
        print("end", end="", file=stream, flush=True)
        shown = b""
        while not shown.endswith(b"end"):
            shown += screen.read(4096)
    assert b"machine code" in shown and shown.endswith(b"\r\x1b[Kend") if is_terminal else shown == b"end"


def test_a_long_compile_shows_progress_in_a_notebook(monkeypatch):
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream)
    ts.script(nn.Softsign())(torch.ones(39))
    *lines, blank, rest = stream.getvalue().split("\r")
    assert "compiling" in lines[-1] and blank == " " * max(map(len, lines)) and not rest


@pytest.mark.parametrize("has_room", [True, False])
def test_large_frozen_weights_stay_whole_and_private(has_room, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_room else tmp_path / "missing"))
    model, x = nn.Sequential(nn.Linear(2049, 2049), nn.Linear(2049, 2049)).eval(), torch.randn(1, 2049)
    model[1].weight = model[0].weight
    compiled = frozen(model)
    with open("/proc/self/maps") as maps:
        assert (str(tmp_path) in maps.read()) == has_room and not list(tmp_path.iterdir())
    assert compiled[1].weight is compiled[0].weight
    with torch.no_grad():
        compiled[0].weight[0, 0] = 7
        assert model[0].weight[0, 0] != 7
        model[0].weight[0, 0] = 7
        assert_close(compiled(x), model(x))
    assert_close(dict(compiled.state_dict()), dict(model.state_dict()), 0)


def test_a_compile_records_how_long_each_step_took(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    compiled = ts.script(nn.Softsign())
    compiled(torch.ones(41))
    (variant,) = compiled._tensorscript_call.variants()
    steps = [timing.step for timing in variant.executable.timings]
    assert steps[0] == "specialize" and "fuse" in steps and steps[-1] == "machine code"


def test_code_that_llvm_rejects_is_freed_at_once(monkeypatch):
    """Left to the collector, a module could be freed after its context, which crashes the process."""
    made, parse = [], codegen.binding.parse_assembly
    monkeypatch.setattr(codegen.binding, "parse_assembly", lambda *given: made.append(parse(*given)) or made[0])
    text = "define i64 @f() {\n  %a = add i64 %a, 1\n  ret i64 %a\n}"
    monkeypatch.setattr(codegen, "to_llvm", lambda _: (text, ["f"], []))
    with pytest.raises(RuntimeError, match="own value"):
        codegen.compile_object([], selected_cpu())
    assert made[0].closed
