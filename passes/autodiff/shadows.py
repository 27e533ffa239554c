"""Gradients that wait in the runtime, for tensors that the reverse sweep cannot tell apart when it is compiled.

Such a tensor is given a *name*, a number that no other tensor of the call has. Its gradient, its *shadow*, is kept in a
table under that name. A view has the name of its base, and its shadow is the same view of the base's shadow. So
aliases, containers and block arguments need no derivatives of their own. The forward sweep keeps a *handle* for each,
which holds the name and the layout, and none of the elements.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.abi import NAME_COUNTERS
from tensorscript.dialects.dtypes import INT64
from tensorscript.dialects.formula import Expr
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.routines import Routine
from tensorscript.passes.autodiff.emitting import ask, call, check, number, tell

HANDLE = aten.TensorType(aten.TensorInfo(INT64, (None,), (0,)))
_AMBIGUOUS = (
    "a gradient cannot reach an expanded input through a view that passes a container, a loop or a branch: "
    "call contiguous() on the input"
)


def has_distinct_elements(info: aten.TensorInfo) -> bool:
    if info.strides is None:
        return True
    span = 0
    dimensions = [(stride, size) for stride, size in zip(info.strides, info.shape) if size != 1]
    for stride, size in sorted(dimensions, key=lambda dimension: dimension[0] or 0):
        if stride is None or stride <= span:
            return False
        # Only the outermost size may be unknown.
        span += stride * (size - 1) if size is not None else 1 << 62
    return True


def shadow_type(tensor: SSAValue) -> aten.TensorType:
    """That of the tensor, unless it may overlap itself. The runtime then chooses the strides."""
    info = aten.info_of(tensor)
    return aten.TensorType(info if has_distinct_elements(info) else replace(info, strides=(None,) * info.rank))


def after_definition(value: SSAValue, before_naming: bool = False) -> Builder:
    """By default behind the naming of a tensor too, if that follows it."""
    owner = value.owner
    block, following = (owner, owner.first_op) if isinstance(owner, Block) else (owner.parent, owner.next_op)
    while not before_naming and following is not None and is_naming(following):
        following = following.next_op
    assert block is not None
    return Builder(block, following) if isinstance(owner, Block) else Builder(block, following, owner.location)


def is_naming(op: Operation) -> bool:
    if isinstance(op, aten.ScalarOp) and not op.operands and op.next_op is not None:
        op = op.next_op
    return getattr(op, "routine", None) is Routine.CALLS_NAME_TENSOR


def give_name(builder: Builder, tensor: SSAValue, counter: int, site: int = 0) -> None:
    """A tensor that has a name keeps it. Names from different counters differ, and do not depend on each other."""
    tell(builder, Routine.CALLS_NAME_TENSOR, tensor, site * NAME_COUNTERS + counter)


class Shadows:
    """The tables of one reverse sweep. They are made only if it comes to use them."""

    def __init__(self, start: Builder, counter: int, seeds: SSAValue | None = None) -> None:
        """`start` adds to where the sweep begins. `seeds` is a table of the gradients that it begins with."""
        self._start, self._counter, self._seeds = start, counter, seeds
        self._handles: dict[SSAValue, SSAValue] = {}
        self.is_written = False

    @cached_property
    def table(self) -> SSAValue:
        if self._seeds is None:
            return call(self._start, Routine.DICTS_NEW)
        return call(self._start, Routine.SHADOWS_START, self._seeds, False)

    @cached_property
    def results(self) -> SSAValue:
        """The final gradients, by name."""
        return call(self._start, Routine.DICTS_NEW)

    def finish(self, builder: Builder) -> None:
        """At the end of the sweep."""
        if not self.is_written:
            return
        check(builder, ~ask(builder, Routine.SHADOWS_IS_AMBIGUOUS, self.table), _AMBIGUOUS, "NotImplementedError")
        if self._seeds is not None:
            # The caller's seeds must be copied.
            start = self.table.owner
            assert isinstance(start, Operation)
            start.operands[1] = number(Builder.at(start), True)

    def handle_of_direct(self, tensor: SSAValue) -> SSAValue:
        if tensor not in self._handles:
            builder = after_definition(tensor)
            give_name(builder, tensor, self._counter)
            self._handles[tensor] = describe(builder, tensor)
        return self._handles[tensor]

    def has(self, builder: Builder, handle: SSAValue) -> Expr:
        return ask(builder, Routine.SHADOWS_HAS, self.table, handle)

    def is_cut(self, builder: Builder, handle: SSAValue) -> Expr:
        return ask(builder, Routine.SHADOWS_IS_CUT, self.table, handle)

    def view(self, builder: Builder, handle: SSAValue, tensor: SSAValue, is_reached: Expr) -> SSAValue:
        """The shadow, which starts as zeros. Unless it `is_reached`, a new one is not put into the table."""
        return call(builder, Routine.SHADOWS_VIEW, self.table, handle, is_reached, result=shadow_type(tensor))

    def take(self, builder: Builder, handle: SSAValue, tensor: SSAValue) -> SSAValue:
        """The sweep has come to where the tensor was made, so its shadow is complete and leaves the table."""
        return call(builder, Routine.SHADOWS_TAKE, self.table, self.results, handle, result=shadow_type(tensor))


def describe(builder: Builder, tensor: SSAValue) -> SSAValue:
    return call(builder, Routine.SHADOWS_DESCRIBE, tensor, result=HANDLE)
