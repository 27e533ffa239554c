"""Runs each lit test of tests/filecheck as a case of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tensorscript import passes

ROOT = Path(__file__).parent / "filecheck"
TESTS = sorted(path for suffix in ("mlir", "py") for path in ROOT.rglob(f"*.{suffix}"))


@pytest.mark.parametrize("path", TESTS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_lit(path, tmp_path):
    command = [sys.executable, "-c", "from lit.main import main; main()", "-v", "-j1", f"-Doutput={tmp_path}", path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "PASS: " in done.stdout, done.stdout[-6000:] + done.stderr


def test_every_pass_has_a_lit_test():
    commands = " ".join(line for path in TESTS for line in path.read_text().splitlines() if " RUN: " in line)
    assert set(passes.all_passes()) - set(re.findall(r"[\w-]+", commands)) == set()
