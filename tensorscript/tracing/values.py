"""Walking and rebuilding the values that a recorded run passes around.

A *structure* is a tuple, a list, a dict, or an object, which is known by its class and its fields.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from tensorscript.frontend import containers
from tensorscript.frontend.class_types import SOURCE, is_instance, slot_values
from tensorscript.frontend.fields import own_fields, tuple_items
from tensorscript.jit.results import allocate
from tensorscript.tracing.numbers import TracedNumber

T = TypeVar("T")
_SINGLETONS = (torch.dtype, torch.device, type, types.FunctionType, types.BuiltinFunctionType, enum.Enum)
_COMMON = {tuple, list, dict, torch.Size, torch.Tensor, int, float, bool, str, type(None)}
"""Asking about these takes most of a trace's questions."""


class Field(NamedTuple):
    """The key of a part of an object."""

    name: str


def is_singleton(value: object) -> bool:
    """Whether a value is the same object in every call, as a dtype is. Assigning it once is as good as each time."""
    return isinstance(value, _SINGLETONS)


def is_object(value: object) -> bool:
    """Whether a trace follows the fields of a value. A module or a compiled object is called instead."""
    if type(value) in _COMMON:
        return False
    is_own = str(type(value).__module__).startswith("tensorscript.") and SOURCE not in vars(type(value))
    is_excluded = is_own or isinstance(value, torch.nn.Module | enum.Enum) or SOURCE in own_fields(value)
    return not is_excluded and is_instance(value)


def is_structure(value: object) -> bool:
    return isinstance(value, tuple | list | dict) or is_object(value)


def items_of(structure: object) -> dict[object, object]:
    """By key, by position or by `Field`."""
    if is_object(structure):
        return {Field(name): value for name, _, value in slot_values(structure)}
    if isinstance(structure, dict):
        return dict(structure)
    assert isinstance(structure, tuple | list)
    return dict(enumerate(tuple_items(structure) if isinstance(structure, tuple) else structure))


def blank_like(structure: object) -> object:
    """An empty list, dict or object of the same class."""
    if isinstance(structure, containers.ListContents | containers.DictContents):
        return [] if isinstance(structure, list) else {}
    return allocate(type(structure))


def fill(structure: object, items: Mapping[object, object]) -> None:
    """Give a list or a dict just these items, or an object these fields."""
    if is_object(structure):
        for field, value in items.items():
            assert isinstance(field, Field)
            containers.set_field(structure, field.name, value)
    else:
        containers.refill(structure, items if isinstance(structure, dict) else items.values())


def rebuilt(structure: T, items: Sequence[object]) -> T:
    """One of the same class and keys, with other items."""
    if isinstance(structure, tuple):
        made: T = getattr(structure, "_make", type(structure))(items)
        return made
    fill(blank := blank_like(structure), dict(zip(items_of(structure), items)))
    return blank  # type: ignore[return-value]


def concrete(value: T) -> T:
    """The same value with plain numbers in place of traced ones, which pass for `int` and `float`."""
    plain: Any = value
    if isinstance(value, TracedNumber):
        plain = value.value
    elif isinstance(value, slice):
        plain = slice(*concrete([value.start, value.stop, value.step]))
    elif isinstance(value, tuple) or type(value) in (list, dict):
        plain = rebuilt(plain, [concrete(item) for item in items_of(plain).values()])
    return plain  # type: ignore[no-any-return]


def leaves_of(value: object, seen: set[int] | None = None) -> Iterator[object]:
    """`seen` has the ids of the objects that have been entered, since one may hold itself."""
    if isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    elif isinstance(value, tuple | list | dict) and (isinstance(value, tuple) or not containers.has_contents(value)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item, seen)
    elif isinstance(value, torch.Tensor | int | float | str | None) or not is_object(value):
        yield value
    elif id(value) not in (seen := seen or set()):
        seen.add(id(value))
        yield from leaves_of(list(items_of(value).values()), seen)


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    return (leaf for leaf in leaves_of(value) if isinstance(leaf, torch.Tensor))
