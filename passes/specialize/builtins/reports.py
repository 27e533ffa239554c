"""Warnings and log records, which the host issues. `jit.reports` is the other side."""

from __future__ import annotations

import logging

from tensorscript.dialects.abi import ReportField
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import symbol
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Builtin, Ref
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract.types import Class
from tensorscript.passes.specialize.abstract.values import (
    Items,
    Value,
    declared_class,
    expect_tuple,
    is_mutable,
    is_number,
    is_string,
    kind_of,
)
from tensorscript.passes.specialize.builtins import formatting, general, strings
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe, observe_int
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import exceptions, objects

_FILTERS = "warning filters"
"""The fact that holds the action and the category of each `catch_warnings` that is open, the innermost first."""
_WARNING, _USER_WARNING = Builtin("Warning"), Builtin("UserWarning")


def _place(m: Machine, stacklevel: int) -> tuple[Place, int]:
    """Where a report is issued from, and by how many calls that lies outside compiled code."""
    chain = [place for place in m.chain() if "/frontend/standins" not in place.file] or [Place("<unknown>", 0)]
    return chain[max(len(chain) - max(stacklevel, 1), 0)], max(stacklevel - len(chain), 0)


def _issue(m: Machine, level: int | None, title: str, text: Value, place: Place, *details: Value) -> None:
    fields: dict[ReportField, Value] = {
        ReportField.NUMBER: 0,  # The runtime fills this in.
        ReportField.LEVEL: level,
        ReportField.TITLE: title,
        ReportField.TEXT: text,
        ReportField.FILE: place.file,
        ReportField.LINE: place.line,
        ReportField.DETAILS: details,
    }
    report = tuple(fields[field] for field in sorted(ReportField))
    m.perform(Routine.REPORTS_ISSUE, (boxing.box(m, report),))


def _category(m: Machine, message: Value, category: Value) -> Class:
    if (
        is_mutable(message, "object")
        and message.cls is not None
        and "builtins:Warning" in m.program.lineage(message.cls)
    ):
        return message.cls
    if category is None:
        return _USER_WARNING
    # The bases of a library's own class are not known here.
    if isinstance(category, Builtin) and "." in category.name:
        return category
    if isinstance(category, Builtin | Ref) and "builtins:Warning" in m.program.lineage(category):
        return category
    raise Raise("TypeError", f"category must be a Warning subclass, not '{objects.type_name(m, category)}'")


def _open_filters(m: Machine) -> Items:
    return expect_tuple(m.fact(_FILTERS, ()))


@builtin("warnings.warn")
def warn(m: Machine, message: Value, category: Value = None, stacklevel: Value = 1, source: Value = None) -> None:
    message = narrow(m, message)
    cls = _category(m, message, narrow(m, category))
    place, levels_outside = _place(m, observe_int(m, stacklevel))
    lineage = m.program.lineage(cls)

    def throw() -> None:
        exceptions.throw(m, message if declared_class(message) == cls else calls.call(m, cls, [message], {}))

    for action, chosen in map(expect_tuple, _open_filters(m)):
        if chosen == _WARNING or (isinstance(chosen, Builtin | Ref) and general.python_name(m, chosen) in lineage):
            if action not in ("ignore", "error"):
                raise Unsupported("in compiled code, the action of catch_warnings must be 'ignore' or 'error'")
            if action == "error":
                throw()
            return
    may_be_caught = exceptions.is_exception_class(m, cls) and not m.fallbacks.issuperset(m.handlers)
    text = m.attempt(lambda: strings.to_str(m, message))
    _issue(m, None, objects.class_name(m, cls), text, place, lineage, levels_outside, may_be_caught)
    if may_be_caught:
        m.when(symbol(m.runtime(Routine.REPORTS_IS_RAISED, ()), BOOL), throw)


@builtin("warnings.open_filter")
def open_filter(m: Machine, *, action: Value, category: Value = _WARNING) -> None:
    opened = (observe(m, action), narrow(m, category))
    m.learn(_FILTERS, (opened, *_open_filters(m)))


@builtin("warnings.close_filter")
def close_filter(m: Machine) -> None:
    m.learn(_FILTERS, _open_filters(m)[1:])


def _define_logging(name: str) -> None:
    level: int = getattr(logging, name.upper())

    @builtin(f"logging.{name}")
    def log(m: Machine, msg: Value, *args: Value, stacklevel: Value = 1) -> None:
        arguments = tuple(narrow(m, argument) for argument in args)
        place, _ = _place(m, observe_int(m, stacklevel))
        text = m.attempt(lambda: strings.to_str(m, msg))
        # Python formats a record only if it is wanted. One that an exported library shows has to be formatted here.
        is_simple = all(is_number(each) or is_string(each) or isinstance(each, Tensor) for each in arguments)
        if arguments and (level >= logging.WARNING or not is_simple):
            is_mapping = len(arguments) == 1 and kind_of(arguments[0]) == "dict"
            operand, template = arguments[0] if is_mapping else arguments, text
            text, arguments = m.attempt(lambda: formatting.percent(m, template, operand)), ()
        _issue(m, level, name.upper(), text, place, place.function, arguments)


@builtin("fall_back_on_refusal")
def fall_back_on_refusal(m: Machine) -> None:
    """What is refused in the rest of this `try` goes to its handler."""
    m.fallbacks.add(m.handlers[-1])


for _name in ("debug", "info", "warning", "error", "critical"):
    _define_logging(_name)
