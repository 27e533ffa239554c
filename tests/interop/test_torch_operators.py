"""Operators that have no definition run in torch."""

import io
import threading

import pytest
import torch
from oracle import agrees, assert_close, run_script
from torch import Tensor, nn

import tensorscript as ts

pytestmark = pytest.mark.filterwarnings("ignore:.*will run in torch")
MEETING = threading.Barrier(1)


@pytest.fixture(autouse=True)
def calling_torch(monkeypatch):
    monkeypatch.delenv("TENSORSCRIPT_CALL_TORCH")


@torch.library.custom_op("tests::spread", mutates_args=())
def spread(x: Tensor, gain: float) -> tuple[Tensor, Tensor]:
    MEETING.wait(60)
    return torch.from_numpy(x.detach().numpy()[..., None] * gain), x.argmax()


spread.register_fake(lambda x, gain: (x.new_empty(*x.shape, 1), x.new_empty((), dtype=torch.long)))
spread.register_autograd(
    lambda ctx, gradient, _: (gradient[..., 0] * ctx.gain, None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "gain", inputs[1]),
)


@torch.library.custom_op("tests::count", mutates_args=["total"])
def count(x: Tensor, total: Tensor) -> None:
    total += x.numel()


class Spreading(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        wide, place = torch.ops.tests.spread(self.linear(x), 2.0)
        return spread(wide.tanh(), gain=0.5)[0].sum(-1) + place


@pytest.mark.parametrize("way", ["script", "trace", "load", "export", "archive"])
def test_a_custom_operator_with_its_gradient(way):
    model, x = Spreading(), torch.randn(2, 3, requires_grad=True)
    compiled = {
        "script": lambda: ts.script(model),
        "trace": lambda: ts.trace(model, x),
        "load": lambda: ts.load(io.BytesIO(ts.script(model).save_to_buffer())),
        "export": lambda: ts.script(torch.export.export(model, (x,))),
        "archive": lambda: ts.script(torch.jit.trace(model, x)),
    }[way]()
    assert_close(*((result := each(x), torch.autograd.grad(result.sum(), x)) for each in (compiled, model)))
    account = ts.explain(compiled)
    assert account.compiles == 1 and "tests.spread" in str(account)


def counting(x, total):
    torch.ops.tests.count(x, total)
    # A new rank undoes the call, and must not count twice.
    return x.new_zeros([1] * int(total)) + total


def test_an_argument_that_it_changes():
    agrees(counting, (torch.ones(2), torch.zeros(())), (torch.ones(2), torch.ones(())))


def rare(x):
    found = torch.linalg.eig(x)
    return torch.special.airy_ai(x), x.igamma(x + 1), x.clone().igamma_(x), found.eigenvalues.tan().abs().sort()[0]


def test_rare_operators_with_named_and_complex_results():
    agrees(rare, (torch.rand(3, 3),), (torch.rand(4, 4),))


@torch.no_grad()
def test_threads_call_side_by_side(monkeypatch):
    compiled, x, results = ts.script(Spreading()), torch.randn(2, 3), []
    want = compiled(x)
    monkeypatch.setitem(globals(), "MEETING", threading.Barrier(2))
    other = threading.Thread(target=lambda: results.append(compiled(x)))
    other.start()
    results.append(compiled(x))
    other.join()
    assert_close(results, [want, want])


def test_it_is_warned_of_once_and_refused_where_it_cannot_run(tmp_path, monkeypatch):
    def bessel(x):
        return torch.special.scaled_modified_bessel_k1(x)

    with pytest.warns(RuntimeWarning, match="scaled_modified_bessel_k1 will run in torch") as caught:
        ts.script(bessel)(torch.ones(1)), ts.script(bessel)(torch.ones(2, 2))
    assert len(caught) == 1
    compiled = ts.script(Spreading())
    with pytest.raises(ts.CompileError, match="tests.spread"):
        ts.export_library(compiled, (torch.ones(2, 3),), tmp_path / "libm.so")
    with pytest.raises(ts.CompileError, match="from_file is not supported"):
        ts.script(lambda: torch.ops.aten.from_file("weights", False, 1))()
    compiled.save(tmp_path / "m.ts")
    source = """
        import sys, numpy as np, tensorscript as ts
        try:
            ts.load(sys.argv[1])(np.ones((2, 3), np.float32))
        except ts.CompileError as error:
            print(error)
    """
    assert "tests.spread is not supported" in run_script(tmp_path, source, tmp_path / "m.ts", hide_torch=True)
    monkeypatch.setenv("TENSORSCRIPT_CALL_TORCH", "0")
    with pytest.raises(ts.CompileError, match="scaled_modified_bessel_k1 is not supported"):
        ts.script(bessel)(torch.ones(1))
