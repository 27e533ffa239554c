"""Creating and erasing operations cheaply. A compile makes tens of thousands of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, DenseArrayBase, LocationAttr, i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation

from tensorscript.dialects.ir.attributes import wrapper_for
from tensorscript.dialects.ir.base import CompactOp
from tensorscript.dialects.ir.internals import insert_into, new_operation

OpT = TypeVar("OpT", bound=Operation)


Wrappers = Mapping[str, Callable[..., Attribute | None]]


@cache
def _declared(kind: type[Operation]) -> tuple[dict[str, Attribute], Wrappers]:
    """The default properties of a kind of operation, and for each property how to make it of a plain value."""
    assert issubclass(kind, IRDLOperation)
    declared = kind.get_irdl_definition().properties
    defaults = {name: each.default_value for name, each in declared.items() if each.default_value is not None}
    classes = kind.property_classes() if issubclass(kind, CompactOp) else {}
    return defaults, {name: wrapper_for(cls) for name, cls in classes.items()}


def _fill(into: dict[str, Attribute], wrappers: Wrappers, properties: Mapping[str, object]) -> None:
    for name, value in properties.items():
        # `isinstance` with an abstract class takes ten times as long.
        attribute = value if Attribute in type(value).__mro__ else wrappers[name](value)
        if attribute is not None:
            into[name] = attribute  # type: ignore[assignment]


def create(
    kind: type[OpT],
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
    regions: Sequence[Region] = (),
    successors: Sequence[Block] = (),
    /,
    **properties: object,
) -> OpT:
    """A new operation. Those of this project take plain values for their properties: `slot="x", frozen=True`."""
    defaults, wrappers = _declared(kind)
    op = new_operation(kind, operands, result_types, dict(defaults))
    if properties:
        _fill(op.properties, wrappers, properties)
    for region in regions:
        op.add_region(region)
    if successors:
        op.successors = list(successors)
    return op


def set_properties(op: Operation, /, **properties: object) -> None:
    _fill(op.properties, _declared(type(op))[1], properties)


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
        insert_into(self.block, op, self.before)
        return op

    def op(
        self,
        kind: type[OpT],
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
        /,
        **properties: object,
    ) -> OpT:
        return self.insert(create(kind, operands, result_types, regions, successors, **properties))

    def value(
        self, kind: type[Operation], operands: Sequence[SSAValue], result_type: Attribute, /, **properties: object
    ) -> SSAValue:
        defaults, wrappers = _declared(kind)
        op = new_operation(kind, operands, (result_type,), defaults.copy())
        if properties:
            _fill(op.properties, wrappers, properties)
        (result,) = self.insert(op).results
        return result
