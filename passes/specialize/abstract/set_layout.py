"""The order of a set that exists only in the compiler. `backend.runtime.sets` is the same for the runtime.

Python goes through a set by the slots of its hash table, so the order depends on all that has happened to it: 8 and 0
want the same slot of eight, and `{8, 0}` gives 8 first. A `Layout` follows CPython's table step by step.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from tensorscript.dialects.abi import EMPTY_SLOT, REMOVED_SLOT, SetTable
from tensorscript.passes.specialize.abstract.values import Contents, Entries, Value

_WORD = (1 << 64) - 1


class Vacant(Enum):
    EMPTY = EMPTY_SLOT
    REMOVED = REMOVED_SLOT


def _probe(slots: Sequence[Hashable], key: Hashable) -> int:
    """The slot that holds a key; else the last removed one on the way to an empty one, or that."""
    mask, perturb, reusable = len(slots) - 1, hash(key) & _WORD, None
    start = perturb & mask
    while True:
        last = start + SetTable.LINEAR_PROBES if start + SetTable.LINEAR_PROBES <= mask else start
        for slot in range(start, last + 1):
            if slots[slot] is Vacant.EMPTY:
                return slot if reusable is None else reusable
            if slots[slot] is Vacant.REMOVED:
                reusable = slot
            elif slots[slot] == key:
                return slot
        perturb >>= SetTable.PERTURB_SHIFT
        start = (start * 5 + 1 + perturb) & mask


@dataclass(frozen=True)
class Layout:
    slots: tuple[Hashable, ...] = (Vacant.EMPTY,) * SetTable.SMALLEST
    used: int = 0
    filled: int = 0
    """How many slots are not empty, including those of removed keys."""
    finger: int = 0
    """Where `pop` starts to look."""

    @staticmethod
    def of(keys: Sequence[Hashable], positions: Sequence[int], finger: int) -> Layout:
        """From the position in `keys` of what each slot holds."""
        slots = tuple(keys[position] if position >= 0 else Vacant(position) for position in positions)
        return Layout(slots, len(keys), len(slots) - slots.count(Vacant.EMPTY), finger)

    def positions(self, keys: Iterable[Hashable]) -> list[int]:
        numbers = {key: position for position, key in enumerate(keys)}
        return [key.value if isinstance(key, Vacant) else numbers[key] for key in self.slots]

    def __iter__(self) -> Iterator[Hashable]:
        return (key for key in self.slots if not isinstance(key, Vacant))

    def _with(self, slot: int, key: Hashable, used: int, filled: int) -> Layout:
        return Layout((*self.slots[:slot], key, *self.slots[slot + 1 :]), used, filled, self.finger)

    def _resized(self, more_than: int) -> Layout:
        slots: list[Hashable] = [Vacant.EMPTY] * max(SetTable.SMALLEST, 1 << more_than.bit_length())
        for key in self:
            slots[_probe(slots, key)] = key
        return Layout(tuple(slots), self.used, self.used, self.finger)

    def _grown(self) -> Layout:
        return self._resized(self.used * (2 if self.used > SetTable.LARGE else 4))

    def _is_crowded(self, more: int = 0) -> bool:
        return (self.filled + more) * 5 >= (len(self.slots) - 1) * 3

    def added(self, *keys: Hashable) -> Layout:
        layout = self
        for key in keys:
            slot = _probe(layout.slots, key)
            if layout.slots[slot] is Vacant.REMOVED:
                layout = layout._with(slot, key, layout.used + 1, layout.filled)
            elif layout.slots[slot] is Vacant.EMPTY:
                layout = layout._with(slot, key, layout.used + 1, layout.filled + 1)
                layout = layout._grown() if layout._is_crowded() else layout
        return layout

    def removed(self, key: Hashable) -> Layout:
        """Without a key that it has."""
        return self._with(_probe(self.slots, key), Vacant.REMOVED, self.used - 1, self.filled)

    def reserved(self, more: int) -> Layout:
        """Before the members of another set or the keys of a dict are added."""
        return self._resized(2 * (self.used + more)) if self._is_crowded(more) else self

    def purged(self) -> Layout:
        """After many keys may have been removed."""
        return self._grown() if self.filled - self.used > (len(self.slots) - 1) // 4 else self

    def merged(self, other: Layout) -> Layout:
        if not other.used:
            return self
        layout = self.reserved(other.used)
        if not layout.filled and len(layout.slots) == len(other.slots) and other.filled == other.used:
            return replace(other, finger=self.finger)
        return layout.added(*other)


class Members(dict[Hashable, tuple[Value, Value]]):
    """The contents of a set whose order is known. They stand in the order of insertion, as those of a dict.

    A set with a member that has no fixed hash has a plain dict, and is gone through in the order of that. Python's
    own order is then random, and differs from one process to the next.
    """

    def __init__(self, contents: Entries, layout: Layout) -> None:
        super().__init__(contents)
        self.layout = layout


def layout_of(contents: Contents) -> Layout | None:
    return contents.layout if isinstance(contents, Members) else None


def laid_out(contents: Entries, layout: Layout | None) -> Entries:
    return contents if layout is None else Members(contents, layout)


def slots_of(contents: dict[Hashable, tuple[Value, Value]]) -> Sequence[Hashable]:
    return contents.layout.slots if isinstance(contents, Members) else tuple(contents)
