"""The modes of torch under which eager does more than compute, and compiled code therefore cannot run."""

from __future__ import annotations

import sys
from typing import NamedTuple

from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend.library import qualified_name


class Mode(NamedTuple):
    name: str
    reason: str
    is_transform: bool
    """Whether it means to see each operator. A user who runs one does not expect compiled code."""


def proxy_mode() -> object:
    """The dispatch mode by which `make_fx` records."""
    internals = sys.modules["torch"]._C
    return internals._get_dispatch_mode(internals._TorchDispatchModeKey.PROXY)


def function_mode() -> object:
    """An active `TorchFunctionMode` that may change what eager computes, or None."""
    torch = sys.modules["torch"]
    if not torch._C._is_torch_function_mode_enabled():
        return None
    for mode in torch.overrides._get_current_function_mode_stack():
        name = qualified_name(type(mode))
        selects_cpu = name == "torch.utils._device.DeviceContext" and mode.device.type == "cpu"
        # Our tracer's mode only records.
        if not selects_cpu and not name.startswith("tensorscript.tracing."):
            return mode
    return None


def active_mode() -> Mode | None:
    torch = loaded_torch()
    if torch is None:
        return None
    if torch._C._is_tracing() or proxy_mode() is not None or torch.compiler.is_exporting():
        return Mode("torch.jit.trace, an exporter or make_fx", "would take its result for a constant", True)
    if (mode := function_mode()) is not None:
        return Mode(f"the TorchFunctionMode {type(mode).__name__}", "would not see its operators", False)
    if torch.autograd.forward_ad._current_level >= 0:
        return Mode("forward-mode AD", "would lose the tangents", True)
    if torch._C._are_functorch_transforms_active():
        return Mode("a transform of torch.func, such as grad or vmap", "would not see its operators", True)
    return Mode("autocast", "would not convert its operands", False) if torch.is_autocast_enabled("cpu") else None


def require_default_settings() -> None:
    if (mode := active_mode()) is not None:
        raise CompileError(
            f"compiled code that lacks its source cannot be called under {mode.name}, which {mode.reason}: "
            "use the original module or function there"
        )
