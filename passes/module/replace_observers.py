"""The `replace-observers` pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, module, prim
from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INT8, DType
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.dialects.module import SlotKind
from tensorscript.passes.module.classes import Classes
from tensorscript.passes.module.code import builtin, call, erase_unused, get, made_by
from tensorscript.passes.module.layers import (
    BYTES,
    CALIBRATION,
    DEQUANTIZE,
    DEQUANTIZE_WEIGHT,
    ENERGIES,
    EXTREMES,
    HISTOGRAM,
    LEVELS,
    OBSERVE,
    PLUMBING,
    QUANTIZE,
    RECURRENT,
    SCALE,
    Layer,
    Weight,
    layers,
    remove_config,
)

WITHOUT_EFFECT = (*PLUMBING, QUANTIZE, DEQUANTIZE, DEQUANTIZE_WEIGHT, module.GetAttrOp, prim.ConstantOp)


def _dense(dtype: DType, shape: tuple[int | None, ...]) -> aten.TensorType:
    return aten.TensorType(aten.TensorInfo(dtype, shape, tuple(range(len(shape)))))


def _dequantized(name: str, builder: Builder, holder: SSAValue) -> SSAValue:
    return call(builder, DEQUANTIZE_WEIGHT, get(builder, holder, name + BYTES), get(builder, holder, name + SCALE))


def _remove_observer(layer: Layer) -> bool:
    """Remove the observer of a layer's input, and tell whether there was one."""
    observer = made_by(layer.op.operands[layer.input_index], OBSERVE)
    if observer is not None:
        given, *records = observer.operands
        replace(observer, [given])
        erase_unused(records, WITHOUT_EFFECT)
    return observer is not None


def _rounded(layer: Layer) -> SSAValue:
    """The layer once more, on an input and weights that have been to 8 bits and back."""
    builder = Builder.at(layer.op)
    new: dict[SSAValue, SSAValue] = {
        read.result: _dequantized(weight.name, builder, read.object) for read, weight in layer.reads.items()
    }

    def again(op: Operation, operands: list[SSAValue]) -> SSAValue:
        return builder.value(type(op), operands, op.results[0].type, **op.properties)

    def follow(value: SSAValue) -> SSAValue:
        """A value as it is with the new weights: the plumbing that leads from a weight to it is repeated."""
        if value not in new:
            new[value] = value
            if isinstance(op := value.owner, PLUMBING):
                operands = list(map(follow, op.operands))
                if operands != list(op.operands):
                    new[value] = again(op, operands)
        return new[value]

    operands, given = list(map(follow, layer.op.operands)), layer.op.operands[layer.input_index]
    if type(layer.op) not in RECURRENT:
        if layer.weight.config.is_dynamic:
            levels = call(builder, builtin("aten.quant.row_levels"), given)
        else:
            slots = [get(builder, layer.holder, layer.weight.name + ending) for ending in (LEVELS, CALIBRATION)]
            levels = call(builder, builtin("aten.quant.levels"), *slots)
        operands[layer.input_index] = call(builder, DEQUANTIZE, call(builder, QUANTIZE, given, levels), levels)
    return again(layer.op, operands)


def _add_slots(classes: Classes, weight: Weight) -> None:
    cls, name = weight.cls, weight.name
    classes.add_slot(cls, name + BYTES, SlotKind.BUFFER, lambda instance: _dense(INT8, weight.info(instance).shape))
    classes.add_slot(
        cls, name + SCALE, SlotKind.BUFFER, lambda instance: _dense(FLOAT32, weight.info(instance).shape[:1])
    )
    if not weight.config.is_dynamic:
        classes.add_slot(cls, name + LEVELS, SlotKind.ATTRIBUTE, lambda _: prim.TupleType.of(prim.FLOAT, prim.INT))
        classes.add_slot(cls, name + CALIBRATION, SlotKind.BUFFER, lambda _: _dense(FLOAT32, (2,)))


def _replace(layer: Layer) -> None:
    others = [operand for position, operand in enumerate(layer.op.operands) if position != layer.input_index]
    replace(layer.op, [_rounded(layer)])
    erase_unused(others, WITHOUT_EFFECT)


def _compare(classes: Classes, layer: Layer) -> None:
    op, builder, slot = layer.op, Builder.at(layer.op), layer.weight.name + ENERGIES
    if not layer.weight.cls.slot(slot):
        classes.add_slot(layer.weight.cls, slot, SlotKind.BUFFER, lambda _: _dense(FLOAT64, (2,)))
    exact = builder.value(type(op), op.operands, prim.ANY, **op.properties)
    rounded, energies = _rounded(layer), get(builder, layer.holder, slot)
    replace(op, [call(builder, builtin("aten.quant.compare"), exact, rounded, energies)])


@dataclass(frozen=True)
class ReplaceObservers(ModulePass):
    """Quantizes and dequantizes what each observer saw, and replaces its layer's weight by int8 and scales.

        %seen = aten.quant.observe(%x, %extremes)
        %y = aten.linear(%seen, %w)

    becomes, with operands from new slots,

        %weight = aten.quant.dequantize_weight(%w_int8, %w_int8_scale)
        %levels = aten.quant.levels(%w_input_levels, %w_input_calibration)
        %bytes = aten.quant.quantize(%x, %levels)
        %input = aten.quant.dequantize(%bytes, %levels)
        %y = aten.linear(%input, %weight)

    Other code that reads the weight gets it dequantized. Layers with a dynamic config take the levels of each row
    from the row. `unreached` names weights, as `instance.slot`, whose observers saw nothing: they stay float. With
    `compare`, every layer runs both ways, passes on the float result, and adds up the error of the other.
    """

    name = "replace-observers"
    unreached: tuple[str, ...] = ()
    compare: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        classes, unreached = Classes(op), set(self.unreached)

        def unreached_in(instance: module.InstanceOp) -> frozenset[str]:
            return frozenset(name for name, _ in instance.state.data if f"{instance.symbol}.{name}" in unreached)

        classes.split(unreached_in)
        found, chosen = list(layers(classes)), list[Layer]()
        for layer in found:
            is_ready = _remove_observer(layer) or layer.weight.config.is_dynamic
            if is_ready and layer.weight.name not in unreached_in(classes.instances[layer.weight.cls][0]):
                chosen.append(layer)
        weights = dict.fromkeys(weight for layer in chosen for weight in layer.reads.values())
        for weight in weights:
            _add_slots(classes, weight)
        for layer in chosen:
            if self.compare:
                _compare(classes, layer)
            else:
                _replace(layer)
        for weight in dict.fromkeys(layer.weight for layer in found):
            classes.remove_slot(weight.cls, weight.name + EXTREMES)
            classes.remove_slot(weight.cls, weight.name + HISTOGRAM)
        if not self.compare:
            for weight in weights:
                classes.replace_by_property(weight.cls, weight.name, partial(_dequantized, weight.name))
        for cls in classes.instances:
            remove_config(cls)
