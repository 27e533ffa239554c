"""What code asks torch about the process has eager's answer in each call."""

import io

import pytest
import torch
from oracle import run_script
from torch import nn

import tensorscript as ts


class Asks(nn.Module):
    def forward(self, device: str):
        return (
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.mha.get_fastpath_enabled(),
            torch.is_autocast_enabled(),
            torch.is_autocast_enabled(device),
            torch._C._is_any_autocast_enabled(),
            torch.cuda.is_available(),
            torch.cuda.device_count(),
            torch.fx._symbolic_trace.is_fx_tracing(),
        )


def reloaded(compiled):
    return ts.load(io.BytesIO(compiled.save_to_buffer()))


@pytest.mark.parametrize("then", [lambda same: same, ts.freeze, reloaded], ids=["scripted", "frozen", "loaded"])
def test_a_setting_may_change_between_calls(then):
    eager = Asks().eval()
    compiled, usual = then(ts.script(eager)), eager("cpu")
    assert compiled("cpu") == usual
    torch.use_deterministic_algorithms(True)
    torch.backends.mha.set_fastpath_enabled(False)
    torch.set_autocast_enabled("cuda", True)
    try:
        assert compiled("cpu") == eager("cpu") != usual
    finally:
        torch.use_deterministic_algorithms(False)
        torch.backends.mha.set_fastpath_enabled(True)
        torch.set_autocast_enabled("cuda", False)
    assert compiled("cpu") == usual


def test_a_machine_with_a_gpu_says_so(monkeypatch):
    compiled = ts.script(Asks())
    compiled("cpu")
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: 1, raising=False)
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 1)
    assert torch.cuda.is_available()
    assert compiled("cpu") == Asks()("cpu")


class Doubling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * 2 if function is torch.neg else result


@pytest.mark.filterwarnings("ignore:.*runs as eager")
def test_a_function_mode_sees_the_operators():
    compiled, x = ts.script(lambda x: torch.neg(x)), torch.ones(1)
    for harmless in (torch.no_grad(), torch.device("cpu")):
        with harmless:
            assert compiled(x).item() == -1
        with Doubling():
            assert compiled(x).item() == -2
        with torch.device("meta"):
            assert ts.script(lambda: torch.ones(1))().is_meta


class AsksAboutAutocast(nn.Module):
    def forward(self, x: int) -> int:
        return 0 if torch.is_autocast_enabled() else x


@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_an_archive_asks_where_torch_cannot_be_imported(tmp_path):
    torch.jit.save(torch.jit.script(AsksAboutAutocast()), tmp_path / "asks.pt")
    source = "import tensorscript as ts; print(ts.load(sys.argv[1])(7))"
    assert run_script(tmp_path, source, tmp_path / "asks.pt", hide_torch=True) == "7\n"
