"""The `rt` dialect: what compiled code asks of the native runtime.

A program at the `aten` stage and below is a `func.func @main` without arguments. It talks to its caller
through named slots, which the attribute `rt.slots` of the module lists: inputs, state, and `result`.
Numbers are `index`, `f64` and `i1`; strings, containers and tensors are counted references; a
`!prim.any` or `!prim.union` is a tagged value.
"""

from __future__ import annotations

from xdsl.dialects.builtin import MemRefType, ModuleOp, i1
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import (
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
from tensorscript.dialects.ir import base
from tensorscript.dialects.ir.base import ReadOnly, TermOp, expect
from tensorscript.dialects.terms import Term, TermAttr

MAIN, INITIALIZER, RESULT = "main", "initialize", "result"
CONSTANT_SLOT = "constant "
"""How the names start of the slots that the initialiser fills."""
UNTRACED = "untraced"
"""The site of a miss where a call leaves the ways that have been traced."""
SEQUENCE = prim.ListType.of(prim.ANY)
"""A list, a tuple, or the fields of an object."""
TABLE = prim.DictType.of(prim.ANY, prim.ANY)
"""A dict or a set."""


def is_tagged(type_: Attribute) -> bool:
    return isinstance(type_, prim.AnyType | prim.UnionType)


def is_counted(type_: Attribute) -> bool:
    return isinstance(type_, aten.TensorType | prim.StrType | prim.AnyType | prim.GenericType)


def get_note(program: ModuleOp, name: str, default: Term = ()) -> Term:
    """One of the `rt.*` attributes in which a program describes itself to its caller."""
    attribute = program.attributes.get(f"rt.{name}")
    return attribute.data if isinstance(attribute, TermAttr) else default


def set_note(program: ModuleOp, name: str, value: Term) -> None:
    program.attributes[f"rt.{name}"] = TermAttr(value)


def _expect_tagged(value: SSAValue) -> None:
    expect(is_tagged(value.type), f"expected a tagged value, not {value.type}")


@irdl_op_definition
class InputOp(TermOp):
    """What the caller put into a slot, untagged. The caller keeps it alive. `frozen` if it never changes."""

    name = "rt.input"
    slot = prop_def(TermAttr)
    frozen = opt_prop_def(TermAttr)
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class LoadOp(TermOp):
    """The tagged value that `rt.store` last put into a slot."""

    name = "rt.load"
    slot = prop_def(TermAttr)
    result = result_def()
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        _expect_tagged(self.result)


@irdl_op_definition
class StoreOp(TermOp):
    """Puts a tagged value into a slot, where the caller finds it however the call ends."""

    name = "rt.store"
    slot = prop_def(TermAttr)
    value = operand_def()

    def verify_(self) -> None:
        _expect_tagged(self.value)


@irdl_op_definition
class StringOp(TermOp):
    """A string constant."""

    name = "rt.string"
    text = prop_def(TermAttr)
    result = result_def(prim.StrType)
    traits = traits_def(Pure())


@irdl_op_definition
class BoxOp(TermOp):
    """A tagged value. Some tags, such as that of None, need no operand."""

    name = "rt.box"
    tag = prop_def(TermAttr)
    value = opt_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _expect_tagged(self.result)


@irdl_op_definition
class UnboxOp(TermOp):
    """The content of a tagged value whose tag is known."""

    name = "rt.unbox"
    value = operand_def()
    result = result_def()
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        _expect_tagged(self.value)


@irdl_op_definition
class CastOp(TermOp):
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
class TagOp(TermOp):
    """The tag of a tagged value."""

    name = "rt.tag"
    value = operand_def()
    result = result_def(INDEX.ir_type)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _expect_tagged(self.value)


@irdl_op_definition
class CallOp(TermOp):
    """Calls a function of the runtime, which borrows its operands.

    `effect` is "reads" if it changes nothing, "containers" if it changes no tensor, else "writes".
    """

    name = "rt.call"
    callee = prop_def(TermAttr)
    effect = prop_def(TermAttr)
    arguments = var_operand_def()
    outputs = var_result_def()

    def verify_(self) -> None:
        expect(self.effect.data in ("reads", "containers", "writes"), "the effect is reads, containers or writes")
        expect(len(self.outputs) < 2, "gives one result at most")


@irdl_op_definition
class CheckOp(TermOp):
    """Ends the call with an exception unless the first operand is true. The others fill the message's `{}`."""

    name = "rt.check"
    exception = prop_def(TermAttr)
    message = prop_def(TermAttr)
    condition = operand_def(i1)
    numbers = var_operand_def(INDEX.ir_type)

    def verify_(self) -> None:
        holes = str(self.message.data).replace("{{", "").count("{}")
        expect(holes == len(self.numbers), "needs one number for each {} of its message")


@irdl_op_definition
class AssumeOp(TermOp):
    """Ends the call as a miss at `site` unless the first operand is true. The second is what was found.

    `apart` is a tensor and its copy, if all that is assumed is that eager makes that copy too.
    """

    name = "rt.assume"
    site = prop_def(TermAttr)
    condition = operand_def(i1)
    found = operand_def()
    apart = var_operand_def(aten.TensorType)

    def verify_(self) -> None:
        _expect_tagged(self.found)


@irdl_op_definition
class RaiseOp(TermOp):
    """Ends the call with an exception: its class by name, its message, and the exception object or None."""

    name = "rt.raise"
    exception = prop_def(TermAttr)
    message = operand_def(prim.StrType)
    payload = operand_def()
    traits = traits_def(IsTerminator())


@irdl_op_definition
class UnreachableOp(TermOp):
    """Follows a check that always fails."""

    name = "rt.unreachable"
    traits = traits_def(IsTerminator())


@irdl_op_definition
class PollOp(TermOp):
    """Spends fuel in a loop. When that runs out, the host may stop the call, as on Ctrl-C."""

    name = "rt.poll"
    fuel = prop_def(TermAttr)


class CountOp(TermOp):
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
class BufferOp(TermOp):
    """The elements of a tensor or an arena as a flat memref, from `offset` bytes after the first.

    In an arena, `count` elements belong to it.
    """

    name = "rt.buffer"
    offset = prop_def(TermAttr)
    count = opt_prop_def(TermAttr)
    source = operand_def()
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class NumbersOp(TermOp):
    """An array for a function of the runtime to read: `values`, with an operand in place of each `none`."""

    name = "rt.numbers"
    values = prop_def(TermAttr)
    dynamic = var_operand_def(INDEX.ir_type)
    result = result_def(MemRefType)
    traits = traits_def(ReadOnly())

    def verify_(self) -> None:
        expect(list(self.values.data).count(None) == len(self.dynamic), "needs one operand for each none")


@irdl_op_definition
class LayoutOp(TermOp):
    """One of a tensor's sizes, or of the strides that follow them."""

    name = "rt.layout"
    position = prop_def(TermAttr)
    tensor = operand_def(aten.TensorType)
    result = result_def(INDEX.ir_type)
    traits = traits_def(Pure())


def is_removable(op: Operation) -> bool:
    return op.effect.data == "reads" if isinstance(op, CallOp) else base.is_removable(op)


def is_allocated(value: SSAValue) -> bool:
    """Whether the operation that gives a value has made a new tensor or container."""
    owner = value.owner
    return isinstance(owner, aten.NewTensorOp) or (isinstance(owner, CallOp) and owner.callee.data.endswith(".new"))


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
        *(CheckOp, AssumeOp, RaiseOp, UnreachableOp, PollOp, RetainOp, ReleaseOp, MoveOp),
        *(BufferOp, NumbersOp, LayoutOp),
    ],
)
