"""What each tensor that may leave a call is computed from, so that torch's graph gets the edges that eager's has.

Each statement that makes such a tensor is a *site*. The number of the site becomes a part of the tensor's name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from xdsl.ir import SSAValue

from tensorscript.dialects import rt
from tensorscript.dialects.interface import Lineage
from tensorscript.passes.autodiff.activity import OPAQUE, Activity, Node
from tensorscript.passes.autodiff.overwrites import Overwrites


def sites_of(activity: Activity) -> dict[SSAValue, int]:
    """They count from 1. An input has its name from the caller, and so is no site."""
    made = [tensor for block in activity.ordered_blocks for op in block.ops for tensor in op.results]
    direct = [tensor for tensor in made if activity.is_direct(tensor) and not isinstance(tensor.owner, rt.InputOp)]
    leaving = [tensor for tensor in direct if activity.is_active(tensor) and activity.escapes(tensor)]
    return {tensor: number for number, tensor in enumerate(leaving, 1)}


def _parents(activity: Activity) -> dict[Node, list[Node]]:
    parents = defaultdict[Node, list[Node]](list)
    for step in activity.steps.values():
        for target in step.targets:
            parents[activity.node_of(target)] += map(activity.node_of, filter(activity.is_active, step.sources))
    readers = {op.parent: op for op, step in activity.steps.items() if not all(map(activity.is_direct, step.sources))}
    order = Overwrites(activity.ordered_blocks, is_recorded=False)
    for tensor in activity.varied:
        if tensor is OPAQUE or not (escapes := activity.escapes(tensor)):
            continue
        # A tensor that escapes only by being returned is not what an earlier statement read as an opaque one.
        is_read = any(order.may_precede(op, reader, None) for op in escapes for reader in readers.values())
        if is_read or activity.has_calls or activity.writes_opaque:
            parents[OPAQUE].append(tensor)
        if activity.writes_opaque:
            parents[tensor].append(OPAQUE)
    return parents


def lineages(activity: Activity, sites: Mapping[SSAValue, int]) -> tuple[Lineage, ...]:
    """By site. The first is that of all opaque tensors."""
    parents = _parents(activity)
    numbers: dict[Node, int] = {OPAQUE: 0, **dict(sites.items())}

    def lineage_of(start: Node) -> Lineage:
        seen, pending = set[Node](), list(parents[start])
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += () if node in numbers else parents[node]
        owners = [node.owner for node in seen if node is not OPAQUE]
        inputs = {op.slot.data for op in owners if isinstance(op, rt.InputOp)}
        return Lineage(tuple(sorted(inputs)), tuple(sorted(numbers[node] for node in seen if node in numbers)))

    return tuple(map(lineage_of, numbers))
