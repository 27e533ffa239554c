"""Seeing through the wrappers that libraries put round functions."""

from __future__ import annotations

import functools
import inspect
import types
from typing import cast
from weakref import WeakKeyDictionary

from tensorscript.frontend import library, markers, settings, standins
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.patches import is_disguised, is_wrapper_of_library
from tensorscript.frontend.standins import transformers

GRAD_MODE = "_tensorscript_grad_mode"
"""Where a function says in which grad mode its body runs."""
COPY_OF = "_tensorscript_copy_of"
"""Where such a function, which is a copy, keeps the one that Python runs."""
_WRAPPED_UNDER = ("__original_fn", "_torchdynamo_inline", "_tensorscript_inline", markers.IGNORED)
"""Where `torch.jit`, Dynamo and this package keep the function that one of their wrappers stands for."""
_REPLACEABLE = ("__code__", "__defaults__", "__kwdefaults__")
_copies: WeakKeyDictionary[types.FunctionType, types.FunctionType] = WeakKeyDictionary()


def _is_idle_autocast(function: types.FunctionType) -> bool:
    """Whether a function is one of autocast's wrappers, and changes nothing on the CPU."""
    if not function.__code__.co_filename.endswith("torch/amp/autocast_mode.py") or not hasattr(function, "__wrapped__"):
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


def _wrapped_by(function: object) -> object | None:
    """What a library's wrapper calls, if compiled code can do without the wrapper."""
    # `functools.wraps` copies these marks to a user's wrapper, which may do more than call what it wraps.
    if not isinstance(function, types.FunctionType) or is_wrapper_of_library(function):
        attributes = own_fields(function)
        for mark in _WRAPPED_UNDER:
            if (inner := attributes.get(mark)) is not None:
                return cast(object, inner)
    if not isinstance(function, types.FunctionType):
        return None
    code = function.__code__
    if code.co_filename.endswith("torch/utils/_contextlib.py"):
        # Python runs a function that is marked `ignore`, and so needs its wrapper.
        return None if markers.modifier_of(function) is markers.Modifier.IGNORE else _in_its_grad_mode(function)
    if code.co_qualname == "once_differentiable.<locals>.wrapper":
        return standins.autograd.once_differentiable(vars(function)["__wrapped__"])
    # `generators` sees the decorator `contextmanager` in the source.
    if _is_idle_autocast(function) or code.co_qualname == "contextmanager.<locals>.helper":
        return cast(object, vars(function)["__wrapped__"])
    return None


def _stand_in_for(function: object) -> object | None:
    if operator := library.dispatcher_name(function):
        return standins.FUNCTIONS.get(f"torch.ops.{'.'.join(operator.split('.')[:2])}")
    if not isinstance(function, type | types.FunctionType | types.BuiltinFunctionType | types.MethodType):
        return None
    # The class method of a builtin class has no module.
    name = f"{function.__module__}.{function.__name__}" if function.__module__ else function.__qualname__
    found = standins.FUNCTIONS.get(name) or standins.modules.FUNCTIONS.get(name) or settings.FUNCTIONS.get(name)
    return found or transformers.stand_in_for(library.qualified_name(function))


def unwrap(function: object) -> object:
    """The function to compile for one that a library has wrapped or that has a stand-in."""
    if function is object.__getattribute__:
        return standins.objects.look_up
    while not is_disguised(function):
        if (inner := _wrapped_by(function)) is None:
            return _stand_in_for(function) or function
        function = inner
    return function
