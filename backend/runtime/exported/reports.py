"""Warnings and log records in a library, which go to the standard error as Python's do by default."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

import logging
from typing import Annotated

from tensorscript.backend.native.language import (
    I32,
    Array,
    Struct,
    Text,
    atomic_exchange,
    extern,
    reinterpret,
    shared,
)
from tensorscript.backend.runtime import libc, ordering
from tensorscript.backend.runtime.exported import border
from tensorscript.backend.runtime.structs import Sequence, String
from tensorscript.dialects.abi import Kind, ReportField

STANDARD_ERROR = 2
REMEMBERED = 1024
"""A warning whose place in the table another one has taken is shown again."""


class Shown(Struct):
    hashes: Annotated[Array[int], REMEMBERED]


shown = shared(Shown)


@extern
def dprintf(file: I32, template: Text, *values: object) -> I32: ...


def _is_new(report: Sequence) -> bool:
    code = 0
    for field in range(ReportField.TITLE, ReportField.DETAILS):
        code = code * 31 + ordering.hash_of(report.items[field])
    return atomic_exchange(shown.hashes[code & REMEMBERED - 1], code) != code


def write(report: Sequence) -> None:
    level, line = report.items[ReportField.LEVEL], report.items[ReportField.LINE].bits
    is_warning = level.tag == Kind.NONE
    if not (_is_new(report) if is_warning else level.bits >= logging.WARNING):
        return
    title = border.utf8(reinterpret(String, report.items[ReportField.TITLE].bits))
    text = border.utf8(reinterpret(String, report.items[ReportField.TEXT].bits))
    file = border.utf8(reinterpret(String, report.items[ReportField.FILE].bits))
    if title and text and file and is_warning:
        dprintf(STANDARD_ERROR, b"%s:%ld: %s: %s\n", file, line, title, text)
    elif title and text:
        dprintf(STANDARD_ERROR, b"%s:root:%s\n", title, text)
    libc.free(title)
    libc.free(text)
    libc.free(file)
