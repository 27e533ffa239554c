"""What code can ask torch about the process: whether it has a GPU, whether algorithms must be deterministic.

An answer may differ from one call to the next, so compiled code reads it as it reads a global variable: the code is
specialised on the present value, and a guard compares that in each call. Code that asks nothing pays nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend.standins.objects import refuse

TITLE = "<torch.settings>"
"""Of the namespace that holds the answers. No module or class of a user can have this name."""


@dataclass(frozen=True)
class Setting:
    """Where a function below names one of these, compiled code reads the variable of that name."""

    name: str
    question: str
    """The function of torch that answers, with a bool or a small int. Guards hold no reference to such an answer."""

    def read(self) -> bool | int:
        torch = loaded_torch()
        answer: bool | int = attrgetter(self.question)(torch)() if torch else False
        return answer


DETERMINISTIC = Setting("deterministic", "are_deterministic_algorithms_enabled")
FAST_PATH = Setting("fast_path", "backends.mha.get_fastpath_enabled")
HAS_CUDA = Setting("has_cuda", "cuda.is_available")
CUDA_DEVICES = Setting("cuda_devices", "cuda.device_count")
CUDA_AUTOCAST = Setting("cuda_autocast", "is_autocast_enabled")
ANY_AUTOCAST = Setting("any_autocast", "_C._is_any_autocast_enabled")
FX_TRACING = Setting("fx_tracing", "fx._symbolic_trace.is_fx_tracing")
BY_NAME = {
    setting.name: setting
    for setting in (DETERMINISTIC, FAST_PATH, HAS_CUDA, CUDA_DEVICES, CUDA_AUTOCAST, ANY_AUTOCAST, FX_TRACING)
}


class _AskingTorch(type):
    def __getattr__(cls, name: str) -> bool | int:
        if name not in BY_NAME:
            raise AttributeError(name)
        return BY_NAME[name].read()


class Answers(metaclass=_AskingTorch):
    """`Answers.has_cuda` asks torch each time. It is a class, since guards read those variables with `getattr`."""


# These are compiled in place of torch's functions, and never run in Python.


def are_deterministic_algorithms_enabled() -> object:
    return DETERMINISTIC


def get_fastpath_enabled() -> object:
    return FAST_PATH


def is_cuda_available() -> object:
    return HAS_CUDA


def cuda_device_count() -> object:
    return CUDA_DEVICES


def is_fx_tracing() -> object:
    return FX_TRACING


def is_any_autocast_enabled() -> object:
    return ANY_AUTOCAST


def is_autocast_enabled(device_type: str = "cuda") -> object:
    if device_type == "cuda":
        return CUDA_AUTOCAST
    # A call under autocast on the CPU is refused before it starts.
    if device_type != "cpu" and ANY_AUTOCAST:
        refuse("under autocast, compiled code can ask is_autocast_enabled only about 'cpu' and 'cuda'")
    return False


FAST_PATH_QUESTION = f"torch.{FAST_PATH.question}"
FUNCTIONS: dict[str, Callable[..., object]] = {
    f"torch.{DETERMINISTIC.question}": are_deterministic_algorithms_enabled,
    FAST_PATH_QUESTION: get_fastpath_enabled,
    f"torch.{HAS_CUDA.question}": is_cuda_available,
    f"torch.{CUDA_DEVICES.question}": cuda_device_count,
    f"torch.{CUDA_AUTOCAST.question}": is_autocast_enabled,
    f"torch.{ANY_AUTOCAST.question}": is_any_autocast_enabled,
    f"torch.{FX_TRACING.question}": is_fx_tracing,
}
