"""The `kernel` dialect: schedules, and the operations that xDSL's `arith`, `tensor`, `memref` and `vector` lack."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cache
from typing import NamedTuple

from xdsl.dialects.builtin import IntegerAttr, MemRefType, TensorType, VectorType, i1, i64
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from tensorscript.dialects.dtypes import BY_SHORT_NAME, INDEX, DType, from_ir_type
from tensorscript.dialects.formula.ops import ARITHMETIC, COMBINERS, MATH_FUNCTIONS, Op
from tensorscript.dialects.ir.attributes import (
    Fields,
    Misfit,
    Typed,
    Word,
)
from tensorscript.dialects.ir.base import CompactOp, ReadOnly, expect
from tensorscript.dialects.ir.identity import remembered_by_identity
from tensorscript.dialects.terms import Term, spell

SIZES, SCHEDULE = "kernel.sizes", "kernel.schedule"
"""The attributes of a kernel that hold a `SizesAttr` and a `ScheduleAttr`."""
SERIAL = "kernel.serial"
"""Marks a kernel that one thread runs, as a step of a block."""
TASK_CYCLES = "kernel.cycles"
"""On `scf.parallel`: about how long one iteration takes."""


class Conversion(StrEnum):
    EXTSI = auto()
    EXTUI = auto()
    TRUNCI = auto()
    INDEX_CAST = auto()
    SITOFP = auto()
    UITOFP = auto()
    FPTOSI = auto()
    FPTOUI = auto()
    EXTF = auto()
    TRUNCF = auto()
    BITCAST = auto()

    def fits(self, source: Attribute, result: Attribute) -> bool:
        """Whether it converts between these types. An index counts as an integer of 64 bits."""
        try:
            old, new = from_ir_type(source), from_ir_type(result)
        except KeyError:
            return False
        if self is Conversion.BITCAST:
            return old.bits == new.bits
        return self in (Conversion.between(old, new, is_signed=True), Conversion.between(old, new, is_signed=False))

    @staticmethod
    def between(source: DType, result: DType, is_signed: bool) -> Conversion:
        """The one that keeps the value, if integers are taken with that sign."""
        if source.is_floating_point and result.is_floating_point:
            return Conversion.EXTF if result.bits > source.bits else Conversion.TRUNCF
        if source.is_floating_point:
            return Conversion.FPTOSI if is_signed else Conversion.FPTOUI
        if result.is_floating_point:
            return Conversion.SITOFP if is_signed else Conversion.UITOFP
        if result.bits > source.bits:
            return Conversion.EXTSI if is_signed else Conversion.EXTUI
        return Conversion.TRUNCI if result.bits < source.bits else Conversion.INDEX_CAST


class Merge(NamedTuple):
    combiner: Op
    dtype: DType
    """What it takes its operands as, since IR integers carry no sign."""


class Tiling(NamedTuple):
    loop: int
    """Its position in the nest."""
    size: int


class Fetch(NamedTuple):
    """The tile that lies so many iterations further along a loop."""

    loop: int
    ahead: int


def one_by_one(*loops: int) -> tuple[Tiling, ...]:
    """Levels of an order, each of which takes one tile of its loop in each iteration."""
    return tuple(Tiling(loop, 1) for loop in loops)


class Alternative(StrEnum):
    """The schedules that tuning tries for a kernel."""

    MODEL = auto()
    SMALL_BLOCKS = auto()
    LARGE_BLOCKS = auto()
    SHORTER = auto()
    TALLER = auto()
    ROLLED = auto()
    OTHER_PREFETCH = auto()


@dataclass(frozen=True)
class Schedule:
    """How to run a nest."""

    vector: Tiling | None = None
    """The loop that lanes run along, and how many there are."""
    unroll: tuple[Tiling, ...] = ()
    """Loops whose iterations are computed together, in registers, and how many of each."""
    order: tuple[Tiling, ...] = ()
    """From outermost to innermost: a loop, and how many of its tiles one iteration covers."""
    parallel: int = 0
    """How many of the outermost levels are shared out among threads."""
    prefetch: bool = False
    """Whether to fetch ahead: in a product the next panel of its packed weight, and else the destination."""
    shorter: tuple[int, ...] = ()
    """Lesser heights, in falling order, for the last tile of the first unrolled loop."""
    terms: int = 1
    """How many terms of a product each iteration of its innermost loop adds, if that many divide them."""
    fetch: Fetch | None = None
    """The tile whose parts of large tensors are fetched before one is computed."""
    sparse: bool = False
    """Whether the rows of a tile run one after another, and each skips the terms that its sum leaves out."""

    @property
    def in_registers(self) -> tuple[Tiling, ...]:
        """The sides of the register tile."""
        return self.unroll if self.vector is None else (*self.unroll, self.vector)

    def step_of(self, loop: int) -> int:
        """How many iterations of a loop one tile holds."""
        return dict(self.in_registers).get(loop, 1)

    def levels(self, loops: int) -> tuple[Tiling, ...]:
        """The order for a nest of so many loops. If none is given, it is the nest's own."""
        return self.order or one_by_one(*range(loops))


@irdl_attr_definition
class ScheduleAttr(Fields[Schedule]):
    """How a kernel's loops are vectorised, unrolled, ordered and shared among threads."""

    name = SCHEDULE

    def check(self) -> None:
        schedule, in_registers = self.data, self.data.in_registers
        if any(loop < 0 or size < 1 for loop, size in (*in_registers, *schedule.order)):
            raise Misfit("a loop's position must not be negative, and a size must be positive")
        if schedule.fetch and min(schedule.fetch) < 0:
            raise Misfit("neither the loop nor the distance of a fetch may be negative")
        if len({loop for loop, _ in in_registers}) < len(in_registers):
            raise Misfit("a loop is vectorised or unrolled once at most")
        if schedule.terms < 1:
            raise Misfit("an iteration must add at least one term")
        if schedule.parallel < 0:
            raise Misfit("the number of parallel levels must not be negative")
        if (schedule.prefetch or schedule.fetch) and schedule.vector is None:
            raise Misfit("only a vectorised kernel can prefetch")
        if schedule.sparse and (len(schedule.unroll) > 1 or schedule.shorter):
            raise Misfit("a sparse tile has one loop over rows at most, and no shorter heights")
        heights = [schedule.unroll[0].size if schedule.unroll else 1, *schedule.shorter, 0]
        if any(height <= lower for height, lower in itertools.pairwise(heights)):
            raise Misfit("the shorter heights must be positive, and fall from that of the first unrolled loop")


@irdl_attr_definition
class SizesAttr(Typed[tuple[int, ...]]):
    """The positions of a kernel's arguments that are sizes, and so not negative."""

    name = SIZES


@irdl_attr_definition
class FunctionAttr(Word[Op]):
    """A function of formulas."""

    name = "kernel.function"

    def check(self) -> None:
        if self.data not in (*ARITHMETIC, *MATH_FUNCTIONS, Op.UDIV, Op.UREM):
            raise Misfit(f"there is no function '{self.data}'")


@irdl_attr_definition
class DTypeAttr(Typed[DType]):
    """An element type, with its sign."""

    name = "kernel.dtype"

    @classmethod
    def content_of(cls, term: Term) -> DType:
        if not isinstance(term, str) or term not in BY_SHORT_NAME:
            raise Misfit(f"there is no dtype {spell(term)}")
        return BY_SHORT_NAME[term]

    @property
    def term(self) -> Term:
        return self.data.short


@irdl_attr_definition
class ConversionAttr(Word[Conversion]):
    """The name of a conversion of `arith`."""

    name = "kernel.conversion"


@irdl_attr_definition
class MergeAttr(Typed[Merge | None]):
    """How an update merges a value with what is there, if it does."""

    name = "kernel.merge"

    def check(self) -> None:
        if self.data is not None and self.data.combiner not in COMBINERS:
            raise Misfit(f"combines by one of {', '.join(COMBINERS)}")


@irdl_attr_definition
class NumberAttr(Typed[bool | int | float]):
    """A number."""

    name = "kernel.number"


@remembered_by_identity
def lanes_of(type_: Attribute) -> int | None:
    return type_.get_shape()[0] if isinstance(type_, VectorType) else None


@remembered_by_identity
def element_of(type_: Attribute) -> Attribute:
    return type_.element_type if isinstance(type_, VectorType) else type_


@remembered_by_identity
def _vectors_of(element: Attribute) -> Callable[[int], Attribute]:
    return cache(lambda lanes: VectorType(element, [lanes]))


def vector_type(element: Attribute, lanes: int | None) -> Attribute:
    """A vector of `element`, or `element` itself if there are no lanes."""
    return element if lanes is None else _vectors_of(element)(lanes)


@irdl_op_definition
class ApplyOp(CompactOp):
    """A function of formulas that `arith` and `math` have no operation for, on scalars or on each lane.

    `dtype` is that of the operands, since IR integers carry no sign.
    """

    name = "kernel.apply"
    function = prop_def(FunctionAttr)
    dtype = prop_def(DTypeAttr)
    arguments = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(len({argument.type for argument in self.arguments}) == 1, "needs operands of one type")
        expect(element_of(self.arguments[0].type) == self.dtype.data.ir_type, "needs operands of its dtype")


@irdl_op_definition
class ConvertOp(CompactOp):
    """The `arith` conversion of that name, on a scalar or on each lane."""

    name = "kernel.convert"
    conversion = prop_def(ConversionAttr)
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(lanes_of(self.value.type) == lanes_of(self.result.type), "cannot change the number of lanes")
        source, result = element_of(self.value.type), element_of(self.result.type)
        expect(self.conversion.data.fits(source, result), f"cannot take {source} to {result} by that conversion")


@irdl_op_definition
class SelectOp(CompactOp):
    """`arith.select` with a condition for each lane."""

    name = "kernel.select"
    condition = operand_def(VectorType)
    chosen = operand_def(VectorType)
    otherwise = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(self.chosen.type == self.otherwise.type == self.result.type, "both choices must have its type")


@irdl_op_definition
class StepOp(CompactOp):
    """The vector 0, 1, 2, ..."""

    name = "kernel.step"
    result = result_def(VectorType)
    traits = traits_def(Pure())


@irdl_op_definition
class BitsOp(CompactOp):
    """The lanes of a mask as the bits of a word, from the lowest on."""

    name = "kernel.bits"
    mask = operand_def(VectorType)
    result = result_def(i64)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(element_of(self.mask.type) == i1 and (lanes_of(self.mask.type) or 1) <= 64, "needs at most 64 bools")


@irdl_op_definition
class MaskedExtractOp(CompactOp):
    """`tensor.extract` where the mask is true; elsewhere `other`, and the position may be out of bounds."""

    name = "kernel.masked_extract"
    tensor = operand_def(TensorType)
    mask = operand_def(i1)
    other = operand_def()
    position = var_operand_def(INDEX.ir_type)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        assert isinstance(self.tensor.type, TensorType)
        expect(len(self.position) == self.tensor.type.get_num_dims(), "needs an index for each dimension")
        expect(self.other.type == self.result.type == self.tensor.type.element_type, "must give the element type")


@irdl_op_definition
class UpdateOp(CompactOp):
    """`destination` with `values` stored, where `mask` is true, at the positions that the other tensors hold."""

    name = "kernel.update"
    combine = prop_def(MergeAttr)
    destination = operand_def(TensorType)
    values = operand_def(TensorType)
    mask = operand_def(TensorType)
    position = var_operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        assert isinstance(self.destination.type, TensorType)
        expect(len(self.position) == self.destination.type.get_num_dims(), "needs positions for each dimension")
        element, merge = self.destination.type.element_type, self.combine.data
        found = [type_.element_type for type_ in self.operand_types if isinstance(type_, TensorType)]
        wanted = [element, element, i1, *(INDEX.ir_type for _ in self.position)]
        expect(found == wanted, "needs values of the destination's element type, a mask of i1 and positions of index")
        expect(self.result.type == self.destination.type, "must give the type of its destination")
        expect(merge is None or merge.dtype.ir_type == element, "must merge in the destination's element type")


@irdl_op_definition
class OffsetOp(CompactOp):
    """A flat memref that starts so many elements into another."""

    name = "kernel.offset"
    source = operand_def(MemRefType)
    offset = operand_def(INDEX.ir_type)
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class FilledOp(CompactOp):
    """Read-only memory with `count` copies of a number. Reads that fall into padding are sent here."""

    name = "kernel.filled"
    value = prop_def(NumberAttr)
    count = prop_def(IntegerAttr)
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class ScratchOp(CompactOp):
    """The `size` bytes that the thread has to itself during an iteration of `scf.parallel`, the same in all."""

    name = "kernel.scratch"
    size = operand_def(INDEX.ir_type)
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class GatherOp(CompactOp):
    """One element for each lane of `offsets` where `mask` is true; elsewhere the lane of `other`."""

    name = "kernel.gather"
    source = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    other = operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(ReadOnly())


@irdl_op_definition
class ScatterOp(CompactOp):
    """Stores each lane of `values` at its offset, where `mask` is true."""

    name = "kernel.scatter"
    destination = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    values = operand_def(VectorType)


@irdl_op_definition
class PrefetchOp(CompactOp):
    """Asks for an element, which need not exist, to be brought into the cache of that level."""

    name = "kernel.prefetch"
    level = prop_def(IntegerAttr)
    source = operand_def(MemRefType)
    offset = operand_def(INDEX.ir_type)


@irdl_op_definition
class CheckOp(CompactOp):
    """`source`, if `count` elements from `offset` on lie between `start` and `end`.

    If not, the fault is recorded, and the result is memory in which that access does no harm.
    """

    name = "kernel.check"
    count = prop_def(IntegerAttr)
    source = operand_def(MemRefType)
    offset = operand_def(INDEX.ir_type)
    start = operand_def(MemRefType)
    end = operand_def(MemRefType)
    result = result_def(MemRefType)


@irdl_op_definition
class CheckLanesOp(CompactOp):
    """`mask` without the lanes whose element does not lie between `start` and `end`; each of those is a fault.

    `offsets` has one for each lane, or is that of the first.
    """

    name = "kernel.check_lanes"
    source = operand_def(MemRefType)
    offsets = operand_def()
    mask = operand_def(VectorType)
    start = operand_def(MemRefType)
    end = operand_def(MemRefType)
    result = result_def(VectorType)


Kernel = Dialect(
    "kernel",
    [
        *(ApplyOp, ConvertOp, SelectOp, StepOp, BitsOp, MaskedExtractOp, UpdateOp),
        *(OffsetOp, FilledOp, ScratchOp, GatherOp, ScatterOp, PrefetchOp, CheckOp, CheckLanesOp),
    ],
    [ScheduleAttr, SizesAttr, FunctionAttr, DTypeAttr, ConversionAttr, MergeAttr, NumberAttr],
)
