"""A compiled module as text for people."""

from __future__ import annotations

import reprlib
import textwrap
from typing import Any

from tensorscript.dialects import module, to_text
from tensorscript.dialects.module import SlotKind
from tensorscript.frontend import library
from tensorscript.frontend.class_types import slot_values
from tensorscript.transforming import program_of

_SECTIONS = {
    SlotKind.PARAMETER: "parameters",
    SlotKind.BUFFER: "buffers",
    SlotKind.ATTRIBUTE: "attributes",
    SlotKind.CONSTANT: "attributes",
}


def _braces(title: str, lines: list[str]) -> str:
    return "\n".join([f"{title} {{", *(textwrap.indent(line, "  ") for line in lines), "}"])


def _shown(value: Any, with_values: bool) -> str:
    if not library.is_tensor(value):
        return reprlib.repr(value) if with_values else "..."
    summary = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return f"{summary} {value.tolist()}" if with_values else summary


def dump(root: object, method_bodies: bool, attribute_values: bool, parameter_values: bool) -> str:
    program = program_of(root)
    shown: set[str] = set()

    def describe(title: str, obj: object) -> str:
        instance, cls = program.snapshot.symbol_of(obj), program.class_of(obj)
        if instance in shown:
            return f"{title} is {instance}"
        sections: dict[str, list[str]] = {name: [] for name in (*_SECTIONS.values(), "methods", "submodules")}
        for method in cls.members(module.MethodOp):
            has_body = method_bodies and cls.symbol not in shown
            sections["methods"].append(to_text(method) if has_body else f"{method.member.data}{method.signature}")
        shown.update((instance, cls.symbol))
        for name, kind, value in slot_values(obj):
            if kind is SlotKind.SUBMODULE:
                sections["submodules"].append(f"{name} = None" if value is None else describe(name, value))
            else:
                with_values = parameter_values if library.is_tensor(value) else attribute_values
                sections[_SECTIONS[kind]].append(f"{name} = {_shown(value, with_values)}")
        return _braces(f"{title}: @{cls.symbol}", [_braces(name, lines) for name, lines in sections.items() if lines])

    return describe("module", root)
