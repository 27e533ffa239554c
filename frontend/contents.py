"""Records of what containers, arrays and the like hold, by which a trace notices that they have changed."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tensorscript.frontend.assumptions import Contents, is_same
from tensorscript.frontend.fields import items_in


def _are_same(now: list[object], before: list[object]) -> bool:
    return len(now) == len(before) and (all(map(operator.is_, now, before)) or all(map(is_same, now, before)))


def _keys_of(table: dict[object, object]) -> list[object]:
    return list(OrderedDict.__iter__(table) if isinstance(table, OrderedDict) else dict.keys(table))


@dataclass(frozen=True, eq=False)
class Items(Contents):
    """Of a list, a set or a deque."""

    items: list[object]

    def fits(self, holder: object) -> bool:
        return _are_same(items_in(holder), self.items)

    def renewed(self, holder: object) -> Items:
        return Items(items_in(holder))

    def moved(self, move: Callable[[object], object]) -> Items:
        return Items([move(item) for item in self.items])


@dataclass(frozen=True, eq=False)
class Entries(Contents):
    """Of a dict."""

    names: frozenset[str]
    """The strings that the traced code has."""
    keys: list[object]
    values: list[object]

    def fits(self, holder: Any) -> bool:
        return _are_same(_keys_of(holder), self.keys) and _are_same(items_in(holder), self.values)

    def nearly_fits(self, holder: Any) -> bool:
        """A library's registry grows with each model that is made, by a name that this one's code does not have."""
        keys, count = _keys_of(holder), len(self.keys)
        is_kept = _are_same(keys[:count], self.keys) and _are_same(items_in(holder)[:count], self.values)
        return is_kept and all(isinstance(key, str | type) and key not in self.names for key in keys[count:])

    def renewed(self, holder: Any) -> Entries:
        return Entries(self.names, _keys_of(holder), items_in(holder))

    def moved(self, move: Callable[[object], object]) -> Entries:
        return replace(self, keys=[*map(move, self.keys)], values=[*map(move, self.values)])


@dataclass(frozen=True, eq=False)
class Summary(Contents):
    """Of an object that a function sums up as a list: of other objects, or of strings and bytes."""

    summarize: Callable[[Any], list[object]]
    parts: list[object]

    def fits(self, holder: object) -> bool:
        return _are_same(self.summarize(holder), self.parts)

    def renewed(self, holder: object) -> Summary:
        return Summary(self.summarize, self.summarize(holder))

    def moved(self, move: Callable[[object], object]) -> Summary:
        return Summary(self.summarize, [*map(move, self.parts)])
