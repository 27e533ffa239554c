"""All that reaches into xDSL's private fields, for speed or where it offers no other way. Check it on each upgrade."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, IntAttr, StringAttr
from xdsl.ir import Attribute, Operation, OpResult, SSAValue, SSAValues, Use
from xdsl.parser import Parser
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

OpT = TypeVar("OpT", bound=Operation)


def new_operation(
    kind: type[OpT], operands: Sequence[SSAValue], result_types: Sequence[Attribute], properties: dict[str, Attribute]
) -> OpT:
    """What `kind.create` does, in a quarter of the time."""
    op = kind.__new__(kind)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, position) for position in range(len(operands))])
    for operand, use in zip(operands, uses):
        operand.add_use(use)
    op.results = SSAValues([OpResult(type_, op, position) for position, type_ in enumerate(result_types)])
    op.properties, op.attributes, op.location = properties, {}, UNKNOWN_LOC
    return op


def operands_of(op: Operation) -> Sequence[SSAValue]:
    """Without the wrapper that `op.operands` makes each time."""
    return op._operands


def set_type(value: SSAValue, type_: Attribute) -> None:
    """xDSL's own way makes a new value, which the formulas that name this one would not follow."""
    value._type = type_


def new_location(filename: StringAttr, line: IntAttr, column: IntAttr) -> FileLineColLoc:
    """Skips the check of the parameters, which costs more than translating the line."""
    location = FileLineColLoc.__new__(FileLineColLoc)
    for name, value in (("filename", filename), ("line", line), ("column", column)):
        object.__setattr__(location, name, value)
    return location


class _Lexer(MLIRLexer):
    # xDSL's pattern backtracks, and takes exponential time on a string that is not closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class SeekingParser(Parser):
    """A parser that takes linear time, and that can skip text which has been read by other means."""

    def __init__(self, context: Context, text: str, name: str = "<unknown>") -> None:
        super().__init__(context, "", name)
        self._parser_state.lexer = _Lexer(Input(text, name))
        self.seek(0)

    def seek(self, position: int) -> None:
        self._resume_from(position)
