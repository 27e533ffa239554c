"""Replaces `aten.gradient`, which is `torch.autograd.grad` inside a program, by a reverse sweep."""

from __future__ import annotations

from typing import NoReturn

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects import aten, rt
from tensorscript.dialects.errors import CompileError, Place
from tensorscript.dialects.formula import FALSE, any_of
from tensorscript.dialects.ir.builder import Builder, replace
from tensorscript.dialects.routines import Routine
from tensorscript.passes.analysis.control_flow import dominators_of
from tensorscript.passes.autodiff import sweeps
from tensorscript.passes.autodiff.activity import OPAQUE, Activity, is_recorded
from tensorscript.passes.autodiff.adjoints import ALWAYS, Adjoint, Adjoints
from tensorscript.passes.autodiff.emitting import Emitter, ask, call, check, jump, number, tell
from tensorscript.passes.autodiff.overwrites import Overwrites
from tensorscript.passes.autodiff.reversal import Reverser, Sweep
from tensorscript.passes.autodiff.shadows import Shadows, describe, shadow_type
from tensorscript.passes.autodiff.sweeps import Scope
from tensorscript.passes.autodiff.tape import block_of

COUNTER = 0
"""For the names that these sweeps give. They are the same in every form of a program."""


def _refuse(op: Operation, reason: str) -> NoReturn:
    raise CompileError(reason, [place] if (place := Place.of(op.location)) else [])


def _is_made(tensor: SSAValue) -> bool:
    return isinstance(tensor.owner, aten.NewTensorOp | aten.DetachOp)


def _analyse(program: ModuleOp, op: aten.GradientOp, end: Block) -> tuple[Scope, Activity]:
    """From the latest block before which nothing can depend on the inputs."""
    chain = dominators_of(end)
    inputs, outputs = list(op.inputs), list(op.outputs)
    first = next(block for block in chain if any(block_of(tensor) is block for tensor in inputs))
    if len(set(inputs)) == 1 or all(map(_is_made, inputs)):
        scope = Scope.between(program, first, end)
        activity = Activity(scope.blocks, inputs, outputs, taken_as_direct=inputs)
        # An opaque input may be any older tensor, but that only matters if the outputs depend on one.
        others = [node for node in activity.useful if node not in inputs]
        is_alone = not any(node is OPAQUE or activity.escapes(node) for node in others)
        is_in_one_function = all(step.parent_region() is end.parent for step in activity.steps)
        if is_in_one_function and (all(map(_is_made, inputs)) or (is_alone and scope.is_straight(activity))):
            return scope, activity
    function = end.parent_op()
    if getattr(getattr(function, "sym_name", None), "data", "") != rt.MAIN:
        _refuse(op, "in a recursive function, a gradient can only be taken by a tensor that the same call has made")
    scope = Scope.between(program, chain[0], end)
    return scope, Activity(scope.blocks, inputs, outputs)


def _require_no_callback(op: aten.GradientOp, activity: Activity) -> None:
    calls = (inner for block in activity.ordered_blocks for inner in block.ops if isinstance(inner, rt.CallOp))
    if activity.is_active(OPAQUE) and any(inner.routine is Routine.CALLS_CALL_PYTHON for inner in calls):
        _refuse(op, "a gradient inside compiled code cannot pass through a function that is left to Python")


class _Expansion:
    def __init__(self, program: ModuleOp, op: aten.GradientOp, slot: str) -> None:
        self.op, end = op, op.parent
        assert end is not None and end.parent is not None
        self.rest = sweeps.split_before(op)
        scope, activity = _analyse(program, op, end)
        _require_no_callback(op, activity)
        sweeps.name_escaping(activity, COUNTER)
        if sweeps.keep_reductions(activity):
            scope, activity = _analyse(program, op, end)
        self.scope, self.slot = scope, slot
        overwrites = Overwrites(scope.blocks, is_recorded(op))
        assert end.last_op is not None
        end.parent.add_block(start := Block())
        end.last_op.successors = [start]
        self.emitter = Emitter(Builder(start, location=op.location), is_recorded(op))
        self.emitter.builder.block = self.emitter.new_block()
        self.shadows = Shadows(
            Builder.at(jump(Builder(start, location=op.location), self.emitter.builder.block)), COUNTER
        )
        self.found: dict[SSAValue, Adjoint | None] = {}
        direct = [tensor for tensor in op.inputs if activity.is_direct(tensor) and activity.is_active(tensor)]
        self.sweep = Sweep(
            activity, overwrites, self.shadows, sweeps.stretches(scope, activity), direct, self._keep, False
        )
        self.sweep.kept = [
            tensor for tensor in direct if self.sweep.stretch(tensor.owner) == 0 and self.sweep.is_local(tensor)
        ]
        wanted = [tensor for tensor in op.inputs if activity.is_active(tensor) and tensor not in self.sweep.kept]
        self.handles = {tensor: self._handle(tensor, Builder.at(end.last_op)) for tensor in wanted}
        self.sweep.may_want_any = bool(wanted)

    def _handle(self, tensor: SSAValue, builder: Builder) -> SSAValue:
        if self.sweep.activity.is_direct(tensor):
            return self.shadows.handle_of_direct(tensor)
        message = "a gradient cannot be taken by a view that comes out of a container, a loop or a branch: clone it"
        check(builder, ~ask(builder, Routine.GRADIENTS_IS_VIEW, tensor), message, "NotImplementedError")
        return describe(builder, tensor)

    def _keep(self, _: Adjoints, tensor: SSAValue, gradient: Adjoint | None) -> None:
        self.found[tensor] = gradient

    def _seed(self, reverser: Reverser) -> None:
        self.adjoints, builder = reverser.adjoints, self.emitter.builder
        for handle in self.handles.values():
            tell(builder, Routine.SHADOWS_WANT, self.shadows.results, handle)
        for output, seed in zip(self.op.outputs, self.op.seeds):
            if self.sweep.activity.is_active(output):
                reverser.adjoints.add_whole(Adjoint(seed, ALWAYS), output)

    def run(self) -> None:
        complete = sweeps.reverse(self.scope, self.sweep, self.emitter, self.slot, self._seed)
        builder, shadows = self.emitter.builder, self.shadows
        builder.location = self.op.location
        for tensor, handle in self.handles.items():
            tell(builder, Routine.SHADOWS_KEEP, shadows.table, shadows.results, handle, True)
            is_reached = ask(builder, Routine.SHADOWS_HAS, shadows.results, handle)
            view = call(builder, Routine.SHADOWS_VIEW, shadows.results, handle, False, result=shadow_type(tensor))
            self.found[tensor] = Adjoint(view, (is_reached,))
        gradients, flags = [], []
        for tensor, result in zip(self.op.inputs, self.op.gradients):
            gradient = self.found.get(tensor)
            assert isinstance(result.type, aten.TensorType)
            gradients.append(self.adjoints.copy_as(gradient, tensor, result.type))
            flags.append(number(builder, FALSE if gradient is None else any_of(gradient.reach)))
        jump(builder, self.rest)
        replace(self.op, [*gradients, *flags])
        complete()


def expand(program: ModuleOp, op: aten.GradientOp, slot: str) -> None:
    """`slot` is free for the tape, should recursive functions have to reach that."""
    _Expansion(program, op, slot).run()
