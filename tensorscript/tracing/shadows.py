"""The modules that a recorded run works on: eager copies of the compiled ones.

They share tensors with the compiled modules, and take the run's assignments in their place.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import Any

import torch

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.class_types import HOOKS, SOURCE, assigned_attributes, slot_values
from tensorscript.frontend.fields import modules_in, own_fields
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.trace.traces import TracedClass
from tensorscript.jit.module_copies import redirect
from tensorscript.tracing.interception import active, preserve_state
from tensorscript.tracing.numbers import TracedNumber
from tensorscript.tracing.recorder import Recorder
from tensorscript.tracing.unrepeated import Watch, is_lasting

PYTHON_ONLY = "_tensorscript_python"
"""Where a traced module keeps the attributes that compiled code has no use for, and its hooks."""
VERSION = "_traced_version"
"""A string that changes when a traced module does, in any other way than that a guarded attribute gets a new value."""
LARGEST_GUARDED = 64
_UNREAD, _WATCH = "_tensorscript_unread", "_tensorscript_watch"
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)


def is_plain(value: Any, depth: int = 3) -> bool:
    """Whether an attribute is one whose value a trace can guard and assign."""
    if type(value) in (tuple, list, dict, torch.Size):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth > 0 and len(parts) <= LARGEST_GUARDED and all(is_plain(part, depth - 1) for part in parts)
    return type(value) in (type(None), bool, int, float, str) or isinstance(value, torch.Tensor | TracedNumber)


def python_state(module: Any) -> dict[str, Any]:
    """The `__dict__` that the eager form of a compiled module has."""
    state = {**vars(module), **vars(module).get(PYTHON_ONLY, {})}
    return {name: value for name, value in state.items() if not name.startswith("_tensorscript")}


def is_layer(module: Any) -> bool:
    """Whether a compiled module is made of torch's own layers alone. A trace calls those, and does not look inside."""
    return all(
        type(source := vars(part)[SOURCE]) is PythonClass
        and source.cls.__module__.startswith("torch.nn.modules.")
        and not any(vars(part)[hooks] for hooks in HOOKS)
        for part in module.modules()
    )


def is_shadow(value: object) -> bool:
    return _UNREAD in own_fields(value)


def _recorder_of(module: Any) -> Recorder | None:
    """The active one, if this is one of its shadows."""
    return active() if is_shadow(module) else None


def replacements() -> Iterator[tuple[Any, str, Any]]:
    """Methods for `nn.Module`. Those of a subclass would do, but for code that asks `type(layer) is nn.Linear`."""
    cls = torch.nn.Module
    get, assign, register, call = cls.__getattribute__, cls.__setattr__, cls.register_buffer, cls.__call__

    def get_guarded(self: Any, name: str) -> Any:
        """An attribute is guarded when it is first read, so that one which the run ignores may change freely."""
        own = get(self, "__dict__")
        if _UNREAD in own and (recorder := active()) is not None:
            if name in own[_UNREAD]:
                _read(recorder, self, name)
            elif _WATCH in own:
                own[_WATCH].read.add(name)
        return get(self, name)

    def assign_recorded(self: Any, name: str, value: Any) -> None:
        _assign(self, name, value)
        assign(self, name, value)
        _accept(self, name, value)

    def register_recorded(self: Any, name: str, tensor: Any, persistent: bool = True) -> None:
        _assign(self, name, tensor)
        register(self, name, tensor, persistent)
        _accept(self, name, tensor)

    def call_recorded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (recorder := _recorder_of(self)) is None or VERSION in vars(self):
            return call(self, *args, **kwargs)
        with recorder.paused():
            preserve_state(recorder, self, with_parameters=False)
        return recorder.call_layer(self, functools.partial(call, self), args, kwargs)

    yield cls, "__getattribute__", get_guarded
    yield cls, "__setattr__", assign_recorded
    yield cls, "register_buffer", register_recorded
    yield cls, "__call__", call_recorded


def _accept(shadow: Any, name: str, value: Any) -> None:
    if (watch := vars(shadow).get(_WATCH)) is not None:
        watch.accept(name, value)


def _read(recorder: Recorder, shadow: Any, name: str) -> None:
    own, is_assigned = vars(shadow), name in assigned_attributes(type(shadow))
    own[_UNREAD].remove(name)
    table = next((table for table in (own["_parameters"], own["_buffers"], own) if name in table), None)
    title = f"the attribute {name} of {type(shadow).__name__}"
    with recorder.paused():
        if name == "_modules":
            names = recorder.add("call", Builtin("tuple"), recorder.add("get", name, shadow))
            recorder.guard(names, tuple(own[name]), f"a {type(shadow).__name__} had other children")
            return
        if table is None or is_assigned:
            exists = recorder.add("call", Builtin("hasattr"), shadow, name)
            recorder.guard(exists, table is not None, f"{title} did {'not ' * (table is None)}exist")
        if table is None:
            return
        if isinstance(table[name], torch.Tensor) and not is_assigned:
            return
        table[name] = recorder.admit(table[name], recorder.add("get", name, shadow), title, numbers_vary=is_assigned)
        _accept(shadow, name, table[name])


def _assign(shadow: Any, name: str, value: Any) -> None:
    if (recorder := _recorder_of(shadow)) is None:
        return
    vars(shadow)[_UNREAD].discard(name)
    with recorder.paused():
        if _WATCH in vars(shadow) and (is_lasting(value) or type(value) is bool):
            vars(shadow)[_WATCH].assigned[name] = value
        if is_plain(value) and not isinstance(value, torch.nn.Parameter):
            recorder.add("set", name, shadow, value)
        elif not is_lasting(value) and getattr(shadow, name, None) is not value:
            raise recorder.refusal(f"compiled code cannot repeat this assignment of a {type(value).__name__}")


def _shadow(recorder: Recorder, module: Any, shadows: dict[int, Any]) -> Any:
    """A module that was scripted or traced before is called as it is."""
    if module is None or id(module) in shadows:
        return shadows.get(id(module))
    source = vars(module)[SOURCE]
    is_looked_into = isinstance(source, TracedClass) and not (shadows and source.traces and module._is_traced_alone)
    if not is_looked_into and not is_layer(module):
        return module
    shadow: Any = object.__new__(source.cls)
    shadows[id(module)] = shadow
    own = vars(shadow)
    own.update(python_state(module))
    own.update({name: copy.copy(own[name]) for name in ("_parameters", "_buffers", "_non_persistent_buffers_set")})
    # A traced module has set aside what was not plain. The lists and dicts that it kept may have grown since.
    kept = (list, dict) if VERSION in own else ()
    slots = ((name, value) for name, kind, value in slot_values(module) if kind != "submodule")
    guarded = {name for name, value in slots if type(value) in kept or is_plain(value)}
    guarded.update(["_modules"] * issubclass(source.cls, _CONTAINERS))
    own[_UNREAD] = guarded | {name for name in assigned_attributes(source.cls) if not hasattr(module, name)}
    own["_modules"] = {name: _shadow(recorder, child, shadows) for name, child in module._modules.items()}
    for name, _, value in slot_values(shadow):
        if isinstance(value, torch.Tensor) or name in own["_modules"]:
            recorder.homes.setdefault(id(value), (shadow, name))
    return shadow


def shadow_of(recorder: Recorder, root: Any) -> tuple[Any, list[Watch]]:
    shadows: dict[int, Any] = {}
    shadow = _shadow(recorder, root, shadows)
    recorder.know(shadow, recorder.add("parameter", 0))
    redirect(shadows)
    modules = {id(module): module for module in modules_in(root)}
    for key, part in shadows.items():
        own = vars(part)
        if VERSION in own:
            version = recorder.add("call", Builtin("getattr"), part, VERSION, "")
            recorder.guard(version, own[VERSION], f"a {type(part).__name__} has been changed or replaced")
            own[_WATCH] = Watch(modules[key], part, own[_UNREAD])
    return shadow, [vars(part)[_WATCH] for part in shadows.values() if _WATCH in vars(part)]
