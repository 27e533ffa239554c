"""A kernel as the passes of this stage see it: one nest over flat memory, and a schedule that fits the nest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

from xdsl.dialects import func
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation

from tensorscript.dialects.formula import Expr, Op, condition_of, nodes
from tensorscript.dialects.formula.index import ZERO
from tensorscript.dialects.kernel import SCHEDULE, SERIAL, Schedule, ScheduleAttr
from tensorscript.passes.analysis.nests import Nest
from tensorscript.passes.analysis.zeros import can_skip_zeros
from tensorscript.passes.loops.merge_loops import merge_loops
from tensorscript.passes.loops.read_linalg import Dimension, Requirement, read_linalg
from tensorscript.passes.loops.refusals import refusal


@dataclass(frozen=True)
class Kernel:
    nest: Nest
    independent: tuple[int, ...]
    """The positions of the loops whose iterations store to different elements."""
    dimensions: dict[Expr, Dimension]
    """The symbols that stand for the dynamic sizes of arguments."""
    requirements: Sequence[Requirement]

    @property
    def is_independent(self) -> bool:
        """Whether all its iterations may run in any order."""
        return len(self.independent) == len(self.nest.loops)

    @cached_property
    def implicit_sizes(self) -> list[Expr]:
        """Those of the `dimensions` that the nest uses. Memory has no sizes, so they become further arguments."""
        formulas = (*self.nest.loops, *self.nest.formulas)
        return [size for size in self.dimensions if any(size in formula.free for formula in formulas)]

    @cached_property
    def bounding_loops(self) -> frozenset[Expr]:
        """The loops on which the length of a reduction depends."""
        taps = [part for part in nodes(*self.nest.formulas) if part.op is Op.VARIABLE and condition_of(part) is None]
        return frozenset(loop for tap in taps for loop in tap.extent.variables)


def is_on_tensors(function: func.FuncOp) -> bool:
    """Whether a kernel is still in `linalg`."""
    return isinstance(function.function_type.inputs.data[0], TensorType)


def flat_address(_: Expr, index: Sequence[Expr]) -> Expr:
    return index[0]


_kernels: WeakKeyDictionary[Operation, Kernel] = WeakKeyDictionary()


def read_kernel(function: func.FuncOp) -> Kernel:
    """The passes that schedule a kernel leave its body as it is, so that is read only once."""
    if function not in _kernels:
        reading = read_linalg(function)
        nest, independent = merge_loops(reading.nest, reading.independent)
        _kernels[function] = Kernel(nest, independent, reading.dimensions, reading.requirements)
    return _kernels[function]


def _register_misfits(kernel: Kernel, schedule: Schedule) -> Iterator[str]:
    nest = kernel.nest
    for loop, _ in schedule.in_registers:
        if loop not in kernel.independent:
            yield f"vectorises or unrolls loop {loop}, whose iterations may store to the same element"
    if schedule.vector is not None and nest.loops[schedule.vector.loop] in kernel.bounding_loops:
        yield f"vectorises loop {schedule.vector.loop}, on which the length of a reduction depends"
    for loop, size in schedule.unroll:
        # A short last tile repeats a point, which would then be updated twice.
        if nest.reads_target and nest.loops[loop].extent % size is not ZERO:
            yield f"unrolls loop {loop} by {size}, which must divide its extent since the kernel reads its destination"


def _order_misfits(kernel: Kernel, schedule: Schedule) -> Iterator[str]:
    order = schedule.levels(len(kernel.nest.loops))
    for position in range(len(kernel.nest.loops)):
        sizes = [size for loop, size in order if loop == position]
        if not sizes:
            yield f"leaves loop {position} out of its order"
        elif sizes[-1] != 1 or any(outer % inner for outer, inner in itertools.pairwise(sizes)):
            yield f"splits loop {position} into {sizes}: each size must divide the one before, and the last must be 1"
    dependent = [loop for loop, _ in order if loop not in kernel.independent]
    if dependent != sorted(dependent):
        yield "reorders loops whose iterations may store to the same element"
    shared = [loop for loop, _ in order[: schedule.parallel]]
    if len(set(shared)) < schedule.parallel:
        yield f"shares {schedule.parallel} levels among threads, which must be as many different loops"
    for loop in set(shared).intersection(dependent):
        yield f"shares loop {loop} among threads, whose iterations may store to the same element"


def _misfits(function: func.FuncOp, schedule: Schedule) -> Iterator[str]:
    kernel = read_kernel(function)
    for loop, _ in (*schedule.in_registers, *schedule.order, *filter(None, [schedule.fetch])):
        if loop >= len(kernel.nest.loops):
            yield f"names loop {loop}, but the nest's loops have the extents {[v.extent for v in kernel.nest.loops]}"
    if schedule.parallel and SERIAL in function.attributes:
        yield f"uses threads, though the kernel is marked {SERIAL}"
    if schedule.sparse and not (
        schedule.vector and can_skip_zeros(kernel.nest, kernel.nest.loops[schedule.vector.loop], schedule.vector.size)
    ):
        yield "is sparse, though the kernel is no product that leaves out terms, over whole vectors"
    yield from _register_misfits(kernel, schedule)
    yield from _order_misfits(kernel, schedule)


def schedule_of(function: func.FuncOp) -> Schedule:
    """Raises `CompileError` if the schedule does not fit the kernel's nest."""
    attribute = function.attributes.get(SCHEDULE)
    if attribute is None:
        return Schedule()
    if not isinstance(attribute, ScheduleAttr):
        raise refusal(function, f"needs a #{SCHEDULE} as its {SCHEDULE}")
    if (misfit := next(_misfits(function, attribute.data), None)) is not None:
        raise refusal(function, f"has a schedule that {misfit}")
    return attribute.data


def set_schedule(function: func.FuncOp, schedule: Schedule) -> None:
    function.attributes[SCHEDULE] = ScheduleAttr.of(schedule)
