"""Running the functions that are marked `ignore`, and printing, for one call of compiled code.

A deoptimized call runs again from its start, but Python must not see anything happen twice. So a log keeps what each
callback gave, for the next run to replay, and what was changed for a callback's sake is first put back.
"""

from __future__ import annotations

import math
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorscript.backend.runtime.calls import Request
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.interface import Effect, Member
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend import library
from tensorscript.frontend.containers import CONTENTS, refill
from tensorscript.jit import reports
from tensorscript.jit.memory_regions import region_of
from tensorscript.jit.objects import (
    DEEPEST_NESTING,
    TensorOrArray,
    is_torch_tensor,
    leaves,
    read_attribute,
    store_attribute,
    tensors_in,
)
from tensorscript.jit.services import Deoptimization, Services
from tensorscript.jit.torch_calls import TorchCall
from tensorscript.jit.variants import Variant

EFFECTS = frozenset({Effect.CALLS_PYTHON, Effect.PRINTS})
ALWAYS_COMPARED = 1 << 16
"""In bytes: a tensor that takes about as long to read as a callback does to run."""
_current = threading.local()
"""Its `log` is that of the innermost call of this thread."""


class Callback(NamedTuple):
    """What compiled code sends. `specialize.builtins.callbacks` is the other side."""

    function: Callable[..., object]
    arguments: Sequence[object]
    keywords: Mapping[str, object]
    containers: Sequence[tuple[str, Iterable[object]]]
    """By name, the present contents of the caller's containers that the call has changed."""
    attributes: Sequence[tuple[Member, object]]
    """The present values of the attributes that the call has assigned."""
    reloaded: Sequence[Member]
    """The attributes that the code reads anew afterwards. A change to any other deoptimizes the call."""
    is_in_try: bool
    grad_mode: bool


def _write(holder: object, name: str, value: object) -> None:
    if value is not UNDEFINED:
        store_attribute(holder, name, value)
    elif name in getattr(holder, "__dict__", ()):
        del vars(holder)[name]


def _fingerprint(value: object, most_bytes: float, depth: int = DEEPEST_NESTING) -> object:
    """Something that differs once a container or a tensor has been changed in place.

    A write through `.data` or `numpy()` shows only in the elements, which are read up to `most_bytes` of them.
    """
    if isinstance(value, tuple | list | set | dict | deque) and depth:
        parts = [*value, *value.values()] if isinstance(value, dict) else list(value)
        return [(id(part), _fingerprint(part, most_bytes, depth - 1)) for part in parts]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if not is_torch_tensor(value):
        return None
    region = region_of(value)
    checksum = zlib.crc32(region.memory.data) if region and region.end - region.start <= most_bytes else None
    return None if value.is_inference() else value._version, checksum


def _copy(tensor: TensorOrArray) -> TensorOrArray:
    return tensor.detach().clone() if is_torch_tensor(tensor) else tensor.copy()


class _Assignment(NamedTuple):
    holder: object
    name: str
    value: object


class _Record:
    """What one callback did."""

    def __init__(self, function: object, given: list[object], result: object, assigned: list[_Assignment]) -> None:
        self.function, self._given, self._result, self._assigned = function, given, result, assigned
        # Compiled code may go on to write to the tensors that it gets.
        handed_over = tensors_in((result, [assignment.value for assignment in assigned]))
        self._contents = [(tensor, _copy(tensor)) for tensor in handed_over]

    def replay(self, function: Callable[..., object], given: list[object]) -> object:
        """The result for another run, in which the arguments are other objects."""
        if function != self.function:
            raise CompileError(f"'{function.__name__}' was reached on another path when the call was run again")
        for tensor, saved in self._contents:
            is_own = not any(tensor is argument for argument in self._given)
            if is_own and not isinstance(tensor, np.generic) and bool((tensor != saved).any()):
                (tensor.data if is_torch_tensor(tensor) else tensor)[...] = saved
        for assignment in self._assigned:
            _write(*assignment)
        now = {id(old): new for old, new in zip(self._given, given) if library.is_tensor(old)}
        for old, new in zip(tensors_in(self._given), tensors_in(given)):
            if is_torch_tensor(old) and is_torch_tensor(new) and old.requires_grad:
                from tensorscript.jit.autograd import redirect

                redirect(old, new)

        def substituted(value: object) -> object:
            return tuple(map(substituted, value)) if type(value) is tuple else now.get(id(value), value)

        return substituted(self._result)


class CallbackLog:
    """What one call has asked of Python, over all its runs."""

    def __init__(self, arguments: Sequence[object]) -> None:
        self._arguments = arguments
        self._records: list[_Record] = []
        self._seed: object = None
        self._lines_printed = self._reports_issued = 0
        # The rest belongs to the present run.
        self._callbacks_met = self._lines_met = 0
        self._holders: dict[str, object] = {}
        self._undo: list[Callable[[], None]] = []
        self._assigned_before_error: dict[Member, object] = {}

    def next_run(self) -> AbstractContextManager[None]:
        """Within this, the warnings and log records that earlier runs have issued are not issued again."""
        self._reports_issued = max(self._reports_issued, reports.take_deoptimized_count())
        return reports.skipping(self._reports_issued) if self._reports_issued else nullcontext()

    @contextmanager
    def running(self, variant: Variant) -> Iterator[None]:
        outer, _current.log = getattr(_current, "log", None), self
        self._variant, self._callbacks_met, self._lines_met, self._undo, self._holders = variant, 0, 0, [], {}
        try:
            yield
        except Deoptimization:
            for step in reversed(self._undo):
                step()
            raise
        except BaseException:
            # The code has ended by storing its own values, which are older than these.
            for (holder, name), value in self._assigned_before_error.items():
                _write(self._holders[holder], name, value)
            raise
        finally:
            _current.log = outer

    def seed(self, draw: Callable[[None], object]) -> object:
        """Each run must get the same random numbers, since a callback may have seen them."""
        if self._seed is None:
            self._seed = draw(None)
        return self._seed

    def write(self, text: str, flush: bool) -> None:
        """Print, unless an earlier run got this far."""
        self._lines_met += 1
        if self._lines_met > self._lines_printed:
            self._lines_printed += 1
            print(text, end="", flush=flush)

    def call(self, callback: Callback) -> tuple[object, ...]:
        """The attributes that were changed unexpectedly or None, the result, and the value of each reloaded one."""
        if isinstance(callback.function, TorchCall):
            return self._call_torch(callback)
        reads = [read for read in self._variant.interface.reads if self._variant.can_find(read.holder)]
        if not self._holders:
            self._holders = {
                name: self._variant.find(name, self._arguments) for name in {read.holder for read in reads}
            }
        self._show_changes(callback)
        before = {read: self._read(read) for read in reads}
        result = self._run_or_replay(callback, before)
        changed = self._changes(before)
        for member in changed:
            self._undo.append(partial(_write, self._holders[member.holder], member.name, before[member]))
        self._callbacks_met += 1
        unexpected = tuple(tuple(member) for member in changed if member not in callback.reloaded)
        return unexpected or None, result, *map(self._read, callback.reloaded)

    def _call_torch(self, callback: Callback) -> tuple[object, ...]:
        """An operator sees no attribute. It is recorded all the same, since it may draw random numbers."""
        function, given = callback.function, leaves((callback.arguments, callback.keywords))
        if self._callbacks_met < len(self._records):
            answer = self._records[self._callbacks_met].replay(function, given)
        else:
            self._records.append(_Record(function, given, answer := _run(callback), []))
        self._callbacks_met += 1
        assert isinstance(answer, tuple)
        return answer

    def _read(self, member: Member) -> object:
        holder, name = member
        return read_attribute(self._holders[holder], name)

    def _changes(self, before: Mapping[Member, object]) -> dict[Member, object]:
        return {member: now for member, old in before.items() if (now := self._read(member)) is not old}

    def _show_changes(self, callback: Callback) -> None:
        """Let Python see what compiled code has changed so far."""
        containers: list[Any] = [self._variant.find(name, self._arguments) for name, _ in callback.containers]
        for container, (_, contents) in zip(containers, callback.containers):
            self._undo.append(partial(refill, container, container.copy()))
            refill(container, contents)
        for (instance, name), value in callback.attributes:
            holder = self._holders[instance]
            self._undo.append(partial(_write, holder, name, read_attribute(holder, name)))
            _write(holder, name, value)

    def _run_or_replay(self, callback: Callback, before: Mapping[Member, object]) -> object:
        function, given = callback.function, leaves((callback.arguments, callback.keywords))
        if self._callbacks_met < len(self._records):
            return self._records[self._callbacks_met].replay(function, given)
        try:
            result = self._run_watched(callback, before)
        except BaseException:
            self._assigned_before_error = self._changes(before)
            raise
        changes = self._changes(before).items()
        assigned = [_Assignment(self._holders[holder], name, value) for (holder, name), value in changes]
        self._records.append(_Record(function, given, result, assigned))
        return result

    def _run_watched(self, callback: Callback, state: Mapping[Member, object]) -> object:
        """Run it, and refuse it if it changes in place what compiled code has its own copy of, or may have to undo."""
        function = callback.function
        watched = {f"{holder}.{name}": value for (holder, name), value in state.items()}
        watched |= {holder: self._holders[holder] for holder, name in state if name == CONTENTS}
        watched["an argument"] = (callback.arguments, callback.keywords)
        # Only a call that is run again could be misled by such a write, and new code is where that happens.
        most_bytes = ALWAYS_COMPARED if function in self._variant.checked_callbacks else math.inf
        before = {name: _fingerprint(values, most_bytes) for name, values in watched.items()}
        result = _run(callback)
        for name, values in watched.items():
            if _fingerprint(values, most_bytes) != before[name]:
                raise CompileError(
                    f"'{function.__name__}' is marked `ignore` and changed {name} in place, which compiled code "
                    "uses too: return or assign a new value instead"
                )
        self._variant.checked_callbacks.add(function)
        return result


def _run(callback: Callback) -> object:
    torch = loaded_torch()
    try:
        with torch.set_grad_enabled(callback.grad_mode) if torch else nullcontext(), reports.skipping(0):
            return callback.function(*callback.arguments, **callback.keywords)
    except Exception as error:
        if not callback.is_in_try:
            raise
        reason = "raised inside a compiled `try`, which cannot handle Python's exceptions"
        raise CompileError(f"'{callback.function.__name__}' runs in Python and {reason}: {error!r}") from error


def are_needed(variant: Variant) -> bool:
    return not EFFECTS.isdisjoint(variant.interface.effects)


def connect(services: Services) -> None:
    """Make a variant's requests go to the log of the call that runs it."""
    draw_seed = services.on_request[Request.SEED]
    services.on_request[Request.SEED] = lambda _: _current.log.seed(draw_seed)
    services.on_request[Request.CALL] = lambda fields: _current.log.call(Callback(*fields))
    services.on_request[Request.PRINT] = lambda line: _current.log.write(*line)
