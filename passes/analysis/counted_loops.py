"""Loops of host code whose counter runs from 0 up to a number that is known on the way in."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import cf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Op
from tensorscript.dialects.formula.index import ONE, ZERO
from tensorscript.passes.analysis.control_flow import NaturalLoop, dominators_of, predecessors


def _formula_of(value: SSAValue) -> Expr | None:
    op = value.owner
    return op.open()[1][op.results.index(value)] if isinstance(op, aten.ScalarOp) else None


def _is_one_more(value: SSAValue, counter: SSAValue) -> bool:
    if (formula := _formula_of(value)) is None or [leaf.source for leaf in formula.free] != [counter]:
        return False
    (before,) = formula.free
    return (formula.args[0] if formula.op is Op.OPAQUE else formula) - before is ONE


@dataclass(frozen=True, eq=False)
class CountedLoop:
    """As `for counter in range(steps)` makes it. It may also end early."""

    natural: NaturalLoop
    counter: SSAValue
    steps: Expr
    way_in: Operation
    ways_back: list[Block]

    @staticmethod
    def of(loop: NaturalLoop) -> CountedLoop | None:
        test, entry = loop.head.last_op, loop.entry
        if not isinstance(test, cf.ConditionalBranchOp) or entry is None or test.else_block in loop.blocks:
            return None
        condition = _formula_of(test.cond)
        if condition is None or condition.op is not Op.LT or condition.args[0].op is not Op.SYMBOL:
            return None
        counter, steps = condition.args[0].source, condition.args[1]
        if not isinstance(counter, BlockArgument) or counter.block is not loop.head or steps.dtype is not INDEX:
            return None
        if steps.reads_memory or any(loop.defines(leaf.source) for leaf in steps.free):
            return None
        ways_back = [block for block in predecessors(loop.head) if block is not entry]
        jumps = [block.last_op for block in (entry, *ways_back) if isinstance(block.last_op, cf.BranchOp)]
        if len(jumps) <= len(ways_back):
            return None
        first, *later = (jump.operands[counter.index] for jump in jumps)
        counts = _formula_of(first) is ZERO and all(_is_one_more(value, counter) for value in later)
        return CountedLoop(loop, counter, steps, jumps[0], ways_back) if counts else None

    def counter_in(self, formula: Expr) -> Expr | None:
        """The symbol by which a formula knows the counter, if it does."""
        found = [leaf for leaf in formula.free if leaf.op is Op.SYMBOL and leaf.source is self.counter]
        return found[0] if found else None

    def blocks_of_every_step(self) -> list[Block]:
        """Those of the body that each step runs through on its way to the next."""
        first, *others = map(dominators_of, self.ways_back)
        body = self.natural.blocks - {self.natural.head}
        return [block for block in first if block in body and all(block in chain for chain in others)]
