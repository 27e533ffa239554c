"""What compiled code takes for granted about Python's objects: that a name still stands for what was translated.

Each assumption is checked in two ways. `holds` decides whether a translation or a trace is still good, and
`tensorscript.jit.guards` makes rows of it that run in every call.
"""

from __future__ import annotations

import gc
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from tensorscript.dialects.terms import UNDEFINED
from tensorscript.frontend.fields import own_fields

_IMMUTABLE_TYPE = 1 << 8
"""CPython's `Py_TPFLAGS_IMMUTABLETYPE`."""
_CACHES = ("__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__")
"""What Python adds to a class when it is first copied or inspected."""
_originals: dict[tuple[int, str], object] = {}
"""What `replaced` has taken out, by the id of its dict and its name there."""


def table_of(owner: object) -> dict[str, Any]:
    """The dict that holds the attributes of a class or of another object. `vars` hides a class's behind a proxy."""
    return gc.get_referents(vars(owner))[0] if isinstance(owner, type) else own_fields(owner)


def is_mutable(cls: type) -> bool:
    return not cls.__flags__ & _IMMUTABLE_TYPE


@contextmanager
def replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    """A patch of the tracer's, which acts as the original outside a trace. Assumptions see the original."""
    key = (id(table_of(owner)), name)
    original = _originals[key] = table_of(owner).get(name, UNDEFINED)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if original is UNDEFINED:
            delattr(owner, name)
        else:
            setattr(owner, name, original)
        del _originals[key]


def item_of(table: Mapping[str, object], name: str) -> Any:
    """UNDEFINED if there is none."""
    return _originals.get((id(table), name), table.get(name, UNDEFINED))


def is_replaced(table: Mapping[str, object], name: str) -> bool:
    return (id(table), name) in _originals


def is_compared_by_value(value: object) -> bool:
    """Code that assigns these tends to make an equal one each time."""
    if type(value) is tuple:
        return all(type(item) is int for item in value)
    cls = type(value)
    return cls in (int, float, str, bytes) or (cls.__module__, cls.__name__) == ("torch", "device")


def is_same(one: object, other: object) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if type(one) is float:
        # This tells 0.0 from -0.0, and takes NaN for itself.
        return repr(one) == repr(other)
    return is_compared_by_value(one) and is_compared_by_value(other) and one == other


class Look(Enum):
    """Which part of its holder an assumption is about."""

    ITEM = auto()
    """`holder[key]` of a dict, which may be absent."""
    FIELD = auto()
    """`vars(holder)[key]`."""
    ATTRIBUTE = auto()
    """An attribute of a builtin object, such as the `__code__` of a function."""
    NAMES = auto()
    """That `vars(holder)` gains none of the names in `key`; none at all if that is None."""
    CONTENTS = auto()
    """Whatever the `Contents` in `value` are of."""


class Contents:
    """A record of what an object held, for a kind of object that has no cheaper check."""

    def fits(self, holder: object) -> bool:
        raise NotImplementedError

    def nearly_fits(self, holder: object) -> bool:
        """Whether it has changed at most in ways that are very unlikely to matter."""
        return self.fits(holder)

    def renewed(self, holder: object) -> Contents:
        """The record of what it holds now."""
        raise NotImplementedError

    def moved(self, move: Callable[[object], object]) -> Contents:
        return self


@dataclass(frozen=True, eq=False)
class Assumption:
    holder: Any
    look: Look
    key: Any
    value: Any

    def read(self) -> Any:
        match self.look:
            case Look.ITEM:
                return item_of(self.holder, self.key)
            case Look.FIELD:
                return item_of(own_fields(self.holder), self.key)
            case Look.NAMES:
                table = table_of(self.holder)
                return frozenset(name for name in list(table) if item_of(table, name) is not UNDEFINED)
            case Look.CONTENTS:
                return self.value.renewed(self.holder)
        try:
            return getattr(self.holder, self.key)
        except (AttributeError, ValueError):
            return UNDEFINED

    def holds(self, exactly: bool = True) -> bool:
        if self.look is Look.CONTENTS:
            return bool(self.value.fits(self.holder) if exactly else self.value.nearly_fits(self.holder))
        if self.look is Look.NAMES:
            added = self.read().difference(self.value, _CACHES)
            return not any(self.key is None or name in self.key for name in added)
        return is_same(self.read(), self.value)

    def renewed(self) -> Assumption:
        """That things stay as they are now."""
        return replace(self, value=self.read())

    def moved(self, move: Callable[[object], object]) -> Assumption:
        """The same about the copies of its objects."""
        value = self.value.moved(move) if self.look is Look.CONTENTS else move(self.value)
        return replace(self, holder=move(self.holder), value=value)


class Assumptions:
    """Each method reads something, and assumes that it stays so."""

    def __init__(self) -> None:
        self._all: dict[tuple[int, Look, object], Assumption] = {}

    def __iter__(self) -> Iterator[Assumption]:
        return iter(list(self._all.values()))

    def add(self, assumption: Assumption) -> None:
        """The first one about each thing stands."""
        self._all.setdefault((id(assumption.holder), assumption.look, assumption.key), assumption)

    def discard(self, assumption: Assumption) -> None:
        self._all.pop((id(assumption.holder), assumption.look, assumption.key), None)

    def assume(self, holder: object, look: Look, key: object) -> Any:
        assumption = Assumption(holder, look, key, None).renewed()
        self.add(assumption)
        return assumption.value

    def item(self, table: dict[str, Any], name: str) -> Any:
        return self.assume(table, Look.ITEM, name)

    def names(self, holder: object, relevant: frozenset[str] | None = None) -> None:
        self.assume(holder, Look.NAMES, relevant)

    def member(self, classes: tuple[type, ...], name: str) -> Any:
        """What the first of these classes that has the name holds under it, or UNDEFINED."""
        for cls in classes:
            found = self.item(table_of(cls), name) if is_mutable(cls) else vars(cls).get(name, UNDEFINED)
            if found is not UNDEFINED:
                return found
        return UNDEFINED

    def function(self, function: types.FunctionType) -> None:
        """Its code and its defaults. To give it defaults where it had none changes only calls that failed."""
        self.assume(function, Look.ATTRIBUTE, "__code__")
        if function.__defaults__:
            self.assume(function, Look.ATTRIBUTE, "__defaults__")
        if function.__kwdefaults__:
            for name in list(defaults := self.assume(function, Look.ATTRIBUTE, "__kwdefaults__")):
                self.item(defaults, name)

    def broken(self, exactly: bool = True) -> Assumption | None:
        return next((each for each in self if not each.holds(exactly)), None)
