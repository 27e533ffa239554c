"""The manual's examples run, and its excerpts are true. The word after a block's fence says what is done with it:

| python | runs, after the page's earlier blocks, with `torch`, `nn`, `Tensor` and `ts` imported |
| text | is what the block before it printed |
| python PATH | stands in that file |
| c | is saved as main.c |
| sh | runs, except for the lines that install, test or measure; the files that those name must exist |
| sh, with `python3` | runs this interpreter, whereas a line that starts with `python` does not run |
| mlir STAGE | is part of examples/block.py at that stage |
"""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tensorscript as ts

ROOT = Path(__file__).parent.parent
PAGES = sorted(page.relative_to(ROOT).as_posix() for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")))
NOT_RUN = ("./run ", "python ", "pip ")
COMMANDS = {"tensorscript": "tensorscript", "tsopt": "tensorscript.tools.tsopt"}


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


def unindented(text):
    return "\n".join(line.strip() for line in text.splitlines())


def run_commands(text):
    lines = text.splitlines()
    for line in (line for line in lines if line.startswith(NOT_RUN)):
        assert all((ROOT / path).exists() for path in re.findall(r"\b(?:tests|benchmarks|examples)/[\w/.]+", line)), (
            line
        )
    functions = [f'{name}() {{ {shlex.quote(sys.executable)} -m {home} "$@"; }}' for name, home in COMMANDS.items()]
    functions.append(f'python3() {{ {shlex.quote(sys.executable)} "$@"; }}')
    script = "\n".join([*functions, *(line for line in lines if not line.startswith(NOT_RUN))])
    done = subprocess.run(["bash", "-e", "-c", script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TENSORSCRIPT_CALL_TORCH")
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    names, printed = {"__name__": __name__, "torch": torch, "nn": torch.nn, "Tensor": torch.Tensor, "ts": ts}, None
    found = re.findall(r"^```(\w+) ?(.*)\n((?:.*\n)*?)```", (ROOT / page).read_text(), re.MULTILINE)
    for number, (language, source, text) in enumerate(found):
        if language == "python" and source:
            assert unindented(text) in unindented((ROOT / source).read_text())
        elif language == "python":
            (file := tmp_path / f"block{number}.py").write_text(text)
            exec(compile(text, file, "exec"), names)
        elif language == "text" and number and found[number - 1][0] == "python":
            assert printed == text
        elif language == "c":
            Path("main.c").write_text(text)
        elif language == "sh":
            run_commands(text)
        printed = capsys.readouterr().out


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in (*ts.__all__, *ts.quantization.__all__) if not re.search(rf"`{name}[`(]", page)] == []


def test_the_pass_for_contributors_passes_its_test(tmp_path):
    (source,), (test,) = blocks("CONTRIBUTING.md", "python"), blocks("CONTRIBUTING.md", "mlir lit")
    exec(source, names := {"__name__": __name__})
    names["RemoveRepeatedChecks"]().apply(ts.dialects.make_context(), program := ts.dialects.parse(test))
    (tmp_path / "test.mlir").write_text(test)
    subprocess.run([sys.executable, "-m", "filecheck", tmp_path / "test.mlir"], input=str(program).encode(), check=True)


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    text = (ROOT / page).read_text()
    prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"`.*?`", "code", prose)):
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for path in re.findall(r"`((?:backend|benchmarks|dialects|examples|frontend|passes|tests)/[\w/.]*)`", prose):
        assert (ROOT / path).exists() or "repeated_checks" in path, path
