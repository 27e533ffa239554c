"""Reads one scalar operation of `arith`, `math` or `kernel` as a formula.

IR integers carry no sign, and formulas do. So a formula stands for the bits of an SSA value, and each operation first
casts its operands to the sign that it takes them with.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Operation

from tensorscript.dialects import kernel
from tensorscript.dialects.dtypes import BOOL, INT8, TENSOR_DTYPES, UINT8, DType
from tensorscript.dialects.formula import FALSE, TRUE, Expr, Op, apply, bitcast, cast, maximum, minimum, select
from tensorscript.dialects.formula.ops import ARITHMETIC, COMBINERS, MATH_FUNCTIONS
from tensorscript.dialects.kernel import Conversion, Merge
from tensorscript.passes import scalars
from tensorscript.passes.loops.refusals import refusal, scalar_dtype

_UNSIGNED_DTYPES = {dtype.bits: dtype for dtype in TENSOR_DTYPES if dtype.kind in ("unsigned", "bool")}
_FUNCTIONS: dict[type[Operation], Op] = {
    **scalars.FUNCTION_OF,
    **{arith.DivSIOp: Op.TRUNCDIV, arith.RemSIOp: Op.REM, arith.FloorDivSIOp: Op.FLOORDIV},
    **{arith.ShLIOp: Op.SHL, arith.ShRSIOp: Op.SHR, math.AbsIOp: Op.ABS},
    **{math.Exp2Op: Op.EXP2, math.ExpM1Op: Op.EXPM1, math.Log2Op: Op.LOG2, math.Log10Op: Op.LOG10},
    **{math.TanOp: Op.TAN, math.AsinOp: Op.ASIN, math.AcosOp: Op.ACOS, math.AtanOp: Op.ATAN, math.Atan2Op: Op.ATAN2},
    **{math.SinhOp: Op.SINH, math.CoshOp: Op.COSH, math.AsinhOp: Op.ASINH, math.AcoshOp: Op.ACOSH},
    **{math.AtanhOp: Op.ATANH, math.CbrtOp: Op.CBRT},
}
_UNSIGNED_FUNCTIONS: dict[type[Operation], Op] = {
    **{arith.DivUIOp: Op.FLOORDIV, arith.RemUIOp: Op.MOD, arith.ShRUIOp: Op.SHR},
    **{arith.MaxUIOp: Op.MAXIMUM, arith.MinUIOp: Op.MINIMUM},
}
_COMPOSITES: dict[type[Operation], Callable[[Sequence[Expr]], Expr]] = {
    math.RsqrtOp: lambda operands: 1 / apply(Op.SQRT, *operands),
    arith.MaxnumfOp: lambda operands: _ignoring_nan(maximum, *operands),
    arith.MinnumfOp: lambda operands: _ignoring_nan(minimum, *operands),
}
_CONVERSIONS: dict[type[Operation], Conversion] = {
    **{arith.ExtSIOp: Conversion.EXTSI, arith.ExtUIOp: Conversion.EXTUI, arith.TruncIOp: Conversion.TRUNCI},
    **{arith.SIToFPOp: Conversion.SITOFP, arith.UIToFPOp: Conversion.UITOFP},
    **{arith.FPToSIOp: Conversion.FPTOSI, arith.FPToUIOp: Conversion.FPTOUI},
    **{arith.ExtFOp: Conversion.EXTF, arith.TruncFOp: Conversion.TRUNCF},
    **{arith.IndexCastOp: Conversion.INDEX_CAST, arith.BitcastOp: Conversion.BITCAST},
}
_RELATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_OPPOSITES = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "une": "oeq", "uno": "ord"}
"""An unordered predicate holds for NaN, so it is the negation of an ordered one."""
_OPERAND_COUNTS = {**ARITHMETIC, **MATH_FUNCTIONS}
_FLOORING = {unsigned: flooring for flooring, unsigned in scalars.UNSIGNED_DIVISION.items()}
_BITWISE = (Op.AND, Op.OR, Op.XOR)
_BOOL_COMBINERS = {Op.OR: Op.MAXIMUM, Op.AND: Op.MINIMUM}


def _ignoring_nan(pick: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    return select(a != a, b, select(b != b, a, pick(a, b)))


def _widened(value: Expr, is_unsigned: bool) -> Expr:
    """An operand in a type that formulas compute in. As a signed number, an `i1` that is set is -1."""
    if value.dtype is BOOL:
        return cast(value, UINT8) if is_unsigned else -cast(value, INT8)
    return cast(value, _UNSIGNED_DTYPES[value.dtype.bits] if is_unsigned else value.dtype.computed_as)


def _narrowed(value: Expr, dtype: DType) -> Expr:
    """A result in its own type. An `i1` keeps the lowest bit, where a cast would test for zero."""
    return (cast(value, INT8) & 1) != 0 if dtype is BOOL else cast(value, dtype)


def _compare_floats(predicate: str, a: Expr, b: Expr) -> Expr:
    match predicate:
        case "true":
            return TRUE
        case "false":
            return FALSE
        case "ord":
            return (a == a) & (b == b)
        case "one":
            return (a < b) | (b < a)
    if predicate in _OPPOSITES:
        return ~_compare_floats(_OPPOSITES[predicate], a, b)
    return _RELATIONS[predicate.removeprefix("o")](a, b)


def _compare(op: arith.CmpiOp | arith.CmpfOp, operands: Sequence[Expr]) -> Expr:
    is_float = isinstance(op, arith.CmpfOp)
    predicates = arith.CMPF_COMPARISON_OPERATIONS if is_float else arith.CMPI_COMPARISON_OPERATIONS
    if not 0 <= (number := op.predicate.value.data) < len(predicates):
        raise refusal(op, f"has no predicate {number}")
    predicate = predicates[number]
    a, b = (_widened(value, not is_float and predicate.startswith("u")) for value in operands)
    return _compare_floats(predicate, a, b) if is_float else _RELATIONS[predicate[-2:]](a, b)


def _convert(conversion: Conversion, value: Expr, signed: Expr, result: DType) -> Expr:
    if conversion is Conversion.BITCAST:
        return bitcast(signed, result)
    if conversion in (Conversion.EXTUI, Conversion.UITOFP):
        return cast(cast(value, _UNSIGNED_DTYPES[value.dtype.bits]), result)
    if conversion is Conversion.FPTOUI and result is not BOOL:
        return cast(signed, _UNSIGNED_DTYPES[result.bits])
    return _narrowed(_widened(signed, is_unsigned=False) if signed.dtype is BOOL else signed, result)


def _apply(op: kernel.ApplyOp, operands: Sequence[Expr]) -> Expr:
    function, dtype = _FLOORING.get(op.function.data, op.function.data), op.dtype.data
    if len(operands) != _OPERAND_COUNTS[function]:
        raise refusal(op, f"needs {_OPERAND_COUNTS[function]} operands for '{op.function.data}'")
    result = apply(function, *[cast(value, dtype) for value in operands])
    if result.dtype.ir_type != op.result.type:
        raise refusal(op, f"gives {result.dtype.ir_type} for '{op.function.data}', not {op.result.type}")
    return result


def read_arithmetic(op: Operation, operands: Sequence[Expr]) -> Expr:
    """The formula of an operation with one result, given those of its operands."""
    kind, dtype = type(op), scalar_dtype(op, op.results[0].type)
    if isinstance(op, kernel.ApplyOp):
        return _apply(op, operands)
    signed = [
        value if value.dtype.kind == "float" else cast(value, scalar_dtype(op, ssa.type))
        for value, ssa in zip(operands, op.operands)
    ]
    if (function := _FUNCTIONS.get(kind)) is not None:
        if function in _BITWISE:
            return apply(function, *signed)
        return _narrowed(apply(function, *[_widened(value, is_unsigned=False) for value in signed]), dtype)
    match op:
        case arith.ConstantOp(value=IntegerAttr() | FloatAttr() as number):
            return cast(number.value.data, dtype)
        case arith.SelectOp():
            return select(*(operands if operands[1].dtype is operands[2].dtype else signed))
        case arith.CmpiOp() | arith.CmpfOp():
            return _compare(op, signed)
        case kernel.ConvertOp():
            return _convert(op.conversion.data, operands[0], signed[0], dtype)
    if kind in _CONVERSIONS and "roundingmode" not in op.attributes:
        return _convert(_CONVERSIONS[kind], operands[0], signed[0], dtype)
    if kind in _UNSIGNED_FUNCTIONS:
        unsigned = [_widened(value, is_unsigned=True) for value in signed]
        return _narrowed(apply(_UNSIGNED_FUNCTIONS[kind], *unsigned), dtype)
    if kind in _COMPOSITES:
        return cast(_COMPOSITES[kind]([_widened(value, is_unsigned=False) for value in signed]), dtype)
    raise refusal(op, "cannot stand in a kernel")


def read_combiner(op: Operation) -> Merge:
    """How the operation that takes one step of a reduction combines its terms."""
    function, dtype = _FUNCTIONS.get(type(op)), scalar_dtype(op, op.results[0].type)
    if isinstance(op, kernel.ApplyOp):
        function, dtype = op.function.data, op.dtype.data
    elif type(op) in _UNSIGNED_FUNCTIONS:
        function, dtype = _UNSIGNED_FUNCTIONS[type(op)], _UNSIGNED_DTYPES[dtype.bits]
    if dtype is BOOL:
        if function not in _BOOL_COMBINERS:
            raise refusal(op, "cannot combine the terms of a reduction of i1: use arith.ori or arith.andi")
        return Merge(_BOOL_COMBINERS[function], dtype)
    if function is None or function not in COMBINERS or len(op.operands) != 2:
        raise refusal(op, "cannot combine the terms of a reduction: use a sum, a product, a maximum or a minimum")
    if dtype.computed_as is not dtype:
        raise refusal(op, f"cannot accumulate in {dtype.short}: extend the terms to f32")
    return Merge(function, dtype)
