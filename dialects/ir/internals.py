"""All that reaches into xDSL's private fields, for speed or where it offers no other way. Check it on each upgrade."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import UNKNOWN_LOC, FileLineColLoc, IntAttr, NameLoc, StringAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

OpT = TypeVar("OpT", bound=Operation)


_NO_VALUES: SSAValues[OpResult] = SSAValues()

# These classes compare and hash by identity, but through methods in Python. A compile calls those millions of times.
for _kind in (SSAValue, Operation, IRDLOperation, Block, Region, Use):
    for _method in ("__eq__", "__hash__"):
        setattr(_kind, _method, getattr(object, _method))


def new_operation(
    kind: type[OpT], operands: Sequence[SSAValue], result_types: Sequence[Attribute], properties: dict[str, Attribute]
) -> OpT:
    """What `kind.create` does, in a sixth of the time."""
    op = kind.__new__(kind)
    op._operands = values = SSAValues(operands)
    uses: list[Use] = []
    for operand in values:
        older = operand.first_use
        operand.first_use = use = Use(op, len(uses), None, older)
        if older is not None:
            older._prev_use = use
        uses.append(use)
    op._operand_uses = tuple(uses)
    if len(result_types) == 1:
        op.results = SSAValues((OpResult(result_types[0], op, 0),))
    elif result_types:
        op.results = SSAValues([OpResult(type_, op, position) for position, type_ in enumerate(result_types)])
    else:
        op.results = _NO_VALUES
    op.properties, op.attributes, op.location = properties, {}, UNKNOWN_LOC
    return op


def insert_into(block: Block, op: Operation, before: Operation | None) -> None:
    """Add an operation that stands nowhere. xDSL would first search all that encloses the block for it."""
    assert op.parent is None and (before is None or before.parent is block)
    previous = block._last_op if before is None else before._prev_op
    op.parent, op._prev_op, op._next_op = block, previous, before
    if previous is None:
        block._first_op = op
    else:
        previous._next_op = op
    if before is None:
        block._last_op = op
    else:
        before._prev_op = op


def ops_in(block: Block) -> list[Operation]:
    """`list(block.ops)`, without two calls for each."""
    ops, op = [], block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


def all_ops_in(region: Region) -> list[Operation]:
    """`list(region.walk())`, which would pass each through a generator for every level of nesting."""
    ops: list[Operation] = []
    for block in region.blocks:
        for op in ops_in(block):
            ops.append(op)
            for inner in op.regions:
                ops += all_ops_in(inner)
    return ops


def dismantle(op: Operation) -> None:
    """Break the cycles in an operation that stands nowhere and that nothing uses, so that it is freed at once.

    The garbage collector would take five times as long, and until then the memory could not be used again.
    """
    for region in op.regions:
        dismantle_region(region)
    for use in (*op._operand_uses, *op._successor_uses):
        use._prev_use = use._next_use = None
    op._operands, op.results = SSAValues(), _NO_VALUES
    op._operand_uses = op._successor_uses = op._successors = op.regions = ()
    op.parent = op._prev_op = op._next_op = None


def dismantle_region(region: Region) -> None:
    """Likewise. It must use no value from outside."""
    for block in list(region.blocks):
        for op in ops_in(block):
            dismantle(op)
        block._args = ()
        block.parent = block._first_op = block._last_op = block._prev_block = block._next_block = None
    region.parent = region._first_block = region._last_block = None


def users_of(value: SSAValue) -> list[Operation]:
    """One for each use."""
    users, use = [], value.first_use
    while use is not None:
        users.append(use._operation)
        use = use._next_use
    return users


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


def new_named_location(name: StringAttr, location: FileLineColLoc) -> NameLoc:
    """Likewise."""
    named = NameLoc.__new__(NameLoc)
    object.__setattr__(named, "desc", name)
    object.__setattr__(named, "location", location)
    return named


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
