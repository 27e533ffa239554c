"""Formulas as operations of `arith`, `math` and `kernel`, one node at a time, and back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.dialects import dtypes, kernel
from tensorscript.dialects.dtypes import BOOL, INDEX, DType
from tensorscript.dialects.formula import Expr, Op, apply, bitcast, cast, const, select
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.kernel import Conversion, vector_type

_ON_FLOATS: dict[Op, type[Operation]] = {
    **{Op.ADD: arith.AddfOp, Op.SUB: arith.SubfOp, Op.MUL: arith.MulfOp, Op.DIV: arith.DivfOp, Op.NEG: arith.NegfOp},
    **{Op.MAXIMUM: arith.MaximumfOp, Op.MINIMUM: arith.MinimumfOp, Op.ABS: math.AbsFOp, Op.POW: math.PowFOp},
    **{Op.SQRT: math.SqrtOp, Op.FLOOR: math.FloorOp, Op.CEIL: math.CeilOp, Op.TRUNC: math.TruncOp},
    **{Op.ROUNDEVEN: math.RoundEvenOp, Op.EXP: math.ExpOp, Op.LOG: math.LogOp, Op.LOG1P: math.Log1pOp},
    **{Op.TANH: math.TanhOp, Op.ERF: math.ErfOp, Op.FMA: math.FmaOp, Op.SIN: math.SinOp, Op.COS: math.CosOp},
    Op.COPYSIGN: math.CopySignOp,
}
_ON_INTEGERS: dict[Op, type[Operation]] = {
    **{Op.ADD: arith.AddiOp, Op.SUB: arith.SubiOp, Op.MUL: arith.MuliOp},
    **{Op.MAXIMUM: arith.MaxSIOp, Op.MINIMUM: arith.MinSIOp},
    **{Op.AND: arith.AndIOp, Op.OR: arith.OrIOp, Op.XOR: arith.XOrIOp},
}
_FLOAT_PREDICATES = {Op.EQ: 1, Op.LT: 4, Op.LE: 5}
_INTEGER_PREDICATES = {Op.EQ: 0, Op.LT: 2}
FUNCTION_OF = {op: name for table in (_ON_FLOATS, _ON_INTEGERS) for name, op in table.items()}
_UNSIGNED_DIVISION = {Op.FLOORDIV: Op.UDIV, Op.MOD: Op.UREM}
_ON_BOOLS = {Op.ADD: Op.OR, Op.MAXIMUM: Op.OR, Op.MUL: Op.AND, Op.MINIMUM: Op.AND}
_UNSIGNED = {dtype.bits: dtype for dtype in dtypes.TENSOR_DTYPES if dtype.kind == "unsigned"} | {1: BOOL}


@cache
def _predicate(number: int) -> dict[str, Attribute]:
    return {"predicate": IntegerAttr(number, i64)}


@cache
def _integer(value: int, dtype: DType) -> Attribute:
    return IntegerAttr(value, dtype.ir_type, truncate_bits=True)  # type: ignore[call-overload, no-any-return]


def constant(builder: Builder, value: float, dtype: DType) -> SSAValue:
    is_float = dtype.is_floating_point
    if dtype is INDEX:
        value = (int(value) + (1 << 63)) % (1 << 64) - (1 << 63)
    attribute = FloatAttr(float(value), dtype.ir_type) if is_float else _integer(int(value), dtype)  # type: ignore[call-overload]
    return builder.value(arith.ConstantOp, (), dtype.ir_type, value=attribute)


def _conversion(source: DType, result: DType) -> str:
    if source.is_floating_point and result.is_floating_point:
        return "extf" if result.bits > source.bits else "truncf"
    if source.is_floating_point or result.is_floating_point:
        signed = (result if source.is_floating_point else source).is_signed
        return ("fptosi" if signed else "fptoui") if source.is_floating_point else "sitofp" if signed else "uitofp"
    if source.bits == result.bits:
        return "index_cast"
    return "trunci" if result.bits < source.bits else "extsi" if source.is_signed else "extui"


def combiner_of(reduction: Expr) -> Op:
    """The function that takes one step of a reduction."""
    return _ON_BOOLS[reduction.combiner] if reduction.dtype is BOOL else reduction.combiner


def emit_function(
    builder: Builder, name: Op, dtype: DType, operands: Sequence[SSAValue], result: DType | None = None
) -> SSAValue:
    """One of the functions of formulas, on operands of `dtype`: all scalars or all vectors."""
    result_type = vector_type((result or dtype).ir_type, kernel.lanes_of(operands[-1].type))
    is_float = dtype.is_floating_point
    predicates = _FLOAT_PREDICATES if is_float else _INTEGER_PREDICATES
    is_standard = dtype.kind != "unsigned" and dtype.computed_as is dtype
    if is_standard and name in predicates and kernel.lanes_of(result_type) is None:
        return builder.value(
            arith.CmpfOp if is_float else arith.CmpiOp, operands, result_type, **_predicate(predicates[name])
        )
    if is_standard and (kind := (_ON_FLOATS if is_float else _ON_INTEGERS).get(name)) is not None:
        return builder.value(kind, operands, result_type)
    return builder.value(kernel.ApplyOp, operands, result_type, function=name, dtype=dtype)


def emit_node(builder: Builder, node: Expr, operands: Sequence[SSAValue]) -> SSAValue:
    """An arithmetic node whose operands have been emitted."""
    source = node.args[-1].dtype
    result_type = vector_type(node.dtype.ir_type, kernel.lanes_of(operands[-1].type))
    match node.op:
        case Op.OPAQUE:
            return operands[0]
        case Op.CAST | Op.BITCAST:
            if operands[0].type == result_type:
                return operands[0]
            name = "bitcast" if node.op is Op.BITCAST else _conversion(source, node.dtype)
            return builder.value(kernel.ConvertOp, operands, result_type, conversion=name)
        case Op.SELECT:
            kind = arith.SelectOp if kernel.lanes_of(operands[0].type) is None else kernel.SelectOp
            return builder.value(kind, operands, result_type)
        case Op.FLOORDIV | Op.MOD if source is INDEX and min(arg.low for arg in node.args) >= 0:
            return emit_function(builder, _UNSIGNED_DIVISION[node.op], source, operands)
    return emit_function(builder, node.op, source, operands, node.dtype)


def read_node(op: Operation, operands: Sequence[Expr]) -> Expr | None:
    """The formula of an arithmetic operation; None for any other."""
    # IR integers carry no sign, so each operation says how it takes them.
    signed = [cast(value, dtypes.from_ir_type(ssa.type)) for value, ssa in zip(operands, op.operands)]
    match op:
        case arith.ConstantOp():
            return const(op.value.value.data, dtypes.from_ir_type(op.result.type))  # type: ignore[union-attr]
        case arith.SelectOp():
            return select(*(operands if operands[1].dtype is operands[2].dtype else signed))
        case arith.CmpiOp() | arith.CmpfOp():
            table = _FLOAT_PREDICATES if isinstance(op, arith.CmpfOp) else _INTEGER_PREDICATES
            name = next((name for name, number in table.items() if number == op.predicate.value.data), None)
            return None if name is None else apply(name, *signed)
        case kernel.ApplyOp():
            name = {short: long for long, short in _UNSIGNED_DIVISION.items()}.get(op.function.data) or op.function.data
            return apply(name, *[cast(value, op.dtype.data) for value in operands])
        case kernel.ConvertOp():
            conversion, result = op.conversion.data, dtypes.from_ir_type(op.result.type)
            if conversion is Conversion.BITCAST:
                return bitcast(signed[0], result)
            source = (
                cast(operands[0], _UNSIGNED[operands[0].dtype.bits])
                if conversion in (Conversion.EXTUI, Conversion.UITOFP)
                else signed[0]
            )
            return cast(source, _UNSIGNED[result.bits] if conversion is Conversion.FPTOUI else result)
    return apply(FUNCTION_OF[type(op)], *signed) if type(op) in FUNCTION_OF else None
