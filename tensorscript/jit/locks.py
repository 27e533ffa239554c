"""The locks that make compiles, and calls which change state, happen one after another."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeAlias
from weakref import WeakSet

from tensorscript.backend.systems import at_fork
from tensorscript.frontend.fields import own_fields
from tensorscript.jit.objects import modules_in

StateLock: TypeAlias = "threading.RLock"
LOCK = "_tensorscript_lock"
"""Where the modules of one tree keep the lock on its state."""
POLL_SECONDS = 0.0005
"""Short beside the packing of weights that follows a wait. Polling spares each call the cost of a notification."""
compiling = threading.RLock()
"""One compile at a time: they share the interned formulas, and LLVM. `forking` sees to it in a child process."""

_locks_in_use: WeakSet[StateLock] = WeakSet()
_all_running_calls: WeakSet[RunningCalls] = WeakSet()


class Locks:
    """A lock, and those of some objects. A module that was compiled on its own keeps its lock in any parent."""

    def __init__(self, own: StateLock, objects: Iterable[object]) -> None:
        found = {own, *(vars(obj)[LOCK] for obj in objects if LOCK in own_fields(obj))}
        # Everyone takes them in this order, so that no two wait for each other.
        self._locks = sorted(found, key=id)
        _locks_in_use.update(found)

    def held(self) -> AbstractContextManager[object]:
        return self._locks[0] if len(self._locks) == 1 else self._all_held()

    @contextmanager
    def _all_held(self) -> Iterator[None]:
        with ExitStack() as stack:
            for lock in self._locks:
                stack.enter_context(lock)
            yield


def state_held(root: object, own: StateLock | None = None) -> AbstractContextManager[object]:
    """Keeps calls from changing the state of a tree of modules. Take it before `compiling`, as they do."""
    return Locks(own or vars(root)[LOCK], modules_in(root)).held()


class RunningCalls:
    """Calls that run side by side, and that someone may have to wait for."""

    def __init__(self) -> None:
        self.threads: list[int] = []
        """A call appends the identifier of its thread, and removes it when it ends."""
        _all_running_calls.add(self)

    def wait_for_other_threads(self) -> None:
        """A call of this thread, which a signal handler may have interrupted, cannot end before this does."""
        while set(self.threads) - {threading.get_ident()}:
            time.sleep(POLL_SECONDS)


def _forget_other_threads() -> None:
    """They do not exist in a forked child, so they will never end their calls or release their locks."""
    for lock in _locks_in_use:
        if not lock._is_owned():  # type: ignore[attr-defined]
            lock._at_fork_reinit()  # type: ignore[attr-defined]
    for calls in _all_running_calls:
        calls.threads[:] = [thread for thread in calls.threads if thread == threading.get_ident()]


at_fork(after_in_child=_forget_other_threads)
