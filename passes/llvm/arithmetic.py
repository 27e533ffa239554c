"""Conversion of `arith`, `math` and `kernel.apply`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.dialects import arith, llvm
from xdsl.dialects.builtin import i1, i64
from xdsl.ir import Operation, SSAValue

from tensorscript.dialects import dtypes, kernel
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.llvm import FLOAT_PREDICATES, INTEGER_PREDICATES
from tensorscript.passes import scalars
from tensorscript.passes.llvm.converter import Converter, converts, lanes_like, llvm_type
from tensorscript.passes.llvm.dot_products import dot4

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "rem": "frem"}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "fma": "fmuladd",
    **{n: n for n in ("sqrt", "floor", "ceil", "trunc", "roundeven", "copysign")},
}


def _by_lane(c: Converter, callee: str, operands: Sequence[SSAValue]) -> SSAValue:
    """Call a scalar function, in a loop over the lanes if there are any."""
    type_, lanes = operands[0].type, kernel.lanes_of(operands[0].type)
    if lanes is None:
        return c.call(callee, operands, type_).results[0]
    element = kernel.element_of(type_)
    arrays = [c.entry.alloca(8 * lanes) for _ in operands]
    for operand, array in zip(operands, arrays):
        c.store(operand, array)
    done, turn = c.new_block(), c.new_block(i64)
    c.jump(turn, [c.constant(0)])
    c.block = turn
    places = [c.offset(array, turn.args[0], element) for array in arrays]
    c.store(c.call(callee, [c.load(place, element) for place in places], element).results[0], places[0])
    following = c.binary("add", turn.args[0], 1)
    c.branch(c.compare("slt", following, lanes), turn, done, [following], [])
    c.block = done
    return c.load(arrays[0], type_)


def _float_extreme(c: Converter, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
    """Written so that x86 needs one instruction where a bound is constant, as in ReLU."""
    beyond = "ogt" if name == "maximum" else "olt"
    if a in c.known and not math.isnan(c.known[a]):
        a, b = b, a
    picked = c.select(c.compare(beyond, b, a), b, a)
    return picked if b in c.known and not math.isnan(c.known[b]) else c.select(c.compare("uno", b, b), b, picked)


def _on_floats(c: Converter, name: str, dtype: DType, operands: Sequence[SSAValue]) -> SSAValue:
    a, b = operands[0], operands[-1]
    if name in ("lt", "le", "eq"):
        return c.compare(f"o{name}", a, b)
    if name in ("maximum", "minimum"):
        return _float_extreme(c, name, a, b)
    if name in _FLOAT_INSTRUCTIONS:
        return c.binary(_FLOAT_INSTRUCTIONS[name], a, b)
    if name in _FLOAT_INTRINSICS:
        return c.intrinsic(_FLOAT_INTRINSICS[name], operands, a.type).results[0]
    return (
        c.value(llvm.FNegOp, [a], a.type) if name == "neg" else _by_lane(c, name + "f" * (dtype.bits == 32), operands)
    )


def _divide(c: Converter, name: str, is_signed: bool, a: SSAValue, b: SSAValue) -> SSAValue:
    """Never traps: a divisor of 0, or one that would overflow, is replaced."""
    one, is_quotient = c.constant(1, b.type), name in ("udiv", "floordiv", "truncdiv")
    is_safe = c.known.get(b, 0) > 0
    if not is_signed:
        divisor = b if is_safe else c.intrinsic("umax", (b, one), b.type).results[0]
        result = c.binary("udiv" if is_quotient else "urem", a, divisor)
        # LLVM would recompute addresses from such a division inside inner loops, and then not dare to hoist them.
        return result if is_safe else c.convert("freeze", result, result.type)
    divisor = b if is_safe else c.select(c.compare("ule", c.binary("add", b, 1), 1), one, b)
    quotient, rest = c.binary("sdiv", a, divisor), c.binary("srem", a, divisor)
    if not is_safe:
        quotient = c.select(c.compare("eq", b, -1), c.binary("sub", c.constant(0, a.type), a), quotient)
    if name in ("truncdiv", "rem"):
        return quotient if is_quotient else rest
    is_rounded_up = c.binary("and", c.compare("ne", rest, 0), c.compare("slt", c.binary("xor", rest, b), 0))
    adjusted = c.binary("sub", quotient, 1) if is_quotient else c.binary("add", rest, b)
    return c.select(is_rounded_up, adjusted, quotient if is_quotient else rest)


def _shift(c: Converter, name: str, dtype: DType, a: SSAValue, b: SSAValue) -> SSAValue:
    instruction = "shl" if name == "shl" else "ashr" if dtype.is_signed else "lshr"
    if 0 <= c.known.get(b, -1) < dtype.bits:
        return c.binary(instruction, a, b)
    beyond = c.binary("ashr", a, dtype.bits - 1) if instruction == "ashr" else c.constant(0, a.type)
    return c.select(c.compare("ult", b, dtype.bits), c.binary(instruction, a, b), beyond)


def _power(c: Converter, dtype: DType, a: SSAValue, b: SSAValue) -> SSAValue:
    wide = [c.convert("sext" if dtype.is_signed else "zext", value, lanes_like(a, i64)) for value in (a, b)]
    return c.convert("trunc", _by_lane(c, "ts.numerals.power", wide), a.type)


def _on_integers(c: Converter, name: str, dtype: DType, operands: Sequence[SSAValue]) -> SSAValue:
    a, b, sign = operands[0], operands[-1], "s" if dtype.is_signed else "u"
    match name:
        case "lt" | "eq":
            return c.compare("eq" if name == "eq" else f"{sign}lt", a, b)
        case "maximum" | "minimum":
            return c.intrinsic(sign + name[:3], operands, a.type).results[0]
        case "neg":
            return c.binary("sub", c.constant(0, a.type), a)
        case "abs":
            return c.intrinsic("abs", (a, c.constant(0, i1)), a.type).results[0] if dtype.is_signed else a
        case "not":
            return c.binary("xor", a, -1)
        case "udiv" | "urem" | "floordiv" | "mod" | "truncdiv" | "rem":
            return _divide(c, name, dtype.is_signed and name[0] != "u", a, b)
        case "shl" | "shr":
            return _shift(c, name, dtype, a, b)
        case "dot4":
            return dot4(c, *operands)
        case "pow":
            return _power(c, dtype, a, b)
        case "add_overflows" | "sub_overflows" | "mul_overflows":
            pair = llvm.LLVMStructType.from_type_list([a.type, i1])
            return c.field(c.intrinsic(f"s{name[:3]}.with.overflow", operands, pair).results[0], 1, i1)
    return c.binary(name, a, b)


def apply_function(c: Converter, name: str, dtype: DType, operands: Sequence[SSAValue]) -> SSAValue:
    return (_on_floats if dtype.is_floating_point else _on_integers)(c, name, dtype, operands)


@converts(*scalars.FUNCTION_OF)
def _standard(c: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    return apply_function(
        c, scalars.FUNCTION_OF[type(op)], dtypes.from_ir_type(kernel.element_of(op.results[0].type)), operands
    )


@converts(kernel.ApplyOp)
def _apply(c: Converter, op: kernel.ApplyOp, operands: list[SSAValue]) -> SSAValue:
    return apply_function(c, op.function.data, op.dtype.data, operands)


@converts(arith.ConstantOp)
def _constant(c: Converter, op: arith.ConstantOp, operands: list[SSAValue]) -> SSAValue:
    return c.constant(op.value.value.data, llvm_type(op.result.type))  # type: ignore[union-attr]


@converts(arith.CmpiOp, arith.CmpfOp)
def _compare(c: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    assert isinstance(op, arith.CmpiOp | arith.CmpfOp)
    predicates = INTEGER_PREDICATES if isinstance(op, arith.CmpiOp) else FLOAT_PREDICATES
    return c.compare(predicates[op.predicate.value.data], *operands)


@converts(arith.SelectOp, kernel.SelectOp)
def _select(c: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    return c.select(*operands)
