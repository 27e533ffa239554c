"""Analyses of the control-flow graph of a host function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import Block, Region, SSAValue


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
