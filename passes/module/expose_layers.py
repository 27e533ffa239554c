"""The `expose-layers` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.base import CallLikeOp
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.dialects.terms import Container, Input, Ref
from tensorscript.passes.module.classes import Classes, state_of, uncast
from tensorscript.passes.module.code import bind, call, can_inline, get, inline
from tensorscript.passes.module.layers import CONVOLUTIONS, RECURRENT, applies, config_of, factors, weight_read

DEEPEST_INLINING = 4


def _callee(classes: Classes, op: Operation) -> module.FunctionLikeOp | None:
    found: object = None
    if isinstance(op, module.CallMethodOp) and (cls := classes.of(op.receiver)) and not cls.slot(op.target.data):
        found = cls.method(op.target.data, "method")
    elif isinstance(op, prim.CallOp) and isinstance(source := op.callee.owner, prim.ConstantOp):
        found = classes.symbols.get(source.value.data.symbol) if isinstance(source.value.data, Ref) else None
    return found if isinstance(found, module.FunctionLikeOp) else None


def _is_multiplied_in(classes: Classes, op: Operation, weight: SSAValue, depth: int) -> bool:
    """Whether a call hands a value to a function that has it as the weight of an operator, or hands it on to one."""
    function = _callee(classes, op) if depth else None
    if function is None or not isinstance(op, CallLikeOp) or not can_inline(function):
        return False
    given = bind(function, op) or {}
    pairs = zip(function.parameter_names, function.body.block.args)
    return any(
        any(uncast(factor) is parameter for factor in factors(inner))
        or _is_multiplied_in(classes, inner, parameter, depth - 1)
        for parameter in [argument for name, argument in pairs if name in given and uncast(given[name]) is weight]
        for inner in function.walk()
        if any(uncast(operand) is parameter for operand in inner.operands)
    )


def _inline_calls(classes: Classes, method: module.MethodOp) -> None:
    for depth in range(DEEPEST_INLINING, 0, -1):
        calls = [
            op
            for op in method.walk()
            if isinstance(op, prim.CallOp | module.CallMethodOp)
            and any(weight_read(classes, v) and _is_multiplied_in(classes, op, uncast(v), depth) for v in op.operands)
        ]
        for op in calls:
            inline(op, _callee(classes, op))  # type: ignore[arg-type]
        if not calls:
            return


def _name_convolutions(classes: Classes, method: module.MethodOp) -> None:
    """A trace by TorchScript has one operator for every kind of convolution."""
    for op in [op for op in method.walk() if op.name in ("aten.convolution", "aten._convolution")]:
        if len(op.operands) < 9 or "labels" in op.properties or not (weight := weight_read(classes, op.operands[1])):
            continue
        transposed, ranks = op.operands[6].owner, {weight.info(each).rank for each in classes.instances[weight.cls]}
        names = [name for name, rank in CONVOLUTIONS.items() if ranks == {rank}]
        if names and isinstance(transposed, prim.ConstantOp) and transposed.value.data is False:
            replace(op, [call(Builder.at(op), names[0], *op.operands[:6], op.operands[8])])


def _listed_slots(classes: Classes, cls: module.ClassOp, name: str) -> tuple[str, ...] | None:
    """The tensor slots that a list holds, if it holds nothing else, and the same in every instance."""
    found = set()
    for state in map(state_of, classes.instances[cls]):
        if not isinstance(listed := state.get(name), Container) or listed.kind != "list":
            return None
        owners = {value.name: slot for slot, value in reversed(state.items()) if isinstance(value, Input)}
        if not all(isinstance(item, Input) and item.name in owners for item in listed.items):
            return None
        found.add(tuple(owners[item.name] for item in listed.items))
    return found.pop() if len(found) == 1 else None


def _spell_out_lists(classes: Classes) -> None:
    def spelt(builder: Builder, holder: SSAValue, names: tuple[str, ...]) -> SSAValue:
        return call(builder, "prim.make_list", *[get(builder, holder, name) for name in names])

    lists: dict[tuple[module.ClassOp, str], tuple[str, ...]] = {}
    for op in [op for method in classes.methods() for op in method.walk() if op.name in RECURRENT]:
        for position, read in enumerate(operand.owner for operand in op.operands):
            if isinstance(read, module.GetAttrOp) and (cls := classes.of(read.object)) and (config := config_of(cls)):
                if applies(config, op) and (names := _listed_slots(classes, cls, read.member.data)):
                    op.operands[position] = spelt(Builder.at(op), read.object, names)
                    lists[cls, read.member.data] = names
    for (cls, name), names in lists.items():
        classes.replace_by_property(cls, name, lambda builder, holder: spelt(builder, holder, names))  # noqa: B023


@dataclass(frozen=True)
class ExposeLayers(ModulePass):
    """Makes the operators of modules that have a config take their weights straight from the slots.

    It inlines the functions and methods that a weight is handed to, such as `_conv_forward` and torch's attention,
    and spells out the list in which a recurrent layer keeps its weights a second time.
    """

    name = "expose-layers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        classes = Classes(op)
        for method in classes.methods():
            _inline_calls(classes, method)
            _name_convolutions(classes, method)
        _spell_out_lists(classes)
