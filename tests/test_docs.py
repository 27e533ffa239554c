"""The manual's examples run, and its excerpts are what the compiler prints."""

import re
import runpy
from pathlib import Path

import pytest
from oracle import run_script

import tensorscript as ts

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def without_numbering(line):
    return re.sub(r"%\d+|@kernel_\w+", "_", line.strip())


@pytest.mark.parametrize("stage", ["module", "aten", "tensor", "loops", "llvm"])
def test_the_excerpts_of_each_stage_are_true(stage, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", "haswell")
    (example,) = runpy.run_path(str(ROOT / "examples" / "block.py"))["examples"]
    printed = iter(map(without_numbering, str(ts.lower(*example, stage=stage)).splitlines()))
    (excerpt,) = blocks("docs/architecture.md", f"mlir {stage}")
    for line in excerpt.splitlines():
        assert line == "..." or without_numbering(line) in printed, line


def test_the_readme_example_runs(tmp_path):
    printed = run_script(tmp_path, blocks("README.md", "python")[0])
    assert "torch.Size([1, 1000])" in printed and "GFLOP/s" in printed


@pytest.mark.parametrize("page", ["docs/checking.md", "docs/tracing.md"])
def test_an_example_prints_what_its_page_says(page, tmp_path, capsys):
    file = tmp_path / "example.py"
    file.write_text("import torch, tensorscript as ts\nfrom torch import nn\n" + blocks(page, "python")[0])
    runpy.run_path(str(file))
    assert capsys.readouterr().out == "".join(blocks(page, "text")[:1])
