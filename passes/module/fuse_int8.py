"""The `fuse-int8` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import prim
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.passes.module.code import builtin, call, erase_unused, given_index, made_by
from tensorscript.passes.module.layers import DEQUANTIZE, DEQUANTIZE_WEIGHT, QUANTIZE, RECURRENT, factors


def _fuse_product(op: prim.BuiltinOp) -> None:
    source, factor = given_index(op, 0, "input"), given_index(op, 1, "weight")
    (dequantized,) = factors(op)
    weight, restored = made_by(dequantized, DEQUANTIZE_WEIGHT), made_by(op.operands[source], DEQUANTIZE)
    if weight is None or restored is None or not dequantized.has_one_use():
        return
    rounded = made_by(restored.operands[0], QUANTIZE)
    if rounded is None or rounded.operands[1] is not restored.operands[1]:
        return
    # A folded norm multiplies each output of the weight, so it can as well multiply the scales.
    values, scale = weight.operands
    replace(weight, [scale])
    rest = [argument for position, argument in enumerate(op.labelled_operands) if position not in (source, factor)]
    on_bytes = builtin(op.name.replace("aten.", "aten.quant."))
    replace(op, [call(Builder.at(op), on_bytes, *rounded.operands, values, op.operands[factor], *rest)])
    erase_unused(restored.results, (QUANTIZE, DEQUANTIZE))


def _fuse_recurrent(op: prim.BuiltinOp) -> None:
    for value in factors(op):
        if (weight := made_by(value, DEQUANTIZE_WEIGHT)) and value.has_one_use():
            replace(weight, [call(Builder.at(weight), builtin("aten.quant.matrix"), *weight.operands)])


@dataclass(frozen=True)
class FuseInt8(ModulePass):
    """Turns an operator on dequantized values into one that multiplies the bytes.

        %weight = aten.quant.dequantize_weight(%w, %scale)
        %bytes = aten.quant.quantize(%x, %levels)
        %input = aten.quant.dequantize(%bytes, %levels)
        %y = aten.linear(%input, %weight)

    becomes

        %y = aten.quant.linear(%x, %levels, %w, %scale)
    """

    name = "fuse-int8"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in [inner for inner in op.walk() if isinstance(inner, prim.BuiltinOp) and factors(inner)]:
            if type(inner) in RECURRENT:
                _fuse_recurrent(inner)
            else:
                _fuse_product(inner)
