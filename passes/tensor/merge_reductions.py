"""The `merge-reductions` pass."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.ir.builder import replace
from tensorscript.passes.analysis.aliasing import is_private, is_temporary, may_change, may_change_tensors
from tensorscript.passes.analysis.functions import host_blocks
from tensorscript.passes.analysis.nests import Contraction, reductions_in
from tensorscript.passes.analysis.statements import tensor_operands


def _is_statistic(op: aten.ComputeOp) -> bool:
    """A product is left out: it is repeated on purpose, to spare the memory of its result."""
    found = reductions_in(*op.closed.results) if op.closed.has_reductions else []
    return bool(found) and not any(map(Contraction.of, found)) and is_temporary(op.result)


def _merge(block: Block) -> None:
    known: dict[Hashable, aten.ComputeOp] = {}
    keys: dict[Operation, Hashable] = {}
    for op in list(block.ops):
        if isinstance(op, aten.WriteOp) and is_private(op.operands[0]):
            for use in op.operands[0].uses:
                known.pop(keys.pop(use.operation, None), None)
        elif may_change_tensors(op):
            known = {
                key: each
                for key, each in known.items()
                if not any(may_change(op, tensor) for tensor in tensor_operands(each))
            }
        elif isinstance(op, aten.ComputeOp) and _is_statistic(op):
            keys[op] = (op.closed, op.result.type, *op.operands)
            first = known.setdefault(keys[op], op)
            if first is not op:
                replace(op, [first.result])


@dataclass(frozen=True)
class MergeReductions(ModulePass):
    """Computes equal reductions of the same tensors once.

        %a = aten.compute "sum", <"i0 < 64; sum([i1 < 512], a0[i1, i0])"> (%g)
        %b = aten.compute "sum", <"i0 < 64; sum([i1 < 512], a0[i1, i0])"> (%g)

    becomes

        %a = aten.compute "sum", <"i0 < 64; sum([i1 < 512], a0[i1, i0])"> (%g)

    The gradient of a normalisation has such a pair, for its bias and for its mean.
    """

    name = "merge-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in host_blocks(op):
            _merge(block)
