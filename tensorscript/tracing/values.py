"""Walking and rebuilding the values that a recorded run passes around."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensorscript.tracing.numbers import TracedNumber


def items_of(container: Any) -> dict[Any, Any]:
    """By key or by position."""
    return dict(container if isinstance(container, dict) else enumerate(container))


def rebuilt(container: Any, items: Sequence[Any]) -> Any:
    """A tuple or list of the same class, or a dict with the same keys, with other items."""
    if isinstance(container, dict):
        return dict(zip(container, items))
    return getattr(container, "_make", type(container))(items)


def concrete(value: Any) -> Any:
    """A value with plain numbers in place of traced ones."""
    if isinstance(value, TracedNumber):
        return value.value
    if isinstance(value, slice):
        return slice(*concrete([value.start, value.stop, value.step]))
    if isinstance(value, tuple | list) or type(value) is dict:
        return rebuilt(value, [concrete(item) for item in items_of(value).values()])
    return value


def leaves_of(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item)
    else:
        yield value


def tensors_in(value: Any) -> Iterator[Any]:
    return (leaf for leaf in leaves_of(value) if isinstance(leaf, torch.Tensor))
