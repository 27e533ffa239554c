"""The `expose-layers` pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import module, prim
from tensorscript.dialects.ir.base import CallLikeOp
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.dialects.terms import Container, Input, Ref
from tensorscript.passes.module.classes import Classes, state_of, uncast
from tensorscript.passes.module.code import MAKE_LIST, bind, builtin, call, can_inline, get, inline, made_by
from tensorscript.passes.module.layers import CONVOLUTIONS, RECURRENT, applies, config_of, factors, weight_read
from tensorscript.passes.module.products import write_as_linear

DEEPEST_INLINING = 4
"""In calls, from where a weight is read to its operator. The limit also ends the search in recursive functions."""
_GENERAL_CONVOLUTIONS = (builtin("aten.convolution"), builtin("aten._convolution"))
_GENERAL_ARGUMENTS = 9
"""Both start with `input, weight, bias, stride, padding, dilation, transposed, output_padding, groups`."""


def _callee(classes: Classes, op: Operation) -> module.FunctionLikeOp | None:
    found: Operation | None = None
    if isinstance(op, module.CallMethodOp) and (cls := classes.of(op.receiver)) and not cls.slot(op.target.data):
        found = cls.method(op.target.data, module.MethodKind.METHOD)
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
            function = _callee(classes, op)
            assert function is not None
            inline(op, function)
        if not calls:
            return


def _name_convolutions(classes: Classes, method: module.MethodOp) -> None:
    """A trace by TorchScript has one operator for every kind of convolution."""
    for op in [op for op in method.walk() if isinstance(op, _GENERAL_CONVOLUTIONS)]:
        if len(op.operands) < _GENERAL_ARGUMENTS or "labels" in op.properties:
            continue
        source, filters, bias, stride, padding, dilation, transposed, _, groups = op.operands[:_GENERAL_ARGUMENTS]
        weight, flag = weight_read(classes, filters), made_by(transposed, prim.ConstantOp)
        if weight is None or flag is None or flag.value.data is not False:
            continue
        ranks = {weight.info(instance).rank for instance in classes.instances[weight.cls]}
        for kind, rank in CONVOLUTIONS.items():
            if ranks == {rank}:
                replace(op, [call(Builder.at(op), kind, source, filters, bias, stride, padding, dilation, groups)])


def _listed_slots(classes: Classes, cls: module.ClassOp, name: str) -> tuple[str, ...] | None:
    """The tensor slots that a list holds, if it holds nothing else, and the same in every instance."""
    found = set()
    for state in map(state_of, classes.instances[cls]):
        if not isinstance(listed := state.get(name), Container) or listed.kind != "list":
            return None
        owners = {value.name: slot for slot, value in reversed(state.items()) if isinstance(value, Input)}
        slots = tuple(owners[item.name] for item in listed.items if isinstance(item, Input) and item.name in owners)
        if len(slots) < len(listed.items):
            return None
        found.add(slots)
    return found.pop() if len(found) == 1 else None


def _list_of_slots(names: tuple[str, ...], builder: Builder, holder: SSAValue) -> SSAValue:
    return call(builder, MAKE_LIST, *[get(builder, holder, name) for name in names])


def _spell_out_lists(classes: Classes) -> None:
    """Replace a recurrent layer's `_flat_weights` by a list that is made from the weights' own slots."""
    lists: dict[tuple[module.ClassOp, str], tuple[str, ...]] = {}
    for op in [op for method in classes.methods() for op in method.walk() if isinstance(op, RECURRENT)]:
        for position, read in enumerate(operand.owner for operand in op.operands):
            if isinstance(read, module.GetAttrOp) and (cls := classes.of(read.object)) and (config := config_of(cls)):
                if applies(config, op) and (names := _listed_slots(classes, cls, read.member.data)):
                    op.operands[position] = _list_of_slots(names, Builder.at(op), read.object)
                    lists[cls, read.member.data] = names
    for (cls, name), names in lists.items():
        classes.replace_by_property(cls, name, partial(_list_of_slots, names))


@dataclass(frozen=True)
class ExposeLayers(ModulePass):
    """Makes the operators of modules that have a config take their weights straight from the slots.

        %w = module.get_attr "weight" (%self)
        %y = module.call_method "_conv_forward" (%self, %x, %w)
        prim.return(%y)

    becomes

        %w = module.get_attr "weight" (%self)
        %y = aten.conv2d(%x, %w)
        prim.return(%y)

    It inlines the functions and methods that a weight is handed to, such as `_conv_forward` and torch's attention,
    and spells out the list in which a recurrent layer keeps its weights a second time. `addmm`, `mm` and `matmul`
    with a weight become `linear`.
    """

    name = "expose-layers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        classes = Classes(op)
        for method in classes.methods():
            _inline_calls(classes, method)
            _name_convolutions(classes, method)
        _spell_out_lists(classes)
        write_as_linear(classes)
