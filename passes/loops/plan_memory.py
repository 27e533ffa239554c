"""The `plan-memory` pass."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import abi, aten
from tensorscript.dialects.formula import Op
from tensorscript.dialects.ir.attributes import integer_attr, number_in
from tensorscript.dialects.rt import ARENA, OFFSET
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.control_flow import live_in, successors
from tensorscript.passes.analysis.functions import host_functions

LARGEST_PLANNED = 1 << 30
"""In bytes. An arena lasts for the whole call, so a larger tensor is better freed after its last use."""
SCALED_BYTES = range(abi.ALIGNMENT // 2, 1 << 13)
"""For each unit of a size. Alignment would waste too much on less, and more make allocation negligible."""


class _Span(NamedTuple):
    """Of time or of memory."""

    start: int
    stop: int


def is_planned(value: SSAValue) -> bool:
    return isinstance(value.owner, aten.EmptyOp) and OFFSET in value.owner.attributes


def offset_of(value: SSAValue) -> int:
    """Where a planned tensor starts in its arena, in bytes."""
    assert isinstance(value.owner, aten.EmptyOp)
    return number_in(value.owner.attributes[OFFSET])


def scale_of(value: SSAValue) -> SSAValue | None:
    """The size that a planned tensor, and so its offset, is a multiple of; None if it is of constant size."""
    assert isinstance(value.owner, aten.EmptyOp)
    return next(iter(value.owner.operands), None)


def _bytes(op: aten.EmptyOp, entry: Block) -> int | None:
    """Its size, or that for each unit of its scale."""
    info, extents = aten.info_of(op.result), [loop.extent for loop in op.open()[0]]
    size = math.prod(extent.data for extent in extents if extent.op is Op.CONST) * info.dtype.itemsize
    match [extent for extent in extents if extent.op is not Op.CONST]:
        case []:
            fits = size <= LARGEST_PLANNED
        case [scale] if scale.op is Op.SYMBOL:
            source = scale.data[0].owner
            fits = isinstance(source, aten.SizeOp) and source.parent is entry and size in SCALED_BYTES
        case _:
            fits = False
    return -(-size // abi.ALIGNMENT) * abi.ALIGNMENT if fits and is_private(op.result) else None


def _plan(function: func.FuncOp) -> None:
    ops = [op for block in function.body.blocks for op in block.ops]
    arenas: dict[SSAValue | None, dict[OpResult, int]] = {}
    for op in ops:
        if isinstance(op, aten.EmptyOp) and (size := _bytes(op, function.body.blocks[0])) is not None:
            arenas.setdefault(scale_of(op.result), {})[op.result] = size
    for scale, sizes in arenas.items():
        holder = function if scale is None else scale.owner
        assert isinstance(holder, Operation)
        holder.attributes[ARENA] = integer_attr(_place(sizes, _lifetimes(function, ops, sizes)))


def _lifetimes(function: func.FuncOp, ops: list[Operation], tensors: Collection[OpResult]) -> dict[SSAValue, _Span]:
    """From the first to the last position in `ops` at which each tensor is live, also around loops."""
    time: dict[Operation | None, int] = {op: number for number, op in enumerate(ops)}
    moments: dict[SSAValue, list[int]] = {
        value: [time[value.op], *(time[use.operation] for use in value.uses)] for value in tensors
    }
    live = live_in(function.body, moments.__contains__)
    for block in function.body.blocks:
        for value in live[block]:
            moments[value].append(time[block.first_op])
        for value in (value for following in successors(block) for value in live[following]):
            moments[value].append(time[block.last_op])
    return {value: _Span(min(times), max(times) + 1) for value, times in moments.items()}


def _first_gap(taken: Collection[_Span], size: int) -> _Span:
    offset = 0
    for place in sorted(taken):
        if place.start - offset >= size:
            break
        offset = max(offset, place.stop)
    return _Span(offset, offset + size)


def _place(sizes: dict[OpResult, int], lifetimes: dict[SSAValue, _Span]) -> int:
    """Give each tensor a place when it is made, and return the size of the arena."""
    places: dict[OpResult, _Span] = {}
    freed, total = list[_Span](), 0
    for value in sorted(sizes, key=lambda value: lifetimes[value].start):
        freed += [places.pop(other) for other in list(places) if lifetimes[other].stop <= lifetimes[value].start]
        # Threads share out tensors of one size alike, so each writes to lines that are in its own cache.
        alike = (place for place in reversed(freed) if place.stop - place.start == sizes[value])
        places[value] = chosen = next(alike, None) or _first_gap(places.values(), sizes[value])
        freed = [place for place in freed if place.stop <= chosen.start or place.start >= chosen.stop]
        value.op.attributes[OFFSET] = integer_attr(chosen.start)
        total = max(total, chosen.stop)
    return total


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Places the tensors that only kernels see, and whose sizes are known, in one arena for each function.

    A tensor takes the place that one of its size has left, or the first gap, so the working set stays in the caches.
    Small tensors that grow with one size of an input, such as the batch, share an arena that grows with it.

        %a = aten.allocate #aten.formula<"; i0 < 64; "> () : !aten.tensor<64xf32>

    becomes, if another such tensor is still in use, and with `rt.arena = 512` on the function,

        %a = aten.allocate #aten.formula<"; i0 < 64; "> () attributes {rt.offset = 256 : i64} : !aten.tensor<64xf32>
    """

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            _plan(function)
