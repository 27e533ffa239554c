"""The header of a library, for C and C++."""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib import resources
from string import Template

from tensorscript.backend.runtime.exported.border import CKind
from tensorscript.backend.runtime.exported.image import Code
from tensorscript.dialects.dtypes import TENSOR_DTYPES

HEADER_START = "/* A model that tensorscript compiled for the CPU "
"""How the template begins, as the header of every release does."""
_UNSAFE = re.compile(r"[^A-Za-z0-9_ .,:|'()\[\]{}?=+-]|(?<=\?)\?")
"""Without these, text cannot end its comment, continue a line, or be a trigraph."""


def _as_comment(text: str) -> str:
    return _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode("utf-8", "replace")), text)


def _members(numbers: Iterable[tuple[str, int]]) -> str:
    return ",\n".join(f"    TS_{name.upper()} = {number}" for name, number in numbers)


def header(prefix: str, cpu: str, signatures: Iterable[str]) -> str:
    """`prefix` must be a C identifier. The signatures hold names from the program, which may have come from a file."""
    templates = resources.files("tensorscript.exporting")
    return Template((templates / "header.h.in").read_text("utf-8")).substitute(
        cpp=(templates / "handles.hpp.in").read_text("utf-8"),
        prefix=prefix,
        cpu=cpu,
        signatures="\n".join(f" *   {_as_comment(signature)}" for signature in signatures),
        codes=_members((code.name, code.value) for code in Code),
        kinds=_members((f"kind_{kind.name}", kind.value) for kind in CKind),
        dtypes=_members((dtype.name, dtype.code) for dtype in TENSOR_DTYPES),
    )
