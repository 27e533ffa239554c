"""What the passes of quantization share: configs, and finding the operators that multiply by a module's weight."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.ir.base import CallLikeOp, CompactOp
from tensorscript.dialects.ir.builder import erase
from tensorscript.passes.module.classes import Classes, state_of, uncast
from tensorscript.passes.module.code import made_by, operand_index

CONFIG = "_qconfig"
"""The class attribute that holds a `Config`, or None, from `split-by-config` until `replace-observers`."""
ACTIVATIONS, WEIGHTS = ("minmax", "histogram", "dynamic"), ("per_tensor", "per_channel")

# The slots that a weight gains are named after it, with these endings.
EXTREMES, HISTOGRAM = "_input_extremes", "_input_histogram"
BYTES, SCALE, ENERGIES = "_int8", "_int8_scale", "_int8_energies"
LEVELS, CALIBRATION = "_input_levels", "_input_calibration"

LINEAR, FOLD = "aten.linear", "aten.quant.fold_norm"
CONVOLUTIONS = {f"aten.conv{n}d": n + 2 for n in (1, 2, 3)}
"""With the rank of each one's weight."""
RECURRENT = tuple(f"aten.{name}{form}" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("", "_cell"))
PLUMBING = (FOLD, "prim.getitem", "prim.make_list", "prim.make_tuple", "prim.cast")
"""What may stand between a weight and the operator that uses it."""


class Config(NamedTuple):
    activation: str
    weight: str


def _config_ops(cls: module.TypeOp) -> list[module.ClassAttrOp]:
    return [op for op in cls.members(module.ClassAttrOp) if op.member.data == CONFIG]


def is_prepared(cls: module.TypeOp) -> bool:
    """Whether a class has a config, be that None."""
    return bool(_config_ops(cls))


def config_of(cls: module.TypeOp) -> Config | None:
    return next((Config(*op.value.data) for op in _config_ops(cls) if op.value.data), None)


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
        found: aten.TensorInfo = state_of(instance)[self.name].type.data
        return found


def weight_read(classes: Classes, value: SSAValue) -> Weight | None:
    op = uncast(value).owner
    if not isinstance(op, module.GetAttrOp) or (cls := classes.of(op.object)) is None:
        return None
    slot, config = cls.slot(op.member.data), config_of(cls)
    is_tensor = slot is not None and slot.kind.data in module.TENSOR_SLOTS and slot.type == prim.TENSOR
    return Weight(cls, op.member.data, config) if is_tensor and config else None


def may_change(tensor: SSAValue) -> bool:
    """Whether the method that reads a tensor from a slot also writes to it."""
    for use in (use for use in tensor.uses if use.index == 0):
        op = use.operation
        name = module.accessed_member(op) or op.name if isinstance(op, CompactOp) else ""
        is_update = op.name.startswith("prim.i") and op.name.removeprefix("prim.i") in prim.BINARY_OPERATORS
        if is_update or isinstance(op, module.SetAttrOp) or name == "prim.setitem" or name.endswith("_"):
            return True
        if name in ("data", "detach", "view", "prim.getitem", "prim.cast") and may_change(op.results[0]):
            return True
    return False


def factors(op: Operation) -> list[SSAValue]:
    """The values that an operator may take as weights."""
    if op.name in RECURRENT:
        lists = [made_by(value, "prim.make_list") or made_by(value, "prim.make_tuple") for value in op.operands[1:]]
        listed = [value for made in lists if made for value in made.operands]
        return list(op.operands[2:4]) if op.name.endswith("_cell") else listed
    if not isinstance(op, CallLikeOp) or (op.name != LINEAR and op.name not in CONVOLUTIONS):
        return []
    if (position := operand_index(op, 1, "weight")) is None or operand_index(op, 0, "input") is None:
        return []
    picked = made_by(op.operands[position], "prim.getitem")
    return [fold.operands[0] if (fold := picked and made_by(picked.operands[0], FOLD)) else op.operands[position]]


def applies(config: Config, op: Operation) -> bool:
    """Convolutions need calibration, and recurrent layers cannot have it."""
    return op.name == LINEAR or (op.name in RECURRENT) == (config.activation == "dynamic")


@dataclass(frozen=True)
class Layer:
    """An operator that is to be quantized."""

    op: CallLikeOp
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
        return operand_index(self.op, 0, "input") or 0


def layers(classes: Classes) -> Iterator[Layer]:
    """A weight that the program changes is left alone."""
    ops = [op for method in classes.methods() for op in method.walk()]
    reads = {op: weight_read(classes, op.result) for op in ops if isinstance(op, module.GetAttrOp)}
    changing = {weight for op, weight in reads.items() if weight and may_change(op.result)}
    for op in ops:
        found, rank = {}, CONVOLUTIONS.get(op.name, 2)
        for read in (uncast(value).owner for value in factors(op)):
            if isinstance(read, module.GetAttrOp) and (weight := reads[read]) and weight not in changing:
                if applies(weight.config, op) and all(
                    weight.info(i).rank == rank for i in classes.instances[weight.cls]
                ):
                    found[read] = weight
        if found:
            assert isinstance(op, CallLikeOp)
            yield Layer(op, found)
