"""The `approximate-math` pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects import vector
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import ext
from tensorscript.dialects.builder import Builder, replace
from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.formula import Expr, symbol
from tensorscript.dialects.llvm import vector_type
from tensorscript.passes import scalars
from tensorscript.passes.llvm.approximations import APPROXIMATIONS

_ARGUMENT = symbol(0, FLOAT32)


@cache
def _formula(name: str) -> Expr:
    return APPROXIMATIONS[name](_ARGUMENT)


def _expand(op: Operation, name: str) -> None:
    builder, lanes = Builder.at(op), ext.lanes_of(op.operands[0].type)
    known: dict[Expr, SSAValue] = {_ARGUMENT: op.operands[0]}

    def emit(node: Expr) -> SSAValue:
        if node in known:
            return known[node]
        if node.op != "const":
            known[node] = scalars.emit_node(builder, node, list(map(emit, node.args)))
        else:
            number = scalars.constant(builder, node.data, node.dtype)
            known[node] = (
                number
                if lanes is None
                else builder.value(vector.BroadcastOp, [number], vector_type(number.type, lanes))
            )
        return known[node]

    replace(op, [emit(_formula(name))])


@dataclass(frozen=True)
class ApproximateMath(ModulePass):
    """Writes `exp`, `log`, `log1p`, `tanh` and `erf` of float32 as polynomials. LLVM would call libm for each lane."""

    name = "approximate-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in [inner for inner in op.walk() if scalars.FUNCTION_OF.get(type(inner)) in APPROXIMATIONS]:
            if ext.element_of(inner.results[0].type) == f32:
                _expand(inner, scalars.FUNCTION_OF[type(inner)])
