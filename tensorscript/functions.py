"""Compiled functions, and compiled objects that are not modules."""

from __future__ import annotations

import copy
import functools
import os
import sys
import types
from collections.abc import Callable
from typing import IO, Any, ClassVar, Generic, ParamSpec, SupportsIndex, TypeAlias, TypeVar, cast

from xdsl.dialects.builtin import ModuleOp

import tensorscript
from tensorscript.frontend.class_types import SOURCE, slot_values
from tensorscript.frontend.python.classes import PythonClass
from tensorscript.frontend.python.conformance import check_assignment
from tensorscript.jit.engine import Engine, Entry

P = ParamSpec("P")
R = TypeVar("R")
File: TypeAlias = str | os.PathLike[str] | IO[bytes]
ENGINE = "_tensorscript_engine"
"""Where everything compiled keeps its `Engine`."""


class ScriptFunction(Generic[P, R]):
    """A compiled function. Inside other compiled code it is that function again."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._tensorscript_inline = function
        self._tensorscript_engine = Engine(function)

    @functools.cached_property
    def _tensorscript_call(self) -> Entry:
        return self._tensorscript_engine.entry(None)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._tensorscript_call(*args, **kwargs)  # type: ignore[no-any-return]

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name, as Python's functions pickle: its own if it has taken the function's, as a decorator does."""
        name = getattr(self, "__qualname__", "")
        is_named = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_named else (ScriptFunction, (self._tensorscript_inline,))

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
        return script_object(copy.copy(self._tensorscript_engine.root))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        """The class of a compiled object is its own, and runs on its state: a copy needs another."""
        return script_object, (self._tensorscript_engine.root,)

    @property
    def graph(self) -> ModuleOp:
        """The `module` stage."""
        return self._tensorscript_engine.graph()


def script_object(obj: object) -> ScriptObject:
    """An object of a new subclass, with the same `__dict__`."""
    source, engine = PythonClass(type(obj)), Engine(obj)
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
