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
from tensorscript.passes.module.classes import Classes
from tensorscript.passes.module.code import call, erase_unused, get, made_by
from tensorscript.passes.module.insert_observers import OBSERVE
from tensorscript.passes.module.layers import (
    BYTES,
    CALIBRATION,
    ENERGIES,
    EXTREMES,
    HISTOGRAM,
    LEVELS,
    PLUMBING,
    RECURRENT,
    SCALE,
    Layer,
    Weight,
    layers,
    remove_config,
)

QUANTIZE, DEQUANTIZE, DEQUANTIZE_WEIGHT = (f"aten.quant.{n}" for n in ("quantize", "dequantize", "dequantize_weight"))
WITHOUT_EFFECT = (*PLUMBING, QUANTIZE, DEQUANTIZE, DEQUANTIZE_WEIGHT, module.GetAttrOp.name, prim.ConstantOp.name)


def _dense(dtype: DType, shape: tuple[int | None, ...]) -> aten.TensorType:
    return aten.TensorType(aten.TensorInfo(dtype, shape, tuple(range(len(shape)))))


def _dequantized(name: str, builder: Builder, holder: SSAValue) -> SSAValue:
    return call(builder, DEQUANTIZE_WEIGHT, get(builder, holder, name + BYTES), get(builder, holder, name + SCALE))


def _remove_observer(layer: Layer) -> bool:
    """Tell whether there was one."""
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
        if value not in new:
            op = value.owner
            operands = list(map(follow, op.operands)) if isinstance(op, Operation) and op.name in PLUMBING else []
            is_changed = isinstance(op, Operation) and any(a is not b for a, b in zip(operands, op.operands))
            new[value] = again(op, operands) if is_changed else value  # type: ignore[arg-type]
        return new[value]

    operands, given = list(map(follow, layer.op.operands)), layer.op.operands[layer.input_index]
    if layer.op.name not in RECURRENT:
        if layer.weight.config.activation == "dynamic":
            levels = call(builder, "aten.quant.row_levels", given)
        else:
            slots = [get(builder, layer.holder, layer.weight.name + ending) for ending in (LEVELS, CALIBRATION)]
            levels = call(builder, "aten.quant.levels", *slots)
        operands[layer.input_index] = call(builder, DEQUANTIZE, call(builder, QUANTIZE, given, levels), levels)
    return again(layer.op, operands)


def _add_slots(classes: Classes, weight: Weight) -> None:
    cls, name = weight.cls, weight.name
    classes.add_slot(cls, name + BYTES, "buffer", lambda instance: _dense(INT8, weight.info(instance).shape))
    classes.add_slot(cls, name + SCALE, "buffer", lambda instance: _dense(FLOAT32, weight.info(instance).shape[:1]))
    if weight.config.activation != "dynamic":
        classes.add_slot(cls, name + LEVELS, "attribute", lambda _: prim.TupleType.of(prim.FLOAT, prim.INT))
        classes.add_slot(cls, name + CALIBRATION, "buffer", lambda _: _dense(FLOAT32, (2,)))


@dataclass(frozen=True)
class ReplaceObservers(ModulePass):
    """Quantizes and dequantizes what each observer saw, and replaces its layer's weight by int8 and scales.

    Other code that reads the weight gets it dequantized. Layers with a dynamic config take the levels of each row
    from the row. `unreached` names weights, as `instance.slot`, whose observers saw nothing: they stay float. With
    `compare`, every layer runs both ways, passes on the float result, and adds up the error of the other.
    """

    name = "replace-observers"
    unreached: tuple[str, ...] = ()
    compare: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        classes, unreached = Classes(op), set(self.unreached)

        def idle(instance: module.InstanceOp) -> frozenset[str]:
            return frozenset(name for name, _ in instance.state.data if f"{instance.symbol}.{name}" in unreached)

        classes.split(idle)
        found, chosen = list(layers(classes)), list[Layer]()
        for layer in found:
            is_ready = _remove_observer(layer) or layer.weight.config.activation == "dynamic"
            if is_ready and layer.weight.name not in idle(classes.instances[layer.weight.cls][0]):
                chosen.append(layer)
        weights = dict.fromkeys(weight for layer in chosen for weight in layer.reads.values())
        for weight in weights:
            _add_slots(classes, weight)
        for layer in chosen:
            (self.compared if self.compare else self.replaced)(classes, layer)
        for weight in dict.fromkeys(layer.weight for layer in found):
            classes.remove_slot(weight.cls, weight.name + EXTREMES)
            classes.remove_slot(weight.cls, weight.name + HISTOGRAM)
        for weight in () if self.compare else weights:
            classes.replace_by_property(weight.cls, weight.name, partial(_dequantized, weight.name))
        for cls in classes.instances:
            remove_config(cls)

    @staticmethod
    def replaced(classes: Classes, layer: Layer) -> None:
        operands = list(layer.op.operands)
        replace(layer.op, [_rounded(layer)])
        erase_unused([v for i, v in enumerate(operands) if i != layer.input_index], WITHOUT_EFFECT)

    @staticmethod
    def compared(classes: Classes, layer: Layer) -> None:
        op, builder, slot = layer.op, Builder.at(layer.op), layer.weight.name + ENERGIES
        if not layer.weight.cls.slot(slot):
            classes.add_slot(layer.weight.cls, slot, "buffer", lambda _: _dense(FLOAT64, (2,)))
        exact = builder.value(type(op), op.operands, prim.ANY, **op.properties)
        replace(op, [call(builder, "aten.quant.compare", exact, _rounded(layer), get(builder, layer.holder, slot))])
