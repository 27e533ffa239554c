"""Noticing the changes to a module's attributes that are no steps of a trace."""

from __future__ import annotations

import enum
import types
from collections import deque
from typing import Any

import torch

from tensorscript.frontend.class_types import HOOKS, is_instance, slot_values
from tensorscript.frontend.fields import items_in, own_fields

_LASTING = (torch.dtype, torch.device, type, types.FunctionType, types.BuiltinFunctionType, enum.Enum)


def is_lasting(value: object) -> bool:
    """Whether a value is one that every call may well assign, since it is not made anew."""
    return isinstance(value, _LASTING)


def _insides(value: Any) -> Any:
    """A container itself, or the attributes of an object; None for anything else."""
    if isinstance(value, list | dict | set | deque):
        return value
    is_data = is_instance(value) and not isinstance(value, torch.nn.Module | torch.Tensor)
    return own_fields(value) if is_data else None


def _copy_of(table: Any) -> Any:
    return dict(dict.items(table)) if isinstance(table, dict) else items_in(table)


def _identities(table: Any) -> list[int]:
    return [*map(id, dict.keys(table) if isinstance(table, dict) else ()), *map(id, items_in(table))]


class Watch:
    """The attributes of one shadow. Those that the recorder does not follow are shared with the traced module."""

    def __init__(self, module: Any, shadow: Any, followed: set[str]) -> None:
        self.module, self.shadow = module, shadow
        self.read: set[str] = set()
        self.assigned: dict[str, object] = {}
        """The flags and the lasting values that the run has assigned."""
        self._expected = self._attributes()
        values = self._expected | {name: vars(shadow)[name] for name in HOOKS}
        tables = {name: _insides(value) for name, value in values.items() if name not in followed}
        self._insides = {name: (table, _copy_of(table)) for name, table in tables.items() if table is not None}

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, kind, value in slot_values(self.shadow) if kind != "constant"}

    def accept(self, name: str, value: Any) -> None:
        """The recorder knows that an attribute has this value now."""
        self._expected[name] = value

    def replaced(self) -> list[str]:
        """The attributes that were changed behind the recorder's back."""
        now = self._attributes()
        return [name for name, value in self._expected.items() if now.get(name, self) is not value]

    def changed_inside(self) -> dict[str, tuple[Any, Any]]:
        """By attribute, the containers and fields that have changed, each with what it was."""
        return {name: pair for name, pair in self._insides.items() if _identities(pair[0]) != _identities(pair[1])}
