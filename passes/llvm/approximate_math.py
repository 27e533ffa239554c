"""The `approximate-math` pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects import arith, math, scf, vector
from xdsl.dialects.builtin import FloatAttr, ModuleOp, i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import dtypes, kernel
from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, DType
from tensorscript.dialects.formula import Expr, Op, symbol
from tensorscript.dialects.ir.builder import Builder, erase, replace
from tensorscript.dialects.kernel import vector_type
from tensorscript.passes import scalars
from tensorscript.passes.llvm import approximations, doubles, series


@dataclass(frozen=True)
class _Approximation:
    formula: Callable[..., Expr]
    domain: Callable[..., Expr] | None = None
    """A vector with a lane outside it is left to the C library."""


_FITTED = {
    Op.EXP: _Approximation(approximations.exp),
    Op.TANH: _Approximation(approximations.tanh),
    Op.LOG: _Approximation(approximations.log),
    Op.LOG1P: _Approximation(approximations.log1p),
    Op.ERF: _Approximation(approximations.erf),
}
"""For float32, on scalars too."""
_LOGISTIC = _Approximation(approximations.over_one_plus_exp)
_SERIES = {
    Op.EXP: _Approximation(series.exp),
    Op.EXP2: _Approximation(series.exp2),
    Op.EXPM1: _Approximation(series.expm1),
    Op.LOG: _Approximation(series.log),
    Op.LOG2: _Approximation(series.log2),
    Op.LOG10: _Approximation(series.log10),
    Op.LOG1P: _Approximation(series.log1p),
    Op.SIN: _Approximation(series.sin, series.is_moderate_angle),
    Op.COS: _Approximation(series.cos, series.is_moderate_angle),
    Op.TAN: _Approximation(series.tan, series.is_moderate_angle),
    Op.ASIN: _Approximation(series.asin),
    Op.ACOS: _Approximation(series.acos),
    Op.ATAN: _Approximation(series.atan, series.are_moderate),
    Op.ATAN2: _Approximation(series.atan2, series.are_moderate),
    Op.SINH: _Approximation(series.sinh, series.has_finite_exp),
    Op.COSH: _Approximation(series.cosh, series.has_finite_exp),
    Op.TANH: _Approximation(series.tanh),
    Op.ASINH: _Approximation(series.asinh, series.has_finite_square),
    Op.ACOSH: _Approximation(series.acosh, series.has_finite_square),
    Op.ATANH: _Approximation(series.atanh),
}
_SINGLES_ONLY = {
    Op.ERFC: _Approximation(approximations.erfc),
    Op.POW: _Approximation(series.single_power, series.is_plain_power),
    Op.LGAMMA: _Approximation(series.single_lgamma, series.is_moderate),
    Op.HYPOT: _Approximation(series.single_hypot, series.are_moderate),
}
_DOUBLES_ONLY = {
    Op.ERF: _Approximation(doubles.erf),
    Op.ERFC: _Approximation(doubles.erfc),
    Op.POW: _Approximation(doubles.power, doubles.is_plain_power),
    Op.HYPOT: _Approximation(doubles.hypot, doubles.have_plain_squares),
}
_ON_VECTORS = {FLOAT32: _SERIES | _SINGLES_ONLY | _FITTED, FLOAT64: _SERIES | _DOUBLES_ONLY}


def _approximation_of(op: Operation) -> _Approximation | None:
    name = op.function.data if isinstance(op, kernel.ApplyOp) else scalars.FUNCTION_OF.get(type(op))
    if name is None or name not in _ON_VECTORS[FLOAT32]:
        return None
    dtype = dtypes.from_ir_type(kernel.element_of(op.results[0].type))
    if kernel.lanes_of(op.results[0].type) is None:
        return _FITTED.get(name) if dtype is FLOAT32 else None
    return _ON_VECTORS.get(dtype, {}).get(name)


@cache
def _formula(function: Callable[..., Expr], arguments: int, dtype: DType) -> Expr:
    return function(*(symbol(position, dtype) for position in range(arguments)))


def _is_constant(value: SSAValue, number: float) -> bool:
    op = value.owner.operands[0].owner if isinstance(value.owner, vector.BroadcastOp) else value.owner
    return isinstance(op, arith.ConstantOp) and isinstance(op.value, FloatAttr) and op.value.value.data == number


def _logistic_parts(op: Operation) -> tuple[Operation, Operation] | None:
    """The sum and the power of `a / (1 + exp(x))` in float32, if they serve only for that."""
    if not isinstance(op, arith.DivfOp) or kernel.element_of(op.result.type) != FLOAT32.ir_type:
        return None
    if not isinstance(total := op.rhs.owner, arith.AddfOp) or not op.rhs.has_one_use():
        return None
    for one, power in itertools.permutations(total.operands):
        if isinstance(power.owner, math.ExpOp) and power.has_one_use() and _is_constant(one, 1):
            return (total, power.owner) if power.owner.parent is op.parent else None
    return None


def _is_averaged_with_one(op: Operation) -> bool:
    user = op.results[0].get_user_of_unique_use()
    return isinstance(user, math.FmaOp) and all(_is_constant(operand, 0.5) for operand in user.operands[1:])


def _emit(builder: Builder, function: Callable[..., Expr], calls: Sequence[Sequence[SSAValue]]) -> list[SSAValue]:
    """A function of each list of operands. Each step is taken for all of them before the next."""
    type_, arity = calls[0][0].type, len(calls[0])
    lanes, known = kernel.lanes_of(type_), dict[Expr, list[SSAValue]]()

    def emit(node: Expr) -> list[SSAValue]:
        if node in known:
            return known[node]
        if node.op is Op.SYMBOL:
            return [operands[node.data[0]] for operands in calls]
        if node.op is not Op.CONST:
            known[node] = [scalars.emit_node(builder, node, operands) for operands in zip(*map(emit, node.args))]
        else:
            number = scalars.constant(builder, node.data, node.dtype)
            if lanes is not None:
                number = builder.value(vector.BroadcastOp, [number], vector_type(number.type, lanes))
            known[node] = [number] * len(calls)
        return known[node]

    return emit(_formula(function, arity, dtypes.from_ir_type(kernel.element_of(type_))))


def _expand_within(op: Operation, formula: Callable[..., Expr], domain: Callable[..., Expr]) -> None:
    """The formula if every lane lies in its domain, and else the operation as it was."""
    builder = Builder.at(op)
    every = {"kind": vector.CombiningKindAttr(vector.CombiningKindFlag.AND)}
    is_inside = builder.value(vector.ReductionOp, _emit(builder, domain, [op.operands]), i1, **every)
    quick, slow = (Builder(Block(), location=op.location) for _ in range(2))
    quick.op(scf.YieldOp, _emit(quick, formula, [op.operands]))
    slow.op(scf.YieldOp, slow.op(type(op), op.operands, op.result_types, **op.properties).results)
    choice = builder.op(scf.IfOp, [is_inside], op.result_types, [Region(quick.block), Region(slow.block)])
    replace(op, choice.results)


def _expand_logistic(quotients: Sequence[Operation]) -> None:
    parts = [found for quotient in quotients if (found := _logistic_parts(quotient))]
    calls = [(power.operands[0], quotient.operands[0]) for (_, power), quotient in zip(parts, quotients)]
    for quotient, value in zip(quotients, _emit(Builder.at(quotients[0]), _LOGISTIC.formula, calls)):
        replace(quotient, [value])
    for op in itertools.chain(*parts):
        erase(op)


def _expand(ops: Sequence[Operation], approximation: _Approximation) -> None:
    if approximation.domain is not None:
        for op in ops:
            _expand_within(op, approximation.formula, approximation.domain)
        return
    if approximation is _LOGISTIC:
        _expand_logistic(ops)
        return
    is_gelu = approximation is _FITTED[Op.ERF] and all(map(_is_averaged_with_one, ops))
    formula = approximations.erf_beside_one if is_gelu else approximation.formula
    for op, value in zip(ops, _emit(Builder.at(ops[0]), formula, [op.operands for op in ops])):
        replace(op, [value])


def _continues(run: Sequence[Operation], op: Operation) -> bool:
    """Whether it directly follows a run of operations and needs none of them, so their steps can be interleaved."""
    is_alike = op.prev_op is run[-1] and op.result_types == run[-1].result_types
    return is_alike and not any(operand.owner in run for operand in op.operands)


@dataclass(frozen=True)
class ApproximateMath(ModulePass):
    """Writes `exp`, `log`, `sin` and their like as polynomials. LLVM would call the C library for each lane.

    A float64 scalar keeps the library's function, and so gives what Python's `math` does. Where a polynomial
    holds only for some arguments, a test chooses between the two:

        %y = math.sin %x : vector<8xf32>

    becomes

        %is_moderate = vector.reduction <and>, %lane_is_moderate : vector<8xi1> into i1
        %y = scf.if %is_moderate -> (vector<8xf32>) {
          ...
          scf.yield %polynomial : vector<8xf32>
        } else {
          %exact = math.sin %x : vector<8xf32>
          scf.yield %exact : vector<8xf32>
        }
    """

    name = "approximate-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        runs: list[tuple[list[Operation], _Approximation]] = []
        absorbed = set[Operation]()
        for inner in op.walk():
            absorbed.update(parts := _logistic_parts(inner) or ())
            if (approximation := _LOGISTIC if parts else _approximation_of(inner)) is not None:
                if runs and runs[-1][1] is approximation and _continues(runs[-1][0], inner):
                    runs[-1][0].append(inner)
                else:
                    runs.append(([inner], approximation))
        for run, approximation in runs:
            if remaining := [each for each in run if each not in absorbed]:
                _expand(remaining, approximation)
