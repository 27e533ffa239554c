"""Formulas as operations of `arith`, `math` and `kernel`, one node at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IndexType, IntegerAttr, IntegerType, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.dtypes import BOOL, INDEX, DType
from tensorscript.dialects.formula import Expr, Op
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
_FLOAT_PREDICATES = {Op.EQ: "oeq", Op.LT: "olt", Op.LE: "ole"}
_INTEGER_PREDICATES = {Op.EQ: "eq", Op.LT: "slt"}
FUNCTION_OF = {op: name for table in (_ON_FLOATS, _ON_INTEGERS) for name, op in table.items()}
UNSIGNED_DIVISION = {Op.FLOORDIV: Op.UDIV, Op.MOD: Op.UREM}
_ON_BOOLS = {Op.ADD: Op.OR, Op.MAXIMUM: Op.OR, Op.MUL: Op.AND, Op.MINIMUM: Op.AND}


@cache
def _comparison(name: Op, is_float: bool) -> tuple[type[Operation], Attribute] | None:
    """The operation and its predicate, if `name` is a comparison."""
    if is_float and name in _FLOAT_PREDICATES:
        return arith.CmpfOp, IntegerAttr(arith.CMPF_COMPARISON_OPERATIONS.index(_FLOAT_PREDICATES[name]), i64)
    if not is_float and name in _INTEGER_PREDICATES:
        return arith.CmpiOp, IntegerAttr(arith.CMPI_COMPARISON_OPERATIONS.index(_INTEGER_PREDICATES[name]), i64)
    return None


@cache
def _integer(value: int, dtype: DType) -> Attribute:
    type_ = dtype.ir_type
    assert isinstance(type_, IntegerType | IndexType)
    if dtype is INDEX:
        value = (value + (1 << 63)) % (1 << 64) - (1 << 63)
    return IntegerAttr(value, type_, truncate_bits=True)


@lru_cache(maxsize=1 << 10)
def _float(value: str, dtype: DType) -> Attribute:
    """The value comes in hexadecimal, since Python holds 0.0 and -0.0 equal."""
    assert isinstance(dtype.ir_type, AnyFloat)
    return FloatAttr(float.fromhex(value), dtype.ir_type)


def constant(builder: Builder, value: float, dtype: DType) -> SSAValue:
    """An integer that does not fit wraps around."""
    type_ = dtype.ir_type
    attribute = _float(float(value).hex(), dtype) if dtype.is_floating_point else _integer(int(value), dtype)
    return builder.value(arith.ConstantOp, (), type_, value=attribute)


def combiner_of(reduction: Expr) -> Op:
    """The function that takes one step of a reduction."""
    return _ON_BOOLS[reduction.combiner] if reduction.dtype is BOOL else reduction.combiner


def emit_function(
    builder: Builder, name: Op, dtype: DType, operands: Sequence[SSAValue], result: DType | None = None
) -> SSAValue:
    """One of the functions of formulas, on operands of `dtype`: all scalars or all vectors."""
    result_type = vector_type((result or dtype).ir_type, kernel.lanes_of(operands[-1].type))
    is_float = dtype.is_floating_point
    is_standard = dtype.kind != "unsigned" and dtype.computed_as is dtype
    if is_standard and (comparison := _comparison(name, is_float)) and kernel.lanes_of(result_type) is None:
        return builder.value(comparison[0], operands, result_type, predicate=comparison[1])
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
            is_signed = node.dtype.is_signed if source.is_floating_point else source.is_signed
            name = Conversion.BITCAST if node.op is Op.BITCAST else Conversion.between(source, node.dtype, is_signed)
            return builder.value(kernel.ConvertOp, operands, result_type, conversion=name)
        case Op.SELECT:
            kind = arith.SelectOp if kernel.lanes_of(operands[0].type) is None else kernel.SelectOp
            return builder.value(kind, operands, result_type)
        case Op.FLOORDIV | Op.MOD if source is INDEX and min(arg.low for arg in node.args) >= 0:
            return emit_function(builder, UNSIGNED_DIVISION[node.op], source, operands)
    return emit_function(builder, node.op, source, operands, node.dtype)
