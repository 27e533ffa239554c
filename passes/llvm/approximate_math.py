"""The `approximate-math` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import FloatAttr, ModuleOp, f32
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import ext
from tensorscript.dialects.builder import Builder, erase, replace
from tensorscript.dialects.dtypes import FLOAT32
from tensorscript.dialects.ext import vector_type
from tensorscript.dialects.formula import Expr, symbol
from tensorscript.passes import scalars
from tensorscript.passes.llvm.approximations import APPROXIMATIONS, one_plus_exp

_ARGUMENT = symbol(0, FLOAT32)


@cache
def _formula(name: str, adds_one: bool) -> Expr:
    return (one_plus_exp if adds_one else APPROXIMATIONS[name])(_ARGUMENT)


def _is_one(value: SSAValue) -> bool:
    op = value.owner.operands[0].owner if isinstance(value.owner, vector.BroadcastOp) else value.owner
    return isinstance(op, arith.ConstantOp) and isinstance(op.value, FloatAttr) and op.value.value.data == 1


def _sum_with_one(op: Operation) -> Operation | None:
    """The only use of an operation, if that adds 1 to it."""
    user = op.results[0].get_user_of_unique_use()
    return user if isinstance(user, arith.AddfOp) and any(map(_is_one, user.operands)) else None


def _expand(ops: Sequence[Operation], name: str) -> None:
    """Each step of the polynomial is taken for all of `ops` before the next."""
    builder, lanes = Builder.at(ops[0]), ext.lanes_of(ops[0].operands[0].type)
    known: dict[Expr, list[SSAValue]] = {_ARGUMENT: [op.operands[0] for op in ops]}

    def emit(node: Expr) -> list[SSAValue]:
        if node in known:
            return known[node]
        if node.op != "const":
            known[node] = [scalars.emit_node(builder, node, operands) for operands in zip(*map(emit, node.args))]
        else:
            number = scalars.constant(builder, node.data, node.dtype)
            if lanes is not None:
                number = builder.value(vector.BroadcastOp, [number], vector_type(number.type, lanes))
            known[node] = [number] * len(ops)
        return known[node]

    sums = [user for op in ops if name == "exp" and (user := _sum_with_one(op))]
    adds_one = len(sums) == len(ops)
    for op, value in zip(sums if adds_one else ops, emit(_formula(name, adds_one))):
        replace(op, [value])
    for op in ops if adds_one else ():
        erase(op)


def _continues(run: Sequence[Operation], op: Operation) -> bool:
    is_alike = op.prev_op is run[-1] and type(op) is type(run[-1]) and op.result_types == run[-1].result_types
    return is_alike and op.operands[0].owner not in run


@dataclass(frozen=True)
class ApproximateMath(ModulePass):
    """Writes `exp`, `log`, `log1p`, `tanh` and `erf` of float32 as polynomials. LLVM would call libm for each lane."""

    name = "approximate-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        runs: list[list[Operation]] = []
        for inner in op.walk():
            if scalars.FUNCTION_OF.get(type(inner)) in APPROXIMATIONS and ext.element_of(inner.results[0].type) == f32:
                if runs and _continues(runs[-1], inner):
                    runs[-1].append(inner)
                else:
                    runs.append([inner])
        for run in runs:
            _expand(run, scalars.FUNCTION_OF[type(run[0])])
