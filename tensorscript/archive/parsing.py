"""Parsing the IR of a saved module, which may hold nothing but the `module` stage."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from tensorscript.dialects import parse


def parse_module_stage(text: str, name: str) -> ModuleOp:
    code = parse(text, name)
    code.verify()
    return code
