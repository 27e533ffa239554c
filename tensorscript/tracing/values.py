"""Walking and rebuilding the values that a recorded run passes around."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch

from tensorscript.tracing.numbers import TracedNumber

Container = tuple[object, ...] | list[object] | dict[object, object]
T = TypeVar("T")


def items_of(container: Container) -> dict[object, object]:
    """By key or by position."""
    return dict(container if isinstance(container, dict) else enumerate(container))


def rebuilt(container: Container, items: Sequence[object]) -> Container:
    """A tuple or list of the same class, or a dict with the same keys, with other items."""
    if isinstance(container, dict):
        return dict(zip(container, items))
    made: Container = getattr(container, "_make", type(container))(items)
    return made


def concrete(value: T) -> T:
    """The same value with plain numbers in place of traced ones, which pass for `int` and `float`."""
    plain: Any = value
    if isinstance(value, TracedNumber):
        plain = value.value
    elif isinstance(value, slice):
        plain = slice(*concrete([value.start, value.stop, value.step]))
    elif isinstance(value, tuple | list) or type(value) is dict:
        plain = rebuilt(plain, [concrete(item) for item in items_of(plain).values()])
    return plain  # type: ignore[no-any-return]


def leaves_of(value: object) -> Iterator[object]:
    if isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item)
    else:
        yield value


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    return (leaf for leaf in leaves_of(value) if isinstance(leaf, torch.Tensor))
