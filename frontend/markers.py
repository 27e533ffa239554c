"""Decorators and functions by which source speaks to the compiler. `torch.jit`'s own mean the same."""

from __future__ import annotations

import functools
import threading
import types
import typing
from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any, ParamSpec, TypeVar, overload

from tensorscript.frontend.fields import own_fields

T = TypeVar("T")
P = ParamSpec("P")
IGNORED = "_tensorscript_ignored"
"""Where the wrapper of a function that is marked `ignore` keeps it."""
_MODIFIER, _INTERFACE = "_tensorscript_modifier", "__torch_script_interface__"


class Modifier(StrEnum):
    """How a decorator has marked a function. `torch.jit`'s own marks start with the same words."""

    EXPORT = auto()
    IGNORE = auto()
    UNUSED = auto()
    SCRIPT_METHOD = auto()


_MODIFIERS = {modifier.value: modifier for modifier in Modifier}


def _mark(function: T, modifier: Modifier) -> T:
    for part in (function.fget, function.fset) if isinstance(function, property) else (function,):
        if part is not None:
            setattr(getattr(part, "__func__", part), _MODIFIER, modifier.value)
    return function


def modifier_of(function: object) -> Modifier | None:
    attributes = own_fields(function)
    found = attributes.get(_MODIFIER) or attributes.get("_torchscript_modifier")
    return _MODIFIERS.get(found.split()[0]) if isinstance(found, str) else None


def export(fn: T) -> T:
    """Compile this method as an entry point, as `forward` is."""
    return _mark(fn, Modifier.EXPORT)


def script_method(fn: T) -> T:
    """Compile this method of a `ScriptModule` subclass."""
    return _mark(fn, Modifier.SCRIPT_METHOD)


def unused(fn: T) -> T:
    """Do not compile this function: compiled code raises if it gets there."""
    return _mark(fn, Modifier.UNUSED)


def _left_to_python(member: T) -> T:
    """Marks a function, and wraps it so that a trace does not look inside."""
    made: object
    if isinstance(member, property):
        made = property(_left_to_python(member.fget), _left_to_python(member.fset), member.fdel, member.__doc__)
    elif isinstance(member, staticmethod | classmethod):
        made = type(member)(_left_to_python(member.__func__))
    elif isinstance(member, types.FunctionType):

        @functools.wraps(_mark(member, Modifier.IGNORE))
        def made(*args: object, **kwargs: object) -> object:
            return tracing.recorder.call_python(member, args, kwargs) if is_tracing() else member(*args, **kwargs)

        vars(made)[IGNORED] = member
    else:
        made = member and _mark(member, Modifier.IGNORE)
    return typing.cast(T, made)


@overload
def ignore(drop: bool = False, **kwargs: object) -> Callable[[T], T]: ...
@overload
def ignore(drop: T) -> T: ...
def ignore(drop: object = False, **kwargs: object) -> object:
    """Leave this function to Python: compiled code, be it scripted or traced, calls back into it."""
    if not isinstance(drop, bool):
        return _left_to_python(drop)
    return unused if drop or kwargs.get("drop_on_export") else _left_to_python


def interface(obj: T) -> T:
    """Make a class an interface: any class with fitting methods can stand where it is the declared type."""
    if not isinstance(obj, type):
        raise TypeError("interface must be applied to a class")
    setattr(obj, _INTERFACE, True)
    return obj


def is_interface(cls: object) -> bool:
    return isinstance(cls, type) and bool(vars(cls).get(_INTERFACE))


def is_scripting() -> bool:
    """True in compiled code."""
    return False


class _Tracing(threading.local):
    recorder: Any = None


tracing = _Tracing()


def is_tracing() -> bool:
    """True in Python code that is being traced."""
    return tracing.recorder is not None and not tracing.recorder.is_paused


def script_if_tracing(fn: Callable[P, T]) -> Callable[P, T]:
    """Compile this function from its source where a trace calls it, so that it keeps its control flow."""

    @functools.wraps(fn)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        return tracing.recorder.call_scripted(fn, args, kwargs) if is_tracing() else fn(*args, **kwargs)

    wrapper._tensorscript_inline = fn  # type: ignore[attr-defined]
    return wrapper


class Attribute(typing.NamedTuple):
    """Wraps the value of a module's attribute. The compiled module holds the value alone."""

    value: Any
    type: Any


def annotate(the_type: object, the_value: T) -> T:
    """`the_value`. Types come from values, so the annotation only informs the reader."""
    return the_value


def matches_type(obj: object, target_type: Any) -> bool:
    """`isinstance`, which also takes types such as `List[int]` and `Optional[Tensor]`."""
    origin, arguments = typing.get_origin(target_type), typing.get_args(target_type)
    if isinstance(target_type, tuple) or origin is typing.Union or type(target_type).__name__ == "UnionType":
        return any(matches_type(obj, option) for option in arguments or target_type)
    if target_type is Any:
        return True
    if not isinstance(obj, origin or target_type or type(None)):
        return False
    if isinstance(obj, dict) and arguments:
        return all(matches_type(k, arguments[0]) and matches_type(v, arguments[1]) for k, v in obj.items())
    if isinstance(obj, tuple) and arguments and arguments[-1] is not ...:
        return len(obj) == len(arguments) and all(map(matches_type, obj, arguments))
    return not arguments or all(matches_type(item, arguments[0]) for item in typing.cast(list[object], obj))


class Future(typing.Generic[T]):
    """The result of `fork`. The call has run by the time that it exists."""

    def __init__(self, result: T) -> None:
        self.result = result

    def wait(self) -> T:
        return self.result


def fork(func: Callable[..., T], *args: object, **kwargs: object) -> Future[T]:
    """Call `func` now. Threads are spent inside operators instead."""
    return Future(func(*args, **kwargs))


def wait(future: Future[T]) -> T:
    return future.wait()
