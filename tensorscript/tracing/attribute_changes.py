"""Noticing the changes to a module's attributes that are no steps of a trace."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import torch

from tensorscript.frontend.class_types import HOOKS, is_instance, slot_values
from tensorscript.frontend.fields import items_in, own_fields

Table = list[object] | dict[Any, object] | set[object] | deque[object]


def _table_in(value: object) -> Table | None:
    """A container itself, or the attributes of an object."""
    if isinstance(value, list | dict | set | deque):
        return value
    is_data = is_instance(value) and not isinstance(value, torch.nn.Module | torch.Tensor)
    return own_fields(value) if is_data else None


def _ids_in(table: Table) -> list[int]:
    keys = dict.keys(table) if isinstance(table, dict) else ()
    return [*map(id, keys), *map(id, items_in(table))]


class SavedTable(NamedTuple):
    table: Table
    before: dict[object, object] | list[object]

    @classmethod
    def of(cls, table: Table) -> SavedTable:
        return cls(table, dict(dict.items(table)) if isinstance(table, dict) else items_in(table))

    @property
    def has_changed(self) -> bool:
        return _ids_in(self.table) != _ids_in(self.before)


class AttributeMonitor:
    """Compares the attributes of one replica before and after a run.

    Those that the recorder does not follow are shared with the traced module, so a change inside them lasts.
    """

    def __init__(self, module: torch.nn.Module, replica: torch.nn.Module, followed: set[str]) -> None:
        self.module, self.replica = module, replica
        self.read: set[str] = set()
        self.assigned: dict[str, object] = {}
        """The flags and the singletons that the run has assigned."""
        self._expected = self._attributes()
        values = self._expected | {name: vars(replica)[name] for name in HOOKS}
        tables = {name: _table_in(value) for name, value in values.items() if name not in followed}
        self._saved = {name: SavedTable.of(table) for name, table in tables.items() if table is not None}

    def _attributes(self) -> dict[str, object]:
        return {name: value for name, kind, value in slot_values(self.replica) if kind != "constant"}

    def accept(self, name: str, value: object) -> None:
        """The recorder knows that an attribute has this value now."""
        self._expected[name] = value

    def replaced(self) -> list[str]:
        """The attributes that were replaced or deleted without the recorder's knowledge."""
        now = self._attributes()
        return [name for name, value in self._expected.items() if name not in now or now[name] is not value]

    def changed_inside(self) -> dict[str, SavedTable]:
        """By attribute, the containers and objects whose contents have changed."""
        return {name: saved for name, saved in self._saved.items() if saved.has_changed}
