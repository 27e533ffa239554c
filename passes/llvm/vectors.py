"""Conversion of the operations that make a vector, or reduce one."""

from __future__ import annotations

from xdsl.dialects import llvm, vector
from xdsl.dialects.builtin import IntegerType, i1, i8, i32, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.formula import Op
from tensorscript.dialects.kernel import vector_type
from tensorscript.passes.llvm.arithmetic import float_extreme
from tensorscript.passes.llvm.converter import Converter, Rules, llvm_type

RULES = Rules[Converter]()

_WIDEST_MASK = 64
"""LLVM reduces a mask by comparing it as one integer, and for x86 aborts on a wider one."""
_REDUCTIONS = {
    "maxsi": "smax",
    "minsi": "smin",
    "maxui": "umax",
    "minui": "umin",
}
_EXTREMES = {"maximumf": Op.MAXIMUM, "minimumf": Op.MINIMUM}


@RULES.converts(vector.BroadcastOp)
def _broadcast(code: Converter, op: vector.BroadcastOp, operands: list[SSAValue]) -> SSAValue:
    (value,), type_ = operands, llvm_type(op.results[0].type)
    if value in code.known:
        return code.constant(code.known[value], type_)
    return code.splat(value, kernel.lanes_of(type_) or 1)


@RULES.converts(vector.ShuffleOp)
def _shuffle(code: Converter, op: vector.ShuffleOp, operands: list[SSAValue]) -> SSAValue:
    first, second = operands
    return code.shuffle(first, second, op.mask.get_values())


@RULES.converts(kernel.StepOp)
def _step(code: Converter, op: kernel.StepOp, operands: list[SSAValue]) -> SSAValue:
    return code.counting(i64, kernel.lanes_of(op.result.type) or 1)


@RULES.converts(kernel.BitsOp)
def _bits(code: Converter, op: kernel.BitsOp, operands: list[SSAValue]) -> SSAValue:
    bits = code.convert("bitcast", operands[0], IntegerType(kernel.lanes_of(op.mask.type) or 1))
    return code.convert("zext", bits, i64)


@RULES.converts(vector.CreateMaskOp)
def _create_mask(code: Converter, op: vector.CreateMaskOp, operands: list[SSAValue]) -> SSAValue:
    lanes, count = kernel.lanes_of(op.results[0].type) or 1, operands[0]
    for name, bound in (("smax", 0), ("smin", lanes)):
        count = code.intrinsic(name, (count, code.constant(bound)), i64).results[0]
    return code.compare("slt", code.counting(i32, lanes), code.splat(code.convert("trunc", count, i32), lanes))


def _extreme_lane(code: Converter, function: Op, lanes: SSAValue) -> SSAValue:
    """By halves. LLVM's own reduction orders the two zeros, for which x86 needs a branch in each step."""
    while (count := kernel.lanes_of(lanes.type) or 1) > 1:
        halves = range((count + 1) // 2), range(count // 2, count)
        lanes = float_extreme(code, function, *(code.shuffle(lanes, lanes, half) for half in halves))
    return code.convert("bitcast", lanes, kernel.element_of(lanes.type))


@RULES.converts(vector.ReductionOp)
def _reduction(code: Converter, op: vector.ReductionOp, operands: list[SSAValue]) -> SSAValue:
    kind, element = op.kind.data.value, llvm_type(op.results[0].type)
    if element == i1 and (lanes := kernel.lanes_of(operands[0].type) or 1) > _WIDEST_MASK:
        wide = code.convert("zext", operands[0], vector_type(i8, lanes))
        return code.compare("ne", code.intrinsic(f"vector.reduce.{kind}", [wide], i8).results[0], 0)
    if kind in _EXTREMES:
        return _extreme_lane(code, _EXTREMES[kind], operands[0])
    if isinstance(element, IntegerType):
        return code.intrinsic(f"vector.reduce.{_REDUCTIONS.get(kind, kind)}", operands[:1], element).results[0]
    start = code.constant(-0.0 if kind == "add" else 1.0, element)
    call = code.intrinsic(f"vector.reduce.f{kind}", (start, operands[0]), element)
    call.properties["fastmathFlags"] = llvm.FastMathAttr([FastMathFlag.REASSOC])
    return call.results[0]
