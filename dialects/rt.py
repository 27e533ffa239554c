"""The `rt` dialect: what compiled code asks of the native runtime.

A program at the `aten` stage and below is a `func.func @main` without arguments. It talks to its caller
through named slots, which its `rt.interface` lists: inputs, state, and `result`.
Numbers are `index`, `f64` and `i1`; strings, containers and tensors are counted references; a
`!prim.any` or `!prim.union` is a tagged value.
"""

from __future__ import annotations

from xdsl.dialects.builtin import IntegerAttr, MemRefType, StringAttr, UnitAttr, f64, i1
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, Pure

from tensorscript.dialects import aten, prim
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.interface import InterfaceAttr, OptionsAttr
from tensorscript.dialects.ir import base
from tensorscript.dialects.ir.attributes import Typed, Word
from tensorscript.dialects.ir.base import CompactOp, ReadOnly, expect
from tensorscript.dialects.routines import ALLOCATORS, Changes, Passed, Routine
from tensorscript.dialects.target import TargetAttr

MAIN, INITIALIZER, BACKWARD = "main", "initialize", "backward"
ENTRY_POINTS = (MAIN, INITIALIZER, BACKWARD)
RESULT, SAVED = "result", "saved values"
"""The slots of what an entry point returns, and of what `@main` leaves for `@backward`."""
_SEEDS = "seeds of order "
CONSTANT_SLOT = "constant "
"""How the names start of the slots that the initialiser fills."""
UNTRACED = "untraced"
"""The site at which a call is deoptimized when it leaves the paths that have been traced."""
STALE_WEIGHTS = "stale weights"
"""The site at which a call ends, before its code has started, if one of the `cached` inputs has changed."""
ASSIGNED_BY_PYTHON = "assigned by Python"
"""What is observed at this site are the attributes, as pairs of instance and name, that a callback has assigned."""
SEQUENCE = prim.ListType.of(prim.ANY)
"""A list, a tuple, or the fields of an object."""
TABLE = prim.DictType.of(prim.ANY, prim.ANY)
"""A dict or a set."""
ARENA, OFFSET = "rt.arena", "rt.offset"
"""On a function or a size, the bytes of its arena; on an `aten.allocate`, its place there."""
_NUMBERS: dict[Passed, Attribute] = {Passed.INT: INDEX.ir_type, Passed.FLOAT: f64, Passed.BOOL: i1}
_CLASSES: dict[Passed, type | tuple[type, ...]] = {
    Passed.STRING: prim.StrType,
    Passed.SEQUENCE: (prim.ListType, prim.TupleType),
    Passed.TABLE: (prim.DictType, prim.SetType),
    Passed.TENSOR: aten.TensorType,
    Passed.POINTER: MemRefType,
}


def is_tagged(type_: Attribute) -> bool:
    return isinstance(type_, prim.AnyType | prim.UnionType)


def is_counted(type_: Attribute) -> bool:
    return isinstance(type_, aten.TensorType | prim.StrType | prim.AnyType | prim.GenericType)


def _fits(passed: Passed, type_: Attribute) -> bool:
    """Whether a value of the host's IR can be handed to a routine, or taken from one, in this way."""
    if passed is Passed.VALUE:
        return is_tagged(type_)
    return isinstance(type_, _CLASSES.get(passed, ())) or type_ == _NUMBERS.get(passed)


def type_for(passed: Passed) -> Attribute:
    """The most general type of a routine's result, which must not be a tensor."""
    types = {Passed.VALUE: prim.ANY, Passed.STRING: prim.STR, Passed.SEQUENCE: SEQUENCE, Passed.TABLE: TABLE}
    return _NUMBERS.get(passed) or types[passed]


@irdl_attr_definition
class RoutineAttr(Word[Routine]):
    """A function of the runtime."""

    name = "rt.routine"


@irdl_attr_definition
class NumbersAttr(Typed[tuple[int | None, ...]]):
    """Numbers, with `none` for those that are not known yet."""

    name = "rt.constants"


def _expect_tagged(value: SSAValue) -> None:
    expect(is_tagged(value.type), f"expected a tagged value, not {value.type}")


@irdl_op_definition
class InputOp(CompactOp):
    """What the caller put into a slot, untagged. The caller keeps it alive. `frozen` if it never changes.

    `cached` if the caller runs `@initialize` again whenever it has changed.
    """

    name = "rt.input"
    slot = prop_def(StringAttr)
    frozen = opt_prop_def(UnitAttr)
    cached = opt_prop_def(UnitAttr)
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class LoadOp(CompactOp):
    """The tagged value that `rt.store` last put into a slot."""

    name = "rt.load"
    slot = prop_def(StringAttr)
    result = result_def()
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        _expect_tagged(self.result)


@irdl_op_definition
class StoreOp(CompactOp):
    """Puts a tagged value into a slot, where the caller finds it however the call ends."""

    name = "rt.store"
    slot = prop_def(StringAttr)
    value = operand_def()

    def verify_(self) -> None:
        _expect_tagged(self.value)


@irdl_op_definition
class StringOp(CompactOp):
    """A string constant."""

    name = "rt.string"
    text = prop_def(StringAttr)
    result = result_def(prim.StrType)
    traits = traits_def(Pure())


@irdl_op_definition
class BoxOp(CompactOp):
    """A tagged value. Some tags, such as that of None, need no operand."""

    name = "rt.box"
    tag = prop_def(IntegerAttr)
    value = opt_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _expect_tagged(self.result)


@irdl_op_definition
class UnboxOp(CompactOp):
    """The content of a tagged value whose tag is known."""

    name = "rt.unbox"
    value = operand_def()
    result = result_def()
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        _expect_tagged(self.value)


@irdl_op_definition
class CastOp(CompactOp):
    """The same tensor or tagged value, under a type that says more or less about it."""

    name = "rt.cast"
    value = operand_def()
    result = result_def()
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        types = (self.value.type, self.result.type)
        alike = all(map(is_tagged, types)) or all(isinstance(t, aten.TensorType) for t in types)
        expect(alike, "casts between two tensor types or two tagged types")


@irdl_op_definition
class TagOp(CompactOp):
    """The tag of a tagged value."""

    name = "rt.tag"
    value = operand_def()
    result = result_def(INDEX.ir_type)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _expect_tagged(self.value)


@irdl_op_definition
class CallOp(CompactOp):
    """Calls a function of the runtime, which borrows its operands. `Routine` declares its signature and effects."""

    name = "rt.call"
    callee = prop_def(RoutineAttr)
    arguments = var_operand_def()
    outputs = var_result_def()

    @property
    def routine(self) -> Routine:
        return self.callee.data

    def verify_(self) -> None:
        routine = self.routine
        results = () if routine.result is None else (routine.result,)
        for what, wanted, values in (("takes", routine.parameters, self.arguments), ("gives", results, self.outputs)):
            fits = len(wanted) == len(values) and all(_fits(how, value.type) for how, value in zip(wanted, values))
            expect(fits, f"{routine} {what} ({', '.join(wanted)})")


@irdl_op_definition
class CheckOp(CompactOp):
    """Ends the call with an exception unless the first operand is true. The others fill the message's `{}`."""

    name = "rt.check"
    exception = prop_def(StringAttr)
    message = prop_def(StringAttr)
    condition = operand_def(i1)
    numbers = var_operand_def(INDEX.ir_type)

    def verify_(self) -> None:
        holes = self.message.data.replace("{{", "").count("{}")
        expect(holes == len(self.numbers), "needs one number for each {} of its message")


@irdl_op_definition
class AssumeOp(CompactOp):
    """Deoptimizes the call at `site` unless the first operand is true. The second is what was found.

    `apart` is a tensor and its copy, if all that is assumed is that eager makes that copy too.
    """

    name = "rt.assume"
    site = prop_def(StringAttr)
    condition = operand_def(i1)
    found = operand_def()
    apart = var_operand_def(aten.TensorType)

    def verify_(self) -> None:
        _expect_tagged(self.found)


@irdl_op_definition
class RaiseOp(CompactOp):
    """Ends the call with an exception: its class by name, its message, and the exception object or None."""

    name = "rt.raise"
    exception = prop_def(StringAttr)
    message = operand_def(prim.StrType)
    payload = operand_def()
    traits = traits_def(IsTerminator())


@irdl_op_definition
class UnreachableOp(CompactOp):
    """Follows a check that always fails."""

    name = "rt.unreachable"
    traits = traits_def(IsTerminator())


@irdl_op_definition
class PollOp(CompactOp):
    """Spends fuel in a loop. When that runs out, the host may stop the call, as on Ctrl-C."""

    name = "rt.poll"
    fuel = prop_def(IntegerAttr)


@irdl_op_definition
class SuspendOp(CompactOp):
    """The call returns here. What follows runs when its gradients are asked for, and Python may have run meanwhile."""

    name = "rt.suspend"


class CountOp(CompactOp):
    value = operand_def()

    def verify_(self) -> None:
        expect(is_counted(self.value.type), f"{self.value.type} is not counted")


@irdl_op_definition
class RetainOp(CountOp):
    """Adds a reference, for the branch or return that follows to pass on."""

    name = "rt.retain"


@irdl_op_definition
class ReleaseOp(CountOp):
    """Drops the reference that a value holds. A call that ends early drops those that are left."""

    name = "rt.release"


@irdl_op_definition
class MoveOp(CountOp):
    """Hands the reference that a value holds to the branch or return that follows."""

    name = "rt.move"


@irdl_op_definition
class BufferOp(CompactOp):
    """The elements of a tensor or an arena as a flat memref, from `offset` bytes after the first.

    In an arena, `count` elements belong to it.
    """

    name = "rt.buffer"
    offset = prop_def(IntegerAttr)
    count = opt_prop_def(IntegerAttr)
    source = operand_def()
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class NumbersOp(CompactOp):
    """An array for a function of the runtime to read: `values`, with an operand in place of each `none`."""

    name = "rt.numbers"
    values = prop_def(NumbersAttr)
    dynamic = var_operand_def(INDEX.ir_type)
    result = result_def(MemRefType)
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        expect(list(self.values.data).count(None) == len(self.dynamic), "needs one operand for each none")


@irdl_op_definition
class LayoutOp(CompactOp):
    """One of a tensor's sizes, or of the strides that follow them."""

    name = "rt.layout"
    position = prop_def(IntegerAttr)
    tensor = operand_def(aten.TensorType)
    result = result_def(INDEX.ir_type)
    traits = traits_def(Pure())


def seeds_slot(order: int) -> str:
    """Where a backward pass finds the gradients of the outputs."""
    return f"{_SEEDS}{order}"


def is_seeds(op: InputOp) -> bool:
    return op.slot.data.startswith(_SEEDS)


def is_shadow(tensor: SSAValue) -> bool:
    """Whether a tensor is, or views, a gradient that is still being summed. No other tensor shares that memory."""
    owner = aten.family_of(tensor).owner
    return isinstance(owner, CallOp) and owner.routine is Routine.SHADOWS_VIEW


def is_removable(op: Operation) -> bool:
    return op.routine.changes is Changes.NOTHING if isinstance(op, CallOp) else base.is_removable(op)


def is_allocated(value: SSAValue) -> bool:
    """Whether the operation that gives a value has made a new tensor or container."""
    owner = value.owner
    return isinstance(owner, aten.NewTensorOp) or (isinstance(owner, CallOp) and owner.routine in ALLOCATORS)


def is_borrowed(value: SSAValue) -> bool:
    """Whether a value outlives the call without a reference of its own."""
    owner = value.owner
    if isinstance(owner, CastOp):
        return is_borrowed(owner.value)
    if isinstance(owner, BoxOp):
        return owner.value is None or not is_counted(owner.value.type) or is_borrowed(owner.value)
    return isinstance(owner, InputOp | StringOp)


Rt = Dialect(
    "rt",
    [
        *(InputOp, LoadOp, StoreOp, StringOp, BoxOp, UnboxOp, CastOp, TagOp, CallOp),
        *(CheckOp, AssumeOp, RaiseOp, UnreachableOp, PollOp, SuspendOp, RetainOp, ReleaseOp, MoveOp),
        *(BufferOp, NumbersOp, LayoutOp),
    ],
    [RoutineAttr, NumbersAttr, InterfaceAttr, OptionsAttr, TargetAttr],
)
