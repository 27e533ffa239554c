"""The `insert-observers` pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, module
from tensorscript.dialects.dtypes import FLOAT32, INT64
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.operators.torch.quantized import HISTOGRAM_BINS, LONGEST_SUM
from tensorscript.passes.module.classes import Classes
from tensorscript.passes.module.code import call, get
from tensorscript.passes.module.layers import EXTREMES, HISTOGRAM, OBSERVE, Activation, Weight, layers

_TYPES = {EXTREMES: aten.TensorInfo(FLOAT32, (2,), (0,)), HISTOGRAM: aten.TensorInfo(INT64, (HISTOGRAM_BINS,), (0,))}


def _check(classes: Classes, weight: Weight) -> None:
    for instance in classes.instances[weight.cls]:
        info, name = weight.info(instance), f"{instance.symbol}.{weight.name}"
        if info.dtype is not FLOAT32:
            raise CompileError(f"{name} is {info.dtype.name}: only float32 can be quantized")
        if math.prod(size or 0 for size in info.shape[1:]) > LONGEST_SUM:
            raise CompileError(f"{name} has more than {LONGEST_SUM} inputs for each output: give it the config None")


def _add_record(classes: Classes, weight: Weight, ending: str) -> None:
    """Layers that share a weight share its record."""
    if weight.cls.slot(name := weight.name + ending) is None:
        classes.add_slot(weight.cls, name, module.SlotKind.BUFFER, lambda _: aten.TensorType(_TYPES[ending]))


@dataclass(frozen=True)
class InsertObservers(ModulePass):
    """Records the range of what each layer is given, in new buffers beside its weight.

        %y = aten.linear(%x, %w)

    becomes

        %extremes = module.get_attr "w_input_extremes" (%self)
        %seen = aten.quant.observe(%x, %extremes)
        %y = aten.linear(%seen, %w)

    The buffers are slots, so instances that share the code have ranges of their own. A dynamic config needs none.
    """

    name = "insert-observers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        classes = Classes(op)
        for layer in list(layers(classes)):
            for weight in layer.reads.values():
                _check(classes, weight)
            weight, builder = layer.weight, Builder.at(layer.op)
            if weight.config.is_dynamic:
                continue
            endings = [EXTREMES, HISTOGRAM] if weight.config.activation == Activation.HISTOGRAM else [EXTREMES]
            for ending in endings:
                _add_record(classes, weight, ending)
            records = [get(builder, layer.holder, weight.name + ending) for ending in endings]
            position = layer.input_index
            layer.op.operands[position] = call(builder, OBSERVE, layer.op.operands[position], *records)
