"""The locks that make compiles, and calls which change state, happen one after another."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

from tensorscript.jit.objects import is_module

LOCK = "_tensorscript_lock"
"""Where the modules of one tree keep the lock on its state."""
compiling = threading.RLock()
"""One compile at a time: they share the interned formulas, and LLVM."""
os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)

_in_use: WeakSet[Any] = WeakSet()


class Locks:
    """A lock, and those of some objects. A module that was compiled on its own keeps its lock in any parent."""

    def __init__(self, own: Any, objects: Iterable[Any]) -> None:
        found = {own, *(getattr(obj, "__dict__", {}).get(LOCK, own) for obj in objects)}
        # Everyone takes them in this order, so that no two wait for each other.
        self._locks = sorted(found, key=id)
        _in_use.update(found)

    def held(self) -> AbstractContextManager[object]:
        return self._locks[0] if len(self._locks) == 1 else self._all_held()

    @contextmanager
    def _all_held(self) -> Iterator[None]:
        with ExitStack() as stack:
            for lock in self._locks:
                stack.enter_context(lock)
            yield


def state_held(root: Any, own: Any = None) -> AbstractContextManager[object]:
    """Keeps calls from changing the state of a tree of modules. Take it before `compiling`, as they do."""
    return Locks(own or vars(root)[LOCK], root.modules() if is_module(root) else ()).held()


def _free_orphans() -> None:
    """The threads that held these do not exist in a forked child."""
    for lock in _in_use:
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_orphans)
