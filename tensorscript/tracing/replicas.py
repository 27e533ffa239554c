"""Replicas: the eager copies of compiled modules that a recorded run works on.

A replica is an instance of the original class. It shares tensors with the compiled module, and takes the run's
assignments in its place.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator

import torch

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.class_types import HOOKS, SET_ASIDE, SOURCE, assigned_attributes, slot_values
from tensorscript.frontend.coded_weights import coded_names
from tensorscript.frontend.fields import modules_in, own_fields
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.trace.traces import FOUND_MODULE, TracedClass
from tensorscript.jit.decoding import decoded_weight
from tensorscript.jit.module_copies import redirect
from tensorscript.jit.objects import read_attribute
from tensorscript.script_module import backward_hook_keys
from tensorscript.tracing.attribute_changes import AttributeMonitor
from tensorscript.tracing.interception import Patch, active, preserve_state
from tensorscript.tracing.numbers import TracedNumber
from tensorscript.tracing.recorder import Recorder
from tensorscript.tracing.tape import Owner
from tensorscript.tracing.values import is_singleton

VERSION = "_traced_version"
"""A string that changes when a traced module does, in any other way than that a guarded attribute gets a new value."""
AFTER = ", after a change to its attribute "
LARGEST_GUARDED = 64
DEEPEST_GUARDED = 3
"""Each item of a container costs a guard in the code. Longer or deeper ones are compared in Python instead."""
_UNREAD, _MONITOR, _VOLATILE = "_tensorscript_unread", "_tensorscript_monitor", "_tensorscript_volatile"
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)


def is_plain(value: object, depth: int = DEEPEST_GUARDED) -> bool:
    """Whether an attribute is one whose value a trace can guard and assign."""
    if isinstance(value, tuple | list | dict) and type(value) in (tuple, list, dict, torch.Size):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth > 0 and len(parts) <= LARGEST_GUARDED and all(is_plain(part, depth - 1) for part in parts)
    return type(value) in (type(None), bool, int, float, str) or isinstance(value, torch.Tensor | TracedNumber)


def python_state(module: torch.nn.Module) -> dict[str, object]:
    """The `__dict__` that the eager form of a compiled module has."""
    state = {**vars(module), **vars(module).get(SET_ASIDE, {})}
    return {name: value for name, value in state.items() if not name.startswith("_tensorscript")}


def is_layer(module: torch.nn.Module) -> bool:
    """Whether a compiled module is made of torch's own layers alone. A trace calls those, and does not look inside."""
    return all(
        type(source := vars(part)[SOURCE]) is PythonClass
        and source.cls.__module__.startswith("torch.nn.modules.")
        and not any(vars(part)[hooks] for hooks in HOOKS)
        for part in module.modules()
    )


def is_replica(value: object) -> bool:
    return _UNREAD in own_fields(value)


def _recorder_of(module: torch.nn.Module) -> Recorder | None:
    """The active one, if this is one of its replicas."""
    return active() if is_replica(module) else None


def patches() -> Iterator[Patch]:
    """Methods for `nn.Module`. Those of a subclass would do, but for code that asks `type(layer) is nn.Linear`."""
    cls = torch.nn.Module
    get, assign, register, call = cls.__getattribute__, cls.__setattr__, cls.register_buffer, cls.__call__

    def get_guarded(self: torch.nn.Module, name: str) -> object:
        """An attribute is guarded when it is first read, so that one which the run ignores may change freely."""
        own = get(self, "__dict__")
        if _UNREAD in own and (recorder := active()) is not None:
            if name in own[_UNREAD]:
                _read(recorder, self, name)
            elif _MONITOR in own:
                own[_MONITOR].read.add(name)
        return get(self, name)

    def assign_recorded(self: torch.nn.Module, name: str, value: object) -> None:
        _assign(self, name, value)
        assign(self, name, value)
        _accept(self, name, value)

    def register_recorded(
        self: torch.nn.Module, name: str, tensor: torch.Tensor | None, persistent: bool = True
    ) -> None:
        _assign(self, name, tensor)
        register(self, name, tensor, persistent)
        _accept(self, name, tensor)

    def call_recorded(self: torch.nn.Module, /, *args: object, **kwargs: object) -> object:
        if (recorder := active()) is None:
            return call(self, *args, **kwargs)
        if is_replica(self) and VERSION not in vars(self):
            with recorder.paused():
                preserve_state(recorder, self, with_parameters=False)
            result, called = recorder.call_layer(self, functools.partial(call, self), args, kwargs), modules_in(self)
        else:
            result, called = call(self, *args, **kwargs), [self]
        with recorder.paused():
            return recorder.gradients.after_hooked_module(result) if any(map(backward_hook_keys, called)) else result

    yield Patch(cls, "__getattribute__", get_guarded)
    yield Patch(cls, "__setattr__", assign_recorded)
    yield Patch(cls, "register_buffer", register_recorded)
    yield Patch(cls, "__call__", call_recorded)


def _accept(replica: torch.nn.Module, name: str, value: object) -> None:
    if (monitor := vars(replica).get(_MONITOR)) is not None:
        monitor.accept(name, value)


def _read_anew(replica: torch.nn.Module, name: str) -> None:
    """A function that is left to Python has assigned an attribute, and may give it another value in each call."""
    if is_replica(replica):
        vars(replica)[_UNREAD].add(name)
        vars(replica).setdefault(_VOLATILE, set()).add(name)
        _accept(replica, name, read_attribute(replica, name))


def _read(recorder: Recorder, replica: torch.nn.Module, name: str) -> None:
    """Guard an attribute that the run reads for the first time."""
    own = vars(replica)
    is_assigned = name in assigned_attributes(type(replica)) or name in own.get(_VOLATILE, ())
    own[_UNREAD].remove(name)
    table = next((table for table in (own["_parameters"], own["_buffers"], own) if name in table), None)
    title = f"the attribute {name} of {type(replica).__name__}"
    with recorder.paused():
        if name == "_modules":
            names = recorder.add("call", Builtin("tuple"), recorder.add("get", name, replica))
            recorder.guard(names, tuple(own[name]), f"a {type(replica).__name__} had other children")
            return
        if table is None or is_assigned:
            exists = recorder.add("call", Builtin("hasattr"), replica, name)
            recorder.guard(exists, table is not None, f"{title} {'did not' if table is None else 'did'} exist")
        if table is None:
            return
        if isinstance(table[name], torch.Tensor) and not is_assigned:
            return
        table[name] = recorder.admit(table[name], recorder.add("get", name, replica), title, numbers_vary=is_assigned)
        _accept(replica, name, table[name])


def _assign(replica: torch.nn.Module, name: str, value: object) -> None:
    """Record an assignment that is about to be made."""
    if (recorder := _recorder_of(replica)) is None:
        return
    vars(replica)[_UNREAD].discard(name)
    with recorder.paused():
        if _MONITOR in vars(replica) and (is_singleton(value) or type(value) is bool):
            vars(replica)[_MONITOR].assigned[name] = value
        if is_plain(value) and not isinstance(value, torch.nn.Parameter):
            recorder.add("set", name, replica, value)
        elif not is_singleton(value) and getattr(replica, name, None) is not value:
            raise recorder.refusal(f"compiled code cannot repeat this assignment of a {type(value).__name__}")


def _replica(
    recorder: Recorder, module: torch.nn.Module, replicas: dict[int, torch.nn.Module]
) -> torch.nn.Module | None:
    """A module that was scripted or traced before is called as it is."""
    if module is None or id(module) in replicas:
        return replicas.get(id(module))
    source = vars(module)[SOURCE]
    is_traced = isinstance(source, TracedClass)
    has_own_trace = is_traced and bool(replicas) and bool(source.traces) and module._is_traced_alone
    if has_own_trace or not (is_traced or is_layer(module)):
        return module
    replica: torch.nn.Module = object.__new__(source.cls)
    replicas[id(module)] = replica
    own = vars(replica)
    own.update(python_state(module))
    own.update({name: copy.copy(own[name]) for name in ("_parameters", "_buffers", "_non_persistent_buffers_set")})
    with recorder.paused():
        own["_parameters"].update({name: decoded_weight(module, name) for name in coded_names(own)})
    # A traced module has set aside what was not plain. The lists and dicts that it kept may have grown since.
    kept = (list, dict) if VERSION in own else ()
    slots = ((name, value) for name, kind, value in slot_values(module) if kind != "submodule")
    guarded = {name for name, value in slots if type(value) in kept or is_plain(value)}
    if issubclass(source.cls, _CONTAINERS):
        guarded.add("_modules")
    own[_UNREAD] = guarded | {name for name in assigned_attributes(source.cls) if not hasattr(module, name)}
    own["_modules"] = {name: _replica(recorder, child, replicas) for name, child in module._modules.items()}
    for name, _, value in slot_values(replica):
        if isinstance(value, torch.Tensor) or name in own["_modules"]:
            recorder.owners.setdefault(id(value), Owner(replica, name))
    return replica


def replica_of(recorder: Recorder, root: torch.nn.Module) -> tuple[torch.nn.Module, list[AttributeMonitor]]:
    """The replica of a tree, and a monitor for each of its modules that the run looks into."""
    replicas: dict[int, torch.nn.Module] = {}
    replica = _replica(recorder, root, replicas)
    recorder.know(replica, recorder.add("parameter", 0))
    recorder.on_assigned = _read_anew
    redirect(replicas)
    modules = {id(module): module for module in modules_in(root)}
    for key, part in replicas.items():
        own = vars(part)
        if VERSION in own:
            version = recorder.add("call", Builtin("getattr"), part, VERSION, "")
            recorder.guard(version, own[VERSION], FOUND_MODULE)
            own[_MONITOR] = AttributeMonitor(modules[key], part, own[_UNREAD])
    return replica, [vars(part)[_MONITOR] for part in replicas.values() if _MONITOR in vars(part)]
