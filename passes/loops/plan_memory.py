"""The `plan-memory` pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import abi, aten
from tensorscript.dialects.terms import TermAttr
from tensorscript.passes.graph import live_in, successors
from tensorscript.passes.support import host_functions
from tensorscript.passes.tensor.statements import is_private

ARENA, OFFSET = "rt.arena", "rt.offset"
"""On a function, the size of its arena in bytes; on an `aten.allocate`, its place there."""
LARGEST_PLANNED = 1 << 30


def is_planned(value: SSAValue) -> bool:
    return isinstance(value.owner, aten.EmptyOp) and OFFSET in value.owner.attributes


def _bytes(value: SSAValue) -> int | None:
    if (
        not isinstance(value.owner, aten.EmptyOp)
        or not is_private(value)
        or None in (info := aten.info_of(value)).shape
    ):
        return None
    size = math.prod(size or 0 for size in info.shape) * info.dtype.itemsize
    return -(-size // abi.ALIGNMENT) * abi.ALIGNMENT if size <= LARGEST_PLANNED else None


def _plan(function: func.FuncOp) -> None:
    ops = [op for block in function.body.blocks for op in block.ops]
    sizes = {op.results[0]: size for op in ops if op.results and (size := _bytes(op.results[0])) is not None}
    time: dict[Operation | None, int] = {op: number for number, op in enumerate(ops)}
    moments = {value: [time[use.operation] for use in value.uses] + [time[value.op]] for value in sizes}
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
        value.op.attributes[OFFSET] = TermAttr(offset)
        total = max(total, offset + sizes[value])
    if sizes:
        function.attributes[ARENA] = TermAttr(total)


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """Places the tensors that only kernels see, and whose sizes are known, in one arena for each function.

    Memory is reused as soon as it is free, lowest address first, so the working set stays in the caches.
    """

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            _plan(function)
