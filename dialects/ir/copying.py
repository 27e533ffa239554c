"""Copying operations of the `module` stage while the symbols in their terms and types are replaced."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import prim
from tensorscript.dialects.ir.attributes import mapped_attribute
from tensorscript.dialects.ir.builder import create
from tensorscript.dialects.terms import Term, map_term

OpT = TypeVar("OpT", bound=Operation)
InnerT = TypeVar("InnerT", bound=Operation)
Change = Callable[[Term], Term]
"""Gets every term and every type, parts first, and gives what is to stand in its place."""


def changed_type(type_: Attribute, change: Change) -> Attribute:
    if isinstance(type_, prim.GenericType):
        parts = [changed_type(part, change) for part in type_.arguments]
        type_ = prim.union(parts) if isinstance(type_, prim.UnionType) else type(type_).of(*parts)
    found = change(type_)
    assert isinstance(found, Attribute), "a type must stay a type"
    return found


def _changed_part(change: Change, part: Term) -> Term:
    return changed_type(part, change) if isinstance(part, Attribute) else change(part)


def changed_term(term: Term, change: Change) -> Term:
    return map_term(term, partial(_changed_part, change))


def changed_property(attribute: Attribute, change: Change) -> Attribute:
    return mapped_attribute(attribute, partial(_changed_part, change))


def changed_copy(op: OpT, change: Change) -> OpT:
    """A copy of an operation that uses no values from outside."""
    values: dict[SSAValue, SSAValue] = {}

    def pair(old: tuple[SSAValue, ...], new: tuple[SSAValue, ...]) -> None:
        for original, twin in zip(old, new):
            values[original], twin.name_hint = twin, original.name_hint

    def copy_block(block: Block) -> Block:
        twin = Block(arg_types=[changed_type(argument.type, change) for argument in block.args])
        pair(tuple(block.args), tuple(twin.args))
        twin.add_ops([copy(inner) for inner in block.ops])
        return twin

    def copy(original: InnerT) -> InnerT:
        twin = create(
            type(original),
            [values[operand] for operand in original.operands],
            [changed_type(type_, change) for type_ in original.result_types],
            [Region([copy_block(block) for block in region.blocks]) for region in original.regions],
            **{name: changed_property(value, change) for name, value in original.properties.items()},
        )
        twin.attributes, twin.location = dict(original.attributes), original.location
        pair(tuple(original.results), tuple(twin.results))
        return twin

    return copy(op)
