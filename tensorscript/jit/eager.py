"""Where compiled code cannot run, its source does: under torch's transforms, under autocast, and on other devices."""

from __future__ import annotations

import itertools
import sys
import types
from collections.abc import Callable, Sequence
from functools import partial
from typing import ParamSpec, TypeVar

from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import torch_modes
from tensorscript.frontend.class_types import HOOKS, SET_ASIDE, source_of
from tensorscript.frontend.fields import modules_in, own_fields
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.interpreter.machine import interpret
from tensorscript.jit.compile_log import warn_once
from tensorscript.jit.objects import is_module, is_torch_tensor, tensors_in

P = ParamSpec("P")
R = TypeVar("R")


def _has_hooks_aside(root: object) -> bool:
    """A traced module keeps its hooks where Python's call would not find them."""
    tables = (own_fields(module).get(SET_ASIDE, {}) for module in modules_in(root))
    return any(table.get(hooks) for table in tables for hooks in HOOKS)


def source_function(root: object, method: str | None) -> Callable[..., object] | None:
    """The Python that was compiled for this method. None if there is none, as for a loaded module."""
    if method is None:
        return root if callable(root) else None
    source = source_of(root)
    if source is None:
        return getattr(root, method) if not is_module(root) else None
    if not isinstance(source, PythonClass) or _has_hooks_aside(root):
        return None
    for cls in source.cls.__mro__:
        if method in vars(cls) and not (method == "__call__" and "_tensorscript_call" in vars(cls)):
            member = vars(cls)[method]
            return types.MethodType(own_fields(member).get("_tensorscript_inline", member), root)
    return None


def _other_device(root: object, arguments: Sequence[object]) -> str | None:
    weights = itertools.chain(root.parameters(), root.buffers()) if is_module(root) else ()  # type: ignore[attr-defined]
    tensors = filter(is_torch_tensor, itertools.chain(tensors_in(arguments), weights))
    return next((f"tensors on {tensor.device.type}" for tensor in tensors if tensor.device.type != "cpu"), None)


def stand_in(root: object, method: str | None, arguments: Sequence[object]) -> Callable[..., object] | None:
    """What to call instead of compiling, if anything."""
    mode = torch_modes.active_mode()
    cause = _other_device(root, arguments) if mode is None else mode.name
    if cause is None:
        return None
    if (function := source_function(root, method)) is None:
        return partial(interpret, root, method) if mode and mode.is_transform and method else None
    if mode is None or not mode.is_transform:
        warn_once(f"with {cause}, compiled code runs as eager PyTorch")
    return function


def hidden_from_dynamo(function: Callable[P, R]) -> Callable[P, R]:
    """After a graph break, Dynamo tries to compile each function that runs, which must not be the compiler's."""
    torch = loaded_torch()
    return torch.compiler.disable(function) if torch and "torch._dynamo.eval_frame" in sys.modules else function
