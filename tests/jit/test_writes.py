"""What torch learns of the writes of compiled code."""

import pytest
import torch
from oracle import assert_close

import tensorscript as ts


def through_data(x, y):
    x.data[1:].mul_(0.5)
    y.add_(1)
    return x


def through_detach(x, y):
    x.detach().mul_(0.5)
    y.data.add_(1)


def through_both(x, y):
    x.data.mul_(0.5)
    x.add_(y)


def and_then_raises(x, y):
    x.add_(y)
    raise ValueError("after the write")


@pytest.mark.parametrize("function", [through_data, through_detach, through_both, and_then_raises])
def test_a_version_changes_where_it_does_in_eager(function):
    def outcome(run):
        tensors = torch.ones(3), torch.ones(3)
        try:
            run(*tensors)
        except ValueError:
            assert function is and_then_raises
        return tensors, [tensor._version > 0 for tensor in tensors]

    assert_close(outcome(ts.script(function)), outcome(function))


def doubled_if(x, flag):
    if flag.item():
        x.mul_(2)
    return x + 1


def test_an_inference_tensor_can_be_written_in_inference_mode_only():
    compiled, yes, no = ts.script(doubled_if), torch.tensor(True), torch.tensor(False)
    with torch.inference_mode():
        x = torch.ones(2)
        assert compiled(x, yes).tolist() == [3, 3]
    assert compiled(x, no).tolist() == [3, 3]
    for function in (doubled_if, compiled):
        with pytest.raises(RuntimeError, match="Inplace update to inference tensor outside InferenceMode"):
            function(x, yes)


@pytest.mark.parametrize("steps", [1, 3, 200])
def test_a_deoptimized_call_puts_back_only_what_it_has_written(steps, monkeypatch):
    """With many steps the journal grows as large as the cache, which it then copies."""
    monkeypatch.setenv("TENSORSCRIPT_CPU", "avx2")  # With wider vectors, a step is too quick to be worth a journal.

    def decode(cache, weight, other, steps: int):
        for step in range(steps):
            cache[:, step % 7] += (cache[:, step % 5] @ weight).tanh()
            cache.index_add_(1, torch.tensor([2, 2]), cache[:, :2])
            cache[:, 2] /= 3
        return cache[0, 0, : len(other) // 600] + other

    compiled, weight = ts.script(decode, dynamic_sizes={"other": [0]}), torch.randn(512, 512) / 100
    with torch.no_grad():
        ours, theirs = (torch.arange(16 * 512.0).view(2, 8, 512).sin() for _ in range(2))
        # Broadcasting is compiled only once it is met, which here is after all the writes.
        got, want = (run(cache, weight, torch.ones(600), steps) for run, cache in ((compiled, ours), (decode, theirs)))
        assert_close((got, ours), (want, theirs))
    first, second = ts.explain(compiled).programs
    assert first.interface.written == ("cache",) and not first.interface.backed_up and "rare" in second.reasons[0]
