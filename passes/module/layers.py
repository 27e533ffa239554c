"""What the passes of quantization share: configs, and finding the operators that multiply by a module's weight."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.ir.builder import erase
from tensorscript.dialects.terms import Input
from tensorscript.passes.module.classes import Classes, state_of, uncast
from tensorscript.passes.module.code import (
    GETITEM,
    MAKE_LIST,
    MAKE_TUPLE,
    SETITEM,
    builtin,
    given_index,
    made_by,
    operand_index,
)

CONFIG = "_qconfig"
"""The class attribute that holds a `Config`, or None, from `split-by-config` until `replace-observers`."""

# The slots that a weight gains are named after it, with these endings.
EXTREMES, HISTOGRAM = "_input_extremes", "_input_histogram"
BYTES, SCALE, ENERGIES = "_int8", "_int8_scale", "_int8_energies"
TRANSPOSED = "_transposed"
LEVELS, CALIBRATION = "_input_levels", "_input_calibration"

LINEAR = builtin("aten.linear")
CONVOLUTIONS = {builtin(f"aten.conv{n}d"): n + 2 for n in (1, 2, 3)}
"""With the rank of each one's weight."""
_RECURRENT_NAMES = ("lstm", "gru", "rnn_tanh", "rnn_relu")
CELLS = tuple(builtin(f"aten.{name}_cell") for name in _RECURRENT_NAMES)
"""They take `input, state, input_weight, hidden_weight`. The operators on whole sequences take a list of weights."""
RECURRENT = (*CELLS, *(builtin(f"aten.{name}") for name in _RECURRENT_NAMES))

FOLD, OBSERVE = builtin("aten.quant.fold_norm"), builtin("aten.quant.observe")
QUANTIZE, DEQUANTIZE = builtin("aten.quant.quantize"), builtin("aten.quant.dequantize")
DEQUANTIZE_WEIGHT = builtin("aten.quant.dequantize_weight")
PLUMBING = (FOLD, GETITEM, MAKE_LIST, MAKE_TUPLE, prim.CastOp)
"""What may stand between a weight and the operator that uses it."""

_UPDATES: tuple[type[Operation], ...] = (
    SETITEM,
    module.SetAttrOp,
    *(builtin(f"prim.i{name}") for name in prim.BINARY_OPERATORS),
)
"""They change their first operand, as do the methods and operators whose names end in an underscore."""
_ALIASING_MEMBERS = ("data", "detach", "view")


class Activation(StrEnum):
    """How the levels of a layer's input are chosen."""

    MINMAX = auto()
    HISTOGRAM = auto()
    DYNAMIC = auto()
    """For each row in each call, and so without calibration."""


ACTIVATIONS = tuple(activation.value for activation in Activation)
WEIGHTS = ("per_tensor", "per_channel")


class Config(NamedTuple):
    """As it stands in the IR: one of `ACTIVATIONS` and one of `WEIGHTS`."""

    activation: str
    weight: str

    @property
    def is_dynamic(self) -> bool:
        return self.activation == Activation.DYNAMIC


def _config_ops(cls: module.TypeOp) -> list[module.ClassAttrOp]:
    return [op for op in cls.members(module.ClassAttrOp) if op.member.data == CONFIG]


def is_prepared(cls: module.TypeOp) -> bool:
    """Whether a class has a config, be that None."""
    return bool(_config_ops(cls))


def config_of(cls: module.TypeOp) -> Config | None:
    for op in _config_ops(cls):
        match op.value.data:
            case (str() as activation, str() as weight):
                return Config(activation, weight)
    return None


def remove_config(cls: module.ClassOp) -> None:
    for op in _config_ops(cls):
        erase(op)


@dataclass(frozen=True)
class Weight:
    """A parameter or buffer of a class that has a config."""

    cls: module.ClassOp
    name: str
    config: Config

    def info(self, instance: module.InstanceOp) -> aten.TensorInfo:
        tensor = state_of(instance)[self.name]
        assert isinstance(tensor, Input) and isinstance(tensor.type, aten.TensorType)
        return tensor.type.data


def weight_read(classes: Classes, value: SSAValue) -> Weight | None:
    """The weight that a value was read from, if any."""
    op = uncast(value).owner
    if not isinstance(op, module.GetAttrOp) or (cls := classes.of(op.object)) is None:
        return None
    slot, config = cls.slot(op.member.data), config_of(cls)
    is_tensor = slot is not None and slot.kind.data in module.TENSOR_SLOTS and slot.type == prim.TENSOR
    return Weight(cls, op.member.data, config) if is_tensor and config else None


def may_change(tensor: SSAValue) -> bool:
    """Whether the method that reads a tensor from a slot also writes to it."""
    for op in (use.operation for use in tensor.uses if use.index == 0):
        member = module.accessed_member(op)
        if isinstance(op, _UPDATES) or (member or op.name).endswith("_"):
            return True
        is_alias = member in _ALIASING_MEMBERS or isinstance(op, (GETITEM, prim.CastOp))
        if is_alias and may_change(op.results[0]):
            return True
    return False


def factors(op: Operation) -> list[SSAValue]:
    """The values that an operator may take as weights."""
    if isinstance(op, CELLS):
        return list(op.operands[2:4])
    if isinstance(op, RECURRENT):
        lists = (made_by(value, MAKE_LIST, MAKE_TUPLE) for value in op.operands[1:])
        return [value for made in lists if made is not None for value in made.operands]
    if not isinstance(op, prim.BuiltinOp) or type(op) not in (LINEAR, *CONVOLUTIONS):
        return []
    if (position := operand_index(op, 1, "weight")) is None or operand_index(op, 0, "input") is None:
        return []
    weight = op.operands[position]
    # After `fold-batch-norm` it is `fold_norm(weight, ...)[0]`.
    if (picked := made_by(weight, GETITEM)) and (fold := made_by(picked.operands[0], FOLD)):
        return [fold.operands[0]]
    return [weight]


def applies(config: Config, op: Operation) -> bool:
    """Convolutions need calibration, and recurrent layers cannot have it."""
    return type(op) is LINEAR or isinstance(op, RECURRENT) == config.is_dynamic


@dataclass(frozen=True)
class Layer:
    """An operator that is to be quantized."""

    op: prim.BuiltinOp
    reads: dict[module.GetAttrOp, Weight]

    @property
    def weight(self) -> Weight:
        """The first, after which the layer's own slots are named."""
        return next(iter(self.reads.values()))

    @property
    def holder(self) -> SSAValue:
        return next(iter(self.reads)).object

    @property
    def input_index(self) -> int:
        return given_index(self.op, 0, "input")


def layers(classes: Classes) -> Iterator[Layer]:
    """The operators to quantize. A weight that the program changes is left alone."""
    ops = [op for method in classes.methods() for op in method.walk()]
    reads = {op: weight_read(classes, op.result) for op in ops if isinstance(op, module.GetAttrOp)}
    changing = {weight for op, weight in reads.items() if weight and may_change(op.result)}

    def suits(weight: Weight, op: prim.BuiltinOp) -> bool:
        rank = CONVOLUTIONS.get(type(op), 2)
        if weight in changing or not applies(weight.config, op):
            return False
        return all(weight.info(instance).rank == rank for instance in classes.instances[weight.cls])

    for op in (op for op in ops if isinstance(op, prim.BuiltinOp)):
        found = {}
        for read in (uncast(value).owner for value in factors(op)):
            if isinstance(read, module.GetAttrOp) and (weight := reads[read]) and suits(weight, op):
                found[read] = weight
        if found:
            yield Layer(op, found)
