"""Lets one thread fork while another compiles.

The child has no such thread, so there the compile is abandoned, as by Ctrl-C: a program that was being translated is
made anew, and nothing else keeps what a compile has half done. The fork waits only for what cannot be abandoned: a
change to the variants or to a frozen module, an import, and the call into LLVM that is under way.
"""

from __future__ import annotations

import _imp
import functools
import gc
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from llvmlite.binding import ffi

from tensorscript.backend import linker
from tensorscript.backend.systems import at_fork
from tensorscript.collector import without_collection
from tensorscript.jit.locks import POLL_SECONDS, compiling

fork_barrier = threading.RLock()
"""Inside `long_compile`, hold this while changing what other threads use."""


class _Compile(NamedTuple):
    thread: int
    was_collecting: bool


class _Forking(threading.local):
    def __init__(self) -> None:
        self.held = ExitStack()
        self.abandoned: _Compile | None = None


_under_way: list[_Compile] = []
"""The compile that may be abandoned, if there is one."""
_forking = _Forking()


@contextmanager
def long_compile() -> Iterator[None]:
    """Holds the lock on compiling. Unless the caller has held it before, a fork does not wait for the end of this."""
    own = [] if compiling._is_owned() else [_Compile(threading.get_ident(), gc.isenabled())]  # type: ignore[attr-defined]
    with compiling:
        try:
            _under_way.extend(own)
            with without_collection():
                yield
        finally:
            if own:
                with fork_barrier:
                    _under_way.clear()


def _is_importing(thread: int) -> bool:
    frames = traceback.walk_stack(sys._current_frames()[thread])
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in frames)


def _hold_for_abandoning() -> bool:
    """Keep the compile of another thread from starting what cannot be abandoned; false if that is not possible now."""
    with ExitStack() as held:
        held.enter_context(fork_barrier)
        if not _under_way:
            return False
        held.enter_context(ffi.lib._lock)
        _imp.acquire_lock()
        held.callback(_imp.release_lock)
        if _is_importing(_under_way[0].thread):
            return False
        _forking.held, _forking.abandoned = held.pop_all(), _under_way[0]
        return True


def _before_fork() -> None:
    _forking.abandoned = None
    while not compiling.acquire(timeout=POLL_SECONDS):
        if _hold_for_abandoning():
            return
    _forking.held.callback(compiling.release)


def _locks_of_cached_properties() -> Iterator[object]:
    """Before Python 3.12, each has a lock that is held while it computes."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("tensorscript.", "xdsl.")):
            classes = [value for value in vars(module).values() if isinstance(value, type)]
            members = (member for cls in classes for member in vars(cls).values())
            yield from (
                each.lock for each in members if type(each) is functools.cached_property and hasattr(each, "lock")
            )


def _in_child() -> None:
    _forking.held.close()
    if (abandoned := _forking.abandoned) is None:
        return
    _under_way.clear()
    for lock in (compiling, linker._lock, *_locks_of_cached_properties()):
        if not lock._is_owned():  # type: ignore[attr-defined]
            lock._at_fork_reinit()  # type: ignore[attr-defined]
    if abandoned.was_collecting:
        gc.enable()


at_fork(before=_before_fork, after_in_parent=lambda: _forking.held.close(), after_in_child=_in_child)
