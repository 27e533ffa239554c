"""What an engine has compiled, and why. `explain` reports it."""

from __future__ import annotations

import sys
import time
import traceback
import warnings
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from tensorscript.dialects.interface import Interface
from tensorscript.dialects.terms import Term
from tensorscript.frontend.snapshot import Snapshot
from tensorscript.jit import causes
from tensorscript.jit.causes import Cause, Conditions
from tensorscript.jit.executables import Executable
from tensorscript.passes.manager import Timing

KEPT_RECORDS = 200
"""A server that compiles without end must not also grow without end."""
COMPARED_VARIANTS = 8
"""A new variant is compared with so many of the latest."""
STORM = 10
"""So many compiles for one cause are a storm. The dtypes or the sizes of 0 and 1 of an argument seldom need as many."""
_PACKAGE = str(Path(__file__).parent.parent)
_known: WeakValueDictionary[int, Executable] = WeakValueDictionary()
"""By id, those that some engine has had before."""


class Origin(StrEnum):
    COMPILED = "compiled"
    CACHE = "read from the cache"
    MEMORY = "found in memory"


class ProgramRecord(NamedTuple):
    title: str
    """The method, and what it takes."""
    reasons: tuple[str, ...]
    origin: Origin
    seconds: float
    timings: tuple[Timing, ...]
    """The steps, if it was compiled."""
    interface: Interface


_warned_of: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _warned_of:
        _warned_of.add(message)
        warnings.warn(message, RuntimeWarning, users_stack_level())


class CompileLog:
    """Hold the lock on compiling to add to it."""

    def __init__(self) -> None:
        self.count = 0
        self.records: deque[ProgramRecord] = deque(maxlen=KEPT_RECORDS)

    def add(self, title: str, reasons: Sequence[str], executable: Executable, start: float) -> None:
        """`start` is the `perf_counter` of when the wait began."""
        origin = Origin.COMPILED if executable.timings else Origin.CACHE
        if id(executable) in _known:
            origin = Origin.MEMORY
        _known[id(executable)] = executable
        timings = tuple(executable.timings) if origin is Origin.COMPILED else ()
        seconds = time.perf_counter() - start
        self.records.append(ProgramRecord(title, tuple(reasons), origin, seconds, timings, executable.interface))
        self.count += 1

    @property
    def calls_python(self) -> bool:
        return any(record.interface.calls_ignored for record in self.records)


class Recompiles:
    """Finds the causes of one entry point's compiles, and notices a storm."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.pending: Cause | None = None
        """Why code was last dropped, until new code has been compiled."""
        self._earlier: deque[Conditions] = deque(maxlen=COMPARED_VARIANTS)
        self._counts: Counter[str] = Counter()
        self._storm: Cause | None = None
        self._has_warned = False

    def reasons(self, arguments: Mapping[str, Term], snapshot: Snapshot, interface: Interface) -> list[str]:
        """Why a program with this interface was needed for a call."""
        conditions = causes.conditions_of(arguments, snapshot, interface)
        found = causes.differences(conditions, self._earlier)
        if self.pending is not None:
            found.insert(0, self.pending)
        found = found or [causes.UNKNOWN if self._earlier else causes.FIRST_CALL]
        self._earlier.append(conditions)
        counted, self.pending = found if self.pending is None else found[:1], None
        for cause in counted:
            self._counts[cause.subject] += 1
            if cause.remedy and self._counts[cause.subject] >= STORM:
                self._storm = self._storm or cause
        return [cause.text for cause in found]

    def warn_of_storm(self) -> None:
        if self._storm is None or self._has_warned:
            return
        self._has_warned = True
        message = f"{self.title} is compiled again and again: {self._storm.text}. {self._storm.remedy}"
        warnings.warn(f"{message} tensorscript.explain lists each compile.", RuntimeWarning, users_stack_level())


def users_stack_level() -> int:
    """The `stacklevel`, for the caller of this, of the first frame outside the package."""
    frames = enumerate(traceback.walk_stack(sys._getframe(1)), 1)
    return next((level for level, (frame, _) in frames if not frame.f_code.co_filename.startswith(_PACKAGE)), 1)
