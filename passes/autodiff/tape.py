"""Carries values from the forward sweep to reverse code that they do not dominate.

A block that may run any number of times ends by pushing a *record* onto a list, the tape: the values that its reverse
needs, and then the block's number. The reverse sweep is a loop that reads the records from the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import abi, aten, dtypes, prim, rt
from tensorscript.dialects.abi import Kind
from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX
from tensorscript.dialects.formula import cast, symbol
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.routines import Routine
from tensorscript.passes.autodiff.emitting import number, tell

_KINDS: dict[type[Attribute], Kind] = {
    prim.StrType: Kind.STR,
    prim.ListType: Kind.LIST,
    prim.TupleType: Kind.LIST,
    prim.DictType: Kind.DICT,
    prim.SetType: Kind.DICT,
}
_NUMBER_KINDS = {BOOL: Kind.BOOL, INDEX: Kind.INT, FLOAT64: Kind.FLOAT}


def _widened(dtype: dtypes.DType) -> dtypes.DType:
    if dtype is BOOL:
        return BOOL
    return FLOAT64 if dtype.is_floating_point else INDEX


def boxed(builder: Builder, value: SSAValue) -> SSAValue:
    type_ = value.type
    if rt.is_tagged(type_):
        return value
    if isinstance(type_, aten.TensorType):
        tag = abi.tensor_tag(type_.data.dtype, type_.data.rank, "torch")
    elif type(type_) in _KINDS:
        tag = _KINDS[type(type_)]
    else:
        dtype = dtypes.from_ir_type(type_)
        tag, value = _NUMBER_KINDS[_widened(dtype)], number(builder, cast(symbol(value, dtype), _widened(dtype)))
    return builder.value(rt.BoxOp, [value], prim.ANY, tag=int(tag))


def unboxed(builder: Builder, item: SSAValue, type_: Attribute) -> SSAValue:
    if rt.is_tagged(type_):
        return builder.value(rt.CastOp, [item], type_)
    if rt.is_counted(type_):
        return builder.value(rt.UnboxOp, [item], type_)
    dtype = dtypes.from_ir_type(type_)
    wide = builder.value(rt.UnboxOp, [item], _widened(dtype).ir_type)
    return number(builder, cast(symbol(wide, _widened(dtype)), dtype))


def push(builder: Builder, tape: SSAValue, values: Sequence[SSAValue]) -> None:
    for value in values:
        tell(builder, Routine.LISTS_APPEND, tape, boxed(builder, value))


def is_free_to_repeat(op: Operation) -> bool:
    """Whether an operation gives the same wherever it stands, for next to nothing."""
    if isinstance(op, aten.ScalarOp):
        return not any(isinstance(operand.type, aten.TensorType) for operand in op.operands)
    return isinstance(op, rt.InputOp | rt.StringOp)


def block_of(value: SSAValue) -> Block | None:
    """That of the function, also for a value inside the region of a rule."""
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    while block is not None and isinstance(holder := block.parent_op(), aten.CustomGradientOp):
        block = holder.parent
    return block


def values_from_outside(blocks: Sequence[Block]) -> Iterator[SSAValue]:
    inside = set(blocks)
    used = (value for block in blocks for op in block.walk() for value in op.operands)
    return (value for value in dict.fromkeys(used) if block_of(value) not in inside)


def fetch_into(
    blocks: Sequence[Block],
    is_at_hand: Callable[[SSAValue], bool],
    is_repeated: Callable[[Operation], bool],
    restore: Callable[[Builder, SSAValue], SSAValue],
) -> None:
    """Make some blocks, the first of which dominates the others, use no value from outside but those at hand.

    Each is computed again or restored, as late as possible.
    """
    inside, fetched = set(blocks), dict[SSAValue, SSAValue]()

    def fetch(builder: Builder, value: SSAValue) -> SSAValue:
        if block_of(value) in inside or is_at_hand(value):
            return value
        if value not in fetched:
            op = value.owner
            if isinstance(op, Operation) and is_repeated(op):
                copy = op.clone({operand: fetch(builder, operand) for operand in op.operands})
                builder.insert(copy).location = op.location
                fetched.update(zip(op.results, copy.results))
            else:
                fetched[value] = restore(builder, value)
        return fetched[value]

    for block in blocks:
        for op in list(block.ops):
            place = op if block is blocks[0] else blocks[0].last_op
            assert place is not None
            for user in op.walk():
                operands = [fetch(Builder.at(place), value) for value in user.operands]
                if any(new is not old for new, old in zip(operands, user.operands)):
                    user.operands = operands
