"""All that a run may have read outside its arguments and the plain attributes of its modules.

Python does not report reads. But code that reads `CONFIG.optim.scale` has those three names in its bytecode. So the
search starts at the globals of the code that ran, and from each object follows the attributes that this code names.
Each thing that it finds becomes an assumption, which is checked before every call. To find too much costs only time.
"""

from __future__ import annotations

import array
import contextvars
import functools
import gc
import operator
import os
import pickle
import random
import sys
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from tensorscript.dialects.terms import UNDEFINED
from tensorscript.frontend import library
from tensorscript.frontend.assumptions import Assumption, Assumptions, Contents, Look, is_mutable, item_of, table_of
from tensorscript.frontend.class_types import HOOKS, SOURCE, is_compiled_class
from tensorscript.frontend.contents import Entries, Items, Summary
from tensorscript.frontend.fields import SCALARS, items_in, own_fields, slot_descriptors, slot_fields
from tensorscript.frontend.patches import function_in, home_of
from tensorscript.tracing.bytecode import BY_NAME, CodeInfo, analyze, is_user_code
from tensorscript.tracing.observer import READ_LIBRARIES, Observations
from tensorscript.tracing.queries import Cache, CachedResults, answer_to
from tensorscript.tracing.replicas import is_replica
from tensorscript.tracing.values import leaves_of

UNNAMED_DEPTH = 2
"""How far the search follows attributes that no code names, if some code computes names. Settings nest that deep,
while beyond lie a trainer's optimizer and data."""
_HOLDERS = ("types", "argparse", "_thread", "functools", *READ_LIBRARIES)
"""The modules of Python whose objects only hold what they are given."""
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_INTERPRETER_STATE = (types.CodeType, types.FrameType, types.TracebackType)
"""These lead to all the variables of the program, and hold no settings."""
_ALWAYS_READ = {"forward", "__call__", "__wrapped__"}
_BOOKKEEPING = ("__name__", "__module__", "__doc__", "__dict__", "__weakref__", "__class__")


def _state_of(generator: random.Random | np.random.RandomState | np.random.Generator) -> list[object]:
    if isinstance(generator, np.random.Generator):
        return [pickle.dumps(generator.bit_generator.state)]
    return [pickle.dumps(generator.getstate() if isinstance(generator, random.Random) else generator.get_state(False))]


def _elements_of(buffer: NDArray[np.generic] | bytearray | array.array[int] | memoryview) -> list[object]:
    return [buffer.dtype.str, buffer.shape, buffer.tobytes()] if isinstance(buffer, np.ndarray) else [bytes(buffer)]


def _slots_of(obj: object) -> list[object]:
    fields = slot_fields(obj)
    return [*fields, *fields.values()]


def _content_of(variable: contextvars.ContextVar[object]) -> list[object]:
    return [variable.get(UNDEFINED)]


def _environment(names: tuple[str, ...]) -> list[object]:
    return [os.environ.get(name) for name in names]


def _is_own(cls: type) -> bool:
    return str(cls.__module__).startswith("tensorscript.")


class DependencySearch:
    def __init__(self, seen: Observations, texts: Iterable[str]) -> None:
        """`texts` are strings that the code has at hand, and may use as names."""
        self.seen, self.texts = seen, frozenset(texts)
        self.names = self.texts.union(_ALWAYS_READ, seen.getter_names, *(info.attributes for info in seen.infos()))
        self.is_reflective = any(info.is_reflective for info in seen.infos(users_only=True))
        self.assumed = Assumptions()
        self.random_states = Assumptions()
        """What the run must not change, though others may: the states of random generators."""
        self.iterators: list[str] = []
        """The names of the iterators that were found, whose state cannot be seen."""
        self.captured: list[object] = []
        """What steps may refer to."""
        self._visited: dict[tuple[int, int], object] = {}
        self._pending: deque[tuple[object, str, int]] = deque()

    def from_code(self) -> None:
        for (code, _), variables in list(self.seen.read.items()):
            info, is_users = analyze(code), is_user_code(variables)
            for name in info.globals:
                value = item_of(variables, name)
                if is_users and value is UNDEFINED:
                    self.assumed.item(variables, name)
                    self._item(table_of(sys.modules["builtins"]), name, info)
                elif value is not UNDEFINED and (is_users or not isinstance(value, types.ModuleType)):
                    self._item(variables, name, info)
                elif value is not UNDEFINED:
                    self._module(value, info)
            for name in info.imports & sys.modules.keys():
                self._module(sys.modules[name.partition(".")[0]], info)
                self._module(sys.modules[name], info)
            if "globals" in info.globals:
                self._settings_of(variables)
        if names := tuple(sorted(self.seen.environment)):
            self._contents(names, "an environment variable", Summary(_environment, []))
        for title, ask in self.seen.queries.items():
            self._contents(ask, title, Summary(answer_to, []))
        self.from_values([(torch.Tensor, "Tensor")])

    def from_weights(self, module: torch.nn.Module) -> None:
        """The attributes that Python has put on a module's tensors, as by `self.weight.scale = 2`."""
        for table in (vars(module), module._parameters, module._buffers):
            for name, value in table.items():
                if isinstance(value, torch.Tensor) and self.fields_read(value):
                    self.from_values([(self.assumed.item(table, name), name)])

    @property
    def found(self) -> dict[int, object]:
        """All that it has reached, by id."""
        return {key: value for (key, _), value in self._visited.items()}

    def fields_read(self, obj: object) -> list[str]:
        """Those of its own attributes that the code names."""
        return sorted(self.names.intersection(own_fields(obj)))

    def from_values(self, values: Iterable[tuple[object, str]]) -> None:
        """Each with the name by which it is known."""
        self._pending += ((value, name, 0) for value, name in values)
        while self._pending:
            value, name, depth = self._pending.popleft()
            if type(value) not in SCALARS and (id(value), depth) not in self._visited:
                self._visited[id(value), depth] = value
                self._visit(value, name, depth)

    def _item(self, table: dict[str, object], name: str, info: CodeInfo | None) -> None:
        if isinstance(value := self.assumed.item(table, name), types.ModuleType):
            self._module(value, info)
        else:
            self._pending.append((value, name, 0))

    def _settings_of(self, variables: dict[str, object]) -> None:
        for name, value in list(variables.items()):
            if type(value) in SCALARS and not name.startswith("_"):
                self.assumed.item(variables, name)

    def _module(self, module: types.ModuleType, info: CodeInfo | None) -> None:
        """`info` are those of the code that names the module, if any does."""
        if (id(module), id(info)) in self._visited:
            return
        self._visited[id(module), id(info)] = module
        table = table_of(module)
        names = self.names if info is None else self.texts.union(info.attributes)
        for name in sorted((names & table.keys()).difference(_BOOKKEEPING)):
            value = item_of(table, name)
            # The data of a library, such as `sys.modules`, changes all the time and is no setting of the model.
            if is_user_code(table) or callable(value) or type(value) in SCALARS:
                self._item(table, name, info)
            elif isinstance(value, types.ModuleType) and value.__name__.startswith(f"{module.__name__}."):
                self._module(value, info)
        if is_user_code(table) and info is not None:
            if not set(BY_NAME).isdisjoint(info.globals):
                for name in sorted(info.attributes.keys() - table.keys()):
                    self.assumed.item(table, name)
            if info.is_reflective:
                self._settings_of(table)

    def _contents(self, holder: object, name: str, empty: Contents, among: Assumptions | None = None) -> None:
        (self.assumed if among is None else among).add(Assumption(holder, Look.CONTENTS, name, empty.renewed(holder)))

    def _visit(self, value: object, name: str, depth: int) -> None:
        cls = type(value)
        if isinstance(value, types.ModuleType):
            self._module(value, None)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, torch.Tensor):
            self.captured.append(value)
            self._fields(value, depth)
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            self._contents(value, name, Summary(_state_of, []), self.random_states)
        elif isinstance(value, np.ndarray | bytearray | array.array | memoryview):
            self._contents(value, name, Summary(_elements_of, []))
        elif not (SOURCE in own_fields(value) or _is_own(cls) or is_replica(value)):
            self._pending += ((part, name, depth) for part in self._parts(value, name))
            if cls is not OrderedDict and (is_compiled_class(cls) or cls.__module__ in _HOLDERS):
                self._object(value, depth)

    def _parts(self, value: object, name: str) -> Iterator[object]:
        """What a builtin object holds."""
        if isinstance(value, dict):
            self._contents(value, name, Entries(self.names, [], []))
        elif isinstance(value, list | set | deque):
            self._contents(value, name, Items([]))
        if isinstance(value, set | frozenset):
            # Code asks whether a class is in a set, and reads nothing of the others there.
            yield from (item for item in items_in(value) if not isinstance(item, type))
        elif isinstance(value, tuple | list | dict | deque):
            yield from items_in(value)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, staticmethod | classmethod | property):
            yield function_in(value)
        elif isinstance(value, contextvars.ContextVar):
            self._contents(value, name, Summary(_content_of, []))
            yield from _content_of(value)
        elif isinstance(value, weakref.ref):
            yield value()
        elif isinstance(value, types.GeneratorType):
            if value.gi_code in self.seen.entered:
                self.iterators.append(name)
        elif isinstance(value, Cache):
            yield from self._cached_results(value, name)
        elif not is_compiled_class(type(value)):
            yield from self._opaque_parts(value, name)

    def _cached_results(self, cache: Cache[object], name: str) -> Iterable[object]:
        """The function behind a cache does not run again, so only the cache leads to what `get_settings()` gave."""
        cached = CachedResults([], {}).renewed(cache)
        if not cached.results or not library.is_compiled_source(cache.__module__):
            return ()
        self.assumed.add(Assumption(cache, Look.CONTENTS, f"the cache of {name}", cached))
        return cached.results.values()

    def _opaque_parts(self, value: object, name: str) -> Iterable[object]:
        """What any other object of Python or of a C extension leads to."""
        cls = type(value)
        if hasattr(cls, "__next__"):
            if self.seen.calls_next:
                self.iterators.append(name)
            return ()
        if callable(value) and hasattr(value, "__self__"):
            # A bound method, be it one of Python, of C or of Cython.
            parts = [value.__self__, getattr(value, "__func__", None)]
        elif is_mutable(cls) or cls.__dictoffset__ or cls in _INTERPRETER_STATE:
            return ()
        else:
            # A wrapper that is written in C, such as a `MappingProxyType`, shows the garbage collector what it holds.
            parts = [part for part in gc.get_referents(value) if part is not cls]
        if cls in (operator.attrgetter, operator.methodcaller):
            self.seen.getter_names.update(leaf for leaf in leaves_of(parts) if isinstance(leaf, str))
        return [part for part in parts if not isinstance(part, types.ModuleType)]

    def _function(self, function: types.FunctionType) -> None:
        is_operator = home_of(function) in ("torch.nn.functional", "torch.functional")
        if function.__code__ not in self.seen.entered and not is_operator:
            return
        if is_user_code(function.__globals__) or is_operator:
            self.assumed.function(function)
            self._pending += ((default, "a default", 0) for default in (function.__defaults__, function.__kwdefaults__))
            for name in sorted(self.names & vars(function).keys()):
                self._item(vars(function), name, None)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            assumption = Assumption(cell, Look.ATTRIBUTE, "cell_contents", None).renewed()
            # A library's decorator matters only for what it leads to.
            if is_user_code(function.__globals__):
                self.assumed.add(assumption)
            if is_user_code(function.__globals__) or callable(assumption.value):
                self._pending.append((assumption.value, name, 0))

    def _class(self, cls: type) -> None:
        for owner in cls.__mro__:
            is_followed = owner is torch.Tensor or (is_compiled_class(owner) and not _is_own(owner))
            if not is_mutable(owner) or not is_followed or (id(owner), -1) in self._visited:
                continue
            self._visited[id(owner), -1] = owner
            table = table_of(owner)
            self.assumed.names(owner, self._class_names)
            for name, member in list(table.items()):
                function = function_in(member)
                has_run = isinstance(function, types.FunctionType) and function.__code__ in self.seen.entered
                is_setting = self.is_reflective and type(member) in SCALARS and not name.startswith("_")
                if (name in self.names or has_run or is_setting) and name not in _BOOKKEEPING:
                    self._item(table, name, None)

    @functools.cached_property
    def _class_names(self) -> frozenset[str]:
        """Python calls special methods without their names."""
        special = (name for cls in (torch.Tensor, torch.nn.Module) for name in dir(cls) if name.startswith("__"))
        return self.names.union(special)

    def _object(self, obj: object, depth: int) -> None:
        self._pending.append((type(obj), type(obj).__name__, 0))
        self._fields(obj, depth)

    def _fields(self, obj: object, depth: int) -> None:
        fields = own_fields(obj)
        is_module = isinstance(obj, torch.nn.Module)
        is_whole = self.is_reflective and not is_module and not isinstance(obj, torch.Tensor)
        if type(obj).__dictoffset__ or fields:
            self.assumed.names(obj, None if is_whole else self.names)
        if slot_descriptors(type(obj)):
            self._contents(obj, f"an attribute of {type(obj).__name__}", Summary(_slots_of, []))
        for name, value in (fields | slot_fields(obj)).items():
            if is_module and "_hook" in name and name not in HOOKS:
                continue
            if name in fields and (is_whole or name in self.names):
                self.assumed.assume(obj, Look.FIELD, name)
            if name in self.names or (is_whole and depth < UNNAMED_DEPTH):
                self._pending.append((value, name, depth + (name not in self.names)))
