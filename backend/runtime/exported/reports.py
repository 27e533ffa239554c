"""Warnings and log records in a library, which go to the standard error as Python's do by default."""

from __future__ import annotations

import logging
from typing import Annotated

from tensorscript.backend.native.language import (
    NULL,
    Array,
    Bytes,
    Struct,
    Text,
    atomic_exchange,
    reinterpret,
    shared,
)
from tensorscript.backend.runtime import libc, ordering, system
from tensorscript.backend.runtime.exported import border
from tensorscript.backend.runtime.structs import Sequence, String
from tensorscript.dialects.abi import Kind, ReportField

REMEMBERED = 1024
"""A warning whose place in the table another one has taken is shown again."""


class Shown(Struct):
    hashes: Annotated[Array[int], REMEMBERED]


shown = shared(Shown)


def _write_both(template: Text, first: Bytes, second: int) -> None:
    size = system.print_words(NULL, 0, template, reinterpret(int, first), second) + 1
    text = libc.malloc(size)
    if text:
        system.print_words(text, size, template, reinterpret(int, first), second)
        system.write_error(text)
    libc.free(text)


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
    if file and is_warning:
        _write_both(b"%s:%lld: ", file, line)
    if title and text:
        _write_both(b"%s: %s\n" if is_warning else b"%s:root:%s\n", title, reinterpret(int, text))
    libc.free(title)
    libc.free(text)
    libc.free(file)
