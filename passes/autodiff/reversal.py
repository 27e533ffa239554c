"""Reverses one stretch of straight code, operation by operation."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.dialects import aten
from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.errors import CompileError, Place
from tensorscript.dialects.formula import FALSE, TRUE, Expr, Op, any_of, as_expr, load, symbol
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.origins import Origins, OriginsAttr, Role
from tensorscript.dialects.routines import Routine
from tensorscript.passes.analysis.nests import Nest
from tensorscript.passes.analysis.statements import Statement, read, symbol_of
from tensorscript.passes.autodiff.activity import OPAQUE, Activity, Step, is_write
from tensorscript.passes.autodiff.adjoints import Adjoint, Adjoints, Reach, either, only_where
from tensorscript.passes.autodiff.contributions import Differentiator
from tensorscript.passes.autodiff.emitting import Emitter, ask, check, jump, number, tell
from tensorscript.passes.autodiff.overwrites import Overwrites, Snapshots
from tensorscript.passes.autodiff.shadows import Shadows
from tensorscript.passes.autodiff.tangents import USES_RESULT, NoDerivative
from tensorscript.passes.autodiff.tape import block_of
from tensorscript.passes.autodiff.transposition import are_disjoint

Keep = Callable[[Adjoints, SSAValue, Adjoint | None], None]


@dataclass
class Sweep:
    """What all the stretches of one reverse sweep share."""

    activity: Activity
    overwrites: Overwrites
    shadows: Shadows
    stretch_of: dict[Block, int]
    kept: Collection[SSAValue]
    """The direct tensors whose gradients are asked for."""
    keep: Keep
    """Takes the gradient of one of those."""
    may_want_any: bool
    """Whether a gradient is asked for by name, as that of an opaque tensor must be."""
    cuttable: Collection[SSAValue] = ()
    """The direct tensors at which the seeds may ask the sweep to stop. `keep` then takes their gradients too."""

    def __post_init__(self) -> None:
        activity = self.activity
        self.users: dict[SSAValue, list[Operation]] = {}
        """By active direct tensor: the steps that read or write it."""
        for op, step in activity.steps.items():
            for tensor in dict.fromkeys((*step.targets, *step.sources)):
                if activity.is_direct(tensor) and activity.is_active(tensor):
                    self.users.setdefault(tensor, []).append(op)
        for tensor in self.kept:
            self.users.setdefault(tensor, [])
        self.events = {
            op
            for block in activity.blocks
            for op in block.ops
            if isinstance(op, aten.SetRequiresGradOp) and self._cuts_history(op)
        }
        """Where a tensor starts or ceases to require grad, if that parts uses of it from one another."""

    def stretch(self, op: Operation | Block) -> int | None:
        return self.stretch_of.get(op if isinstance(op, Block) else op.parent)  # type: ignore[arg-type]

    def _cuts_history(self, event: aten.SetRequiresGradOp) -> bool:
        activity, tensor = self.activity, event.tensor
        if not activity.is_active(tensor):
            return False
        if not activity.is_direct(tensor) or not event.flag.data:
            return True
        earlier = [op for op in self.users.get(tensor, ()) if op is not tensor.owner]
        earlier += activity.escapes(tensor) if activity.is_active(OPAQUE) else []
        return any(self.overwrites.may_precede(op, event, tensor) for op in earlier)

    def is_shared(self, tensor: SSAValue) -> bool:
        """Whether code outside the tensor's own stretch may add to its gradient."""
        home = self.stretch(tensor.owner)
        is_reachable = bool(self.activity.escapes(tensor)) and OPAQUE in self.activity.useful
        # The seeds are added by the outermost stretch.
        is_seeded_outside = home != 0 and tensor in self.activity.outputs
        return is_reachable or is_seeded_outside or any(self.stretch(op) != home for op in self.users[tensor])

    def is_local(self, tensor: SSAValue) -> bool:
        """Whether all that is added to its shadow comes after its last write, so that the order does not matter."""
        home, escapes = self.stretch(tensor.owner), self.activity.escapes(tensor)
        writes = [op for op in self.users[tensor] if is_write(op) and self.activity.steps[op].targets[0] is tensor]
        if home is None or any(self.stretch(op) != home for op in writes):
            return False
        if any(
            event.tensor is tensor or (escapes and not self.activity.is_direct(event.tensor)) for event in self.events
        ):
            return False
        if escapes and self.activity.writes_opaque:
            return False
        elsewhere = [*escapes, *(op for op in self.users[tensor] if self.stretch(op) != home)]
        return not any(self.overwrites.may_precede(op, write, tensor) for op in elsewhere for write in writes)


class Reverser:
    def __init__(self, sweep: Sweep, emitter: Emitter, blocks: Sequence[Block]) -> None:
        self.sweep, self.emitter = sweep, emitter
        self.ops = {block: list(block.ops) for block in blocks}
        self.made = {tensor for tensor in sweep.users if block_of(tensor) in self.ops}
        local = set(filter(sweep.is_local, self.made))
        shared = set(filter(sweep.is_shared, local))
        self.adjoints = Adjoints(emitter, sweep.shadows, local, shared, sweep.users)
        self._unseen = {tensor for tensor in sweep.kept if tensor in self.made}
        self._uncut = {tensor for tensor in sweep.cuttable if tensor in self.made}

    def run(self, block: Block) -> None:
        """The last block comes first."""
        steps = self.sweep.activity.steps
        relevant = filter(self._is_relevant, reversed(self.ops[block]))
        for _, group in itertools.groupby(relevant, key=lambda op: (op.location, _origins_of(op))):
            # The first of a group was looked at before the last group had been reversed.
            ops = list(filter(self._is_relevant, group))
            with self.adjoints.summing_apart(self._read_repeatedly(ops)):
                for op in ops:
                    self._visit(op)
            for op in filter(steps.__contains__, ops):
                self._attribute_to(op)
                self._hand_over_complete(op, steps[op])
        for argument in [argument for argument in block.args if argument in self._unseen]:
            self._settled(argument)

    def _is_relevant(self, op: Operation) -> bool:
        return op in self.sweep.activity.steps or op in self.sweep.events or not self._unseen.isdisjoint(op.results)

    def _read_repeatedly(self, ops: Sequence[Operation]) -> list[SSAValue]:
        """The operands of one operator that several of its statements read.

        Their contributions may be large and cancel, as a norm's do. Added one by one, they would round away the others.
        """
        steps = self.sweep.activity.steps
        if not all(isinstance(op, aten.ComputeOp) and op in steps for op in ops):
            return []
        counts = Counter(source for op in ops for source in dict.fromkeys(steps[op].sources))
        return [source for source, count in counts.items() if count > 1 and source.owner not in ops]

    def _attribute_to(self, op: Operation) -> None:
        self.adjoints.forward, self.emitter.builder.location = op, op.location
        self.emitter.origins = _origins_of(op).helper(Role.GRADIENT)

    def _visit(self, op: Operation) -> None:
        self._attribute_to(op)
        if (step := self.sweep.activity.steps.get(op)) is not None:
            self._reverse(op, step)
        elif isinstance(op, aten.SetRequiresGradOp):
            self._reverse_event(op)
        for tensor in [tensor for tensor in op.results if tensor in self._unseen]:
            self._settled(tensor)

    def _hand_over_complete(self, op: Operation, step: Step) -> None:
        """At its first use, the gradient of a weight is complete. Computing it later would keep its operands alive."""
        for tensor in [tensor for tensor in dict.fromkeys(step.sources) if tensor in self._unseen]:
            if tensor in self.adjoints.local and not self.sweep.is_shared(tensor) and self.sweep.users[tensor][0] is op:
                self._settled(tensor)

    def _settled(self, tensor: SSAValue, to_change: bool = False) -> Adjoint | None:
        """The first time is at the tensor's last change, so that is the gradient which was asked for."""
        if tensor in self._uncut:
            self._uncut.remove(tensor)
            self._cut(tensor)
        if tensor in self._unseen:
            self._unseen.remove(tensor)
            self.sweep.keep(self.adjoints, tensor, self.adjoints.settle(tensor))
        return self.adjoints.settle(tensor, to_change)

    def _cut(self, tensor: SSAValue) -> None:
        if (gradient := self.adjoints.settle(tensor)) is not None:
            is_cut = self.sweep.shadows.is_cut(self.emitter.builder, self.adjoints.handle(tensor))
            self.sweep.keep(self.adjoints, tensor, gradient._replace(reach=only_where(gradient.reach, is_cut)))
            self.adjoints.restrict(tensor, ~is_cut)

    def _reverse(self, op: Operation, step: Step) -> None:
        match op:
            case aten.ComputeOp():
                self._reverse_compute(op, step)
            case aten.WriteOp() if op.combiner in (None, Op.ADD):
                self._reverse_write(op, step)
            case aten.DetachOp():
                self._reverse_alias(op)
            case aten.DependOp():
                self._touch(step.sources, self.adjoints.reach_of(op.tensor))
            case aten.CustomGradientOp():
                self._reverse_by_rule(op)
            case aten.GradientOp():
                reason = "a gradient that depends on itself, round a loop, cannot be differentiated again"
                raise CompileError(reason, [place] if (place := Place.of(op.location)) else [])
            case _:
                self._refuse(op, self.adjoints.reach_of(step.targets[0]))

    def _touch(self, sources: Sequence[SSAValue], reach: Reach) -> None:
        for source in filter(self.sweep.activity.is_active, sources):
            self.adjoints.touch(source, reach)

    def _refuse(self, op: Operation, reach: Reach, what: str = "") -> None:
        message = f"tensorscript has no derivative for {what or _origins_of(op).title or 'this operator'}"
        check(self.emitter.builder, ~any_of(reach), message, "NotImplementedError")

    def _propagate(self, op: Statement, step: Step, nest: Nest, seed: Expr, reach: Reach) -> None:
        stored: dict[Expr, Expr] = {}
        if (
            isinstance(op, aten.ComputeOp)
            and nest.value.op in USES_RESULT
            and not self.sweep.overwrites.after(op, op.result)
        ):
            stored[nest.value] = load(nest.target, nest.position)
        as_it_was = Snapshots(self.sweep.overwrites, op, stored)
        differentiator = Differentiator(self.emitter, self.sweep.activity.is_active, as_it_was)
        touched = set[SSAValue]()
        try:
            for contribution in differentiator.contributions(nest.loops, nest.value, seed, nest.mask):
                self.adjoints.add(contribution, reach)
                touched.add(contribution.target.source)
        except NoDerivative as error:
            self._refuse(op, reach, f"{error}, which {op.origins.data.title} uses")
        self._touch([source for source in step.sources if source not in touched and source not in step.targets], reach)

    def _reverse_compute(self, op: aten.ComputeOp, step: Step) -> None:
        if (gradient := self._settled(op.result)) is not None:
            nest = read(op)
            self._propagate(op, step, nest, gradient.at(nest.position), gradient.reach)

    def _hides_nothing(self, op: aten.WriteOp, nest: Nest) -> bool:
        """Whether no gradient could flow to what a store replaces, as when it fills a part of a concatenation."""
        tensor, steps = op.operands[0], self.sweep.activity.steps
        if tensor not in self.adjoints.local or tensor.owner in steps or tensor in self.sweep.kept:
            return False
        others = [other for other in self.sweep.users[tensor] if other is not op and tensor in steps[other].targets]
        earlier = [other for other in others if self.sweep.overwrites.may_precede(other, op, tensor)]
        stores = [other for other in earlier if not isinstance(other, aten.DependOp)]
        return all(
            isinstance(each, aten.WriteOp) and are_disjoint(read(each).position, nest.position) for each in stores
        )

    def _require_unwanted(self, tensor: SSAValue) -> None:
        """The sweep cannot tell which of the writes to this tensor was the last."""
        builder, shadows, is_wanted = self.emitter.builder, self.sweep.shadows, FALSE
        if self.sweep.may_want_any:
            is_wanted = ask(builder, Routine.SHADOWS_IS_WANTED, shadows.results, self.adjoints.handle(tensor))
        elif self.sweep.cuttable:
            is_wanted = shadows.is_cut(builder, self.adjoints.handle(tensor))
        if is_wanted is not FALSE:
            message = "a gradient cannot be taken by a tensor that was changed in place in a loop or a branch: clone it"
            check(builder, ~is_wanted, message, "NotImplementedError")

    def _reverse_write(self, op: aten.WriteOp, step: Step) -> None:
        tensor, nest, adjoints = op.operands[0], read(op), self.adjoints
        clears = nest.combine is None and not self._hides_nothing(op, nest)
        is_local = tensor in adjoints.local
        gradient = self._settled(tensor, to_change=clears) if is_local else adjoints.shadow(tensor)
        if gradient is None:
            return
        if not is_local:
            self._require_unwanted(tensor)
        as_it_was = Snapshots(self.sweep.overwrites, op, {})
        position, mask = [as_it_was(index) for index in nest.position], as_it_was(nest.mask)
        seed = gradient.at(position, mask)
        if clears or not is_local:
            seed = self.emitter.stash([loop for loop in nest.loops if loop in seed.free], seed)
        if clears:
            self.sweep.shadows.is_written |= not is_local
            zero = as_expr(0, nest.target.dtype)
            self.emitter.store(Nest(symbol_of(gradient.tensor), nest.loops, zero, tuple(position), mask))
        self._propagate(op, step, nest, seed, gradient.reach)

    def _reverse_alias(self, op: aten.DetachOp) -> None:
        if (gradient := self._settled(op.result)) is None:
            return
        if self.sweep.overwrites.changes_history(op, op.tensor):
            self._refuse(op, gradient.reach, "a view that a gradient is taken by, once its base is changed in place")
        self.adjoints.add_whole(gradient, op.tensor)

    def _reverse_event(self, op: aten.SetRequiresGradOp) -> None:
        builder, shadows = self.emitter.builder, self.sweep.shadows
        handle = self.adjoints.handle(op.tensor)
        if op.flag.data:
            was_tracked = symbol(Builder.at(op).value(aten.RequiresGradOp, [op.tensor], BOOL.ir_type), BOOL)
            tell(builder, Routine.SHADOWS_KEEP, shadows.table, shadows.results, handle, ~was_tracked)
        else:
            tell(builder, Routine.SHADOWS_DISCARD, shadows.table, handle)

    def _reverse_by_rule(self, op: aten.CustomGradientOp) -> None:
        gradients = [self._settled(target) if target in self.sweep.users else None for target in op.targets]
        reach: Reach = ()
        for gradient in filter(None, gradients):
            reach = either(reach, gradient.reach)
        if not reach:
            return
        types = [type_ for type_ in op.rule.blocks[0].arg_types if isinstance(type_, aten.TensorType)]
        seeds = [self.adjoints.copy_as(*each) for each in zip(gradients, op.targets, types, strict=True)]
        given = self._inline(op, seeds, any_of(reach))
        count = len(given) // 2
        for source, tensor, is_given in zip(op.sources, given[:count], given[count:]):
            if self.sweep.activity.is_active(source) and (reached := only_where(reach, _condition(is_given))):
                self.adjoints.add_whole(Adjoint(tensor, reached), source)

    def _inline(self, op: aten.CustomGradientOp, seeds: Sequence[SSAValue], is_reached: Expr) -> Sequence[SSAValue]:
        """Run the rule here, and give what it yields. One that may raise or loop is skipped unless it is reached."""
        emitter, overwrites = self.emitter, self.sweep.overwrites
        used = dict.fromkeys(value for inner in op.rule.walk() for value in inner.operands)
        captured = [
            value for value in used if isinstance(value.type, aten.TensorType) and not op.rule.is_ancestor(value.owner)
        ]
        copies = {value: overwrites.copy(op, value) for value in captured if overwrites.after(op, value)}
        body = Region()
        op.rule.clone_into(body, 0, dict(copies))
        for inner in body.walk():
            if isinstance(inner, Statement):
                inner.origins = OriginsAttr(inner.origins.data.helper(Role.GRADIENT))
        blocks = list(body.blocks)
        for argument, seed in zip(blocks[0].args, seeds, strict=True):
            argument.replace_all_uses_with(seed)
        end = next((block.last_op for block in blocks if isinstance(block.last_op, aten.YieldGradientsOp)), None)
        given = list(end.operands) if end is not None else []
        is_straight = len(blocks) == 1 and end is not None
        skipped = None if is_straight else emitter.fork(is_reached)
        for inner in list(blocks[0].ops):
            emitter.builder.block.add_op(blocks[0].detach_op(inner))
        for block in blocks[1:]:
            emitter.adopt(body.detach_block(block))
        if skipped is None:
            assert end is not None
            erase(end)
            return given
        join = emitter.new_block(*(value.type for value in given))
        if end is not None:
            jump(Builder.at(end), join, given)
            erase(end)
        emitter.builder.block = skipped
        nothing = [
            self.adjoints.copy_as(None, source, value.type)
            for source, value in zip(op.sources, given)
            if isinstance(value.type, aten.TensorType)
        ]
        jump(emitter.builder, join, [*nothing, *(number(emitter.builder, False) for _ in nothing)])
        emitter.builder.block = join
        return join.args


def _origins_of(op: Operation) -> Origins:
    origins = op.origins if isinstance(op, Statement) else op.attributes.get(OriginsAttr.name)
    return origins.data if isinstance(origins, OriginsAttr) else Origins()


def _condition(flag: SSAValue) -> Expr:
    """As a constant, if it is one."""
    op = flag.owner
    if isinstance(op, aten.ScalarOp) and (value := op.closed.results[op.results.index(flag)]).op is Op.CONST:
        return TRUE if value.value else FALSE
    return symbol(flag, BOOL)
