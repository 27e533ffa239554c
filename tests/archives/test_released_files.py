"""Small files of each kind that a release wrote in format 1. They can never be written again.

Beside each lie the inputs of two calls in a row, `x0` and `x1`, and that release's results, `y0` and `y1`.
"""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import assert_close, run_script

import tensorscript as ts

FOLDER = Path(__file__).with_name("released")
KINDS = ["scripted", "traced", "frozen", "static_int8", "dynamic_int8", "converted"]


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_it_gives_the_same_results_also_when_saved_again(kind):
    model, known = ts.load(FOLDER / f"{kind}.ts"), np.load(FOLDER / f"{kind}.npz")
    assert_close(model(torch.from_numpy(known["x0"])), torch.from_numpy(known["y0"]))
    model = ts.load(io.BytesIO(model.save_to_buffer()))
    assert_close(model(torch.from_numpy(known["x1"])), torch.from_numpy(known["y1"]))


@pytest.mark.parametrize("kind", ["scripted", "traced", "converted"])
def test_a_gradient_through_code_that_may_have_lost_something_raises(kind):
    model, known = ts.load(FOLDER / f"{kind}.ts"), np.load(FOLDER / f"{kind}.npz")
    result = model(torch.from_numpy(known["x0"]))
    assert_close(result, torch.from_numpy(known["y0"]))
    with pytest.raises(NotImplementedError, match="format 1"):
        result.sum().backward()


def test_a_frozen_network_of_torchs_layers_has_its_gradient():
    model, x = ts.load(FOLDER / "frozen.ts"), torch.from_numpy(np.load(FOLDER / "frozen.npz")["x0"])
    (gradient,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x)
    step = 1e-3 * gradient / gradient.norm()
    with torch.no_grad():
        assert_close((model(x + step) - model(x - step)).sum() / 2, (gradient * step).sum(), 5e-2)


def test_each_gives_the_same_results_without_torch(tmp_path):
    source = """
        import json, numpy as np, tensorscript as ts
        for path in sys.argv[1:]:
            model, known = ts.load(f"{path}.ts"), np.load(f"{path}.npz")
            results = [model(known[name]) for name in ("x0", "x1")]
            print(json.dumps([(result.tolist(), result.dtype.name) for result in results]))
    """
    lines = run_script(tmp_path, source, *(FOLDER / kind for kind in KINDS), hide_torch=True).splitlines()
    for kind, line in zip(KINDS, lines, strict=True):
        known = np.load(FOLDER / f"{kind}.npz")
        assert_close([np.array(*result) for result in json.loads(line)], [known["y0"], known["y1"]])
