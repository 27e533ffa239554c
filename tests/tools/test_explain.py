"""`explain`."""

import io
import re

import pytest
import torch
from torch import nn

import tensorscript as ts


@ts.ignore
def log(x):
    return 0


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.factor = nn.Tanh(), 2

    def forward(self, x, dim=0):
        return self.inner(x).sum(int(dim)) * self.factor, log(x)


def reasons(compiled):
    return [" ".join(program.reasons) for program in ts.explain(compiled).programs]


def test_it_names_what_differed():
    compiled = ts.script(Net())
    assert ts.explain(compiled).compiles == 0 and "first call" in str(ts.explain(compiled))
    with torch.no_grad():
        compiled(torch.ones(2, 3), 0), compiled(torch.ones(4, 3), 0)
        compiled.factor = 0.5
        compiled(torch.ones(2, 3), 0), compiled(torch.ones(2, 3), 1), compiled.inner(torch.ones(1))
    found = reasons(compiled)
    assert found[:3] == [
        "the first call",
        "x was float32[2, 3], and is now float32[?, 3]",
        "self.factor was 2, and is now 0.5",
    ]
    assert re.search(r"test_explain.py:\d+, in forward must be a constant, and is now 1", found[-2])
    text = str(ts.explain(compiled))
    assert "Tanh.forward(input: float32[1])" in text and re.search(r"Runs in Python\n.*log", text)


def test_it_tells_where_code_came_from(monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path))
    first, second = ts.script(nn.Softsign()), ts.script(nn.Softsign())
    first(torch.ones(43)), second(torch.ones(43))
    (compiled,), (reused,) = ts.explain(first).programs, ts.explain(second).programs
    assert compiled.origin == "compiled" and compiled.seconds >= sum(step.seconds for step in compiled.timings) > 0
    assert reused.origin == "found in memory" and not reused.timings


def test_it_lists_backward_programs():
    compiled = ts.script(nn.Linear(2, 2).eval())
    for _ in range(2):
        compiled(torch.ones(2)).sum().backward()
    text = str(ts.explain(compiled))
    assert (
        ts.explain(compiled).compiles == 3 and "2. backward of Linear.forward" in text and "with its backward" in text
    )


THRESHOLD = 0


def test_it_lists_the_guards_of_a_trace_also_after_loading():
    traced = ts.trace(lambda x: x + 1 if x.sum() > THRESHOLD else x, torch.ones(2))
    ts.save(traced, file := io.BytesIO())
    assert "THRESHOLD" in str(ts.explain(traced))
    for each in (traced, ts.load(io.BytesIO(file.getvalue()))):
        assert re.search(r"The trace guards\n(.|\n)*test_explain.py:\d+: Python", str(ts.explain(each)))


def test_it_refuses_what_is_not_compiled():
    with pytest.raises(TypeError, match="expected the result of script"):
        ts.explain(Net())
