"""The `cache-weights` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.formula import Op
from tensorscript.dialects.interface import BackwardForm, interface_of, options_of
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, points
from tensorscript.passes.analysis.products import MOST_DOTTED_ROWS
from tensorscript.passes.analysis.statements import Statement, read, tensor_of

FEWEST_BYTES = 1 << 18
"""Less is packed sooner than Python could renew it, were it to change."""
LARGEST_SMALL_WEIGHT = 1 << 14
"""In bytes. Checking one costs next to nothing."""


def _bytes(tensor: SSAValue) -> int | None:
    """None unless its elements fill a stretch of memory of known size."""
    if not isinstance(tensor.type, aten.TensorType) or (info := tensor.type.data).order is None:
        return None
    size = info.dtype.itemsize
    for extent in info.shape:
        size *= extent or 0
    return size or None


def _is_read_in_place(tensor: SSAValue, user: Statement, invariants: Invariants) -> bool:
    """Whether a product may need no copy of a weight. It reads that once, so a check would double its time."""
    nest = read(user)
    product = Contraction.within(nest)
    if product is None or tensor_of(product.right) is not tensor or invariants.outlasts(tensor, user):
        return False
    rows = product.own_loops(product.left, nest.long_loops)
    is_matrix = sum(points([tap]) > 1 for tap in product.taps) == 1
    return is_matrix and (points(rows) <= MOST_DOTTED_ROWS or any(row.extent.op is not Op.CONST for row in rows))


@dataclass(frozen=True)
class CacheWeights(ModulePass):
    """Marks the weights that later passes may treat as frozen, though they are not.

    With `weights = ["w"]` among the options,

        %w = rt.input "w" : !aten.tensor<256x256x3x3xf32>

    becomes

        %w = rt.input "w", cached : !aten.tensor<256x256x3x3xf32>

    The caller keeps what `@initialize` makes of them, and compares a hash of each before every call. So a program
    that could change one meanwhile is left alone, and so is a step of training, after which they all change.
    """

    name = "cache-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        options, interface = options_of(op), interface_of(op)
        if options.replays or interface.backward is BackwardForm.TAPED or interface.written or interface.calls_ignored:
            return
        steady = set(options.weights) - {f"{holder}.{name}" for holder, name in interface.assigned}
        chosen: dict[rt.InputOp, int] = {}
        for function in host_functions(op) if steady else ():
            invariants = Invariants(function)
            for each in function.body.blocks[0].ops:
                if not isinstance(each, rt.InputOp) or each.frozen or each.slot.data not in steady:
                    continue
                size, users = _bytes(each.result), (use.operation for use in each.result.uses)
                in_place = (
                    _is_read_in_place(each.result, user, invariants) for user in users if isinstance(user, Statement)
                )
                if size is not None and (size <= LARGEST_SMALL_WEIGHT or not any(in_place)):
                    chosen[each] = size
        if sum(chosen.values()) >= FEWEST_BYTES:
            for each in chosen:
                each.cached = UnitAttr()
