"""Conversion of `arith`, `math` and `kernel.apply`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.dialects import arith, llvm
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32, i1, i32, i64
from xdsl.dialects.math import CountTrailingZerosOp, CtPopOp
from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import dtypes, kernel
from tensorscript.dialects.abi import WORD_BYTES
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.formula import Op
from tensorscript.dialects.llvm import FLOAT_PREDICATES, INTEGER_PREDICATES
from tensorscript.passes import scalars
from tensorscript.passes.llvm.converter import Converter, Rules, lanes_like, llvm_type
from tensorscript.passes.llvm.dot_products import centred_dot4, dot2, dot4, in_two_parts, shift_halves

RULES = Rules[Converter]()

_FLOAT_INSTRUCTIONS = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv", Op.REM: "frem"}
_FLOAT_COMPARISONS = {Op.LT: "olt", Op.LE: "ole", Op.EQ: "oeq"}
_FLOAT_INTRINSICS = {
    Op.ABS: "fabs",
    Op.FMA: "fmuladd",
    **{same: same.value for same in (Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUNDEVEN, Op.COPYSIGN)},
}
_OVERFLOW_INTRINSICS = {
    Op.ADD_OVERFLOWS: "sadd.with.overflow",
    Op.SUB_OVERFLOWS: "ssub.with.overflow",
    Op.MUL_OVERFLOWS: "smul.with.overflow",
}
_QUOTIENTS = (Op.UDIV, Op.FLOORDIV, Op.TRUNCDIV)


def _by_lane(code: Converter, callee: str, operands: Sequence[SSAValue]) -> SSAValue:
    """Call a scalar function, in a loop over the lanes if there are any."""
    type_, lanes = operands[0].type, kernel.lanes_of(operands[0].type)
    if lanes is None:
        return code.call(callee, operands, type_).results[0]
    element = kernel.element_of(type_)
    arrays = [code.entry.alloca(WORD_BYTES * lanes) for _ in operands]
    for operand, array in zip(operands, arrays):
        code.store(operand, array)
    done, iteration = code.new_block(), code.new_block(i64)
    code.jump(iteration, [code.constant(0)])
    code.block = iteration
    places = [code.offset(array, iteration.args[0], element) for array in arrays]
    code.store(code.call(callee, [code.load(place, element) for place in places], element).results[0], places[0])
    following = code.binary("add", iteration.args[0], 1)
    code.branch(code.compare("slt", following, lanes), iteration, done, [following], [])
    code.block = done
    return code.load(arrays[0], type_)


def _is_broadcast(value: SSAValue) -> bool:
    return isinstance(value.owner, llvm.ShuffleVectorOp) and not any(value.owner.mask.get_values())


def _fills_avx2_vectors(code: Converter, value: SSAValue) -> bool:
    target, lanes = code.output.target, kernel.lanes_of(value.type) or 1
    return target.name == "avx2" and "avx2" in target.features and kernel.element_of(value.type) == f32 and lanes >= 8


def _rectified(code: Converter, value: SSAValue, zero: SSAValue) -> SSAValue:
    """In one instruction. For a bound of zero, LLVM would compare and mask."""
    if kernel.lanes_of(value.type) != 8:
        return in_two_parts(code, _rectified, value, zero)
    return code.intrinsic("x86.avx.max.ps.256", (zero, value), value.type).results[0]


def float_extreme(code: Converter, function: Op, a: SSAValue, b: SSAValue) -> SSAValue:
    """Written so that x86 needs one instruction where a bound is constant, as in ReLU."""
    beyond = "ogt" if function is Op.MAXIMUM else "olt"
    # Only `b` is tested for NaN. That test leaves the loop if it is of a broadcast number.
    if (a in code.known and not math.isnan(code.known[a])) or (_is_broadcast(a) and b not in code.known):
        a, b = b, a
    if function is Op.MAXIMUM and code.known.get(b) == 0 and _fills_avx2_vectors(code, a):
        return _rectified(code, a, b)
    picked = code.select(code.compare(beyond, b, a), b, a)
    if b in code.known and not math.isnan(code.known[b]):
        return picked
    is_nan = code.compare("uno", b, b)
    if kernel.lanes_of(b.type) is None:
        return code.select(is_nan, b, picked)
    # All ones is a NaN, and setting bits is cheaper than blending.
    words = lanes_like(b, i32 if kernel.element_of(b.type) == f32 else i64)
    marked = code.binary("or", code.convert("bitcast", picked, words), code.convert("sext", is_nan, words))
    return code.convert("bitcast", marked, b.type)


def _on_floats(code: Converter, function: Op, dtype: DType, operands: Sequence[SSAValue]) -> SSAValue:
    a, b = operands[0], operands[-1]
    if function in _FLOAT_INSTRUCTIONS:
        return code.binary(_FLOAT_INSTRUCTIONS[function], a, b)
    if function in _FLOAT_INTRINSICS:
        return code.intrinsic(_FLOAT_INTRINSICS[function], operands, a.type).results[0]
    if function in _FLOAT_COMPARISONS:
        return code.compare(_FLOAT_COMPARISONS[function], a, b)
    if function in (Op.MAXIMUM, Op.MINIMUM):
        return float_extreme(code, function, a, b)
    if function is Op.NEG:
        return code.value(llvm.FNegOp, [a], a.type)
    in_c_library = f"{function}f" if dtype is dtypes.FLOAT32 else function.value
    return _by_lane(code, in_c_library, operands)


def _divide_unsigned(code: Converter, function: Op, a: SSAValue, b: SSAValue) -> SSAValue:
    """Never traps: a divisor of 0 is replaced by 1."""
    instruction = "udiv" if function in _QUOTIENTS else "urem"
    if code.known.get(b, 0) > 0:
        return code.binary(instruction, a, b)
    divisor = code.intrinsic("umax", (b, code.constant(1, b.type)), b.type).results[0]
    # LLVM would recompute addresses from such a division inside inner loops, and then not dare to hoist them.
    return code.freeze(code.binary(instruction, a, divisor))


def _divide_signed(code: Converter, function: Op, a: SSAValue, b: SSAValue) -> SSAValue:
    """Never traps: a divisor of 0, or of -1, which can overflow, is replaced by 1."""
    is_safe = code.known.get(b, 0) > 0
    divisor = b
    if not is_safe:
        is_zero_or_minus_one = code.compare("ule", code.binary("add", b, 1), 1)
        divisor = code.select(is_zero_or_minus_one, code.constant(1, b.type), b)
    quotient, rest = code.binary("sdiv", a, divisor), code.binary("srem", a, divisor)
    if not is_safe:
        quotient = code.select(code.compare("eq", b, -1), code.binary("sub", code.constant(0, a.type), a), quotient)
    if function in (Op.TRUNCDIV, Op.REM):
        return quotient if function is Op.TRUNCDIV else rest
    # LLVM rounds towards zero, and Python down: -7 / 2 is -3 with a rest of -1, and must become -4 with a rest of 1.
    is_inexact = code.compare("ne", rest, 0)
    is_rounded_up = code.binary("and", is_inexact, code.compare("slt", code.binary("xor", rest, b), 0))
    if function is Op.FLOORDIV:
        return code.select(is_rounded_up, code.binary("sub", quotient, 1), quotient)
    return code.select(is_rounded_up, code.binary("add", rest, b), rest)


def _shift(code: Converter, instruction: str, dtype: DType, a: SSAValue, b: SSAValue) -> SSAValue:
    """A count beyond the width shifts everything out, where LLVM's instruction would give poison."""
    if 0 <= code.known.get(b, -1) < dtype.bits:
        return code.binary(instruction, a, b)
    beyond = code.binary("ashr", a, dtype.bits - 1) if instruction == "ashr" else code.constant(0, a.type)
    return code.select(code.compare("ult", b, dtype.bits), code.binary(instruction, a, b), beyond)


def _power(code: Converter, dtype: DType, a: SSAValue, b: SSAValue) -> SSAValue:
    wide = [code.convert("sext" if dtype.is_signed else "zext", value, lanes_like(a, i64)) for value in (a, b)]
    return code.convert("trunc", _by_lane(code, "ts.numerals.power", wide), a.type)


def _on_integers(code: Converter, function: Op, dtype: DType, operands: Sequence[SSAValue]) -> SSAValue:
    a, b, sign = operands[0], operands[-1], "s" if dtype.is_signed else "u"
    match function:
        case Op.ADD | Op.SUB | Op.MUL | Op.AND | Op.OR | Op.XOR:
            return code.binary(function.value, a, b)
        case Op.EQ:
            return code.compare("eq", a, b)
        case Op.LT:
            return code.compare(f"{sign}lt", a, b)
        case Op.MAXIMUM:
            return code.intrinsic(f"{sign}max", operands, a.type).results[0]
        case Op.MINIMUM:
            return code.intrinsic(f"{sign}min", operands, a.type).results[0]
        case Op.NEG:
            return code.binary("sub", code.constant(0, a.type), a)
        case Op.ABS:
            return code.intrinsic("abs", (a, code.constant(0, i1)), a.type).results[0] if dtype.is_signed else a
        case Op.NOT:
            return code.binary("xor", a, -1)
        case Op.FLOORDIV | Op.MOD | Op.TRUNCDIV | Op.REM if dtype.is_signed:
            return _divide_signed(code, function, a, b)
        case Op.FLOORDIV | Op.MOD | Op.TRUNCDIV | Op.REM | Op.UDIV | Op.UREM:
            return _divide_unsigned(code, function, a, b)
        case Op.SHL:
            return _shift(code, "shl", dtype, a, b)
        case Op.SHR:
            return _shift(code, "ashr" if dtype.is_signed else "lshr", dtype, a, b)
        case Op.DOT4:
            return dot4(code, *operands)
        case Op.CENTRED_DOT4:
            return centred_dot4(code, *operands)
        case Op.DOT2:
            return dot2(code, *operands)
        case Op.SHL_HALVES | Op.SHR_HALVES:
            return shift_halves(code, "shl" if function is Op.SHL_HALVES else "ashr", a, b)
        case Op.POW:
            return _power(code, dtype, a, b)
        case Op.ADD_OVERFLOWS | Op.SUB_OVERFLOWS | Op.MUL_OVERFLOWS:
            pair = llvm.LLVMStructType.from_type_list([a.type, i1])
            return code.field(code.intrinsic(_OVERFLOW_INTRINSICS[function], operands, pair).results[0], 1, i1)
    raise CompileError(f"'{function}' of integers cannot be converted to the llvm dialect")


def _apply_function(code: Converter, function: Op, dtype: DType, operands: Sequence[SSAValue]) -> SSAValue:
    if dtype.is_floating_point:
        return _on_floats(code, function, dtype, operands)
    return _on_integers(code, function, dtype, operands)


@RULES.converts(*scalars.FUNCTION_OF)
def _standard(code: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    dtype = dtypes.from_ir_type(kernel.element_of(op.results[0].type))
    return _apply_function(code, scalars.FUNCTION_OF[type(op)], dtype, operands)


@RULES.converts(kernel.ApplyOp)
def _apply(code: Converter, op: kernel.ApplyOp, operands: list[SSAValue]) -> SSAValue:
    return _apply_function(code, op.function.data, op.dtype.data, operands)


@RULES.converts(CtPopOp)
def _count_ones(code: Converter, op: CtPopOp, operands: list[SSAValue]) -> SSAValue:
    return code.intrinsic("ctpop", operands, operands[0].type).results[0]


@RULES.converts(CountTrailingZerosOp)
def _count_trailing_zeros(code: Converter, op: CountTrailingZerosOp, operands: list[SSAValue]) -> SSAValue:
    is_zero_undefined = code.constant(0, i1)
    return code.intrinsic("cttz", [*operands, is_zero_undefined], operands[0].type).results[0]


@RULES.converts(arith.ConstantOp)
def _constant(code: Converter, op: arith.ConstantOp, operands: list[SSAValue]) -> SSAValue:
    if not isinstance(op.value, IntegerAttr | FloatAttr):
        raise CompileError(f"only a scalar arith.constant can be converted to the llvm dialect, not {op.value}")
    return code.constant(op.value.value.data, llvm_type(op.result.type))


@RULES.converts(arith.CmpiOp, arith.CmpfOp)
def _compare(code: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    assert isinstance(op, arith.CmpiOp | arith.CmpfOp)
    predicates = INTEGER_PREDICATES if isinstance(op, arith.CmpiOp) else FLOAT_PREDICATES
    return code.compare(predicates[op.predicate.value.data], *operands)


@RULES.converts(arith.SelectOp, kernel.SelectOp)
def _select(code: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    return code.select(*operands)
