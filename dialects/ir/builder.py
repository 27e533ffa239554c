"""Creating and erasing operations cheaply. A compile makes tens of thousands of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, DenseArrayBase, LocationAttr, i32
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import IRDLOperation

from tensorscript.dialects.terms import Term, TermAttr

OpT = TypeVar("OpT", bound=Operation)


@cache
def _default_properties(kind: type[Operation]) -> dict[str, Attribute]:
    assert issubclass(kind, IRDLOperation)
    declared = kind.get_irdl_definition().properties
    return {name: p.default_value for name, p in declared.items() if p.default_value is not None}


def create(
    kind: type[OpT],
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
    properties: Mapping[str, Attribute] | None = None,
    regions: Sequence[Region] = (),
    successors: Sequence[Block] = (),
) -> OpT:
    """What `kind.create` does, in a quarter of the time, by filling in xDSL's fields directly."""
    op = kind.__new__(kind)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, position) for position in range(len(operands))])
    for operand, use in zip(operands, uses):
        operand.add_use(use)
    op.results = SSAValues([OpResult(type_, op, position) for position, type_ in enumerate(result_types)])
    op.properties = {**_default_properties(kind), **properties} if properties else dict(_default_properties(kind))
    op.attributes = {}
    op.location = UNKNOWN_LOC
    for region in regions:
        op.add_region(region)
    if successors:
        op.successors = list(successors)
    return op


def terms(**values: Term) -> dict[str, Attribute]:
    return {name: TermAttr(value) for name, value in values.items()}


@cache
def segments(*sizes: int) -> DenseArrayBase:
    """The `operandSegmentSizes` of an operation with several variadic operands."""
    return DenseArrayBase.from_list(i32, sizes)


def erase(op: Operation) -> None:
    """Remove an operation whose results nothing that stays will use."""
    if op.parent is not None:
        op.parent.detach_op(op)
    op.drop_all_references()


def replace(op: Operation, values: Sequence[SSAValue]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


class Builder:
    """Adds operations to the end of a block, or before one of its operations."""

    def __init__(self, block: Block, before: Operation | None = None, location: LocationAttr = UNKNOWN_LOC) -> None:
        self.block = block
        self.before = before
        self.location = location

    @staticmethod
    def at(op: Operation) -> Builder:
        assert op.parent is not None
        return Builder(op.parent, op, op.location)

    def insert(self, op: OpT) -> OpT:
        op.location = self.location
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        return op

    def op(
        self,
        kind: type[OpT],
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] | None = None,
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
    ) -> OpT:
        return self.insert(create(kind, operands, result_types, properties, regions, successors))

    def value(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        result_type: Attribute,
        properties: Mapping[str, Attribute] | None = None,
    ) -> SSAValue:
        return self.insert(create(kind, operands, (result_type,), properties)).results[0]
