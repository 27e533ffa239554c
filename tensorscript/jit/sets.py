"""Giving one of Python's sets the order that it has in compiled code, by its public methods alone.

A key that is added takes the place of a removed one that lies on its way. So the table is first filled with
placeholders whose hashes are the wanted slots, and then each is removed just before the member of that slot is added.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from tensorscript.dialects.abi import EMPTY_SLOT, SetTable, has_fixed_hash
from tensorscript.frontend.sets import Layout, layout_of

_BEYOND_INTS = sys.hash_info.modulus << 4
"""Its hash is 0, and it is no int of compiled code."""


def _placeholders(slots: Iterable[int]) -> list[int]:
    return [_BEYOND_INTS + slot for slot in slots]


def _lay_out(target: set[object], members: Sequence[object], layout: Layout) -> None:
    size = len(layout.positions)
    taken = [slot for slot, position in enumerate(layout.positions) if position != EMPTY_SLOT]
    target.clear()
    if layout.finger:
        # `pop` leaves the finger after what it took, and `clear` keeps it.
        target.update(range(layout.finger))
        for number in range(layout.finger - 1):
            target.discard(number)
        target.pop()
        target.clear()
    if size > SetTable.SMALLEST:
        # Removing many makes a new table, with more than four slots for each key that is left; or two, if it is large.
        kept = taken[: size // 8 if size // 8 <= SetTable.LARGE else size // 4]
        target.update(dict.fromkeys([*_placeholders(kept), *range(2 * size)]))
        target.difference_update(range(2 * size))
    target.update(_placeholders(taken))
    for slot in taken:
        if layout.positions[slot] >= 0:
            target.discard(_BEYOND_INTS + slot)
            target.add(members[layout.positions[slot]])
    for placeholder in _placeholders(taken):
        target.discard(placeholder)


def _unpack(parts: Sequence[object]) -> tuple[Sequence[object], Layout | None]:
    """The members in the order of insertion, and their layout, from what the runtime hands over."""
    if not parts or not isinstance(packed := parts[-1], bytes):
        return parts[::2], None
    finger, *positions = memoryview(packed).cast("q")
    return parts[:-1:2], Layout(tuple(positions), finger)


def fill(target: set[object], parts: Sequence[object]) -> None:
    members, layout = _unpack(parts)
    if layout is None and has_fixed_hash(tuple(members)):
        # It has been empty, and has only been added to since.
        target.clear()
    for member in target.difference(members):
        target.discard(member)
    target.update(members)
    if layout is not None:
        ordered = [members[position] for position in layout.positions if position >= 0]
        if list(target) != ordered or layout_of(target) != layout.in_own_order():
            _lay_out(target, members, layout)


def frozen(parts: Sequence[object]) -> frozenset[object]:
    """A frozenset is filled in one step: from a list, or from a set whose table it takes over if that has its size."""
    members, layout = _unpack(parts)
    made = frozenset(members)
    if layout is None or list(made) == [members[position] for position in layout.positions if position >= 0]:
        return made
    fill(laid_out := set[object](), parts)
    return frozenset(laid_out)
