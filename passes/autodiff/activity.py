"""Which tensors a gradient passes through: those that depend on what it is taken by, and that lead to its outputs.

A tensor is *direct* where the IR names it by the operation that made it. Any other value, such as a block argument,
an item of a list or a view, is *opaque*: it may be any tensor that has *escaped* to such a place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.routines import Changes, Routine


class Opaque(Enum):
    OPAQUE = "all opaque tensors, taken as one"


OPAQUE = Opaque.OPAQUE
Node: TypeAlias = SSAValue | Opaque
_LOOKS = (aten.ComputeOp, aten.WriteOp, aten.ScalarOp, aten.DimensionOp, rt.AssumeOp, *aten.BOOKKEEPING)
_EVENTS = (aten.SetRequiresGradOp, aten.GradientOp)
_NAMING = (Routine.CALLS_NAME_TENSOR, Routine.SHADOWS_NAME_OF, Routine.SHADOWS_DESCRIBE)


def is_float(value: SSAValue) -> bool:
    return isinstance(value.type, aten.TensorType) and value.type.data.dtype.is_floating_point


def is_recorded(op: Operation) -> bool:
    return aten.DIFFERENTIABLE in op.attributes


class Step(NamedTuple):
    """An operation that autograd records."""

    targets: Sequence[SSAValue]
    sources: Sequence[SSAValue]


def step_of(op: Operation) -> Step | None:
    match op:
        case aten.DependOp():
            return Step([op.tensor], op.sources) if op.as_leaf is None else None
        case aten.CustomGradientOp():
            return Step(op.targets, op.sources)
        case aten.GradientOp() if is_recorded(op):
            return Step(op.gradients, op.operands)
        case aten.ComputeOp() | aten.DetachOp() if is_recorded(op):
            return Step(op.results, list(filter(is_float, op.operands)))
        case aten.WriteOp() | rt.CallOp() if is_recorded(op):
            target = op.operands[0 if isinstance(op, aten.WriteOp) else -1]
            return Step([target], list(filter(is_float, op.operands)))
    return None


def is_write(op: Operation) -> bool:
    """Whether a step changes a tensor, and does not make it or only say how it was made."""
    return isinstance(op, aten.WriteOp | rt.CallOp)


def only_looks(op: Operation) -> bool:
    """Whether an operation gives its tensors no other name."""
    if isinstance(op, rt.CallOp):
        return op.routine in _NAMING or (op.routine.changes is Changes.TENSORS and op.routine.result is None)
    return isinstance(op, _LOOKS)


def escapes_of(tensor: SSAValue) -> Iterator[Operation]:
    """The operations by which a tensor comes to be used, or recorded, under another name."""
    for use in tensor.uses:
        user = use.operation
        if isinstance(user.parent_op(), aten.CustomGradientOp):
            continue
        if isinstance(user, aten.ViewOp | rt.CastOp):
            alias = user.results[0]
            is_used = any(step_of(inner.operation) or isinstance(inner.operation, _EVENTS) for inner in alias.uses)
            if is_used or any(escapes_of(alias)):
                yield user
        elif not only_looks(user):
            yield user


def _reachable(starts: Iterable[Node], edges: dict[Node, list[Node]]) -> set[Node]:
    found, pending = set[Node](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += edges[node]
    return found


class Activity:
    def __init__(
        self,
        blocks: Sequence[Block],
        inputs: Collection[Node],
        outputs: Collection[Node],
        taken_as_direct: Collection[SSAValue] = (),
        seen_by_caller: Collection[SSAValue] = (),
    ) -> None:
        """`blocks` are all that may run between the making of the inputs and the gradient, in order."""
        self.blocks, self._taken_as_direct = set(blocks), set(taken_as_direct)
        self.ordered_blocks, self._seen_by_caller = blocks, set(seen_by_caller)
        self.outputs, self._region = set(outputs), blocks[0].parent
        self.has_calls = any(block.parent is not self._region for block in blocks)
        self._escapes: dict[SSAValue, list[Operation]] = {}
        steps = {op: step for block in blocks for op in block.ops if (step := step_of(op)) is not None}
        self.writes_opaque = any(is_write(op) and not self.is_direct(s.targets[0]) for op, s in steps.items())
        forward, backward = defaultdict[Node, list[Node]](list), defaultdict[Node, list[Node]](list)

        def link(source: Node, target: Node) -> None:
            forward[source].append(target)
            backward[target].append(source)

        for step in steps.values():
            for target in step.targets:
                for source in step.sources:
                    link(self.node_of(source), self.node_of(target))
        nodes = [self.node_of(each) for each in (*inputs, *outputs)]
        has_opaque_input = any(each is not OPAQUE and not self.is_direct(each) for each in inputs)
        for node in dict.fromkeys([*forward, *backward, *nodes]):
            if node is not OPAQUE and self.escapes(node):
                link(node, OPAQUE)
                # An opaque input may be this very tensor, and an opaque write may change it.
                if self.writes_opaque or has_opaque_input:
                    link(OPAQUE, node)
        self.varied = _reachable(nodes[: len(inputs)], forward)
        self.useful = _reachable(nodes[len(inputs) :], backward)
        self.steps = {op: step for op, step in steps.items() if self._matters(step)}
        """The operations that the reverse sweep must go through, block by block in forward order."""

    def is_direct(self, tensor: SSAValue) -> bool:
        owner = tensor.owner
        if isinstance(owner, rt.InputOp):
            # Each function reads a slot for itself.
            return owner.parent_region() is self._region or owner.frozen is not None
        return isinstance(owner, aten.NewTensorOp | aten.DetachOp | aten.GradientOp) or tensor in self._taken_as_direct

    def node_of(self, tensor: Node) -> Node:
        return tensor if tensor is not OPAQUE and self.is_direct(tensor) else OPAQUE

    def escapes(self, tensor: SSAValue) -> list[Operation]:
        """Of a direct tensor, and before the gradient is taken."""
        if tensor not in self._escapes:
            owner = tensor.owner
            is_older = not isinstance(owner, Operation) or owner.parent not in self.blocks
            found = [op for op in escapes_of(tensor) if is_older or op.parent in self.blocks]
            if isinstance(owner, rt.InputOp) and owner.frozen is not None:
                found = []
            elif isinstance(owner, rt.InputOp) and (self.has_calls or tensor in self._seen_by_caller):
                found.append(owner)
            self._escapes[tensor] = found
        return self._escapes[tensor]

    def may_be_opaque(self, tensor: SSAValue) -> bool:
        return not self.is_direct(tensor) or bool(self.escapes(tensor))

    def is_active(self, tensor: Node) -> bool:
        node = self.node_of(tensor)
        return node in self.varied and node in self.useful and (tensor is OPAQUE or is_float(tensor))

    def _matters(self, step: Step) -> bool:
        return any(map(self.is_active, step.targets)) and any(map(self.is_active, step.sources))
