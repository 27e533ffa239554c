"""Running the functions that are marked `ignore`, and printing, for one call of compiled code.

A miss runs the call again from its start. So the answers that Python has given are kept and given again, and what
was changed for their sake is first put back.
"""

from __future__ import annotations

import math
import sys
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorscript.backend.runtime.calls import Request
from tensorscript.dialects import module
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.interface import (
    Effect,
    Member,
)
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.frontend import library
from tensorscript.frontend.containers import CONTENTS, refill
from tensorscript.frontend.snapshot import Namespace
from tensorscript.jit import reports
from tensorscript.jit.memory_regions import regions_of
from tensorscript.jit.objects import leaves, store_attribute
from tensorscript.jit.services import Deoptimization, Services
from tensorscript.jit.variants import Variant

EFFECTS = frozenset({Effect.CALLS_PYTHON, Effect.PRINTS})
ALWAYS_COMPARED = 1 << 16
"""In bytes: a tensor that takes about as long to read as a callback does to run."""
_current = threading.local()


def _read(holder: Any, name: str) -> Any:
    if isinstance(holder, Namespace):
        return holder.read(name)
    own = getattr(holder, "__dict__", None)
    if own is None:
        return getattr(holder, name, UNDEFINED)
    tables = (own, *(own.get(registry, {}) for registry in module.REGISTRIES.values()))
    return next((table[name] for table in tables if name in table), UNDEFINED)


def _write(holder: Any, name: str, value: Any) -> None:
    if value is not UNDEFINED:
        store_attribute(holder, name, value)
    elif name in getattr(holder, "__dict__", ()):
        del vars(holder)[name]


def _fingerprint(value: Any, most_bytes: float, depth: int = 8) -> Any:
    """Something that differs once a container or a tensor has been changed in place.

    A write through `.data` or `numpy()` shows only in the elements, which are read up to `most_bytes` of them.
    """
    if isinstance(value, tuple | list | set | dict | deque) and depth:
        parts = [*value, *value.values()] if isinstance(value, dict) else list(value)
        return [(id(part), _fingerprint(part, most_bytes, depth - 1)) for part in parts]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if not isinstance(value, library.torch_type("Tensor")):
        return None
    region = regions_of({"": value})[""] if value.is_cpu and str(value.layout) == "torch.strided" else None
    checksum = zlib.crc32(region.memory.data) if region and 0 < region.end - region.start <= most_bytes else None
    return None if value.is_inference() else value._version, checksum


def _copy(tensor: Any) -> Any:
    return tensor.copy() if isinstance(tensor, np.ndarray | np.generic) else tensor.detach().clone()


@dataclass
class _Answer:
    function: Any
    given: list[Any]
    result: Any
    assigned: list[tuple[Member, Any, Any]]
    """Each attribute, its holder and its new value."""

    def __post_init__(self) -> None:
        # Compiled code may go on to write to the tensors that it gets.
        handed = leaves((self.result, [value for _, _, value in self.assigned]))
        self.contents = [(leaf, _copy(leaf)) for leaf in handed if library.is_tensor(leaf)]

    def repeated(self, given: list[Any]) -> Any:
        """The result for another run, in which the arguments are other objects."""
        for tensor, saved in self.contents:
            is_own = not any(tensor is argument for argument in self.given)
            if is_own and not isinstance(tensor, np.generic) and bool((tensor != saved).any()):
                (tensor if isinstance(tensor, np.ndarray) else tensor.data)[...] = saved
        for (_, name), holder, value in self.assigned:
            _write(holder, name, value)
        now = {id(old): new for old, new in zip(self.given, given) if library.is_tensor(old)}

        def substituted(value: Any) -> Any:
            return tuple(map(substituted, value)) if type(value) is tuple else now.get(id(value), value)

        return substituted(self.result)


class Conversation:
    """What one call has asked of Python, over all its runs."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        self.answers: list[_Answer] = []
        self.seed: int | None = None
        self.holders: dict[str, Any] = {}
        self.lines_printed = self._reports_issued = 0
        self._asked = self._lines_met = 0
        self._undo: list[Callable[[], None]] = []
        self._last_assigned: dict[Member, Any] = {}
        """What a function assigned before it raised."""

    def next_run(self) -> AbstractContextManager[None]:
        """Within this, the warnings and log records that earlier runs have issued are not issued again."""
        self._reports_issued = max(self._reports_issued, reports.take_missed())
        return reports.skipping(self._reports_issued) if self._reports_issued else nullcontext()

    @contextmanager
    def running(self, variant: Variant) -> Iterator[None]:
        outer = getattr(_current, "conversation", None)
        _current.conversation, self._asked, self._undo = self, 0, []
        self._variant, self._lines_met = variant, 0
        try:
            yield
        except Deoptimization:
            for step in reversed(self._undo):
                step()
            raise
        except BaseException:
            # The code has ended by storing its own values, which are older than these.
            for (instance, name), value in self._last_assigned.items():
                _write(self.holders[instance], name, value)
            raise
        finally:
            _current.conversation = outer

    def _find(self, name: str) -> Any:
        guards = self._variant.guards
        return guards.follow(guards.row_of[name], self.arguments)

    def _keep(self, holder: Any, name: str, old: Any) -> None:
        self._undo.append(lambda: _write(holder, name, old))

    def _show(self, containers: Any, attributes: Any) -> None:
        """Let Python see what compiled code has changed so far."""
        for container, contents in [(self._find(name), contents) for name, contents in containers]:
            self._undo.append(partial(refill, container, container.copy()))
            refill(container, contents)
        for (instance, name), value in attributes:
            holder = self.holders[instance]
            self._keep(holder, name, _read(holder, name))
            _write(holder, name, value)

    def write(self, text: str, flush: bool) -> None:
        """Print, unless an earlier run got this far."""
        self._lines_met += 1
        if self._lines_met > self.lines_printed:
            self.lines_printed += 1
            print(text, end="", flush=flush)

    def answer(self, question: tuple[Any, ...]) -> tuple[Any, ...]:
        function, arguments, keywords, containers, attributes, expected, is_in_try, grad_mode = question
        reads = [key for key in self._variant.executable.interface.reads if key[0] in self._variant.guards.row_of]
        if not self._asked:
            self.holders = {instance: self._find(instance) for instance in {key[0] for key in reads}}
        self._show(containers, attributes)
        before = {key: _read(self.holders[key[0]], key[1]) for key in reads}
        given = leaves((arguments, keywords))
        if self._asked == len(self.answers):
            try:
                result = self._call(function, arguments, keywords, before, is_in_try, grad_mode)
            except BaseException:
                self._last_assigned = self._changes(before)
                raise
            assigned = [(key, self.holders[key[0]], value) for key, value in self._changes(before).items()]
            self.answers.append(_Answer(function, given, result, assigned))
        elif self.answers[self._asked].function is function:
            result = self.answers[self._asked].repeated(given)
        else:
            raise CompileError(f"'{function.__name__}' was reached on another path when the call was run again")
        changed = self._changes(before)
        for key in changed:
            self._keep(self.holders[key[0]], key[1], before[key])
        self._asked += 1
        unexpected = tuple(key for key in changed if key not in expected) or None
        return unexpected, result, *(_read(self.holders[instance], name) for instance, name in expected)

    def _changes(self, before: dict[Member, Any]) -> dict[Member, Any]:
        now = {key: _read(self.holders[key[0]], key[1]) for key in before}
        return {key: value for key, value in now.items() if value is not before[key]}

    def _call(
        self, function: Any, arguments: Any, keywords: Any, state: dict[Member, Any], is_in_try: bool, grad_mode: bool
    ) -> Any:
        watched = {f"{key[0]}.{key[1]}": value for key, value in state.items()}
        watched |= {instance: self.holders[instance] for instance, name in state if name == CONTENTS}
        watched["an argument"] = (arguments, keywords)
        # Only a call that is run again could be misled by such a write, and new code is where that happens.
        most_bytes = ALWAYS_COMPARED if function in self._variant.checked_callbacks else math.inf
        before = {name: _fingerprint(values, most_bytes) for name, values in watched.items()}
        torch = sys.modules.get("torch")
        try:
            with torch.set_grad_enabled(grad_mode) if torch else nullcontext(), reports.skipping(0):
                result = function(*arguments, **keywords)
        except Exception as error:
            if not is_in_try:
                raise
            reason = "raised inside a compiled `try`, which cannot handle Python's exceptions"
            raise CompileError(f"'{function.__name__}' is marked `ignore` and {reason}: {error!r}") from error
        for name, values in watched.items():
            if _fingerprint(values, most_bytes) != before[name]:
                raise CompileError(
                    f"'{function.__name__}' is marked `ignore` and changed {name} in place, which compiled code "
                    "uses too: return or assign a new value instead"
                )
        self._variant.checked_callbacks.add(function)
        return result


def are_needed(variant: Variant) -> bool:
    return not EFFECTS.isdisjoint(variant.executable.interface.effects)


def connect(services: Services) -> None:
    """Make a variant's requests go to the conversation of the call that runs it."""
    new_seed = services.on_request[Request.SEED]

    def seed(argument: Any) -> Any:
        conversation = _current.conversation
        if conversation.seed is None:
            conversation.seed = new_seed(argument)
        return conversation.seed

    services.on_request[Request.SEED] = seed
    services.on_request[Request.CALL] = lambda question: _current.conversation.answer(question)
    services.on_request[Request.PRINT] = lambda line: _current.conversation.write(*line)
