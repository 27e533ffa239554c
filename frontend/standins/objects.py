"""Objects: their fields, dataclasses, context managers, and the methods that a class gets from a builtin base."""

from __future__ import annotations

import copy
import sys
from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    ValuesView,
)
from typing import Any, NamedTuple

from tensorscript.dialects.terms import Builtin
from tensorscript.frontend.standins.protocols import (
    Descriptor,
    Function,
    T,
)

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


def make_record(cls: type[T], iterable: Iterable[object]) -> T:
    """As in Python, it bypasses a subclass's `__new__`."""
    return object.__new__(cls, *iterable)


def set_arguments(self: BaseException, *args: object) -> None:
    self.args = args


def do_nothing(self: object, *args: object, **kwargs: object) -> None:
    pass


def find_nothing(self: object, name: str) -> object:
    """The `__getattr__` of a base class. It runs only after the ordinary lookup has failed."""
    raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")


def refuse_property(self: object) -> None:
    refuse("a subclass of property that has its own __get__ is not supported")


def look_up(self: object, name: str) -> object:
    """`object.__getattribute__`."""
    return Variables(self) if name == "__dict__" else get_directly(self, name)


def set_field(self: object, name: str, value: object) -> None:
    object.__setattr__(self, name, value)


def take_no_arguments(self: object) -> None:
    pass


def allocate(cls: type[T], /, *args: object, **kwargs: object) -> T:
    return object.__new__(cls, *args, **kwargs)


INHERITED: dict[str, Function] = {
    "__new__": allocate,
    "__post_init__": do_nothing,
    "__getattr__": find_nothing,
    "__getattribute__": look_up,
    "__setattr__": set_field,
}
"""What `super()` finds in a builtin base class."""


class Variables:
    """What `vars` gives: a view of the fields of an object."""

    def __init__(self, holder: object) -> None:
        self.holder = holder

    def __contains__(self, name: str) -> object:
        return has_field(self.holder, name)

    def __getitem__(self, name: str) -> object:
        if name not in self:
            raise KeyError(name)
        return get_field(self.holder, name)

    def __setitem__(self, name: str, value: object) -> None:
        put_field(self.holder, name, value)

    def get(self, name: str, default: object = None) -> object:
        return get_field(self.holder, name) if name in self else default

    def update(self, source: Mapping[str, object] | Iterable[tuple[str, object]] = (), /, **keywords: object) -> None:
        for name, value in dict(source, **keywords).items():
            self[name] = value

    def copy(self) -> dict[str, object]:
        return {name: self[name] for name in field_names(self.holder) if name in self}

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __eq__(self, other: Any) -> Any:
        return self.copy() == dict(other)

    def __repr__(self) -> str:
        return repr(self.copy())

    def keys(self) -> KeysView[str]:
        return self.copy().keys()

    def values(self) -> ValuesView[object]:
        return self.copy().values()

    def items(self) -> ItemsView[str, object]:
        return self.copy().items()


def described(descriptor: Descriptor, name: str) -> dict[str, Function]:
    """A descriptor as a property and its setter. If it has no `__set__`, a field of the same name hides it."""

    def get(self: object) -> object:
        is_hidden = not hasattr(descriptor, "__set__") and name in vars(self)
        return vars(self)[name] if is_hidden else descriptor.__get__(self, type(self))

    def assign(self: object, value: object) -> None:
        if hasattr(descriptor, "__set__"):
            descriptor.__set__(self, value)
        else:
            vars(self)[name] = value

    return {"property": get, "setter": assign}


class Namespace:
    def __init__(self, /, **fields: object) -> None:
        vars(self).update(fields)

    def __eq__(self, other: object) -> Any:
        return vars(self) == vars(other) if isinstance(other, type(self)) else NotImplemented


class Suppress:
    def __init__(self, *kinds: type) -> None:
        self._exceptions = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: None) -> bool:
        return error is not None and isinstance(error, self._exceptions)


class GeneratorContext:
    """What a `contextmanager` gives. `step` takes an error to raise at the `yield`, and ends with NotImplemented."""

    def __init__(self, step: Callable[[BaseException | None], object]) -> None:
        self.step = step

    def __enter__(self) -> object:
        if (value := self.step(None)) is NotImplemented:
            raise RuntimeError("generator didn't yield")
        return value

    def __exit__(self, kind: object, error: BaseException | None, traceback: None) -> bool:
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


def is_dataclass(obj: object) -> bool:
    return hasattr(type(obj), "_tensorscript_fields") or (
        isinstance(obj, type) and hasattr(obj, "_tensorscript_fields")
    )


def replace(obj: T, /, **changes: object) -> T:
    for field in fields(obj):
        if not field.init and field.name in changes:
            raise (TypeError if _PYTHON_MINOR >= 13 else ValueError)(f"field {field.name} is declared with init=False")
    kept = {field.name: getattr(obj, field.name) for field in fields(obj) if field.init}
    return type(obj)(**{**kept, **changes})


def _taken_apart(value: Any, build: Callable[[list[tuple[str, object]]], object]) -> object:
    if is_dataclass(value):
        return build([(field.name, _taken_apart(getattr(value, field.name), build)) for field in fields(value)])
    if isinstance(value, dict):
        return {key: _taken_apart(item, build) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items: list[Any] = [_taken_apart(item, build) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return copy.deepcopy(value)


def asdict(obj: object, *, dict_factory: Callable[[list[tuple[str, object]]], object] = dict) -> object:
    return _taken_apart(obj, dict_factory)


def astuple(obj: object, *, tuple_factory: Callable[[list[object]], object] = tuple) -> object:
    return _taken_apart(obj, lambda pairs: tuple_factory([value for _, value in pairs]))


CLASSES: dict[str, type] = {
    "types.SimpleNamespace": Namespace,
    "argparse.Namespace": Namespace,
    "contextlib.suppress": Suppress,
}
FUNCTIONS: dict[str, Function] = {
    "builtins.vars": Variables,
    **{f"dataclasses.{function.__name__}": function for function in (asdict, astuple, fields, is_dataclass, replace)},
}
