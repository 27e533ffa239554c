"""A lock in one word, which is zero while it is free."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, atomic_exchange
from tensorscript.backend.runtime import system

HELD, AWAITED = 1, 2


def acquire(lock: Array[int]) -> None:
    if atomic_exchange(lock[0], HELD):
        while atomic_exchange(lock[0], AWAITED):
            system.wait(lock, AWAITED)


def release(lock: Array[int]) -> None:
    if atomic_exchange(lock[0], 0) == AWAITED:
        system.wake_all(lock)
