"""The `ext` dialect: the operations of kernels that xDSL's `arith`, `tensor`, `memref` and `vector` lack."""

from __future__ import annotations

from functools import cache

from xdsl.dialects.builtin import MemRefType, TensorType, VectorType, i1
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from tensorscript.dialects.aten import COMBINERS
from tensorscript.dialects.dtypes import BY_SHORT_NAME, INDEX
from tensorscript.dialects.ir.base import ReadOnly, TermOp, expect
from tensorscript.dialects.terms import TermAttr

CONVERSIONS = (
    *("extsi", "extui", "trunci", "index_cast", "sitofp", "uitofp"),
    *("fptosi", "fptoui", "extf", "truncf", "bitcast"),
)


def lanes_of(type_: Attribute) -> int | None:
    return type_.get_shape()[0] if isinstance(type_, VectorType) else None


def element_of(type_: Attribute) -> Attribute:
    return type_.element_type if isinstance(type_, VectorType) else type_


@cache
def vector_type(element: Attribute, lanes: int | None) -> Attribute:
    """A vector of `element`, or `element` itself if there are no lanes."""
    return element if lanes is None else VectorType(element, [lanes])


@irdl_op_definition
class ApplyOp(TermOp):
    """A function of formulas that `arith` and `math` have no operation for, on scalars or on each lane.

    `dtype` is that of the operands, since IR integers carry no sign.
    """

    name = "ext.apply"
    function = prop_def(TermAttr)
    dtype = prop_def(TermAttr)
    arguments = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(self.dtype.data in BY_SHORT_NAME, f"there is no dtype {self.dtype.text}")
        expect(len({argument.type for argument in self.arguments}) == 1, "needs operands of one type")


@irdl_op_definition
class ConvertOp(TermOp):
    """The `arith` conversion of that name, on a scalar or on each lane."""

    name = "ext.convert"
    conversion = prop_def(TermAttr)
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(self.conversion.data in CONVERSIONS, f"there is no conversion {self.conversion.text}")
        expect(lanes_of(self.value.type) == lanes_of(self.result.type), "cannot change the number of lanes")


@irdl_op_definition
class SelectOp(TermOp):
    """`arith.select` with a condition for each lane."""

    name = "ext.select"
    condition = operand_def(VectorType)
    chosen = operand_def(VectorType)
    otherwise = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(self.chosen.type == self.otherwise.type == self.result.type, "both choices must have its type")


@irdl_op_definition
class StepOp(TermOp):
    """The vector 0, 1, 2, ..."""

    name = "ext.step"
    result = result_def(VectorType)
    traits = traits_def(Pure())


@irdl_op_definition
class MaskedExtractOp(TermOp):
    """`tensor.extract` where the mask is true; elsewhere `other`, and the position may be out of bounds."""

    name = "ext.masked_extract"
    tensor = operand_def(TensorType)
    mask = operand_def(i1)
    other = operand_def()
    position = var_operand_def(INDEX.ir_type)
    result = result_def()
    traits = traits_def(Pure())


@irdl_op_definition
class UpdateOp(TermOp):
    """`destination` with `values` stored, where `mask` is true, at the positions that the other tensors hold.

    `combine` is none, or the function that merges a value with what is there and the dtype that it takes them as.
    """

    name = "ext.update"
    combine = prop_def(TermAttr)
    destination = operand_def(TensorType)
    values = operand_def(TensorType)
    mask = operand_def(TensorType)
    position = var_operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        how = self.combine.data
        expect(
            how is None or (isinstance(how, tuple) and how[0] in COMBINERS),
            f"combines by one of {', '.join(COMBINERS)}",
        )
        assert isinstance(self.destination.type, TensorType)
        expect(len(self.position) == self.destination.type.get_num_dims(), "needs positions for each dimension")


@irdl_op_definition
class OffsetOp(TermOp):
    """A flat memref that starts so many elements into another."""

    name = "ext.offset"
    source = operand_def(MemRefType)
    offset = operand_def(INDEX.ir_type)
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class FilledOp(TermOp):
    """Read-only memory with `count` copies of a number. Reads that fall into padding are sent here."""

    name = "ext.filled"
    value = prop_def(TermAttr)
    count = prop_def(TermAttr)
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class ScratchOp(TermOp):
    """The `size` bytes that the thread has to itself during a turn of `scf.parallel`. All turns have one size."""

    name = "ext.scratch"
    size = operand_def(INDEX.ir_type)
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class GatherOp(TermOp):
    """One element for each lane of `offsets` where `mask` is true; elsewhere the lane of `other`."""

    name = "ext.gather"
    source = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    other = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(ReadOnly())


@irdl_op_definition
class ScatterOp(TermOp):
    """Stores each lane of `values` at its offset, where `mask` is true."""

    name = "ext.scatter"
    destination = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    values = operand_def(VectorType)


@irdl_op_definition
class PrefetchOp(TermOp):
    """Asks for an element, which need not exist, to be brought into the cache of that level."""

    name = "ext.prefetch"
    level = prop_def(TermAttr)
    source = operand_def(MemRefType)
    offset = operand_def(INDEX.ir_type)


@irdl_op_definition
class CheckOp(TermOp):
    """`source`, if `count` elements from `offset` on lie between `start` and `end`.

    If not, the fault is noted, and the result is memory in which that access does no harm.
    """

    name = "ext.check"
    count = prop_def(TermAttr)
    source = operand_def(MemRefType)
    offset = operand_def(INDEX.ir_type)
    start = operand_def(MemRefType)
    end = operand_def(MemRefType)
    result = result_def(MemRefType)


@irdl_op_definition
class CheckLanesOp(TermOp):
    """`mask` without the lanes whose element does not lie between `start` and `end`; each of those is a fault.

    `offsets` has one for each lane, or is that of the first.
    """

    name = "ext.check_lanes"
    source = operand_def(MemRefType)
    offsets = operand_def()
    mask = operand_def(VectorType)
    start = operand_def(MemRefType)
    end = operand_def(MemRefType)
    result = result_def(VectorType)


Ext = Dialect(
    "ext",
    [
        *(ApplyOp, ConvertOp, SelectOp, StepOp, MaskedExtractOp, UpdateOp),
        *(OffsetOp, FilledOp, ScratchOp, GatherOp, ScatterOp, PrefetchOp, CheckOp, CheckLanesOp),
    ],
)
