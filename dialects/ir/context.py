"""Reading and writing IR as text."""

from __future__ import annotations

import bisect
import importlib
import re
from collections.abc import Sequence
from functools import cached_property, partial
from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, LocationAttr, ModuleOp, UnknownLoc
from xdsl.ir import Dialect, Operation
from xdsl.printer import Printer

from tensorscript.dialects import aten
from tensorscript.dialects.errors import Place
from tensorscript.dialects.ir.internals import SeekingParser
from tensorscript.dialects.terms import parse_optional_string

STAGES = ("module", "aten", "tensor", "loops", "llvm")
_PLAIN_LOCATION = re.compile(r'loc\("([^"\\\n]*)":([0-9]+):([0-9]+)\)')
_LOCATED_BY_TEXT = ("func.", "linalg.", "tensor.", "arith.", "math.", "scf.", "memref.", "kernel.", "aten.launch")
"""The locations of other operations are lines of Python, which reach the messages of a program's own errors."""
DIALECTS = {
    **{name: f"tensorscript.dialects.{name}" for name in ("module", "prim", "aten", "rt", "kernel", "llvm")},
    **{name: f"xdsl.dialects.{name}" for name in ("func", "cf", "arith", "math", "tensor", "linalg")},
    **{name: f"xdsl.dialects.{name}" for name in ("scf", "memref", "vector")},
}


def load_dialect(name: str) -> Dialect:
    dialect: Dialect = getattr(importlib.import_module(DIALECTS[name]), {"memref": "MemRef"}.get(name, name.title()))
    return dialect


def complete_dialect(name: str) -> Dialect:
    """A dialect for xDSL's own context, which needs each operation in advance. So `aten` lists its operators."""
    dialect = load_dialect(name)
    if dialect is not aten.Aten:
        return dialect
    from tensorscript.dialects import operators

    # A method and a function of `torch.nn.functional` need no definition of their own.
    names = {f"aten.{form}{each}" for each in operators.all_operators() for form in ("", "tensor.", "functional.")}
    names.difference_update(op.name for op in dialect.operations)
    calls = [aten.operator_op(each) for each in sorted(names)]
    return Dialect(name, [*dialect.operations, *calls], list(dialect.attributes))


class _Context(Context):
    """Makes the operation of an operator, such as `aten.relu`, when it is first read."""

    def get_optional_op(self, name: str, *, dialect_stack: Sequence[str] = ()) -> type[Operation] | None:
        found = super().get_optional_op(name, dialect_stack=dialect_stack)
        if found is None and name.startswith("aten."):
            from tensorscript.dialects import operators

            return aten.operator_op(name) if operators.find(name) else None
        return found


def make_context() -> Context:
    """A context that knows the dialects of all stages."""
    context = _Context()
    context.load_dialect(Builtin)
    for name in DIALECTS:
        context.register_dialect(name, partial(load_dialect, name))
    return context


class UnicodeParser(SeekingParser):
    """xDSL takes a string with escapes beyond ASCII for bytes, so it cannot read such a file name back."""

    def parse_optional_str_literal(self) -> str | None:
        return parse_optional_string(self)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.lexer.input.content))]

    def parse_operation(self) -> Operation:
        """As in MLIR, an operation of a kernel that states no location gets its own place in the text."""
        start = self.pos
        op = super().parse_operation()
        if op.name.startswith(_LOCATED_BY_TEXT) and isinstance(op.location, UnknownLoc):
            line = bisect.bisect_right(self._line_starts, start)
            op.location = Place(self.lexer.input.name, line, start - self._line_starts[line - 1]).location
        return op

    def parse_optional_location(self) -> LocationAttr | None:
        """Locations are half of the tokens of a saved module, so the usual kind is read at once."""
        found = _PLAIN_LOCATION.match(self.lexer.input.content, self.pos)
        if found is None:
            return super().parse_optional_location()
        self.seek(found.end())
        return Place(found[1], int(found[2]), int(found[3]) - 1).location


class _Printer(Printer):
    def print_string_literal(self, string: str) -> None:
        """xDSL prints a string byte by byte."""
        if string.isascii() and string.isprintable() and '"' not in string and "\\" not in string:
            self.print_string(f'"{string}"')
        else:
            super().print_string_literal(string)


def parse(text: str, name: str = "<text>") -> ModuleOp:
    return UnicodeParser(make_context(), text, name).parse_module()


def to_text(op: Operation, locations: bool = False, generic: bool = False) -> str:
    stream = StringIO()
    _Printer(stream, print_debuginfo=locations, print_generic_format=generic).print_op(op)
    return stream.getvalue()
