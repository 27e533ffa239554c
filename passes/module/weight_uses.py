"""Which matrices a program multiplies by or looks rows up in, and along which of their dimensions."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tensorscript.dialects import module, prim
from tensorscript.passes.module.classes import Classes, uncast
from tensorscript.passes.module.code import builtin, operand_index
from tensorscript.passes.module.layers import LINEAR, TRANSPOSED, Weight, factors, may_change, weight_read

_EMBEDDINGS = {builtin("aten.functional.embedding"): 1}
"""With the position of the table."""


class MatrixUse(NamedTuple):
    instance: str
    slot: str
    is_transposed: bool
    """Whether products sum along its first dimension."""


def matrix_uses(program: ModuleOp) -> list[MatrixUse]:
    """For a program that `expose-layers` has run on. A weight that the program changes is left out."""
    classes = Classes(program)
    ops = [op for method in classes.methods() for op in method.walk()]
    reads: dict[SSAValue, Weight | None] = {
        op.result: weight_read(classes, op.result) for op in ops if isinstance(op, module.GetAttrOp)
    }
    changing = {weight for value, weight in reads.items() if may_change(value)}
    used = [value for op in ops if type(op) is LINEAR for value in factors(op)]
    for op in ops:
        if isinstance(op, prim.BuiltinOp) and type(op) in _EMBEDDINGS:
            position = operand_index(op, _EMBEDDINGS[type(op)], "weight")
            used += [] if position is None else [op.operands[position]]
    weights = dict.fromkeys(weight for value in used if (weight := reads.get(uncast(value))) and weight not in changing)
    return [
        MatrixUse(instance.symbol, weight.name.removesuffix(TRANSPOSED), weight.name.endswith(TRANSPOSED))
        for weight in weights
        for instance in classes.instances[weight.cls]
    ]
