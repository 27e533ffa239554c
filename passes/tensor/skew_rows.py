"""The `skew-rows` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import same, variable
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.dialects.target import CACHE_LINE
from tensorscript.passes.analysis.aliasing import is_private
from tensorscript.passes.analysis.functions import host_ops
from tensorscript.passes.analysis.nests import points
from tensorscript.passes.analysis.statements import type_over

ALIASING_BYTES = 1024
"""Rows of a multiple of this start in at most 4 of the 64 sets of the first-level cache."""
FEWEST_ROWS = 32
"""Fewer find room in the sets that they share."""


def _skew(op: aten.EmptyOp) -> None:
    info, loops = aten.info_of(op.result), list(op.open()[0])
    if not info.order or not is_private(op.result):
        return
    row, itemsize = loops[info.order[-1]], info.dtype.itemsize
    if same(row.extent * itemsize % ALIASING_BYTES, 0) and points(loops) >= FEWEST_ROWS * max(points([row]), 1):
        loops[info.order[-1]] = variable(row.extent + CACHE_LINE // itemsize)
        longer = aten.EmptyOp.emit(Builder.at(op), loops, (), [type_over(loops, info.dtype, info.order)])
        longer.attributes = op.attributes
        replace(op, longer.results)


@dataclass(frozen=True)
class SkewRows(ModulePass):
    """Leaves a cache line unused behind each row of a tensor, if the rows would else compete for few sets of the cache.

    A register tile reads and writes the same columns of several rows, and channels mostly number a power of two.

        %y = aten.allocate <"i0 < 196, i1 < 1024">

    becomes, if only formulas use the tensor,

        %y = aten.allocate <"i0 < 196, i1 < 1040">
    """

    name = "skew-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for allocation in list(host_ops(op, aten.EmptyOp)):
            _skew(allocation)
