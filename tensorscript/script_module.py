"""Compiled modules. One is an instance of its original class, whose methods are replaced by compiled ones."""

from __future__ import annotations

import copy
import functools
import threading
import weakref
from collections import OrderedDict
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from xdsl.dialects.builtin import ModuleOp

from tensorscript.execution.bridge import NO_MATCH
from tensorscript.execution.engine import Engine, Entry
from tensorscript.execution.results import Miss
from tensorscript.execution.variants import FROZEN
from tensorscript.frontend import markers
from tensorscript.frontend.class_types import SOURCE, ClassType, class_type_of
from tensorscript.frontend.classes import PythonClass
from tensorscript.functions import compiled_method

T = TypeVar("T")
_LOCK = "_tensorscript_lock"
_SHARED = ("_parameters", "_buffers", "_non_persistent_buffers_set")
"""The registries that a compiled module shares with its original, so that each sees the other's changes."""


def script_method(fn: T) -> T:
    """Compile this method of a `ScriptModule` subclass."""
    return compiled_method(fn.__name__, markers.script_method(fn))  # type: ignore[attr-defined, no-any-return]


class ScriptModule(torch.nn.Module):  # type: ignore[misc]
    """A compiled module. Subclass it to mark methods with `script_method`, or get one from `script`."""

    def __init__(self) -> None:
        super().__init__()
        self.__dict__.update({SOURCE: PythonClass(type(self)), _LOCK: threading.RLock()})

    @functools.cached_property
    def _tensorscript_engine(self) -> Engine:
        return Engine(self, vars(self)[_LOCK])

    @functools.cached_property
    def _tensorscript_call(self) -> Entry:
        return self._tensorscript_engine.entry("__call__")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        entry = self._tensorscript_call
        if kwargs:
            return entry(*args, **kwargs)
        # The same as `entry(*args)`, without one more frame on the way to a call that may take a microsecond.
        try:
            result = entry.run_pure(*args)
        except Miss:
            result = NO_MATCH
        return entry.call_slowly(args) if result is NO_MATCH else result

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, torch.nn.Module):
            value = script_module(value, {}, vars(self).get(_LOCK))
        super().__setattr__(name, value)
        self._note_change(name)

    def _note_change(self, name: str) -> None:
        frozen = vars(self).get(FROZEN)
        if frozen is not None and (id(self), name) not in frozen.volatile:
            frozen.forget_code()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name == SOURCE or not name.startswith("_tensorscript")
        }

    def __deepcopy__(self, memo: dict[Any, Any]) -> ScriptModule:
        twin: ScriptModule = object.__new__(type(self))
        memo[id(self)] = twin
        state = self.__getstate__()
        shared = {SOURCE: state.pop(SOURCE), _LOCK: memo.setdefault(id(vars(self)[_LOCK]), threading.RLock())}
        # A tensor that a hook computed from parameters cannot be copied as it is.
        for name, value in state.items():
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                state[name] = value.detach()
        twin.__dict__.update(copy.deepcopy(state, memo), **shared)
        return twin

    @property
    def graph(self) -> ModuleOp:
        """The `module` stage."""
        return self._tensorscript_engine.graph()

    @property
    def class_type(self) -> ClassType:
        """Equal for instances that share their methods."""
        return class_type_of(self)


_compiled_classes: WeakKeyDictionary[type, Any] = WeakKeyDictionary()


def _compiled_class(original: type) -> type[ScriptModule]:
    found = _compiled_classes.get(original, lambda: None)()
    if found is None:
        source = PythonClass(original)
        members = {name: compiled_method(name, getattr(original, name)) for name in source.entry_points()}
        found = type(original)(
            original.__name__, (ScriptModule, original), {**members, "__module__": original.__module__}
        )
        _compiled_classes[original] = weakref.ref(found)
    return found  # type: ignore[no-any-return]


def script_module(module: Any, done: dict[int, Any], lock: Any = None) -> Any:
    """The compiled twin of a tree of modules. `done` keeps a module that is used twice one module."""
    if module is None or isinstance(module, ScriptModule):
        return module
    if id(module) not in done:
        twin = done[id(module)] = object.__new__(_compiled_class(type(module)))
        state = {
            name: copy.copy(value)
            if type(value) is OrderedDict and name.startswith("_") and name not in _SHARED
            else value
            for name, value in vars(module).items()
        }
        lock = lock or threading.RLock()
        twin.__dict__.update(state, **{SOURCE: PythonClass(type(module)), _LOCK: lock})
        twin.__dict__["_modules"] = {name: script_module(child, done, lock) for name, child in module._modules.items()}
    return done[id(module)]
