"""Parsing the text members of a saved module. Nothing in them may take far more time or memory than its length."""

from __future__ import annotations

import re
from typing import NoReturn

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import ParseError

from tensorscript.dialects import make_context, module
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.ir.context import UnicodeParser
from tensorscript.dialects.terms import Container, spell, subterms

DEEPEST_BRACKETS = 128
_NOT_BRACKETS = re.compile(rb'"(?:[^"\\\n]|\\.)*+"?|->')
_STEPS = np.array([(chr(code) in "([{<") - (chr(code) in ")]}>") for code in range(256)], np.int8)
"""By byte, how it changes the depth: 1 for an opening bracket, and -1 for a closing one."""


def is_too_deep(text: bytes) -> bool:
    steps = _STEPS[np.frombuffer(_NOT_BRACKETS.sub(b"", text), np.uint8)]
    return bool(np.cumsum(steps[steps != 0], dtype=np.int32).max(initial=0) > DEEPEST_BRACKETS)


def decoded(text: bytes, name: str) -> str:
    if is_too_deep(text):
        raise LoadError(f"{name} is nested beyond the limit of {DEEPEST_BRACKETS} levels")
    return text.decode()


class _StageParser(UnicodeParser):
    """It lacks the parts of MLIR that say much in few words, such as aliases and dense tensors."""

    def _refuse(self) -> NoReturn:
        self.raise_error("the module stage has nothing of this kind")

    _parse_alias_def = _parse_file_metadata_dictionary = _refuse

    def _parse_optional_builtin_parametrized_attr(self) -> None:
        return None

    def parse_optional_builtin_int_or_float_attr(self) -> None:
        return None


def _require_one_content(code: ModuleOp) -> None:
    """A container is spelt out wherever it stands. Else a few lines could describe an immense tree."""
    known: dict[str, Container] = {}
    states = tuple(op.state.data for op in code.ops if isinstance(op, module.InstanceOp))
    for term in subterms(states):
        if isinstance(term, Container):
            first = known.setdefault(term.name, term)
            if first is not term and spell(first) != spell(term):
                raise LoadError(f"the file is damaged: it gives {term.name} two contents")


def parse_module_stage(text: bytes, name: str) -> ModuleOp:
    try:
        code = _StageParser(make_context(), decoded(text, name), name).parse_module()
    except ParseError as error:
        line = text.decode().count("\n", 0, error.span.start) + 1
        raise LoadError(f"the file is damaged: {name}:{line}: {error.msg[:500]}") from None
    for op in code.walk():
        if op is not code and op.dialect_name() not in ("module", "prim", "aten"):
            raise LoadError(f"the file is damaged: {op.name} is no operation of the module stage")
    code.verify()
    _require_one_content(code)
    return code
