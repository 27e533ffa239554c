"""Conversion of `arith`, `math` and the arithmetic of `ext` and `vector`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.dialects import arith, llvm, vector
from xdsl.dialects.builtin import BFloat16Type, Float16Type, IntegerType, f16, f32, i1, i8, i16, i32, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.dialects import dtypes, ext
from tensorscript.dialects.builder import terms
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.llvm import VectorConstantOp, vector_type
from tensorscript.passes import scalars
from tensorscript.passes.llvm.converter import Converter, converts, llvm_type
from tensorscript.passes.llvm.dot_products import dot4

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "rem": "frem"}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "fma": "fmuladd",
    **{n: n for n in ("sqrt", "floor", "ceil", "trunc", "roundeven", "copysign")},
}
_CONVERSIONS = {"extsi": "sext", "extui": "zext", "trunci": "trunc", "extf": "fpext", "truncf": "fptrunc"}
_COMPARE_I = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_COMPARE_F = (
    "false",
    "oeq",
    "ogt",
    "oge",
    "olt",
    "ole",
    "one",
    "ord",
    "ueq",
    "ugt",
    "uge",
    "ult",
    "ule",
    "une",
    "uno",
    "true",
)
_REDUCTIONS = {
    "maxsi": "smax",
    "minsi": "smin",
    "maxui": "umax",
    "minui": "umin",
    "maximumf": "fmaximum",
    "minimumf": "fminimum",
}


def _like(value: SSAValue, element: Attribute) -> Attribute:
    return vector_type(element, ext.lanes_of(value.type))


def _by_lane(c: Converter, callee: str, operands: Sequence[SSAValue]) -> SSAValue:
    """Call a scalar function, in a loop over the lanes if there are any."""
    type_, lanes = operands[0].type, ext.lanes_of(operands[0].type)
    if lanes is None:
        return c.call(callee, operands, type_).results[0]
    element = ext.element_of(type_)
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
        return c.binary(
            "udiv" if is_quotient else "urem", a, b if is_safe else c.intrinsic("umax", (b, one), b.type).results[0]
        )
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
    wide = [c.convert("sext" if dtype.is_signed else "zext", value, _like(a, i64)) for value in (a, b)]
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
        c, scalars.FUNCTION_OF[type(op)], dtypes.from_ir_type(ext.element_of(op.results[0].type)), operands
    )


@converts(ext.ApplyOp)
def _apply(c: Converter, op: ext.ApplyOp, operands: list[SSAValue]) -> SSAValue:
    return apply_function(c, op.function.data, dtypes.BY_SHORT_NAME[op.dtype.data], operands)


@converts(arith.ConstantOp)
def _constant(c: Converter, op: arith.ConstantOp, operands: list[SSAValue]) -> SSAValue:
    return c.constant(op.value.value.data, llvm_type(op.result.type))  # type: ignore[union-attr]


@converts(arith.CmpiOp, arith.CmpfOp)
def _compare(c: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    assert isinstance(op, arith.CmpiOp | arith.CmpfOp)
    return c.compare((_COMPARE_I if isinstance(op, arith.CmpiOp) else _COMPARE_F)[op.predicate.value.data], *operands)


@converts(arith.SelectOp, ext.SelectOp)
def _select(c: Converter, op: Operation, operands: list[SSAValue]) -> SSAValue:
    return c.select(*operands)


def _to_bfloat16(c: Converter, value: SSAValue) -> SSAValue:
    """Rounds to nearest, ties to even. LLVM would call a routine of compiler-rt, which is not there."""
    bits = c.convert("bitcast", value, _like(value, i32))
    rounded = c.binary("add", bits, c.binary("add", c.binary("and", c.binary("lshr", bits, 16), 1), 0x7FFF))
    kept = c.select(c.compare("uno", value, value), c.constant(0x7FC00000, bits.type), rounded)
    return c.convert("trunc", c.binary("lshr", kept, 16), _like(value, i16))


@converts(ext.ConvertOp)
def _convert(c: Converter, op: ext.ConvertOp, operands: list[SSAValue]) -> SSAValue:
    (value,), name, wanted = operands, op.conversion.data, llvm_type(op.result.type)
    source, result = ext.element_of(op.value.type), ext.element_of(op.result.type)
    if name in ("bitcast", "index_cast"):
        return c.convert("bitcast", value, wanted)
    if isinstance(source, BFloat16Type):
        return c.convert("bitcast", c.binary("shl", c.convert("zext", value, _like(value, i32)), 16), wanted)
    if isinstance(result, BFloat16Type):
        return _to_bfloat16(c, value)
    if isinstance(source, Float16Type):
        return c.convert("fpext", c.convert("bitcast", value, _like(value, f16)), wanted)
    if isinstance(result, Float16Type):
        return c.convert("bitcast", c.convert("fptrunc", value, _like(value, f16)), wanted)
    if name in ("fptosi", "fptoui"):
        # Through a wide signed integer, so that what is out of range wraps, as it does in PyTorch.
        narrow = ext.element_of(wanted)
        assert isinstance(narrow, IntegerType)
        bits = narrow.width.data
        through = i64 if bits == 64 or (bits == 32 and name == "fptoui") or source != f32 else i32
        whole = c.convert(name if bits == 64 else "fptosi", value, _like(value, through))
        return c.convert("trunc", c.convert("freeze", whole, whole.type), wanted)
    return c.convert(_CONVERSIONS.get(name) or name, value, wanted)


@converts(vector.BroadcastOp)
def _broadcast(c: Converter, op: vector.BroadcastOp, operands: list[SSAValue]) -> SSAValue:
    type_ = llvm_type(op.results[0].type)
    return (
        c.constant(c.known[operands[0]], type_)
        if operands[0] in c.known
        else c.splat(operands[0], ext.lanes_of(type_) or 1)
    )


def _counting(c: Converter, element: Attribute, lanes: int) -> SSAValue:
    return c.value(VectorConstantOp, (), vector_type(element, lanes), terms(lanes=tuple(range(lanes))))


@converts(ext.StepOp)
def _step(c: Converter, op: ext.StepOp, operands: list[SSAValue]) -> SSAValue:
    return _counting(c, i64, ext.lanes_of(op.result.type) or 1)


@converts(vector.CreateMaskOp)
def _create_mask(c: Converter, op: vector.CreateMaskOp, operands: list[SSAValue]) -> SSAValue:
    lanes, count = ext.lanes_of(op.results[0].type) or 1, operands[0]
    for name, bound in (("smax", 0), ("smin", lanes)):
        count = c.intrinsic(name, (count, c.constant(bound)), i64).results[0]
    return c.compare("slt", _counting(c, i32, lanes), c.splat(c.convert("trunc", count, i32), lanes))


@converts(vector.ReductionOp)
def _reduction(c: Converter, op: vector.ReductionOp, operands: list[SSAValue]) -> SSAValue:
    kind, element = op.kind.data.value, llvm_type(op.results[0].type)
    if element == i1 and (lanes := ext.lanes_of(operands[0].type) or 1) > 64:
        # LLVM would compare the mask as one integer of 128 bits or more, and aborts on that for x86.
        wide = c.convert("zext", operands[0], vector_type(i8, lanes))
        return c.compare("ne", c.intrinsic(f"vector.reduce.{kind}", [wide], i8).results[0], 0)
    if isinstance(element, IntegerType) or kind in _REDUCTIONS:
        return c.intrinsic(f"vector.reduce.{_REDUCTIONS.get(kind, kind)}", operands[:1], element).results[0]
    start = c.constant(-0.0 if kind == "add" else 1.0, element)
    call = c.intrinsic(f"vector.reduce.f{kind}", (start, operands[0]), element)
    call.properties["fastmathFlags"] = llvm.FastMathAttr([FastMathFlag.REASSOC])
    return call.results[0]
