"""The `drop-tiny-weights` pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import Expr, apply, select, transform
from tensorscript.passes.nests import Contraction
from tensorscript.passes.tensor.statements import all_statements, is_private, read, rewrite

LEAST_EXPONENT = -64.0
"""A weight below it is less than 1e-27 of the largest in its row."""
_WEIGHING = ("softmax", "scaled_dot_product_attention")


def _is_weighing(op: Operation) -> bool:
    return isinstance(op, aten.ComputeOp) and op.label.data in _WEIGHING


def _ends_in_products(tensor: SSAValue) -> bool:
    """Whether nothing sees these numbers but the rest of the softmax, and then sums of products."""
    for user in (use.operation for use in tensor.uses):
        if not isinstance(user, aten.ComputeOp):
            return False
        nest = read(user)
        is_product = (found := Contraction.within(nest)) is not None and found.left.args[0].data[0] is tensor
        if not is_product and not (_is_weighing(user) and _ends_in_products(user.result)):
            return False
    return is_private(tensor)


def _without_tiny(part: Expr) -> Expr:
    if part.op != "exp" or part.dtype is not FLOAT32:
        return part
    return apply("exp", select(part.args[0] < LEAST_EXPONENT, -math.inf, part.args[0]))


@dataclass(frozen=True)
class DropTinyWeights(ModulePass):
    """Makes the negligible weights of attention zero: Intel CPUs multiply subnormal ones fifty times slower."""

    name = "drop-tiny-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement in list(filter(_is_weighing, all_statements(op))):
            if (nest := read(statement)).value.op == "exp" and _ends_in_products(statement.results[0]):
                rewrite(statement, nest.mapped(transform(_without_tiny)))
