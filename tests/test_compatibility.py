"""The lesser names of torch.jit."""

import io
import re
from pathlib import Path

import pytest
import torch
from oracle import assert_close
from torch import nn

import tensorscript as ts

X = torch.linspace(-1, 1, 6).reshape(2, 3)


def test_each_name_of_torch_jit_is_here_or_said_not_to_be():
    page = (Path(__file__).parent.parent / "docs" / "migrating.md").read_text()
    tables = page.partition("## The names of")[2].partition("\n## ")[0].split("These have no counterpart")
    present, absent = ({*re.findall(r"`(\w+)`", "".join(re.findall(r"\n\|[^|]*", table)))} for table in tables)
    assert set(torch.jit.__all__) <= present | absent
    assert all(hasattr(ts, name) for name in present) and not any(hasattr(ts, name) for name in absent)


def test_a_compilation_unit():
    unit = ts.CompilationUnit("""
        def twice(x: Tensor, extra: Optional[Tensor] = None):
            return torch.add(x, x)
    """)
    unit.define("def check(x):\n    assert x.dim() == 1\n    return twice(x) * math.pi")
    assert_close(unit.check(X[0]), X[0] * 2 * torch.pi)
    assert unit.find_function("absent") is None and len(unit.get_functions()) == 2 and "aten.add" in unit.twice.code
    with pytest.raises(ts.Error):
        unit.check(X)
    with pytest.raises(ts.CompileError, match="nothing but functions"):
        unit.define("import os")


def test_the_switches_of_the_executor_change_nothing():
    def fused(x):
        with ts.strict_fusion(), torch.jit.strict_fusion():
            return x.relu() + 1

    before = ts.set_fusion_strategy([("STATIC", 1)])
    with ts.optimized_execution(False), ts.fuser("none"):
        assert_close(ts.script(fused)(X), X.relu() + 1)
    assert ts.set_fusion_strategy(before) == [("STATIC", 1)]


def test_the_members_of_a_module():
    compiled = ts.script(nn.ModuleDict({"code": nn.ReLU()}))
    assert isinstance(compiled.code, ts.RecursiveScriptModule) and "module.class @ReLU" in compiled.code.code
    assert ts.load(io.BytesIO(compiled.code.save_to_buffer())).original_name == "ReLU"


@pytest.mark.filterwarnings("ignore::FutureWarning")
@torch.no_grad()
def test_a_module_of_torch_jit_is_taken_over():
    model = nn.Sequential(torch.jit.script(nn.Linear(3, 2)), nn.Tanh())
    compiled = ts.script(model)
    model[0].weight.mul_(2)
    assert_close(compiled(X), model(X))
