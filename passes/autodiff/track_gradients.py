"""The `track-gradients` pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.errors import Place
from tensorscript.dialects.formula import (
    FALSE,
    TRUE,
    Expr,
    Op,
    any_of,
    as_expr,
    nodes,
    symbol,
    tensor_symbol,
    transform,
)
from tensorscript.dialects.formula.index import as_index
from tensorscript.dialects.interface import (
    interface_of,
)
from tensorscript.dialects.ir.builder import Builder, erase, replace
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.origins import OriginsAttr
from tensorscript.dialects.routines import Changes, Routine
from tensorscript.passes.analysis.control_flow import simplify
from tensorscript.passes.analysis.dead_code import remove_dead_code
from tensorscript.passes.analysis.functions import host_functions, host_ops
from tensorscript.passes.analysis.statements import symbol_of

_LEAF_WRITTEN = "a leaf Variable that requires grad is being used in an in-place operation."


def _is_float(value: SSAValue) -> bool:
    return isinstance(value.type, aten.TensorType) and value.type.data.dtype.is_floating_point


def _lets_out(op: Operation) -> bool:
    """Whether an operation hands its tensors to where other names can reach them."""
    is_routine = isinstance(op, rt.CallOp) and op.routine.changes is Changes.TENSORS
    return not is_routine and not isinstance(op, (aten.FormulaOp, aten.DimensionOp, rt.CastOp, *aten.BOOKKEEPING))


def _changed_by(op: Operation) -> SSAValue | None:
    """The tensor whose history an operation changes, other than by making it."""
    if isinstance(op, aten.DependOp | aten.SetRequiresGradOp):
        return op.operands[0]
    if aten.DIFFERENTIABLE not in op.attributes or isinstance(op, aten.ComputeOp | aten.DetachOp):
        return None
    return op.operands[-1] if isinstance(op, rt.CallOp) else op.operands[0]


def _leaving(op: Operation) -> list[SSAValue]:
    if isinstance(op, rt.AssumeOp) or not _lets_out(op):
        return []
    return [operand for operand in op.operands if _is_float(operand)]


@dataclass(frozen=True)
class _Flags:
    requires_grad: Expr = FALSE
    is_computed: Expr = FALSE


class _Tracker:
    """Follows the flags of each family as formulas for as long as it can, and then leaves them to the runtime."""

    def __init__(self, body: Region, given: frozenset[str], changes_unseen: bool, clears_flags: bool) -> None:
        self.body, self.given, self.changes_unseen, self.clears_flags = body, given, changes_unseen, clears_flags
        self.known: dict[SSAValue, _Flags] = {}
        """By root. The runtime has the flags of those that are not here."""
        self.changed_in: dict[SSAValue, set[Block]] = defaultdict(set)
        self.escaping: set[SSAValue] = set()
        for block in body.blocks:
            for op in block.ops:
                if (changed := _changed_by(op)) is not None:
                    self.changed_in[aten.family_of(changed)].add(block)
                self.escaping.update(map(aten.family_of, _leaving(op)))

    def run(self) -> None:
        for block in self.body.blocks:
            made: list[SSAValue] = []
            for op in list(block.ops):
                if op is block.last_op:
                    for root in made:
                        if self.changed_in[root] - {block} or (self.changes_unseen and root in self.escaping):
                            self.hand_over(Builder.at(op), root)
                made += self.visit(op)

    def visit(self, op: Operation) -> list[SSAValue]:
        """Gives the root that the operation makes, if it does."""
        builder = Builder.at(op)
        if isinstance(op, rt.InputOp) and _is_float(op.result):
            is_fixed = not (self.changed_in[op.result] or (self.changes_unseen and op.result in self.escaping))
            if is_fixed and op.slot.data not in self.given:
                self.known[op.result] = _Flags()
        elif isinstance(op, aten.NewTensorOp | aten.DetachOp) and _is_float(op.result):
            history = self.any_requires_grad(builder, op.operands if aten.DIFFERENTIABLE in op.attributes else ())
            self.known[op.result] = _Flags(history, history)
            return [op.result]
        elif isinstance(op, aten.SetRequiresGradOp):
            self.set_requires_grad(builder, op.tensor, op.flag.data)
        elif isinstance(op, aten.DependOp) and op.as_leaf is not None:
            self.known[op.tensor] = _Flags(self.any_requires_grad(builder, op.sources))
        elif (changed := _changed_by(op)) is not None:
            if isinstance(op, aten.WriteOp):
                self.check_writable(builder, op)
            self.record(builder, changed, self.any_requires_grad(builder, op.operands))
        elif isinstance(op, aten.RequiresGradOp):
            replace(op, [_number(builder, self.requires_grad(builder, op.tensor))])
        elif isinstance(op, aten.IsLeafOp):
            flags = self.known.get(op.tensor)
            found = _ask(builder, Routine.GRADIENTS_IS_LEAF, op.tensor) if flags is None else ~flags.is_computed
            replace(op, [_number(builder, found)])
        for root in map(aten.family_of, _leaving(op)):
            self.publish(builder, root)
            if self.changed_in[root] or self.changes_unseen:
                self.hand_over_here(op, root)
        return []

    def requires_grad(self, builder: Builder, tensor: SSAValue) -> Expr:
        root = aten.family_of(tensor)
        if root in self.known:
            return self.known[root].requires_grad
        if isinstance(op := root.owner, rt.InputOp) and op.slot.data in self.given and not self.clears_flags:
            return TRUE
        return _ask(builder, Routine.GRADIENTS_REQUIRES_GRAD, root)

    def any_requires_grad(self, builder: Builder, values: Sequence[SSAValue]) -> Expr:
        return as_expr(any_of([self.requires_grad(builder, value) for value in values if _is_float(value)]))

    def record(self, builder: Builder, tensor: SSAValue, history: Expr) -> None:
        root = aten.family_of(tensor)
        if (flags := self.known.get(root)) is not None:
            self.known[root] = _Flags(flags.requires_grad | history, flags.is_computed | history)
        elif history is not FALSE:
            _tell(builder, Routine.GRADIENTS_RECORD, root, history)

    def set_requires_grad(self, builder: Builder, tensor: SSAValue, flag: bool) -> None:
        root = aten.family_of(tensor)
        if (flags := self.known.get(root)) is not None:
            self.known[root] = _Flags(TRUE, flags.is_computed) if flag else _Flags()
        else:
            _tell(builder, Routine.GRADIENTS_SET_REQUIRES_GRAD, root, as_expr(flag))

    def check_writable(self, builder: Builder, op: aten.WriteOp) -> None:
        root = aten.family_of(op.operands[0])
        flags = self.known.get(root)
        if flags is None:
            is_leaf = _ask(builder, Routine.GRADIENTS_IS_TRACKED_LEAF, root)
        else:
            is_leaf = flags.requires_grad & ~flags.is_computed
        if is_leaf is not FALSE:
            place = Place.of(op.location)
            message = _LEAF_WRITTEN + (f"\n  at {place}".replace("{", "{{") if place else "")
            builder.op(rt.CheckOp, [_number(builder, ~is_leaf)], exception="RuntimeError", message=message)

    def publish(self, builder: Builder, root: SSAValue) -> None:
        """Put into the tensor what is known of it."""
        flags = self.known.get(root, _Flags())
        if flags.is_computed is not FALSE:
            _tell(builder, Routine.GRADIENTS_RECORD, root, flags.is_computed)
        if flags.requires_grad is not flags.is_computed:
            _tell(builder, Routine.GRADIENTS_SET_REQUIRES_GRAD, root, flags.requires_grad)

    def hand_over(self, builder: Builder, root: SSAValue) -> None:
        self.publish(builder, root)
        self.known.pop(root, None)

    def hand_over_here(self, op: Operation, root: SSAValue) -> None:
        """Only in its own block: in another, some paths to a later use may not pass this operation."""
        if isinstance(root.owner, Operation) and root.owner.parent is op.parent:
            self.known.pop(root, None)


def _number(builder: Builder, value: Expr) -> SSAValue:
    return aten.ScalarOp.emit(builder, (), [value], [BOOL.ir_type]).results[0]


def _ask(builder: Builder, function: Routine, tensor: SSAValue) -> Expr:
    return symbol(builder.value(rt.CallOp, (tensor,), BOOL.ir_type, callee=function), BOOL)


def _tell(builder: Builder, function: Routine, tensor: SSAValue, *flags: Expr) -> None:
    operands = (tensor, *(_number(builder, flag) for flag in flags))
    builder.op(rt.CallOp, operands, callee=function)


def _users(tensor: SSAValue) -> Iterator[Operation]:
    """Of a tensor and its views."""
    for use in tensor.uses:
        yield use.operation
        if isinstance(use.operation, aten.ViewOp | rt.CastOp):
            yield from _users(use.operation.results[0])


def _is_seen_whole(tensor: SSAValue) -> bool:
    return any(map(_lets_out, _users(tensor)))


def _lower_detach(op: aten.DetachOp, is_tracking: bool) -> None:
    """Only where the runtime or the caller meets the result does it matter that it is another tensor."""
    is_unseen_source = isinstance(op.tensor.owner, aten.NewTensorOp) and not _is_seen_whole(op.tensor)
    if not _is_seen_whole(op.result) or (is_unseen_source and not is_tracking):
        replace(op, [op.tensor])
        return
    builder = Builder.at(op)
    whole = Tensor.of(op.tensor, builder)
    numbers = [as_index(number) for number in (0, *whole.shape, *whole.strides)]
    first = [tensor_symbol(op.tensor, whole.dtype)]
    (view,) = aten.ViewOp.emit(builder, (), numbers, [op.result.type], first).results
    _tell(builder, Routine.GRADIENTS_DETACH, view)
    replace(op, [view])


def _drop_derivatives(op: aten.FormulaOp) -> None:
    if any(part.op is Op.DERIVED for part in nodes(*op.closed.results)):
        loops, results = op.open()
        plain = transform(lambda part: part.args[0] if part.op is Op.DERIVED else part)
        first = [symbol_of(op.operands[0])] if isinstance(op, aten.WriteOp) else []
        op.set_formula(loops, list(map(plain, results)), first)


def _changes_unseen(ops: Sequence[Operation]) -> bool:
    """Whether the flags of some tensor are changed under a name that does not tell which tensor it is."""
    roots = [aten.family_of(changed).owner for op in ops if (changed := _changed_by(op)) is not None]
    return any(not isinstance(root, aten.NewTensorOp | aten.DetachOp | rt.InputOp) for root in roots)


@dataclass(frozen=True)
class TrackGradients(ModulePass):
    """Works out which tensors require grad, and tells the runtime of those that leave the function.

        %y = aten.compute ... (%x) attributes {differentiable}        %y = aten.compute ... (%x)
        %z = aten.detach(%y)                                    =>    %w = aten.compute ... (%y)
        %w = aten.compute ... (%z) attributes {differentiable}        rt.call "gradients.record" (%y, %true)
        rt.box(%y), rt.box(%w)                                        rt.box(%y), rt.box(%w)

    Here `%x` is one of the inputs that `rt.requires_grad` names. No tensor that only kernels see is touched, so they
    fuse as they would under `no_grad`.
    """

    name = "track-gradients"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        bodies = [function.body for function in host_functions(op)]
        for rule in host_ops(op, aten.CustomGradientOp):
            for target in rule.targets:
                Builder.at(rule).op(aten.DependOp, (target, *rule.sources))
            erase(rule)
        ops = [inner for body in bodies for block in body.blocks for inner in block.ops]
        is_tracking = any(aten.DIFFERENTIABLE in inner.attributes or _changed_by(inner) is not None for inner in ops)
        if not is_tracking and not any(isinstance(inner, aten.BOOKKEEPING) for inner in ops):
            return
        given, changes_unseen = frozenset(interface_of(op).requires_grad), _changes_unseen(ops)
        clears_flags = any(isinstance(inner, aten.SetRequiresGradOp) and not inner.flag.data for inner in ops)
        for body in bodies:
            _Tracker(body, given, changes_unseen, clears_flags).run()
        for inner in ops:
            inner.attributes.pop(aten.DIFFERENTIABLE, None)
            inner.attributes.pop(aten.CHECKPOINTED, None)
            inner.attributes.pop(OriginsAttr.name, None)
            if isinstance(inner, aten.FormulaOp) and inner.parent is not None:
                _drop_derivatives(inner)
            if isinstance(inner, aten.DependOp | aten.SetRequiresGradOp):
                erase(inner)
        for body in bodies:
            remove_dead_code(body)
        for inner in reversed(ops):
            if isinstance(inner, aten.DetachOp) and inner.parent is not None:
                _lower_detach(inner, is_tracking)
        for body in bodies:
            simplify(body)
