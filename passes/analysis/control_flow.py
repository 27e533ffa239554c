"""Analyses of the control-flow graph of a host function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import cf
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.formula import Expr, Op
from tensorscript.dialects.ir.builder import Builder, erase

DEEPEST_CONSTANT = 4
"""In operations, from a condition to the constants that it is made of."""


def successors(block: Block) -> list[Block]:
    return list(block.last_op.successors) if block.last_op else []


def predecessors(block: Block) -> list[Block]:
    return [use.operation.parent for use in block.uses if use.operation.parent is not None]


def reverse_postorder(body: Region) -> list[Block]:
    """The reachable blocks, each after those that dominate it."""
    assert body.first_block is not None
    order, seen = [], {body.first_block}
    stack = [(body.first_block, successors(body.first_block))]
    while stack:
        _, pending = stack[-1]
        if not pending:
            order.append(stack.pop()[0])
        elif (following := pending.pop()) not in seen:
            seen.add(following)
            stack.append((following, successors(following)))
    return order[::-1]


@dataclass
class NaturalLoop:
    """A block that is jumped back to, and all the blocks on the way round."""

    head: Block
    blocks: set[Block]

    @property
    def entry(self) -> Block | None:
        """The one block that leads into the loop and nowhere else, if there is one."""
        outside = [block for block in predecessors(self.head) if block not in self.blocks]
        return outside[0] if len(outside) == 1 and len(successors(outside[0])) == 1 else None

    def defines(self, value: SSAValue) -> bool:
        owner = value.owner
        return (owner.parent if isinstance(owner, Operation) else owner) in self.blocks


def natural_loops(body: Region) -> list[NaturalLoop]:
    """Inner loops first."""
    order = reverse_postorder(body)
    position = {block: number for number, block in enumerate(order)}
    loops = []
    for head in order:
        pending = [block for block in predecessors(head) if position.get(block, -1) >= position[head]]
        if pending:
            blocks = {head}
            while pending:
                if (block := pending.pop()) not in blocks:
                    blocks.add(block)
                    pending += predecessors(block)
            loops.append(NaturalLoop(head, blocks))
    return sorted(loops, key=lambda loop: len(loop.blocks))


def live_in(body: Region, is_tracked: Callable[[SSAValue], bool]) -> dict[Block, dict[SSAValue, None]]:
    """For each block, the values from other blocks that it or a later one uses, in a fixed order."""
    live: dict[Block, dict[SSAValue, None]] = {block: {} for block in body.blocks}
    for block in body.blocks:
        for value in (*block.args, *(result for op in block.ops for result in op.results)):
            if not is_tracked(value):
                continue
            pending = [use.operation.parent for use in value.uses]
            while pending:
                user = pending.pop()
                if user is not None and user is not block and value not in live[user]:
                    live[user][value] = None
                    pending += predecessors(user)
    return live


def dominators_of(block: Block) -> list[Block]:
    """The blocks that every path to this one goes through, from the entry to the block itself."""
    assert block.parent is not None
    order = reverse_postorder(block.parent)
    position, parents = {each: number for number, each in enumerate(order)}, {order[0]: order[0]}

    def meet(first: Block, second: Block) -> Block:
        while first is not second:
            first, second = (parents[first], second) if position[first] > position[second] else (first, parents[second])
        return first

    has_changed = True
    while has_changed:
        has_changed = False
        for each in order[1:]:
            parent = reduce(meet, [earlier for earlier in predecessors(each) if earlier in parents])
            has_changed |= parents.get(each) is not parent
            parents[each] = parent
    chain = [block]
    while chain[-1] is not order[0]:
        chain.append(parents[chain[-1]])
    return chain[::-1]


def _constant(value: SSAValue, depth: int = DEEPEST_CONSTANT) -> Expr | None:
    if not isinstance(op := value.owner, aten.ScalarOp) or not depth:
        return None
    operands = [found for operand in op.operands if (found := _constant(operand, depth - 1)) is not None]
    if len(operands) < len(op.operands):
        return None
    result = op.closed.at(operands)[op.results.index(value)]
    return result if result.op is Op.CONST else None


def _fold_branches(body: Region) -> None:
    """The evaluator leaves none on a constant, but whether a tensor requires grad is worked out after it."""
    for op in [block.last_op for block in body.blocks]:
        if isinstance(op, cf.ConditionalBranchOp) and (known := _constant(op.cond)) is not None:
            target, values = (op.then_block, op.then_arguments) if known.value else (op.else_block, op.else_arguments)
            Builder.at(op).op(cf.BranchOp, values, (), (), [target])
            erase(op)


def simplify(body: Region) -> None:
    _fold_branches(body)
    order = reverse_postorder(body)
    reachable = set(order)
    for block in list(body.blocks):
        body.detach_block(block)
        if block not in reachable:
            block.drop_all_references()
    absorbed = set()
    for block in order:
        if block in absorbed:
            continue
        body.add_block(block)
        while isinstance(jump := block.last_op, cf.BranchOp) and jump.successor.has_one_use():
            following = jump.successor
            for argument, value in zip(following.args, jump.operands):
                argument.replace_all_uses_with(value)
            erase(jump)
            for op in list(following.ops):
                block.add_op(following.detach_op(op))
            absorbed.add(following)
