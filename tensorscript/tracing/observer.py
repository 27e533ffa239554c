"""Observing the Python code of a run: which functions it enters, and what they do that no mode of torch sees."""

from __future__ import annotations

import builtins
import datetime
import functools
import io
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any, TextIO, TypeAlias

import numpy as np
import torch

from tensorscript.collector import without_collection
from tensorscript.dialects.errors import Place
from tensorscript.dialects.terms import Builtin
from tensorscript.frontend import library
from tensorscript.frontend.standins.autograd import restore_grad_mode, set_grad_mode
from tensorscript.frontend.trace.traces import Result
from tensorscript.tracing.bytecode import CodeInfo, analyze, is_user_code, package_of, value_of
from tensorscript.tracing.interception import Patch, active
from tensorscript.tracing.queries import FILE_SYSTEM_CALLS, PATH_PACKAGES, is_torch_query, path_query, torch_query
from tensorscript.tracing.recorder import Recorder

TraceFunction: TypeAlias = "Callable[[FrameType, str, object], TraceFunction | None]"
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_READS_CLOCK = {*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS), "clock_gettime", "localtime", "gmtime", "strftime"}
_PASSING_ON = ("random", "secrets", "uuid", "datetime", "_pydatetime", "numpy", "glob", *PATH_PACKAGES)
"""Libraries that do what they are asked by the user's code. Others, as `logging`, read the clock for themselves."""
_RANDOM = "a random number of Python or NumPy, which would be the same in every call: use torch's"
_TIME = "the time, which would be the same in every call"
_GRAD_MODES = (torch.no_grad, torch.enable_grad, torch.inference_mode, torch.set_grad_enabled)
READ_LIBRARIES = ("collections", "configparser")
"""Python's own modules whose code reads settings from objects, as the user's code does."""
_LOOK_UP_VARIABLE = os.environ.__getitem__.__code__


@dataclass
class Observations:
    """What the runs of one call have done, all taken together."""

    entered: set[CodeType] = field(default_factory=set)
    read: dict[tuple[CodeType, int], dict[str, object]] = field(default_factory=dict)
    """The code whose names count, with its globals."""
    environment: set[str] = field(default_factory=set)
    """The environment variables that were looked up."""
    queries: dict[str, Callable[[], object]] = field(default_factory=dict)
    """By title, what was asked of torch's settings and of the file system."""
    getter_names: set[str] = field(default_factory=set)
    """The attributes that objects such as `operator.attrgetter("scale")` read, which no bytecode names."""
    calls_next: bool = False

    @property
    def size(self) -> int:
        """It grows whenever something new is observed."""
        return sum(map(len, (self.read, self.environment, self.queries, self.getter_names))) + int(self.calls_next)

    def infos(self, users_only: bool = False) -> list[CodeInfo]:
        return [analyze(code) for (code, _), table in self.read.items() if not users_only or is_user_code(table)]

    def place_of(self, name: str) -> Place | None:
        """A line of the user's that has this name."""
        for (code, _), table in reversed(self.read.items()):
            lines = analyze(code).attributes | analyze(code).globals
            if name in lines and is_user_code(table):
                return Place(code.co_filename, lines[name])
        return None


def _unrepeatable(function: BuiltinFunctionType, frame: FrameType) -> str | None:
    """What a call of a builtin function does that compiled code would not."""
    owner, name = function.__self__, function.__name__
    if name in ("urandom", "getrandom") or (name == "seed" and frame.f_locals.get("a", 0) is None):
        return f"it uses {_RANDOM}"
    if owner is time or (isinstance(owner, type) and issubclass(owner, datetime.date)):
        return f"it uses {_TIME}" if name in (*_READS_CLOCK, "now", "utcnow", "today") else None
    if function in FILE_SYSTEM_CALLS:
        return f"it looks at the file system by {name}(), which compiled code would not"
    if function is open or function is input or (isinstance(owner, io.IOBase) and hasattr(owner, "name")):
        return "it uses a file, which compiled code would not" if name not in ("flush", "isatty") else None
    return None


class _Observer:
    """`on_call` is the function for `sys.settrace`, and `on_builtin` that for `sys.setprofile`."""

    def __init__(self, recorder: Recorder, seen: Observations) -> None:
        self.recorder, self.seen = recorder, seen
        self._modes: dict[int, Result] = {}
        """By the id of a context such as `no_grad` that is in force, the step that gave the mode before it."""

    def on_call(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        recorder, code = self.recorder, frame.f_code
        if recorder.is_paused or recorder.is_importing:
            return None
        frame.f_trace_lines = False
        if code.co_name == "_find_and_load":
            recorder.is_importing = True
            return self.in_import
        self.seen.entered.add(code)
        home = frame.f_globals.get("__name__")
        if home == torch.autograd.grad_mode.__name__:
            self.on_grad_mode(frame)
        elif code is _LOOK_UP_VARIABLE and isinstance(key := frame.f_locals["key"], str):
            self.seen.environment.add(key)
        elif package_of(frame) != "tensorscript" and (library.is_compiled_source(home) or home in READ_LIBRARIES):
            self.seen.read[code, id(frame.f_globals)] = frame.f_globals
            if analyze(code).comparisons and is_user_code(frame.f_globals):
                frame.f_trace, frame.f_trace_opcodes = self.on_instruction, True
                return self.on_instruction
        return None

    def on_grad_mode(self, frame: FrameType) -> None:
        """A later call may begin in another mode, so what is recorded is what the code asks for."""
        context, name = frame.f_locals.get("self"), frame.f_code.co_name
        is_nested = frame.f_back is not None and frame.f_back.f_globals is frame.f_globals
        if is_nested or type(context) not in _GRAD_MODES:
            return
        takes_effect = name == "__enter__" or (name == "__init__" and type(context) is torch.set_grad_enabled)
        with self.recorder.paused():
            if takes_effect and (name == "__init__" or id(context) not in self._modes):
                given = frame.f_locals.get("mode", getattr(context, "mode", type(context) is torch.enable_grad))
                mode = not given if type(context) is torch.inference_mode else bool(given)
                self._modes[id(context)] = self.recorder.add("call", set_grad_mode, mode)
            elif name == "__exit__" and id(context) in self._modes:
                self.recorder.add("call", restore_grad_mode, self._modes.pop(id(context)))

    def in_import(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        """What a module does while it is first imported is no part of any call."""
        if event == "return":
            self.recorder.is_importing = False
        return self.in_import

    def on_instruction(self, frame: FrameType, event: str, argument: object) -> TraceFunction | None:
        if event == "opcode" and (operands := analyze(frame.f_code).comparisons.get(frame.f_lasti)):
            with self.recorder.paused():
                self.recorder.identities.compare(*(value_of(operand, frame) for operand in operands))
        return self.on_instruction

    def on_builtin(self, frame: FrameType, event: str, function: Any) -> None:
        recorder = self.recorder
        if recorder.is_paused or recorder.is_importing:
            return
        recorder.gradients.on_profile_event(frame, event, function)
        if event != "c_call":
            return
        if function.__self__ is torch.default_generator and function.__name__ in ("manual_seed", "seed"):
            recorder.cannot_repeat("it seeds torch's random numbers: do that before the call")
        if function is not torch.is_grad_enabled:
            self.on_torch_query(function, frame)
        # `callee` is the function that the user's code called, which has led to the builtin.
        callee = caller = frame
        while package_of(caller) in _PASSING_ON and caller.f_back is not None:
            callee, caller = caller, caller.f_back
        if is_user_code(caller.f_globals):
            self.on_builtin_of_user(function, frame, callee)

    def on_torch_query(self, function: BuiltinFunctionType, frame: FrameType) -> None:
        if is_torch_query(function):
            with self.recorder.paused():
                if query := torch_query(function, frame):
                    self.seen.queries[query.title] = query.ask

    def on_builtin_of_user(self, function: BuiltinFunctionType, frame: FrameType, callee: FrameType) -> None:
        recorder = self.recorder
        if function is id:
            recorder.identities.compare_inputs()
        elif function is torch.is_grad_enabled:
            with recorder.paused():
                mode = function()
                recorder.guard(recorder.add("call", function), mode, f"grad was {'enabled' if mode else 'disabled'}")
        elif function is next:
            self.seen.calls_next = True
        elif function in FILE_SYSTEM_CALLS and (query := path_query(callee)):
            self.seen.queries.setdefault(query.title, query.ask)
        elif reason := _unrepeatable(function, frame):
            recorder.cannot_repeat(reason)


@contextmanager
def observed(recorder: Recorder, seen: Observations) -> Iterator[None]:
    """In this thread. A debugger or a profiler is off meanwhile."""
    observer = _Observer(recorder, seen)
    tracer, profiler = sys.gettrace(), sys.getprofile()
    # Python 3.12 reports instructions only if some frame had asked for them before `settrace`.
    sys._getframe().f_trace_opcodes = True
    # A collection runs callbacks and finalizers, which would be taken for part of the model.
    with without_collection():
        sys.setprofile(observer.on_builtin)
        sys.settrace(observer.on_call)
        try:
            yield
        finally:
            sys.settrace(tracer)
            sys.setprofile(profiler if callable(profiler) else None)
            if profiler is not None and not callable(profiler):
                # This is `cProfile`, up to Python 3.11.
                profiler.enable()


def _recorder_of_caller() -> Recorder | None:
    """The active one, if it is the user's code that has called the function which asks."""
    recorder = active()
    return recorder if recorder and not recorder.is_importing and is_user_code(sys._getframe(2).f_globals) else None


def _giving_unusable(original: Callable[..., object], what: str, most_arguments: int = 0) -> Callable[..., object]:
    """Models draw a number for a branch that only training takes, or time themselves. That is harmless until used."""

    @functools.wraps(original)
    def call(*arguments: object, **keywords: object) -> object:
        is_scalar = not keywords and len(arguments) <= most_arguments and all(map(np.isscalar, arguments))
        if is_scalar and (recorder := _recorder_of_caller()):
            return recorder.unusable_number(f"it uses {what}")
        return original(*arguments, **keywords)

    return call


def patches() -> Iterator[Patch]:
    show = print

    @functools.wraps(print)
    def traced_print(*values: object, file: TextIO | None = None, flush: bool = False, **keywords: Any) -> None:
        if (recorder := _recorder_of_caller()) is None or isinstance(file, io.StringIO):
            show(*values, file=file, flush=flush, **keywords)
        elif file is None or file is sys.stdout:
            parts = [
                value if isinstance(value, torch.Tensor | torch.Size | int | float) else str(value) for value in values
            ]
            with recorder.paused():
                recorder.add("call", Builtin("print"), *parts, keywords=keywords)
        else:
            recorder.cannot_repeat("it prints to a file, which compiled code would not")

    yield Patch(builtins, "print", traced_print)
    for name in _CLOCKS:
        yield Patch(time, name, _giving_unusable(getattr(time, name), _TIME))
    for home, name in ((random, "random"), (np.random, "random"), (np.random, "rand")):
        yield Patch(home, name, _giving_unusable(getattr(home, name), _RANDOM))
    for home in (random, np.random):
        yield Patch(home, "uniform", _giving_unusable(home.uniform, _RANDOM, most_arguments=2))
