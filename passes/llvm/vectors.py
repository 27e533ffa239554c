"""Conversion of the operations that make a vector, or reduce one."""

from __future__ import annotations

from xdsl.dialects import llvm, vector
from xdsl.dialects.builtin import IntegerType, i1, i8, i32, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.kernel import vector_type
from tensorscript.passes.llvm.converter import Converter, converts, llvm_type

_REDUCTIONS = {
    "maxsi": "smax",
    "minsi": "smin",
    "maxui": "umax",
    "minui": "umin",
    "maximumf": "fmaximum",
    "minimumf": "fminimum",
}


@converts(vector.BroadcastOp)
def _broadcast(c: Converter, op: vector.BroadcastOp, operands: list[SSAValue]) -> SSAValue:
    type_ = llvm_type(op.results[0].type)
    return (
        c.constant(c.known[operands[0]], type_)
        if operands[0] in c.known
        else c.splat(operands[0], kernel.lanes_of(type_) or 1)
    )


@converts(vector.ShuffleOp)
def _shuffle(c: Converter, op: vector.ShuffleOp, operands: list[SSAValue]) -> SSAValue:
    return c.shuffle(operands[0], operands[1], op.mask.get_values())


@converts(kernel.StepOp)
def _step(c: Converter, op: kernel.StepOp, operands: list[SSAValue]) -> SSAValue:
    return c.counting(i64, kernel.lanes_of(op.result.type) or 1)


@converts(vector.CreateMaskOp)
def _create_mask(c: Converter, op: vector.CreateMaskOp, operands: list[SSAValue]) -> SSAValue:
    lanes, count = kernel.lanes_of(op.results[0].type) or 1, operands[0]
    for name, bound in (("smax", 0), ("smin", lanes)):
        count = c.intrinsic(name, (count, c.constant(bound)), i64).results[0]
    return c.compare("slt", c.counting(i32, lanes), c.splat(c.convert("trunc", count, i32), lanes))


@converts(vector.ReductionOp)
def _reduction(c: Converter, op: vector.ReductionOp, operands: list[SSAValue]) -> SSAValue:
    kind, element = op.kind.data.value, llvm_type(op.results[0].type)
    if element == i1 and (lanes := kernel.lanes_of(operands[0].type) or 1) > 64:
        # LLVM would compare the mask as one integer of 128 bits or more, and aborts on that for x86.
        wide = c.convert("zext", operands[0], vector_type(i8, lanes))
        return c.compare("ne", c.intrinsic(f"vector.reduce.{kind}", [wide], i8).results[0], 0)
    if isinstance(element, IntegerType) or kind in _REDUCTIONS:
        return c.intrinsic(f"vector.reduce.{_REDUCTIONS.get(kind, kind)}", operands[:1], element).results[0]
    start = c.constant(-0.0 if kind == "add" else 1.0, element)
    call = c.intrinsic(f"vector.reduce.f{kind}", (start, operands[0]), element)
    call.properties["fastmathFlags"] = llvm.FastMathAttr([FastMathFlag.REASSOC])
    return call.results[0]
