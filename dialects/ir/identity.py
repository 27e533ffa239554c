"""A cache for functions of one attribute. Hashing and comparing an attribute walks all its parts, in Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

KeyT = TypeVar("KeyT")
T = TypeVar("T")
MOST_REMEMBERED = 1 << 10


def remembered_by_identity(function: Callable[[KeyT], T]) -> Callable[[KeyT], T]:
    known: dict[int, tuple[KeyT, T]] = {}

    @wraps(function)
    def remembering(key: KeyT) -> T:
        if (entry := known.get(id(key))) is None:
            if len(known) >= MOST_REMEMBERED:
                known.clear()
            # The entry holds its key, so that no other object can get the same id.
            entry = known[id(key)] = (key, function(key))
        return entry[1]

    return remembering
