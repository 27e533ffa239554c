"""Seeing through the wrappers that libraries put round functions."""

from __future__ import annotations

import inspect
import types
from typing import Any

from tensorscript.frontend import standins


def _is_idle_autocast(function: Any, file: str) -> bool:
    """Whether a function is one of autocast's wrappers, and changes nothing on the CPU."""
    if not file.endswith("torch/amp/autocast_mode.py") or not hasattr(function, "__wrapped__"):
        return False
    context = inspect.getclosurevars(function).nonlocals.get("autocast_instance")
    return context is None or context.device != "cpu" or not context._enabled


def unwrap(function: Any) -> Any:
    """The function to compile for one that a library has wrapped or that has a stand-in."""
    if function is object.__getattribute__:
        return standins.objects.look_up
    while True:
        attributes = getattr(function, "__dict__", {})
        inner = (
            attributes.get("__original_fn")
            or attributes.get("_torchdynamo_inline")
            or attributes.get("_tensorscript_inline")
        )
        file = function.__code__.co_filename if isinstance(function, types.FunctionType) else ""
        if inner is None and (file.endswith("torch/utils/_contextlib.py") or _is_idle_autocast(function, file)):
            inner = function.__wrapped__
        elif inner is None and file and function.__code__.co_qualname == "contextmanager.<locals>.helper":
            # `generators` sees the decorator in the source.
            inner = function.__wrapped__
        if inner is None:
            is_named = isinstance(function, type | types.FunctionType | types.BuiltinFunctionType | types.MethodType)
            name = f"{function.__module__}.{function.__name__}" if is_named else ""
            # The class method of a builtin class has no module.
            if is_named and function.__module__ is None:
                name = function.__qualname__
            return standins.FUNCTIONS.get(name, function)
        function = inner
