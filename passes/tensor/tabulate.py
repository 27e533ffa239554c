"""The `tabulate-products` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tensorscript.dialects import aten
from tensorscript.dialects.formula import TRUE, Expr, Op, load, substitute, variable
from tensorscript.dialects.formula.rewrite import with_part
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.origins import Role
from tensorscript.passes.analysis.aliasing import is_temporary, may_change_tensors
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants
from tensorscript.passes.analysis.nests import Contraction, points
from tensorscript.passes.analysis.statements import Statement, read, rewrite, stash, statements, tensor_of

LARGEST_TABLE = 1 << 20
"""In elements."""


def _directly_precedes(first: Operation, last: Operation) -> bool:
    """Whether nothing between them can change a tensor."""
    op = first.next_op
    while op is not None and op is not last and not may_change_tensors(op):
        op = op.next_op
    return op is last


def _gathered(access: Expr, user: Statement, invariants: Invariants) -> Expr | None:
    """The load from a frozen table that an access stands for, if it reads rows that were picked by their numbers."""
    gather = tensor_of(access).owner
    if not isinstance(gather, aten.ComputeOp) or not is_temporary(gather.result) or access.mask is not TRUE:
        return None
    nest = read(gather)
    value = nest.value
    if value.op is not Op.LOAD or value.mask is not TRUE or [at.reads_memory for at in value.position] != [True, False]:
        return None
    is_steady = invariants.is_frozen(tensor_of(value)) and _directly_precedes(gather, user)
    return substitute(value, dict(zip(nest.loops, access.position))) if is_steady else None


def _tabulate(op: Statement, invariants: Invariants) -> None:
    nest = read(op)
    if (found := Contraction.within(nest)) is None or not invariants.is_frozen(tensor_of(found.right)):
        return
    if (source := _gathered(found.left, op, invariants)) is None:
        return
    (picked, along), rows = source.position, aten.info_of(tensor_of(source)).shape[0]
    if not rows or not picked.free.isdisjoint(found.taps):
        return
    row, left, total = variable(rows), found.left, found.total
    of_row = with_part(total, left, load(source.tensor, [row, along]))
    columns = [loop for loop in nest.loops if loop in of_row.free]
    is_static = all(leaf.op is not Op.SYMBOL for leaf in of_row.free) and picked.free.isdisjoint(columns)
    if not is_static or points([row, *columns]) > LARGEST_TABLE:
        return
    table = stash(Builder.at(op), [row, *columns], of_row, op.origins.data.helper(Role.PACK))
    looked_up, gather = load(table.tensor, [picked, *table.position[1:]]), tensor_of(left)
    rewrite(op, nest.replacing(total, looked_up))
    if not gather.uses and isinstance(gather.owner, Operation):
        erase(gather.owner)


@dataclass(frozen=True)
class TabulateProducts(ModulePass):
    """Turns a linear layer that follows a small embedding into another embedding, if both are frozen.

        %e = aten.compute "embedding", <"i0 < 5, i1 < 64; a0[index(a1[i0]), i1]"> (%table, %tokens)
        %y = aten.compute "linear", <"i0 < 5, i1 < 192; sum([i2 < 64], a0[i0, i2] * a1[i1, i2])"> (%e, %w)

    becomes the following, whose first statement `hoist-frozen` runs only once:

        %t = aten.compute "linear:pack", <"i0 < 256, i1 < 192; sum([i2 < 64], a0[i0, i2] * a1[i1, i2])"> (%table, %w)
        %y = aten.compute "linear", <"i0 < 5, i1 < 192; a0[index(a1[i0]), i1]"> (%t, %tokens)
    """

    name = "tabulate-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            invariants = Invariants(function)
            for statement in [each for block in function.body.blocks for each in statements(block)]:
                if statement.closed.has_reductions:
                    _tabulate(statement, invariants)
