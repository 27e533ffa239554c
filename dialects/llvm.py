"""What this project adds to xDSL's `llvm` dialect."""

from __future__ import annotations

import re

from xdsl.dialects import llvm
from xdsl.dialects.builtin import (
    VectorType,
    i64,
)
from xdsl.ir import Dialect, Operation, TypeAttribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, var_operand_def, var_result_def

from tensorscript.dialects.ir.base import CompactOp, expect
from tensorscript.dialects.kernel import lanes_of
from tensorscript.dialects.terms import TermAttr

POINTER = llvm.LLVMPointerType()
VOID = llvm.LLVMVoidType()
TAGGED = llvm.LLVMStructType.from_type_list([i64, i64])
"""A tagged value: the tag, then the payload."""
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
"""In the order in which `arith` numbers them."""


class UnaryOp(CompactOp):
    value = operand_def()
    result = result_def()


def _conversion(name: str) -> type[Operation]:
    members = {"name": f"llvm.{name}", "__doc__": f"LLVM's `{name}`, on a scalar or a vector."}
    return irdl_op_definition(type(f"{name.title()}Op", (UnaryOp,), members))


# xDSL lacks half of these, and its others reject vectors.
CONVERSIONS = {
    name: _conversion(name)
    for name in ("sext", "zext", "trunc", "fpext", "fptrunc", "sitofp", "uitofp", "fptosi", "fptoui", "freeze")
}


@irdl_op_definition
class SelectOp(CompactOp):
    """LLVM's `select`; the condition may be a vector."""

    name = "llvm.select"
    condition = operand_def()
    chosen = operand_def()
    otherwise = operand_def()
    result = result_def()


@irdl_op_definition
class CompareOp(CompactOp):
    """LLVM's `icmp` or `fcmp`, on scalars, pointers or vectors."""

    name = "llvm.cmp"
    predicate = prop_def(TermAttr)
    left = operand_def()
    right = operand_def()
    result = result_def()

    def verify_(self) -> None:
        expect(self.predicate.data in (*INTEGER_PREDICATES, *FLOAT_PREDICATES), f"there is no {self.predicate.text}")
        expect(self.left.type == self.right.type, "compares values of one type")


@irdl_op_definition
class ExtractElementOp(CompactOp):
    """One lane of a vector."""

    name = "llvm.extractelement"
    vector = operand_def()
    position = operand_def()
    result = result_def()


@irdl_op_definition
class PointersOp(CompactOp):
    """`getelementptr` with a vector of offsets."""

    name = "llvm.pointers"
    element = prop_def(TypeAttribute)
    base = operand_def()
    offsets = operand_def(VectorType)
    result = result_def(VectorType)


@irdl_op_definition
class VectorConstantOp(CompactOp):
    """A constant vector, from its lanes or from one number for all of them."""

    name = "llvm.mlir.vector"
    lanes = prop_def(TermAttr)
    result = result_def(VectorType)

    def verify_(self) -> None:
        lanes = self.lanes.data
        expect(isinstance(lanes, tuple) and len(lanes) in (1, lanes_of(self.result.type)), "needs one number or all")


@irdl_op_definition
class DataOp(CompactOp):
    """A global: `count` times the bytes that `content` gives in hexadecimal. It is "constant" or "shared"."""

    name = "llvm.mlir.data"
    symbol = prop_def(TermAttr)
    access = prop_def(TermAttr)
    content = prop_def(TermAttr)
    count = prop_def(TermAttr)

    def verify_(self) -> None:
        expect(self.access.data in ("constant", "shared"), "is constant or shared")
        expect(re.fullmatch(r'"([0-9a-f]{2})*"', self.content.text), "expected bytes in hexadecimal")


@irdl_op_definition
class AtomicOp(CompactOp):
    """A sequentially consistent `load`, `store`, or read-modify-write (`add`, `xchg`); gives the old value."""

    name = "llvm.atomic"
    operation = prop_def(TermAttr)
    address = operand_def()
    values = var_operand_def()
    outputs = var_result_def()

    def verify_(self) -> None:
        counts = {"load": (0, 1), "store": (1, 0), "add": (1, 1), "xchg": (1, 1)}.get(self.operation.data)
        expect(counts == (len(self.values), len(self.outputs)), "is a load, store, add or xchg, with what that needs")


_ADDED: list[type[Operation]] = [
    *CONVERSIONS.values(),
    SelectOp,
    CompareOp,
    ExtractElementOp,
    PointersOp,
    VectorConstantOp,
    DataOp,
    AtomicOp,
]
Llvm = Dialect(
    "llvm",
    [op for op in llvm.LLVM.operations if op.name not in {added.name for added in _ADDED}] + _ADDED,
    list(llvm.LLVM.attributes),
)
