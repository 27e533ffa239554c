"""The `fuse-int8` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import prim
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.passes.module.code import call, erase_unused, made_by, operand_index
from tensorscript.passes.module.layers import RECURRENT, factors
from tensorscript.passes.module.replace_observers import DEQUANTIZE, DEQUANTIZE_WEIGHT, QUANTIZE


def _fuse_product(op: prim.BuiltinOp) -> None:
    source, factor = operand_index(op, 0, "input") or 0, operand_index(op, 1, "weight") or 0
    (dequantized,), restored = factors(op), made_by(op.operands[source], DEQUANTIZE)
    weight, rounded = made_by(dequantized, DEQUANTIZE_WEIGHT), restored and made_by(restored.operands[0], QUANTIZE)
    if not (
        weight and rounded and restored and restored.operands[1] is rounded.operands[1] and dequantized.has_one_use()
    ):
        return
    # A folded norm multiplies each output of the weight, so it can as well multiply the scales.
    values, scale = weight.operands
    replace(weight, [scale])
    rest = [argument for position, argument in enumerate(op.labelled_operands) if position not in (source, factor)]
    name = op.name.replace("aten.", "aten.quant.")
    replace(op, [call(Builder.at(op), name, *rounded.operands, values, op.operands[factor], *rest)])
    erase_unused(restored.results, (QUANTIZE, DEQUANTIZE))


def _fuse_recurrent(op: prim.BuiltinOp) -> None:
    for value in factors(op):
        if (weight := made_by(value, DEQUANTIZE_WEIGHT)) and value.has_one_use():
            replace(weight, [call(Builder.at(weight), "aten.quant.matrix", *weight.operands)])


@dataclass(frozen=True)
class FuseInt8(ModulePass):
    """Turns an operator on dequantized values into one that multiplies the bytes."""

    name = "fuse-int8"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in [inner for inner in op.walk() if isinstance(inner, prim.BuiltinOp) and factors(inner)]:
            (_fuse_recurrent if inner.name in RECURRENT else _fuse_product)(inner)
