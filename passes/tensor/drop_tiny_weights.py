"""The `drop-tiny-weights` pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import Expr, apply, select, transform
from tensorscript.passes.nests import Contraction
from tensorscript.passes.tensor.statements import Statement, all_statements, is_private, read, rewrite, tensor_of

LEAST_EXPONENT = -64.0
"""A weight below it is less than 1e-27 of the largest in its row."""


def _multiplies(user: aten.ComputeOp, tensor: SSAValue) -> bool:
    found = Contraction.within(read(user))
    return found is not None and tensor_of(found.left) is tensor


def _is_only_read(tensor: SSAValue, accepts: Callable[[aten.ComputeOp], bool]) -> bool:
    users = (use.operation for use in tensor.uses)
    return is_private(tensor) and all(isinstance(user, aten.ComputeOp) and accepts(user) for user in users)


def _is_projected(mixture: SSAValue) -> bool:
    """Whether these numbers are only rearranged and summed again. A logarithm would tell a tiny one from zero."""
    return _is_only_read(
        mixture,
        lambda user: _is_projected(user.result) if read(user).value.op == "load" else _multiplies(user, mixture),
    )


def _only_mixes(weights: SSAValue) -> bool:
    """Whether nothing sees these numbers but the rest of the softmax, and a product that is then projected."""

    def accepts(user: aten.ComputeOp) -> bool:
        if _multiplies(user, weights):
            return _is_projected(user.result)
        return user.label.data == "softmax" and _only_mixes(user.result)

    return _is_only_read(weights, accepts)


def _makes_attention_weights(op: Statement) -> bool:
    label = op.label.data
    if label not in ("softmax", "scaled_dot_product_attention") or not op.results or read(op).value.op != "exp":
        return False
    return label != "softmax" or _only_mixes(op.results[0])


def _without_tiny(part: Expr) -> Expr:
    if part.op != "exp" or part.dtype is not FLOAT32:
        return part
    return apply("exp", select(part.args[0] < LEAST_EXPONENT, -math.inf, part.args[0]))


@dataclass(frozen=True)
class DropTinyWeights(ModulePass):
    """Makes the negligible weights of attention zero: Intel CPUs multiply subnormal ones fifty times slower."""

    name = "drop-tiny-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement in list(filter(_makes_attention_weights, all_statements(op))):
            rewrite(statement, read(statement).mapped(transform(_without_tiny)))
