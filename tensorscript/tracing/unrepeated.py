"""Noticing the changes to a module that a trace cannot repeat."""

from __future__ import annotations

import copy
import warnings
from collections import deque
from typing import Any

import torch

from tensorscript.dialects.errors import Place
from tensorscript.frontend.class_types import is_instance, slot_values
from tensorscript.frontend.containers import refill


def warn_at(place: Place, message: str) -> None:
    warnings.warn_explicit(message, torch.jit.TracerWarning, place.file, place.line)


def _identities(table: Any) -> list[int]:
    return [*map(id, table), *map(id, table.values() if isinstance(table, dict) else ())]


def _insides(value: Any) -> Any:
    """A container itself, or the attributes of an object; None for anything else."""
    if isinstance(value, list | dict | set | deque):
        return value
    is_data = is_instance(value) and not isinstance(value, torch.nn.Module | torch.Tensor)
    return getattr(value, "__dict__", None) if is_data else None


class Watch:
    """The attributes of one shadow. Those that the recorder does not follow are shared with the traced module."""

    def __init__(self, shadow: Any, followed: set[str]) -> None:
        self.shadow = shadow
        self._expected = self._attributes()
        tables = {name: _insides(value) for name, value in self._expected.items() if name not in followed}
        self._insides = {name: (table, copy.copy(table)) for name, table in tables.items() if table is not None}

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, kind, value in slot_values(self.shadow) if kind != "constant"}

    def accept(self, name: str, value: Any) -> None:
        """The recorder knows that an attribute has this value now."""
        self._expected[name] = value

    def _changed_inside(self) -> list[str]:
        return [name for name, (table, before) in self._insides.items() if _identities(table) != _identities(before)]

    def report(self, place: Place) -> None:
        now = self._attributes()
        replaced = [name for name, value in self._expected.items() if now.get(name, self) is not value]
        for name in (*replaced, *self._changed_inside()):
            warn_at(
                place, f"the trace will not repeat a change to the attribute {name} of {type(self.shadow).__name__}"
            )

    def restore(self) -> None:
        for name in self._changed_inside():
            refill(*self._insides[name])
