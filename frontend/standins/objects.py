"""Objects: their fields, dataclasses, context managers, and the methods that a class gets from a builtin base."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorscript.dialects.terms import Builtin

FIELDS = "_tensorscript_fields"
"""The class attribute that holds the `Field`s of a dataclass."""
_PYTHON_MINOR = sys.version_info.minor
has_field: Any = Builtin("object.has_field")
get_field: Any = Builtin("object.get_field")
get_directly: Any = Builtin("object.__getattribute__")
put_field: Any = Builtin("object.set_field")
field_names: Any = Builtin("object.field_names")
refuse: Any = Builtin("refuse")
tensor_class: Any = Builtin("torch.Tensor")
is_made_here: Any = Builtin("object.is_made_here")


def make_record(cls: Any, iterable: Any) -> Any:
    """As in Python, it goes round a subclass's `__new__`."""
    return object.__new__(cls, *iterable)


def set_arguments(self: Any, *args: Any) -> None:
    self.args = args


def do_nothing(self: Any, *args: Any, **kwargs: Any) -> None:
    pass


def find_nothing(self: Any, name: str) -> Any:
    """All that `nn.Module.__getattr__` would find has been found before."""
    raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")


def refuse_property(self: Any) -> None:
    refuse("a subclass of property that has its own __get__ is not supported")


def look_up(self: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    return Variables(self) if name == "__dict__" else get_directly(self, name)


def set_field(self: Any, name: str, value: Any) -> None:
    object.__setattr__(self, name, value)


def take_no_arguments(self: Any) -> None:
    pass


def allocate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    return object.__new__(cls, *args, **kwargs)


INHERITED: dict[str, Callable[..., Any]] = {
    "__new__": allocate,
    "__post_init__": do_nothing,
    "__getattr__": find_nothing,
    "__getattribute__": look_up,
    "__setattr__": set_field,
}
"""What `super()` finds in a builtin base class."""


class Variables:
    """What `vars` gives: a view of the fields of an object."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def __contains__(self, name: str) -> Any:
        return has_field(self.holder, name)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return get_field(self.holder, name)

    def __setitem__(self, name: str, value: Any) -> None:
        put_field(self.holder, name, value)

    def get(self, name: str, default: Any = None) -> Any:
        return get_field(self.holder, name) if name in self else default

    def update(self, source: Any = (), /, **keywords: Any) -> None:
        for name, value in dict(source, **keywords).items():
            self[name] = value

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in field_names(self.holder) if name in self}

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __eq__(self, other: Any) -> Any:
        return self.copy() == dict(other)

    def __repr__(self) -> str:
        return repr(self.copy())

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()


def described(descriptor: Any, name: str) -> dict[str, Callable[..., Any]]:
    """A descriptor as a property and its setter. One without `__set__` gives way to a field."""

    def get(self: Any) -> Any:
        is_hidden = not hasattr(descriptor, "__set__") and name in vars(self)
        return vars(self)[name] if is_hidden else descriptor.__get__(self, type(self))

    def assign(self: Any, value: Any) -> None:
        if hasattr(descriptor, "__set__"):
            descriptor.__set__(self, value)
        else:
            vars(self)[name] = value

    return {"property": get, "setter": assign}


class Namespace:
    def __init__(self, /, **fields: Any) -> None:
        vars(self).update(fields)

    def __eq__(self, other: Any) -> Any:
        return vars(self) == vars(other) if isinstance(other, type(self)) else NotImplemented


class Suppress:
    def __init__(self, *kinds: type) -> None:
        self._exceptions = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: None) -> bool:
        return error is not None and isinstance(error, self._exceptions)


class GeneratorContext:
    """What a `contextmanager` gives. `step` takes an error to raise at the `yield`, and ends with NotImplemented."""

    def __init__(self, step: Callable[[Any], Any]) -> None:
        self.step = step

    def __enter__(self) -> Any:
        if (value := self.step(None)) is NotImplemented:
            raise RuntimeError("generator didn't yield")
        return value

    def __exit__(self, kind: Any, error: Any, traceback: None) -> bool:
        if self.step(error) is not NotImplemented:
            raise RuntimeError("generator didn't stop")
        return True


class Field(NamedTuple):
    name: str
    init: bool


def fields(class_or_instance: Any) -> Any:
    if not is_dataclass(class_or_instance):
        raise TypeError("must be called with a dataclass type or instance")
    return class_or_instance._tensorscript_fields


def is_dataclass(obj: Any) -> bool:
    return hasattr(type(obj), "_tensorscript_fields") or (
        isinstance(obj, type) and hasattr(obj, "_tensorscript_fields")
    )


def replace(obj: Any, /, **changes: Any) -> Any:
    for field in fields(obj):
        if not field.init and field.name in changes:
            raise (TypeError if _PYTHON_MINOR >= 13 else ValueError)(f"field {field.name} is declared with init=False")
    kept = {field.name: getattr(obj, field.name) for field in fields(obj) if field.init}
    return type(obj)(**{**kept, **changes})


def _taken_apart(value: Any, build: Any) -> Any:
    if is_dataclass(value):
        return build([(field.name, _taken_apart(getattr(value, field.name), build)) for field in fields(value)])
    if isinstance(value, dict):
        return {key: _taken_apart(item, build) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_taken_apart(item, build) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return copy.deepcopy(value)


def asdict(obj: Any, *, dict_factory: Any = dict) -> Any:
    return _taken_apart(obj, dict_factory)


def astuple(obj: Any, *, tuple_factory: Any = tuple) -> Any:
    return _taken_apart(obj, lambda pairs: tuple_factory([value for _, value in pairs]))


CLASSES: dict[str, type] = {
    "types.SimpleNamespace": Namespace,
    "argparse.Namespace": Namespace,
    "contextlib.suppress": Suppress,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "builtins.vars": Variables,
    **{f"dataclasses.{function.__name__}": function for function in (asdict, astuple, fields, is_dataclass, replace)},
}
