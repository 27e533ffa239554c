"""Compiled modules. One is an instance of its original class, whose methods are replaced by compiled ones."""

from __future__ import annotations

import copy
import functools
import io
import threading
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch.utils.hooks import RemovableHandle
from xdsl.dialects.builtin import ModuleOp

import tensorscript
from tensorscript.dask_pickling import have_dask_pickle
from tensorscript.dialects.errors import CompileError
from tensorscript.freezing import freeze_like
from tensorscript.frontend import markers
from tensorscript.frontend.class_types import HOOKS, SET_ASIDE, SOURCE, ClassType, slot_values
from tensorscript.frontend.coded_weights import coded_names
from tensorscript.frontend.dynamic_sizes import DYNAMIC_SIZES
from tensorscript.frontend.python.classes import PythonClass, class_type_of
from tensorscript.frontend.python.conformance import check_assignment
from tensorscript.frontend.snapshot import TWIN_OF
from tensorscript.frontend.standins.autograd import backward_hook_marker
from tensorscript.functions import File, compiled_method, seen_by_dynamo_as
from tensorscript.jit.bridge import NO_MATCH
from tensorscript.jit.code_guards import BACKWARD_HOOKS
from tensorscript.jit.decoding import decoded_weight
from tensorscript.jit.engine import Engine, Entry
from tensorscript.jit.frozen import Memo, frozen_of, pass_on_frozen
from tensorscript.jit.locks import LOCK, StateLock, compiling, state_held
from tensorscript.jit.module_copies import deep_copy, redirect
from tensorscript.jit.services import Deoptimization
from tensorscript.jit.warmed import FILE_IDENTITY
from tensorscript.tools.listing import dump
from tensorscript.transforming import transformed

P = ParamSpec("P")
T = TypeVar("T")
ORIGINAL = "_tensorscript_original"
_PREPARE = "__prepare_scriptable__"
_SHARED = ("_parameters", "_buffers", "_non_persistent_buffers_set")
"""The registries that a compiled module shares with its original, so that each sees the other's changes."""


_REARRANGING = ("insert", "clear", "__delitem__")
"""The methods of torch's containers that go round `add_module` and `__setattr__`."""


def _readmitting(method: Callable[Concatenate[ScriptModule, P], T]) -> Callable[Concatenate[ScriptModule, P], T]:
    """The same method, after which each child is compiled and checked as if it had been assigned."""

    @functools.wraps(method)
    def rearrange(self: ScriptModule, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result = method(self, *args, **kwargs)
        self._modules.update({name: self._admitted(name, child) for name, child in self._modules.items()})
        self._on_change(None)
        return result

    return rearrange


def backward_hook_keys(module: torch.nn.Module) -> list[int]:
    return [key for table in BACKWARD_HOOKS for key in vars(module).get(table, ())]


def _mark_backward_hooks(module: ScriptModule) -> None:
    """Calls check the table of forward hooks anyway, so a marker there stands for each backward hook at no cost."""
    module._forward_hooks.update(dict.fromkeys(backward_hook_keys(module), backward_hook_marker))


def _marking(
    register: Callable[Concatenate[ScriptModule, P], RemovableHandle],
) -> Callable[Concatenate[ScriptModule, P], RemovableHandle]:
    @functools.wraps(register)
    def register_and_mark(self: ScriptModule, /, *args: P.args, **kwargs: P.kwargs) -> RemovableHandle:
        self._watch_hooks()
        handle = register(self, *args, **kwargs)
        _mark_backward_hooks(self)
        # The marker has the hook's key, so the handle removes both.
        handle.extra_dict_ref += (weakref.ref(self._forward_hooks),)
        return handle

    return register_and_mark


def script_method(fn: Callable[P, T]) -> Callable[P, T]:
    """Compile this method of a `ScriptModule` subclass."""
    return compiled_method(fn.__name__, markers.script_method(fn))


class ScriptModule(torch.nn.Module):  # type: ignore[misc]
    """A compiled module. Subclass it to mark methods with `script_method`, or get one from `script`."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.__dict__.update({SOURCE: _source_for(type(self)), LOCK: threading.RLock()})
        super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        for name, member in list(vars(cls).items()):
            is_exported = isinstance(member, types.FunctionType) and markers.modifier_of(member) == "export"
            if is_exported and ORIGINAL not in vars(cls):
                setattr(cls, name, compiled_method(name, member))
        if issubclass(cls, torch.nn.Sequential | torch.nn.ModuleList | torch.nn.ModuleDict):
            for name in filter(lambda name: hasattr(cls, name), _REARRANGING):
                setattr(cls, name, _readmitting(getattr(cls, name)))

    @functools.cached_property
    def _tensorscript_engine(self) -> Engine:
        return Engine(self, vars(self)[LOCK])

    @functools.cached_property
    def _tensorscript_call(self) -> Entry:
        return self._tensorscript_engine.entry("__call__")

    def _call_source(self, /, *args: object, **kwargs: object) -> object:
        aside = self.__dict__.get(SET_ASIDE, {})
        if hasattr(type(self), ORIGINAL) and not any(aside.get(hooks) for hooks in HOOKS):
            return super().__call__(*args, **kwargs)
        return self._tensorscript_engine.entry("__call__")(*args, **kwargs)

    @seen_by_dynamo_as(_call_source)
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        entry = self._tensorscript_call
        if kwargs:
            return entry(*args, **kwargs)
        # The same as `entry(*args)`, without one more frame on the way to a call that may take a microsecond.
        try:
            result = entry.run_pure(*args)
        except Deoptimization:
            result = NO_MATCH
        return entry.call_slowly(args) if result is NO_MATCH else result

    def _admitted(self, name: str, value: object) -> object:
        """What a slot holds once `value` is assigned to it."""
        value = _unwrapped(value)
        if isinstance(value, torch.nn.Module):
            value = script_module(value, vars(self).get(LOCK))
        if SOURCE in vars(self):
            check_assignment(vars(self)[SOURCE], name, value)
        return value

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name in coded_names(vars(self)):
                return decoded_weight(self, name)
            # These are no properties, which would hide a submodule of the same name.
            if name not in ("code", "original_name"):
                raise
        return str(self.graph) if name == "code" else vars(self)[SOURCE].name

    def __setattr__(self, name: str, value: object) -> None:
        is_same = name in vars(self) and vars(self)[name] is value
        super().__setattr__(name, self._admitted(name, value))
        if name == "__class__":
            # This is how parametrizations come and go.
            self.__dict__[SOURCE] = _source_for(type(self))
        if not is_same:
            self._on_change(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._on_change(name)

    def add_module(self, name: str, module: torch.nn.Module | None) -> None:
        super().add_module(name, self._admitted(name, module))
        self._on_change(name)

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._on_change(name)

    def register_buffer(self, name: str, tensor: torch.Tensor | None, persistent: bool = True) -> None:
        super().register_buffer(name, tensor, persistent)
        self._on_change(name)

    def register_forward_hook(self, *args: object, **kwargs: object) -> RemovableHandle:
        self._watch_hooks()
        return super().register_forward_hook(*args, **kwargs)

    def register_forward_pre_hook(self, *args: object, **kwargs: object) -> RemovableHandle:
        self._watch_hooks()
        return super().register_forward_pre_hook(*args, **kwargs)

    register_backward_hook = _marking(torch.nn.Module.register_backward_hook)
    register_full_backward_hook = _marking(torch.nn.Module.register_full_backward_hook)
    register_full_backward_pre_hook = _marking(torch.nn.Module.register_full_backward_pre_hook)

    def _apply(self, *args: object, **kwargs: object) -> object:
        self._on_change(None)
        return super()._apply(*args, **kwargs)

    def _load_from_state_dict(self, *args: object, **kwargs: object) -> None:
        self._on_change(None)
        super()._load_from_state_dict(*args, **kwargs)

    @functools.wraps(torch.nn.Module.load_state_dict)
    def load_state_dict(self, *args: object, **kwargs: object) -> Any:
        # No call of a frozen module may find some weights new and some old.
        frozen = frozen_of(self)
        with state_held(self), compiling if frozen is None else frozen.calls_paused():
            return super().load_state_dict(*args, **kwargs)

    def _watch_hooks(self) -> None:
        if (frozen := frozen_of(self)) is not None:
            frozen.watch_hooks(self)

    def _on_change(self, name: str | None) -> None:
        """An attribute changes; with None, any may. Code for a frozen module has no guard on it."""
        frozen = frozen_of(self)
        if frozen is not None and (id(self), name) not in frozen.volatile:
            frozen.announce_change()

    def __getstate__(self) -> dict[str, object]:
        kept = (SOURCE, DYNAMIC_SIZES, FILE_IDENTITY)
        return {name: each for name, each in vars(self).items() if name in kept or not name.startswith("_tensorscript")}

    def __reduce__(self) -> tuple[object, ...]:
        # Dask hashes what it is about to send, so this is in time where it was imported after this file.
        have_dask_pickle(ScriptModule)
        return tensorscript._pickled(self)

    def __copy__(self) -> ScriptModule:
        twin: ScriptModule = object.__new__(type(self))
        twin.__dict__.update(self.__getstate__(), **{LOCK: vars(self)[LOCK]})
        return twin

    def __deepcopy__(self, memo: Memo) -> ScriptModule:
        twin: ScriptModule = object.__new__(type(self))
        memo[id(self)] = twin
        state = self.__getstate__()
        shared = {SOURCE: state.pop(SOURCE), LOCK: memo.setdefault(id(vars(self)[LOCK]), threading.RLock())}
        # A tensor that a hook computed from parameters cannot be copied as it is.
        for name, value in state.items():
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                state[name] = value.detach()
        twin.__dict__.update(deep_copy(state, memo), **shared)
        pass_on_frozen(self, twin, memo)
        return twin

    @property
    def graph(self) -> ModuleOp:
        """The `module` stage."""
        graph = self._tensorscript_engine.graph()
        # torch's ONNX exporter asks any `graph` for the names of these, if it was given none.
        vars(graph).update(inputs=tuple, outputs=tuple)
        return graph

    @property
    def class_type(self) -> ClassType:
        """Equal for instances that share their methods."""
        return class_type_of(self)

    def save(self, f: File, _extra_files: dict[str, str | bytes] | None = None) -> None:
        """`tensorscript.save`."""
        tensorscript.save(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: dict[str, str | bytes] | None = None) -> bytes:
        """The bytes that `save` writes."""
        self.save(stream := io.BytesIO(), _extra_files)
        return stream.getvalue()

    def clone(self) -> ScriptModule:
        """A copy with its own state and new class types, which are shared as the old ones were."""
        from tensorscript.passes.module.clone_classes import CloneClasses

        return freeze_like(self, transformed(self, [CloneClasses()]))

    def clone_instance(self) -> ScriptModule:
        """A copy with its own state and the same class types."""
        return copy.deepcopy(self)

    def dump_to_str(
        self, print_method_bodies: bool = True, print_attr_values: bool = True, print_param_values: bool = False
    ) -> str:
        """The parameters, attributes, methods and submodules, at every depth."""
        return dump(self, print_method_bodies, print_attr_values, print_param_values)


have_dask_pickle(ScriptModule)


def _source_for(cls: type) -> PythonClass:
    return PythonClass(vars(cls).get(ORIGINAL, cls))


def _unwrapped(value: object) -> object:
    return value.value if isinstance(value, (markers.Attribute, torch.jit.Attribute)) else value


_compiled_classes: WeakKeyDictionary[type, weakref.ref[type[ScriptModule]]] = WeakKeyDictionary()


def methods_with_source(cls: type, names: Iterable[str]) -> dict[str, object]:
    originals = {name: getattr(cls, name) for name in names}
    return {name: seen_by_dynamo_as(each)(compiled_method(name, each)) for name, each in originals.items()}


def _compiled_class(original: type) -> type[ScriptModule]:
    known = _compiled_classes.get(original)
    found = None if known is None else known()
    if found is None:
        source = PythonClass(original)
        members = methods_with_source(original, source.entry_points())
        found = type(original)(
            original.__name__,
            (ScriptModule, original),
            {**members, "__module__": original.__module__, ORIGINAL: original},
        )
        _compiled_classes[original] = weakref.ref(found)
    return found


def _from_torchscript(module: torch.jit.ScriptModule) -> torch.nn.Module:
    """A module that `torch.jit` has compiled has no source but its archive. Its tensors' memory is shared."""
    stream = io.BytesIO()
    try:
        torch.jit.save(module, stream)
        stream.seek(0)
        twin = tensorscript.load(stream)
    except RuntimeError as error:
        raise CompileError(f"a module of torch.jit cannot be taken over: {error}") from error
    originals = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    for name, tensor in (*twin.named_parameters(), *twin.named_buffers()):
        tensor.data = originals.get(name, tensor).data
    return twin


def from_exported(program: torch.export.ExportedProgram) -> torch.nn.Module:
    """It is read as its file would be, and then given the program's own tensors."""
    # Example inputs would only be pickled.
    bare, stream = copy.copy(program), io.BytesIO()
    bare._example_inputs = None
    torch.export.save(bare, stream)
    stream.seek(0)
    twin = tensorscript.load(stream)
    for path, tensor in (*program.state_dict.items(), *program.constants.items()):
        holder, _, name = path.rpartition(".")
        setattr(twin.get_submodule(holder), name, tensor)
    return twin


class _Twins:
    """Makes the compiled twins of a tree of modules. A module that is used twice stays one module."""

    def __init__(self, lock: StateLock, prepares: bool) -> None:
        self.lock, self.prepares = lock, prepares
        self.made: dict[int, object] = {}
        """By the id of the original."""
        self._prepared: dict[int, torch.nn.Module] = {}
        """By a module's id, what its `__prepare_scriptable__` gave. Inside that, the module stands for itself."""

    def of(self, module: torch.nn.Module) -> torch.nn.Module:
        if not self.prepares or isinstance(module, ScriptModule) or not hasattr(type(module), _PREPARE):
            return self._twin(module)
        if id(module) not in self._prepared:
            self._prepared[id(module)] = module
            prepared = module.__prepare_scriptable__()
            if not isinstance(prepared, torch.nn.Module):
                raise CompileError(f"{type(module).__name__}.{_PREPARE} gave a {type(prepared).__name__}, not a module")
            self._prepared.setdefault(id(prepared), prepared)
            self._twin(prepared)
            self._prepared[id(module)] = prepared
        return self._twin(self._prepared[id(module)])

    def _twin(self, module: torch.nn.Module) -> torch.nn.Module:
        if module is None or isinstance(module, ScriptModule):
            return module
        if id(module) in self.made:
            return self.made[id(module)]
        if isinstance(module, torch.jit.ScriptModule):
            return _from_torchscript(module)
        if isinstance(module, torch.fx.GraphModule):
            # Dynamo's graphs write their `forward` only when they are first asked for it.
            _ = module.code
        if any(torch.nn.parameter.is_lazy(value) for _, _, value in slot_values(module)):
            raise CompileError(f"{type(module).__name__} is not initialised: call the lazy module once first")
        twin = self.made[id(module)] = object.__new__(_compiled_class(type(module)))
        own = twin.__dict__
        for name, value in vars(module).items():
            is_registry = type(value) is OrderedDict and name.startswith("_") and name not in _SHARED
            own[name] = copy.copy(value) if is_registry else _unwrapped(value)
        own.update({SOURCE: PythonClass(type(module)), LOCK: self.lock, TWIN_OF: weakref.ref(module)})
        own["_modules"] = {name: self.of(child) for name, child in module._modules.items()}
        _mark_backward_hooks(twin)
        return twin


def script_module(module: torch.nn.Module, lock: StateLock | None = None, prepares: bool = True) -> torch.nn.Module:
    """The compiled twin of a tree of modules. If it `prepares`, a module's `__prepare_scriptable__` replaces it."""
    twins = _Twins(lock or threading.RLock(), prepares)
    root = twins.of(module)
    redirect(twins.made)
    for twin in twins.made.values():
        for name, _, value in slot_values(twin):
            check_assignment(vars(twin)[SOURCE], name, value)
    return root
