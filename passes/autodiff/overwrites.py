"""Keeps for the reverse sweep the elements that the forward sweep overwrites."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.formula import Expr, Op, load, transform, variable
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.origins import Origins, Role
from tensorscript.dialects.routines import Changes
from tensorscript.passes.analysis.control_flow import successors
from tensorscript.passes.analysis.nests import points
from tensorscript.passes.analysis.statements import dimension_sizes, symbol_of, tensor_of, whole
from tensorscript.passes.autodiff.activity import is_recorded, only_looks
from tensorscript.passes.autodiff.emitting import Emitter


def storage_of(tensor: SSAValue) -> SSAValue | None:
    """The new tensor or the input whose memory a tensor uses, if the IR shows that."""
    while isinstance(op := tensor.owner, aten.ViewOp | aten.DetachOp | rt.CastOp):
        tensor = op.operands[0]
    return tensor if isinstance(op, aten.NewTensorOp | aten.GradientOp | rt.InputOp) else None


def written_by(op: Operation) -> SSAValue | None:
    if isinstance(op, aten.WriteOp):
        return op.operands[0]
    is_routine = isinstance(op, rt.CallOp) and op.routine.changes is Changes.TENSORS and op.routine.result is None
    return op.operands[-1] if is_routine else None


def is_shared(storage: SSAValue) -> bool:
    """Whether opaque tensors may use this memory."""
    for use in storage.uses:
        user = use.operation
        if isinstance(user, aten.ViewOp | aten.DetachOp | rt.CastOp):
            if is_shared(user.results[0]):
                return True
        elif not only_looks(user):
            return True
    return False


def _may_overlap(first: SSAValue | None, second: SSAValue | None) -> bool:
    """Two inputs are taken to differ. If they do not, torch's version counter tells, as it does in eager."""
    if first is None or second is None:
        known = first or second
        return known is None or is_shared(known)
    if isinstance(first.owner, rt.InputOp) and isinstance(second.owner, rt.InputOp):
        return first.owner.slot == second.owner.slot
    return first is second


class Overwrites:
    def __init__(self, blocks: Sequence[Block], is_recorded: bool) -> None:
        self._is_recorded = is_recorded
        self._position = {op: number for block in blocks for number, op in enumerate(block.ops)}
        self._writes: dict[SSAValue | None, list[Operation]] = {}
        for op in self._position:
            if (target := written_by(op)) is not None:
                self._writes.setdefault(storage_of(target), []).append(op)
        self._blocks_after = cache(self._find_blocks_after)

    @staticmethod
    def _find_blocks_after(start: Block, renewal: Block | None) -> set[Block]:
        """Those that can run later, before the block that makes the tensor anew."""
        found, pending = set[Block](), successors(start)
        while pending:
            if (block := pending.pop()) not in found and block is not renewal:
                found.add(block)
                pending += successors(block)
        return found

    def is_forward(self, op: Operation) -> bool:
        return op in self._position

    def may_precede(self, first: Operation, second: Operation, tensor: SSAValue | None) -> bool:
        """Whether two operations can run in this order, or are one, without the tensor being made anew between."""
        home, owner = first.parent, tensor and tensor.owner
        assert home is not None
        if first not in self._position or second.parent_region() is not home.parent:
            return True
        if second.parent is home and self._position[second] >= self._position[first]:
            return True
        renewal = owner.parent if isinstance(owner, aten.NewTensorOp | aten.DetachOp) else None
        return second.parent in self._blocks_after(home, renewal)

    def after(self, op: Operation, tensor: SSAValue) -> list[Operation]:
        """The writes that may change a tensor once `op` has begun to read it."""
        storage = storage_of(tensor)
        groups = (writes for other, writes in self._writes.items() if _may_overlap(storage, other))
        return [write for writes in groups for write in writes if self.may_precede(op, write, storage)]

    def changes_history(self, op: Operation, tensor: SSAValue) -> bool:
        return any(map(is_recorded, self.after(op, tensor)))

    def before(self, op: Operation) -> Emitter:
        origins = op.origins.data if isinstance(op, aten.ComputeOp | aten.WriteOp) else Origins()
        return Emitter(Builder.at(op), self._is_recorded, origins.helper(Role.SNAPSHOT))

    def copy(self, op: Operation, tensor: SSAValue) -> SSAValue:
        """All of a tensor as `op` finds it, in the same order if it is dense."""
        emitter = self.before(op)
        loops = [variable(size) for size in dimension_sizes(emitter.builder, tensor)]
        type_ = tensor.type if aten.info_of(tensor).order is not None else None
        assert type_ is None or isinstance(type_, aten.TensorType)
        return emitter.tensor(loops, load(symbol_of(tensor), whole(loops)), type_)


class Snapshots:
    """What one statement has read. A copy holds just that, so a loop that fills a buffer row by row stays linear."""

    def __init__(self, overwrites: Overwrites, op: Operation, stored: dict[Expr, Expr]) -> None:
        """`stored` gives for a part of the statement's formula the load of its result."""
        self.overwrites, self.op, self.stored = overwrites, op, stored
        self._changed = {tensor for tensor in op.operands if _is_tensor(tensor) and overwrites.after(op, tensor)}
        self._copies: dict[SSAValue, SSAValue] = {}
        self._done: dict[Expr, Expr] = {}

    def __call__(self, formula: Expr) -> Expr:
        if self.stored:
            formula = transform(lambda part: self.stored.get(part, part), kept=formula.variables)(formula)
        return transform(self._kept, kept=formula.variables)(formula) if self._changed else formula

    def _kept(self, access: Expr) -> Expr:
        if access.op is not Op.LOAD or (tensor := tensor_of(access)) not in self._changed:
            return access
        if access not in self._done:
            loops = sorted(access.variables, key=lambda loop: loop.order)
            count = points(variable(size) for size in dimension_sizes(Builder.at(self.op), tensor))
            if all(loop.extent.is_uniform for loop in loops) and points(loops) <= count:
                self._done[access] = self.overwrites.before(self.op).stash(loops, access)
            else:
                if tensor not in self._copies:
                    self._copies[tensor] = self.overwrites.copy(self.op, tensor)
                self._done[access] = load(symbol_of(self._copies[tensor]), access.position, access.mask, access.other)
        return self._done[access]


def _is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, aten.TensorType)
