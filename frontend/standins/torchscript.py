"""Builtins of TorchScript's archives that mean something else than Python's of the same name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def popitem(table: Any) -> Any:
    """The first item, where Python takes the last."""
    if not table:
        raise KeyError("popitem(): dictionary is empty")
    key = next(iter(table))
    return key, table.pop(key)


def rsplit(text: str, separator: str = " ", most: int = -1) -> list[str]:
    return text.rsplit(separator, most)


def strip(text: str, characters: str = " \n\t\f\v") -> str:
    return text.strip(characters)


def lstrip(text: str, characters: str = " \n\t\f\v") -> str:
    return text.lstrip(characters)


def rstrip(text: str, characters: str = " \n\t\f\v") -> str:
    return text.rstrip(characters)


def zfill(text: str, width: int) -> str:
    """A sign gets no special treatment."""
    return text.rjust(width, "0")


def list_with_default(sizes: list[int], defaults: list[int]) -> list[int]:
    """Old archives call this for adaptive pooling. Its list cannot hold the None that a default would replace."""
    if len(defaults) <= len(sizes):
        raise RuntimeError(f"Input dimension should be at least {len(sizes) + 1}")
    return sizes


def with_floats(items: Any) -> Any:
    """A list or dict of numbers whose ints have become floats. If it has none, it stays the same object."""
    has_int = False
    for item in items.values() if isinstance(items, dict) else items:
        has_int |= isinstance(item, int)
    if not has_int:
        return items
    return {key: float(item) for key, item in items.items()} if isinstance(items, dict) else [*map(float, items)]


BUILTINS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (popitem, rsplit, strip, lstrip, rstrip, zfill, list_with_default)
}
