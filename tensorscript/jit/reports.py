"""Issuing the warnings and log records of compiled code. `specialize.builtins.reports` is the other side."""

from __future__ import annotations

import builtins
import logging
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any, NamedTuple


class Report(NamedTuple):
    """The fields are those of `abi.ReportField`."""

    number: int
    """Counts from 1 in each run of a call."""
    level: int | None
    """None for a warning."""
    title: str
    text: str
    file: str
    line: int
    details: Any
    """The last arguments of `_log`, or those of `_WarningDetails`."""


class _WarningDetails(NamedTuple):
    lineage: tuple[str, ...]
    """The names of its class and of that one's bases."""
    levels_outside: int
    """How far `stacklevel` reaches beyond compiled code."""
    may_be_caught: bool


class _Thread(threading.local):
    def __init__(self) -> None:
        self.deoptimized_after = 0
        """How many reports the run that was just deoptimized had issued."""
        self.skipped = 0
        """How many reports earlier runs of the present call have issued."""
        self.raised: set[int] = set()
        """The numbers of those that a filter turned into exceptions."""


_thread = _Thread()


def set_deoptimized_count(issued: int) -> None:
    _thread.deoptimized_after = issued


def take_deoptimized_count() -> int:
    issued, _thread.deoptimized_after = _thread.deoptimized_after, 0
    return issued


@contextmanager
def skipping(count: int) -> Iterator[None]:
    """With 0, for Python code that may itself call compiled code."""
    outer = _thread.skipped, _thread.raised
    _thread.skipped = count
    if not count:
        _thread.raised = set()
    try:
        yield
    finally:
        _thread.skipped, _thread.raised = outer


@cache
def _globals_of(file: str) -> dict[str, Any]:
    """Filters match the name of a module, and it is a module that remembers what has been shown."""
    for module in list(sys.modules.values()):
        variables = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        if variables.get("__file__") == file:
            return variables
    return {"__name__": file.removesuffix(".py")}


def _caller(depth: int) -> FrameType | None:
    """The frame so many calls outside compiled code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tensorscript."):
        frame = frame.f_back
    for _ in range(depth - 1):
        if frame is not None:
            frame = frame.f_back
    return frame


def _category(lineage: tuple[str, ...], classes: Mapping[str, type]) -> type[Warning]:
    """The first of these that the process has. A name may come from a saved file, so only dicts are read."""
    for name in lineage:
        home, _, short = name.replace(":", ".").rpartition(".")
        found = classes.get(name) or vars(sys.modules.get(home, builtins)).get(short)
        if isinstance(found, type) and issubclass(found, Warning):
            return found
    return UserWarning


def _warn(text: str, category: type[Warning], file: str, line: int, levels_outside: int) -> None:
    variables = _globals_of(file)
    if levels_outside and (frame := _caller(levels_outside)) is not None:
        file, line, variables = frame.f_code.co_filename, frame.f_lineno, frame.f_globals
    registry = variables.setdefault("__warningregistry__", {})
    warnings.warn_explicit(text, category, file, line, variables.get("__name__", "<string>"), registry)


def _log(level: int, text: str, file: str, line: int, function: str, arguments: tuple[object, ...]) -> None:
    root = logging.getLogger()
    if not root.handlers:
        logging.basicConfig()
    if root.isEnabledFor(level):
        root.handle(root.makeRecord(root.name, level, file, line, text, arguments, None, function))


def issue(report: Report, classes: Mapping[str, type]) -> bool:
    """Tell whether the program is to raise the warning, so that its own handlers see it."""
    if report.number <= _thread.skipped:
        return report.number in _thread.raised
    if report.number == 1:
        _thread.raised.clear()
    if report.level is not None:
        with skipping(0):
            _log(report.level, report.text, report.file, report.line, *report.details)
        return False
    details = _WarningDetails(*report.details)
    category = _category(details.lineage, classes)
    try:
        with skipping(0):
            _warn(report.text, category, report.file, report.line, details.levels_outside)
    except category:
        if not details.may_be_caught:
            raise
        _thread.raised.add(report.number)
        return True
    return False
