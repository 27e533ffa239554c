"""The checked mode must notice faults, which these tests plant."""

import gc

import pytest
import torch
from oracle import agrees

import tensorscript as ts
from tensorscript import live_allocations
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import cast
from tensorscript.dialects.operators.core import Tensor, compute, registry, stage

SLIPS = {
    "past the end": lambda i, one: i + one,
    "before the start": lambda i, one: i - one,
    "gathered": lambda i, one: i * (one + 1),
}


@pytest.mark.parametrize("size", [3, 64])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_read_out_of_bounds_raises_and_names_the_operator(slip, size, monkeypatch):
    def faulty(input: Tensor) -> Tensor:
        # Only the run knows this number. A slip that the compiler can see is refused without any checks.
        one = stage().evaluate(cast(input.at([0]) < 100, INDEX))
        return compute(input.shape, input.dtype, lambda index: input.at([SLIPS[slip](index[0], one)]))

    monkeypatch.setitem(registry.all_operators(), "neg", registry.Operator("neg", [registry.Overload(faulty)]))
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", "")
    # It lies inside a larger tensor, so that the run without checks does no harm.
    x = torch.randn(400)[100 : 100 + size]
    function = lambda x, case: x.neg()
    ts.script(function)(x, slip)
    monkeypatch.setenv("TENSORSCRIPT_CHECKED", "1")
    with pytest.raises(RuntimeError, match=r"an access of neg is out of bounds\n  at .*test_checked_mode.py"):
        ts.script(function)(x, slip)
    agrees(lambda x: x[1:].relu(), (x,))


def test_live_allocations_counts_what_results_keep():
    compiled, x = ts.script(lambda x, n: [x + i for i in range(n)]), torch.ones(3)
    gc.collect()
    before = live_allocations()
    kept = compiled(x, 3)
    assert live_allocations() == before + 3
    del kept
    assert live_allocations() == before
