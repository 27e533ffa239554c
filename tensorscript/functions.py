"""Compiled functions, and compiled objects that are not modules."""

from __future__ import annotations

import copy
import functools
import os
import sys
import types
from collections.abc import Callable, Iterable
from typing import IO, Any, ClassVar, Generic, ParamSpec, SupportsIndex, TypeAlias, TypeVar, cast

from xdsl.dialects.builtin import ModuleOp

import tensorscript
from tensorscript.frontend.class_types import SOURCE, slot_values
from tensorscript.frontend.dynamic_sizes import DYNAMIC_SIZES, DynamicSizes, require_parameters
from tensorscript.frontend.fields import own_fields
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.python.conformance import check_assignment
from tensorscript.jit.engine import Engine, Entry
from tensorscript.jit.objects import is_module

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str] | IO[bytes]
ENGINE = "_tensorscript_engine"
"""Where everything compiled keeps its `Engine`."""


def seen_by_dynamo_as(source: Callable[..., object]) -> Callable[[T], T]:
    """Have Dynamo trace another function in place of the decorated one, at no cost to other calls."""

    def mark(function: T) -> T:
        vars(function)["_torchdynamo_inline"] = source
        return function

    return mark


class ScriptFunction(Generic[P, R]):
    """A compiled function. Inside other compiled code it is that function again."""

    def __init__(self, function: Callable[P, R], dynamic_sizes: DynamicSizes | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._tensorscript_inline = function
        self._tensorscript_engine = Engine(function, dynamic_sizes=dynamic_sizes)

    @functools.cached_property
    def _tensorscript_call(self) -> Entry:
        return self._tensorscript_engine.entry(None)

    def _call_source(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._tensorscript_inline(*args, **kwargs)

    @seen_by_dynamo_as(_call_source)
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._tensorscript_call(*args, **kwargs)  # type: ignore[no-any-return]

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name, as Python's functions pickle: its own if it has taken the function's, as a decorator does."""
        name = getattr(self, "__qualname__", "")
        is_named = getattr(sys.modules.get(self.__module__), name, None) is self
        return (
            name if is_named else (ScriptFunction, (self._tensorscript_inline, self._tensorscript_engine.dynamic_sizes))
        )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @property
    def graph(self) -> ModuleOp:
        """The `module` stage."""
        return self._tensorscript_engine.graph()

    @property
    def code(self) -> str:
        """`graph` as text."""
        return str(self.graph)

    def save(self, f: File, _extra_files: dict[str, str | bytes] | None = None) -> None:
        """`tensorscript.save`."""
        tensorscript.save(self, f, _extra_files)


def compiled_method(name: str, original: Callable[P, R]) -> Callable[P, R]:
    """A method, of a compiled module or object, that runs the compiled form of `original`."""

    @functools.wraps(original)
    def method(self: ScriptObject, /, *args: object, **kwargs: object) -> object:
        return self._tensorscript_engine.entry(name)(*args, **kwargs)

    method._tensorscript_inline = original  # type: ignore[attr-defined]
    return cast(Callable[P, R], method)


class ScriptObject:
    """A compiled object. It shares the attributes of the original, and its public methods are compiled."""

    __slots__ = ()
    _tensorscript_engine: ClassVar[Engine]

    def __setattr__(self, name: str, value: object) -> None:
        check_assignment(getattr(self, SOURCE), name, value)
        super().__setattr__(name, value)

    def __copy__(self) -> ScriptObject:
        return script_object(copy.copy(self._tensorscript_engine.root), self._tensorscript_engine.dynamic_sizes)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """The class of a compiled object is its own, and runs on its state: a copy needs another."""
        return script_object, (self._tensorscript_engine.root, self._tensorscript_engine.dynamic_sizes)

    @property
    def graph(self) -> ModuleOp:
        """The `module` stage."""
        return self._tensorscript_engine.graph()


def script_object(obj: object, dynamic_sizes: DynamicSizes | None = None) -> ScriptObject:
    """An object of a new subclass, with the same `__dict__`."""
    source, engine = PythonClass(type(obj)), Engine(obj, dynamic_sizes=dynamic_sizes)
    for name, _, value in slot_values(obj):
        check_assignment(source, name, value)
    members = {name: source.find(name)[1] for name in dir(type(obj)) if not name.startswith("_") or name == "__call__"}
    methods = {
        name: compiled_method(name, member)
        for name, member in members.items()
        if isinstance(member, types.FunctionType)
    }
    if "forward" in methods:
        methods.setdefault("__call__", methods["forward"])
    main = "__call__" if members.get("__call__") else "forward"
    extras = {ENGINE: engine, SOURCE: source, "_tensorscript_call": property(lambda _: engine.entry(main))}
    compiled: ScriptObject = object.__new__(type(source.name, (ScriptObject, type(obj)), {**methods, **extras}))
    object.__setattr__(compiled, "__dict__", vars(obj))
    return compiled


def compiled_methods(compiled: object) -> list[str]:
    """The names of those that a compiled module or object has."""
    members = (pair for cls in type(compiled).__mro__ for pair in vars(cls).items())
    return sorted({name for name, member in members if "_tensorscript_inline" in own_fields(member)})


def with_dynamic_sizes(compiled: T, declared: DynamicSizes, functions: Iterable[Callable[..., object]] = ()) -> T:
    """Declare them for something compiled. `functions` have its parameters, if its own methods do not show them."""
    if not declared:
        return compiled
    if isinstance(compiled, ScriptFunction):
        functions = [compiled._tensorscript_inline]
    elif not hasattr(type(compiled), ENGINE) or isinstance(compiled, type):
        raise TypeError(f"dynamic_sizes is for a module, a function or an object with methods, not {compiled!r}")
    require_parameters(declared, functions or [getattr(compiled, name) for name in compiled_methods(compiled)])
    engine: Engine = getattr(compiled, ENGINE)
    engine.dynamic_sizes = {**engine.dynamic_sizes, **declared}
    if is_module(compiled):
        vars(compiled)[DYNAMIC_SIZES] = engine.dynamic_sizes
    return compiled
