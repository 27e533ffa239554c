"""Seeing through the wrappers that libraries put round functions."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any
from weakref import WeakKeyDictionary

from tensorscript.frontend import library, markers, standins
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.patches import is_disguised, is_wrapper_of_library
from tensorscript.frontend.standins import transformers

GRAD_MODE = "_tensorscript_grad_mode"
"""Where a function says in which grad mode its body runs."""
COPY_OF = "_tensorscript_copy_of"
"""Where such a function, which is a copy, keeps the one that Python runs."""
_REPLACEABLE = ("__code__", "__defaults__", "__kwdefaults__")
_copies: WeakKeyDictionary[types.FunctionType, types.FunctionType] = WeakKeyDictionary()


def _is_idle_autocast(function: Any, file: str) -> bool:
    """Whether a function is one of autocast's wrappers, and changes nothing on the CPU."""
    if not file.endswith("torch/amp/autocast_mode.py") or not hasattr(function, "__wrapped__"):
        return False
    context = inspect.getclosurevars(function).nonlocals.get("autocast_instance")
    return context is None or context.device != "cpu" or not context._enabled


def _in_its_grad_mode(wrapper: types.FunctionType) -> object:
    """For a function under a decorator such as `@torch.no_grad()`, a copy that says which mode that sets."""
    function = unwrap(vars(wrapper)["__wrapped__"])
    context = getattr(inspect.getclosurevars(wrapper).nonlocals.get("ctx_factory"), "__self__", None)
    manager = standins.autograd.GRAD_MODES.get(library.qualified_name(type(context)))
    if manager is None or not isinstance(function, types.FunctionType) or GRAD_MODE in vars(function):
        return function
    if wrapper not in _copies or any(getattr(_copies[wrapper], n) is not getattr(function, n) for n in _REPLACEABLE):
        twin = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        functools.update_wrapper(twin, function)
        vars(twin)[COPY_OF] = vars(twin).pop("__wrapped__")
        twin.__kwdefaults__ = function.__kwdefaults__
        given = getattr(context, "mode", manager is standins.autograd.EnableGrad)
        vars(twin)[GRAD_MODE] = not given if manager is standins.autograd.InferenceMode else bool(given)
        _copies[wrapper] = twin
    return _copies[wrapper]


def unwrap(function: Any) -> Any:
    """The function to compile for one that a library has wrapped or that has a stand-in."""
    if function is object.__getattribute__:
        return standins.objects.look_up
    while True:
        if is_disguised(function):
            return function
        # `functools.wraps` copies these marks to a wrapper, which may do more than call what it wraps.
        is_users = isinstance(function, types.FunctionType) and not is_wrapper_of_library(function)
        attributes = {} if is_users else own_fields(function)
        inner = (
            attributes.get("__original_fn")
            or attributes.get("_torchdynamo_inline")
            or attributes.get("_tensorscript_inline")
        )
        file = function.__code__.co_filename if isinstance(function, types.FunctionType) else ""
        if inner is None and file.endswith("torch/utils/_contextlib.py"):
            # Python runs a function that is marked `ignore`, and so needs its wrapper.
            inner = None if markers.modifier_of(function) == "ignore" else _in_its_grad_mode(function)
        elif inner is None and _is_idle_autocast(function, file):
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
            found = standins.FUNCTIONS.get(name) or standins.modules.FUNCTIONS.get(name)
            return found or transformers.stand_in_for(library.qualified_name(function)) or function
        function = inner
