"""The `share-long-reductions` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.formula import Expr, Op, minimum, nodes, reduce, substitute, transform, variable
from tensorscript.dialects.ir.builder import Builder
from tensorscript.passes.analysis.nests import points, reductions_in
from tensorscript.passes.analysis.statements import Statement, all_statements, read, rewrite, shared_loops, stash

PARTS = 16
FEWEST_TERMS = 1 << 17


def _in_parts(op: Statement, total: Expr) -> Expr:
    body, outer, *inner = total.args
    count = outer.extent.data
    length = -(-count // PARTS)
    part = variable(-(-count // length))
    tap = variable(length if count % length == 0 else minimum(length, count - part * length))
    partial = reduce(total.data, substitute(body, {outer: part * length + tap}), [tap, *inner])
    loops = sorted(total.variables, key=lambda loop: loop.order)
    stored, each = stash(Builder.at(op), [*loops, part], partial, op.origins.data), variable(part.extent)
    return reduce(total.data, substitute(stored, {part: each}), [each])


def _is_worth_sharing(total: Expr) -> bool:
    is_flat = not any(part.op is Op.REDUCE for part in nodes(total.args[0]))
    is_static = all(loop.extent.op is Op.CONST for loop in (*total.variables, *total.args[1:]))
    return is_flat and is_static and points(total.variables) < 4 and points(total.args[1:]) >= FEWEST_TERMS


def _share(op: Statement) -> None:
    nest = read(op)
    if shared := {total: _in_parts(op, total) for total in filter(_is_worth_sharing, reductions_in(nest.value))}:
        rewrite(op, nest.mapped(transform(lambda part: shared.get(part, part))))


@dataclass(frozen=True)
class ShareLongReductions(ModulePass):
    """Reduces a large tensor to a few numbers in parts, which threads share. Any number of threads gives one result."""

    name = "share-long-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for statement in [statement for statement in all_statements(op) if not shared_loops(statement)]:
            _share(statement)
