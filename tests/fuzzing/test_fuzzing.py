"""A short run of the fuzzer, and the faults that it has found."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fuzz import CONFIGURATIONS
from oracle import agrees
from programs import eager_error, generate
from shrinking import shrink


def fuzz(folder, *arguments):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), *map(str, arguments), "--failures", folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def test_a_program_for_each_configuration(tmp_path):
    done = fuzz(tmp_path, 0, len(CONFIGURATIONS))
    assert done.returncode == 0 and f"{{'passed': {len(CONFIGURATIONS)}}}" in done.stdout, done.stdout + done.stderr


def with_slip(source):
    return source.replace("n: int):\n", "n: int):\n        self.first.uses += 2 * (3 * torch.jit.is_scripting())\n")


def test_a_planted_difference_is_found(tmp_path):
    (tmp_path / "planted.py").write_text(with_slip(generate(0)))
    done = fuzz(tmp_path, 0, 1, "--file", tmp_path / "planted.py", "--shrink", 0)
    assert done.returncode == 1 and "wrong: state[4] is" in done.stdout and (tmp_path / "seed_0.py").exists()


def test_shrinking_leaves_what_matters():
    small = shrink(with_slip(generate(0)), lambda text: "is_scripting" in text and eager_error(text) is None)
    body = small.split("n: int):\n")[1].split("\n\n")[0].splitlines()
    assert len(body) == 3 and body[0].strip() == "self.first.uses += torch.jit.is_scripting()"


def test_a_reduction_over_a_mask_of_more_than_64_lanes(monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CPU", "avx512")
    agrees(lambda x: (x.isnan().all(), (x > 0).all(), (x > 0).any()), (torch.ones(700, 7, dtype=torch.int16),))


@pytest.mark.parametrize("shape", [(0, 1), (1, 0), (1, 1)])
def test_an_index_that_selects_no_elements_may_be_out_of_range(shape):
    agrees(lambda x, index: x[:, index], (torch.ones(shape), torch.tensor([0, 1])))
