"""The `plan-memory` pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import abi, aten
from tensorscript.dialects.formula import Op
from tensorscript.dialects.ir.attributes import (
    integer_attr,
)
from tensorscript.dialects.rt import ARENA, OFFSET
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.control_flow import live_in, successors
from tensorscript.passes.analysis.functions import host_functions

LARGEST_PLANNED = 1 << 30
SCALED_BYTES = range(abi.ALIGNMENT // 2, 1 << 13)
"""For each unit of a size. Alignment would waste too much on less, and more make allocation negligible."""


def is_planned(value: SSAValue) -> bool:
    return isinstance(value.owner, aten.EmptyOp) and OFFSET in value.owner.attributes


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
        holder.attributes[ARENA] = integer_attr(_place(function, ops, sizes))


def _place(function: func.FuncOp, ops: list[Operation], sizes: dict[OpResult, int]) -> int:
    """Give each tensor its offset, and tell the size of the arena."""
    time: dict[Operation | None, int] = {op: number for number, op in enumerate(ops)}
    moments: dict[SSAValue, list[int]] = {
        value: [time[use.operation] for use in value.uses] + [time[value.op]] for value in sizes
    }
    live = live_in(function.body, sizes.__contains__)
    for block in function.body.blocks:
        for value in live[block]:
            moments[value].append(time[block.first_op])
        for value in (value for following in successors(block) for value in live[following]):
            moments[value].append(time[block.last_op])
    active: list[tuple[int, int, int]] = []
    total = 0
    for value in sorted(sizes, key=lambda value: min(moments[value])):
        active = sorted(entry for entry in active if entry[2] >= min(moments[value]))
        offset = 0
        for start, end, _ in active:
            if start - offset >= sizes[value]:
                break
            offset = max(offset, end)
        active.append((offset, offset + sizes[value], max(moments[value])))
        value.op.attributes[OFFSET] = integer_attr(offset)
        total = max(total, offset + sizes[value])
    return total


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Places the tensors that only kernels see, and whose sizes are known, in one arena for each function.

    Memory is reused as soon as it is free, lowest address first, so the working set stays in the caches. Small tensors
    that grow with one size of an input, such as the batch, share an arena that grows with it.
    """

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            _plan(function)
