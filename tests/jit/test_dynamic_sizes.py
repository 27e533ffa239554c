"""Sizes that are declared open."""

import copy
import io
import pickle

import pytest
import torch
from oracle import assert_close
from torch import nn

import tensorscript as ts


@pytest.fixture(autouse=True)
def _without_grad():
    with torch.no_grad():
        yield


def reloaded(compiled):
    ts.save(compiled, file := io.BytesIO())
    return ts.load(io.BytesIO(file.getvalue()))


def scale(scale):
    return scale * 2


class Doubler:
    def forward(self, scale):
        return scale * 2


def assert_one_program(compiled, eager, tolerance=1e-4):
    for batch in (3, 1, 5):
        x = torch.randn(batch, 4)
        assert_close(compiled(x), eager(x), tolerance)
    assert ts.explain(compiled).compiles == 1


@pytest.mark.parametrize(
    "change",
    [
        ts.freeze,
        copy.copy,
        lambda model: model.clone(),
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: reloaded(ts.script(nn.Sequential(model)))[0],
        lambda model: ts.quantization.quantize_dynamic_jit(model, {"": ts.quantization.default_dynamic_qconfig}),
    ],
)
def test_each_form_of_a_module_keeps_them(change):
    model = nn.Sequential(nn.Linear(4, 3)).eval()
    assert_one_program(change(ts.script(model, dynamic_sizes={"input": [0]})), model, 0.05)


@pytest.mark.parametrize(
    "make",
    [
        lambda sizes: copy.deepcopy(ts.script(scale, dynamic_sizes=sizes)),
        lambda sizes: reloaded(ts.script(scale, dynamic_sizes=sizes)),
        lambda sizes: copy.copy(ts.script(Doubler(), dynamic_sizes=sizes)),
        lambda sizes: ts.trace(scale, torch.ones(2, 4), dynamic_sizes=sizes),
        lambda sizes: ts.script(reloaded(ts.trace(scale, torch.ones(2, 4))), dynamic_sizes=sizes),
    ],
)
def test_functions_objects_and_traces_take_them(make):
    assert_one_program(make({"scale": [-2]}), scale)


@pytest.mark.parametrize("part", ["batch['xs']", 'batch["xs"]'])
def test_they_reach_into_containers_and_an_optional_argument_may_be_missing(part):
    def total(batch, mask=None):
        return sum(x.sum(0) for x in batch["xs"])

    compiled = ts.script(total, dynamic_sizes={part: [0], "mask": [0]})
    for sizes in ((2, 2), (1, 7)):
        batch = {"xs": [torch.randn(size, 3) for size in sizes]}
        assert_close(compiled(batch), total(batch))
    assert ts.explain(compiled).compiles == 1


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ([0], TypeError, "must map the names"),
        ({"scale": 0}, TypeError, "must give a list of dimensions for 'scale'"),
        ({"x": [0]}, ValueError, "names 'x', which holds no tensor: the parameters are scale"),
        ({"scale": [2]}, ValueError, "names dimension 2 of scale.*, which has 2"),
    ],
)
@pytest.mark.parametrize("compile", [ts.script, lambda f, **options: ts.trace(f, torch.ones(2, 4), **options)])
def test_mistakes_are_named(compile, sizes, error, message):
    with pytest.raises(error, match=message):
        compile(scale, dynamic_sizes=sizes)(torch.ones(2, 4))
