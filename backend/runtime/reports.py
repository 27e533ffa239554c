"""Warnings and log records. They change nothing that a program can see, so calls that issue them need no lock."""

from __future__ import annotations

from tensorscript.backend.native.language import Value, reinterpret
from tensorscript.backend.runtime import calls
from tensorscript.backend.runtime.calls import Request
from tensorscript.backend.runtime.structs import Call, Sequence
from tensorscript.dialects.abi import Kind, ReportField


def issue(call: Call, report: Value) -> bool:
    """`report` is a new tuple of the `ReportField`s, and gets its number here."""
    call.reports += 1
    fields = reinterpret(Sequence, report.bits)
    fields.items[ReportField.NUMBER] = Value(Kind.INT, call.reports)
    answer = calls.ask(call, Request.REPORT, report)
    call.is_report_raised = answer.tag == Kind.BOOL and answer.bits != 0
    return answer.tag != Kind.UNDEFINED


def is_raised(call: Call) -> bool:
    """Whether a filter has turned the last warning into an exception, which the program is to raise."""
    return call.is_report_raised != 0
