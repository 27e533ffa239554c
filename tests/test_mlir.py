"""The IR is real MLIR: upstream's `mlir-opt` verifies it, and `xdsl-opt` reads it and runs our passes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from oracle import run_script
from torch import nn
from xdsl.xdsl_opt_main import xDSLOptMain

import tensorscript as ts
from tensorscript.dialects import make_context, parse, to_text
from tensorscript.dialects.ir.context import DIALECTS
from tensorscript.passes import all_passes
from tensorscript.passes.pipelines import PIPELINES
from tensorscript.tools.universe import UNIVERSE

CASES = Path(__file__).parent / "filecheck"
OURS = {"module", "prim", "aten", "rt", "kernel"}
UPSTREAMS = {"builtin", *DIALECTS} - OURS
needs_mlir = pytest.mark.skipif(
    not shutil.which("mlir-opt") and "CI" not in os.environ, reason="needs mlir-opt: see .ci/run"
)


def attend(q):
    return nn.functional.scaled_dot_product_attention(q, q, q)


def scatter(x, places, names: list[str]):
    found = []
    for name in names:
        if name.startswith("a"):
            found.append(name.upper())
        x.index_add_(0, places, x[places].sin())
    return x.half(), found, x.argmax(), places // 3


def convnet():
    layers = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    return ts.lower(ts.freeze(ts.script(layers.eval())), torch.ones(1, 64, 28, 28), stage="module")


def attention():
    fixed = to_text(ts.lower(ts.script(attend), torch.ones(2, 20, 16), stage="module"))
    assert "2x20x16" in fixed
    return parse(fixed.replace("2x20x16", "2x?x16"))


def int8_layer():
    configs = {"": ts.quantization.default_dynamic_qconfig}
    layer = ts.quantization.quantize_dynamic_jit(ts.script(nn.Linear(64, 64)), configs)
    return ts.lower(layer, torch.ones(24, 64), stage="module")


def program_with_a_loop():
    return ts.lower(ts.script(scatter), torch.ones(40), torch.arange(20), ["a", "b"], stage="module")


def mlir_opt(text):
    return subprocess.run(["mlir-opt", "--allow-unregistered-dialect"], input=text, capture_output=True, text=True)


def unknown_to_upstream(text):
    """The prefixes of the operations and attributes that mlir-opt let pass without knowing them."""
    done = mlir_opt(text)
    assert (done.returncode, done.stderr[:2000]) == (0, "")
    # It prints in generic form only the operations that it does not know.
    operations = re.findall(r'^\s*(?:%.*? = )?"(\w+)\.', done.stdout, re.MULTILINE)
    attributes = re.findall(r"[#!](\w+)\.\w", re.sub(r'"(?:[^"\\]|\\.)*"', "", done.stdout))
    # An unknown attribute of a dialect that it has is an error already.
    return set(operations) | (set(attributes) - UPSTREAMS)


@needs_mlir
@pytest.mark.parametrize(
    ("make", "checked", "features"),
    [
        (convnet, "0", ["winograd", "scf.parallel", "llvm.fmuladd"]),
        (attention, "0", ["tensor<2x?x", "llvm.masked.load"]),
        (int8_layer, "0", ["dot4", "llvm.x86.avx2.pmadd"]),
        (program_with_a_loop, "0", ["kernel.update", "rt.string", "lists.append", "llvm.mlir.global"]),
        (program_with_a_loop, "1", ["kernel.check", "ts.checks.access"]),
    ],
)
def test_upstream_verifies_each_stage(monkeypatch, make, checked, features):
    monkeypatch.setenv("TENSORSCRIPT_CPU", "haswell")
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", checked)
    program, texts = make(), {}
    for stage, pipeline in PIPELINES.items():
        pipeline.apply(make_context(), program)
        program.verify()
        texts[stage] = to_text(program, locations=True, generic=True)
    del texts["aten"]
    for stage, text in texts.items():
        assert unknown_to_upstream(text) <= OURS, stage
    assert [feature for feature in features if feature not in "".join(texts.values())] == []


@needs_mlir
def test_an_invention_under_a_prefix_of_upstreams_would_be_noticed():
    assert unknown_to_upstream('%0 = "llvm.invented"() {a = #other.invented<1>} : () -> i1') == {"llvm", "other"}
    for prefix in UPSTREAMS:
        assert mlir_opt(f'"rt.invented"() {{a = #{prefix}.invented<1>}} : () -> ()').returncode != 0, prefix


@needs_mlir
def test_the_llvm_operations_that_we_define_mean_what_upstreams_do():
    text = (CASES / "dialects" / "llvm.mlir").read_text()
    from_custom_form, from_generic_form = mlir_opt(text), mlir_opt(to_text(parse(text), generic=True))
    assert (from_custom_form.stderr, from_generic_form.stderr) == ("", "")
    assert from_custom_form.stdout == from_generic_form.stdout
    assert unknown_to_upstream(text) == set()


def xdsl_opt(tmp_path, capsys, text, *arguments):
    (tmp_path / "input.mlir").write_text(text)
    xDSLOptMain(args=[str(tmp_path / "input.mlir"), *arguments]).run()
    return capsys.readouterr().out


def test_xdsl_opt_runs_our_passes_on_our_ir(tmp_path, capsys):
    def program(x):
        return (x + 1).relu()

    module = to_text(ts.lower(ts.script(program), torch.ones(64), stage="module"))
    passes = "lower-to-aten,lower-to-tensor,vectorize,tile,parallelize,tensorscript-convert-linalg-to-loops"
    assert "vector.store" in xdsl_opt(tmp_path, capsys, module, "-p", passes)


def test_xdsl_opt_reads_the_operations_of_operators(tmp_path, capsys):
    calls = ["aten.relu(%x)", "aten.tensor.relu(%x)", "aten.functional.relu(%x)"]
    body = "".join(f"%y{number} = {call} : !prim.any\n" for number, call in enumerate(calls))
    printed = xdsl_opt(tmp_path, capsys, f"func.func @f(%x: !prim.any) {{\n{body} func.return\n}}")
    assert [call for call in calls if call not in printed] == []


def test_xdsl_opt_still_does_its_own_work():
    text = """
    func.func @f() -> i64 {
      %one = arith.constant 1 : i64
      %two = arith.addi %one, %one : i64
      %three = llvm.add %one, %two : i64
      func.return %three : i64
    }"""
    command = [Path(sys.executable).with_name("xdsl-opt"), "-p", "convert-linalg-to-loops,canonicalize"]
    assert "arith.constant 2" in subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def test_xdsl_is_offered_every_pass_and_dialect():
    assert {name.removeprefix("tensorscript-") for name in UNIVERSE.all_passes} == set(all_passes())
    defined_here = {name for name, home in DIALECTS.items() if home.startswith("tensorscript.")}
    assert set(UNIVERSE.all_dialects) == defined_here - {"llvm"} == OURS


def test_the_offer_loads_neither_the_compiler_nor_torch(tmp_path):
    source = "import sys, tensorscript.tools.universe; print(*sys.modules)"
    heavy = ("torch", "numpy", "llvmlite", "tensorscript.dialects", "tensorscript.passes")
    assert [name for name in run_script(tmp_path, source).split() if name.startswith(heavy)] == []
