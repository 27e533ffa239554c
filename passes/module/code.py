"""Reading and writing the calls in a method."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile
from typing import TypeVar

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.ir.base import CallLikeOp
from tensorscript.dialects.ir.builder import Builder, erase, replace
from tensorscript.dialects.terms import Term

BuiltinKind = type[prim.BuiltinOp]
OpT = TypeVar("OpT", bound=Operation)
Argument = tuple[str, SSAValue]
"""A keyword, or "" for a positional argument, and the value."""


def constant(builder: Builder, value: Term) -> SSAValue:
    return builder.value(prim.ConstantOp, (), prim.ANY, value=value)


def get(builder: Builder, holder: SSAValue, member: str, type_: Attribute = prim.ANY) -> SSAValue:
    return builder.value(module.GetAttrOp, [holder], type_, member=member)


def call_method(builder: Builder, receiver: SSAValue, name: str, *arguments: SSAValue) -> SSAValue:
    return builder.value(module.CallMethodOp, [receiver, *arguments], prim.ANY, target=name)


def builtin(name: str) -> BuiltinKind:
    """The class of an operation such as `aten.relu` or `prim.getitem`. These classes are made from tables."""
    return aten.operator_op(name) if name.startswith("aten.") else prim.BUILTIN_OPS[name.removeprefix("prim.")]


GETITEM, SETITEM = builtin("prim.getitem"), builtin("prim.setitem")
MAKE_LIST, MAKE_TUPLE = builtin("prim.make_list"), builtin("prim.make_tuple")


def call(builder: Builder, kind: BuiltinKind, *arguments: SSAValue | Argument) -> SSAValue:
    labels, values = zip(*[given if isinstance(given, tuple) else ("", given) for given in arguments])
    return builder.value(kind, values, prim.ANY, labels=labels if any(labels) else None)


def made_by(value: SSAValue, *kinds: type[OpT]) -> OpT | None:
    """The operation that gives a value, if it is of one of these kinds."""
    return value.owner if isinstance(value.owner, kinds) else None


def operand_index(op: CallLikeOp, position: int, keyword: str) -> int | None:
    """Where an argument stands among the operands, if it is given and no starred argument obscures that."""
    labels = [label for label, _ in op.labelled_operands]
    if any(label.startswith("*") for label in labels):
        return None
    if position < labels.count(""):
        return position
    return labels.index(keyword) if keyword in labels else None


def given_index(op: CallLikeOp, position: int, keyword: str) -> int:
    """The same for an argument that is known to be given."""
    index = operand_index(op, position, keyword)
    assert index is not None
    return index


def return_if(builder: Builder, condition: SSAValue) -> Builder:
    """A builder for what runs if the condition holds. It is to end with a return."""
    taken, other = Builder(Block(), location=builder.location), Builder(Block(), location=builder.location)
    other.op(prim.YieldOp)
    builder.op(prim.IfOp, [condition], (), [Region(taken.block), Region(other.block)])
    return taken


def erase_unused(values: Iterable[SSAValue], kinds: tuple[type[Operation], ...]) -> None:
    """Remove what leads only to these values, as far as it consists of operations of these kinds."""
    for value in values:
        op = value.owner
        if isinstance(op, kinds) and op.parent is not None and not value.uses:
            operands = list(op.operands)
            erase(op)
            erase_unused(operands, kinds)


def bind(function: module.FunctionLikeOp, op: CallLikeOp) -> dict[str, SSAValue] | None:
    """What a call gives for each parameter. None if it is wrong, or passes or collects a varying number."""
    # The first operand of a `prim.call` is the function.
    arguments = op.labelled_operands[1:] if isinstance(op, prim.CallOp) else op.labelled_operands
    names = function.parameter_names
    declared: tuple[str, ...] = function.parameters.data
    positional = [value for label, value in arguments if not label]
    most = sum(name != "/" for name in takewhile(lambda name: name != "*", declared))
    keywords = {label: value for label, value in arguments if label}
    if any(name[0] == "*" for name in names) or len(positional) > most or set(keywords) - set(names[len(positional) :]):
        return None
    given = dict(zip(names, positional)) | keywords
    return given if set(names) <= {*given, *dict(function.defaults.data)} else None


def can_inline(function: module.FunctionLikeOp) -> bool:
    """A return becomes a break, which leaves only the innermost loop."""
    loops = (op for op in function.walk() if isinstance(op, prim.LoopOp))
    return not any(isinstance(inner, prim.ReturnOp) for loop in loops for inner in loop.walk())


def inline(op: CallLikeOp, function: module.FunctionLikeOp) -> None:
    """Replace a call by the body, in a `prim.loop` that each return breaks out of. A tail call needs no loop."""
    builder, body, given = Builder.at(op), function.body.clone(), bind(function, op)
    assert given is not None
    block, defaults = body.block, dict(function.defaults.data)
    for name, argument in zip(function.parameter_names, block.args):
        argument.replace_all_uses_with(given[name] if name in given else constant(builder, defaults[name]))
        block.erase_arg(argument)
    for copy, original in zip(body.walk(), function.body.walk()):
        copy.location = original.location
    following = op.next_op
    if isinstance(following, prim.ReturnOp) and following.operands[0] is op.results[0]:
        erase(following)
        builder.block.add_ops([block.detach_op(inner) for inner in list(block.ops)])
        erase(op)
        return
    for leaving in [inner for inner in body.walk() if isinstance(inner, prim.ReturnOp)]:
        Builder.at(leaving).op(prim.BreakOp, leaving.operands)
        erase(leaving)
    replace(op, builder.op(prim.LoopOp, (), [prim.ANY], [body]).results)
