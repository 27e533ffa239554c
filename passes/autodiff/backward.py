"""The backward pass of a whole program, which torch's autograd calls.

The caller passes a table with the gradients of the outputs, keyed by the names of `shadows`, and gets a list with the
name and the gradient of each input. The sweep comes in two forms:

- *taped*: it stands behind `rt.suspend`, and uses the values that the call has computed;
- *replayed*: it follows a second run of the program, which has no effects. That is a program like any other, so it can
  be differentiated in turn.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.dialects import aten, prim, rt
from tensorscript.dialects.errors import CompileError, Place
from tensorscript.dialects.formula import any_of, load, variable
from tensorscript.dialects.interface import Lineage, interface_of, options_of
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.routines import Changes, Routine
from tensorscript.passes.analysis.dead_code import remove_dead_code
from tensorscript.passes.analysis.functions import host_blocks, host_functions, host_ops
from tensorscript.passes.analysis.statements import dimension_sizes, symbol_of, whole
from tensorscript.passes.autodiff import lineage, sweeps, tape
from tensorscript.passes.autodiff.activity import OPAQUE, Activity, Node, is_float, is_recorded
from tensorscript.passes.autodiff.adjoints import ALWAYS, Adjoint, Adjoints
from tensorscript.passes.autodiff.emitting import Emitter, call, jump, tell
from tensorscript.passes.autodiff.overwrites import Overwrites, is_shared, storage_of, written_by
from tensorscript.passes.autodiff.reversal import Sweep
from tensorscript.passes.autodiff.shadows import Shadows, after_definition
from tensorscript.passes.autodiff.sweeps import Scope

_OUTPUT = (Routine.CALLS_WRITE, Routine.REPORTS_ISSUE)
_CONTAINER_ROUTINES = ("lists.", "dicts.", "sets.", "ordering.")

LARGEST_COPY = 1 << 20
"""In elements. Statistics and counters are far smaller, and a cache of keys is too large to copy in each call."""


def _main(program: ModuleOp) -> func.FuncOp:
    return next(function for function in host_functions(program) if function.sym_name.data == rt.MAIN)


def _ops(program: ModuleOp) -> list[Operation]:
    return [op for block in host_blocks(program) for op in block.ops]


def _single_exit(main: func.FuncOp) -> Block | None:
    exits = [block.last_op for block in main.body.blocks if isinstance(block.last_op, func.ReturnOp)]
    if not exits:
        return None
    main.body.add_block(end := Block())
    Builder(end, location=exits[0].location).op(func.ReturnOp)
    for op in exits:
        jump(Builder.at(op), end)
        erase(op)
    return end


def written_inputs(program: ModuleOp) -> dict[SSAValue, Operation]:
    """Each with a write to it."""
    stores = [(storage_of(target), op) for op in _ops(program) if (target := written_by(op)) is not None]
    return {storage: op for storage, op in stores if storage is not None and isinstance(storage.owner, rt.InputOp)}


def _slot_of(tensor: SSAValue) -> str:
    assert isinstance(tensor.owner, rt.InputOp)
    return tensor.owner.slot.data


def obstacle_to_replay(program: ModuleOp) -> tuple[Operation, str] | None:
    """What may change the inputs unseen, or give other results in a second run."""
    inputs = [op.result for op in host_ops(program, rt.InputOp) if op.frozen is None and not rt.is_seeds(op)]
    has_containers = any(rt.is_tagged(each.type) or isinstance(each.type, prim.GenericType) for each in inputs)
    has_opaque = has_containers or any(isinstance(each.type, aten.TensorType) and is_shared(each) for each in inputs)
    for op in _ops(program):
        changed = op.tensor if isinstance(op, aten.SetRequiresGradOp) else written_by(op)
        if changed is not None and has_opaque and storage_of(changed) is None and not rt.is_shadow(changed):
            return op, "changes in place a tensor that may be one of its inputs"
        if isinstance(op, rt.CallOp) and op.routine is Routine.CALLS_CALL_PYTHON:
            return op, "calls a function that is left to Python"
        if (
            isinstance(op, rt.CallOp)
            and op.routine.changes is Changes.STATE
            and op.routine.startswith(_CONTAINER_ROUTINES)
        ):
            if has_containers and op.routine is not Routine.LISTS_MARK_CLEAN and not rt.is_allocated(op.operands[0]):
                return op, "changes a container that may be one of its inputs"
    return None


def _refuse_replay(op: Operation, deed: str) -> CompileError:
    reason = (
        "create_graph=True, and a hook or gradient on a result that others are computed from, need to run the "
        f"compiled call again. That cannot be done, since it {deed}"
    )
    return CompileError(reason, [place] if (place := Place.of(op.location)) else [])


class Backward:
    """The sweep of one order, counted from 1, which replays of the lower orders may already precede."""

    def __init__(self, program: ModuleOp, order: int) -> None:
        self.program, self.order, self.main = program, order, _main(program)
        self.end = _single_exit(self.main)
        self.sites: dict[SSAValue, int] = {}
        self.lineages: tuple[Lineage, ...] = ()
        self.copied: list[str] = []
        """The inputs that the call changes, and that a replay gets as they were."""
        if self.end is not None:
            self._analyse(self.end)
            if order == 1:
                self.sites = lineage.sites_of(self.activity)
                self.lineages = lineage.lineages(self.activity, self.sites)
                self.copied = self._small_state()
            # Names that cross the border must be the same in a replay, so no others come from their counter.
            sweeps.name_escaping(self.activity, 2 * order - 1, self.sites)

    def _analyse(self, end: Block) -> None:
        self.scope = Scope.between(self.program, self.main.body.blocks[0], end)
        ops = [op for block in self.scope.blocks for op in block.ops]
        given = interface_of(self.program).requires_grad
        inputs = [op for op in ops if isinstance(op, rt.InputOp) and op.slot.data in given]
        sources: list[Node] = [
            op.result if is_float(op.result) and op.parent_op() is self.main else OPAQUE for op in inputs
        ]
        if any(isinstance(op, rt.CallOp) and op.routine is Routine.CALLS_CALL_PYTHON for op in ops):
            sources.append(OPAQUE)
        # Python can ask for the gradient of any leaf that it can reach.
        unaware = Activity(self.scope.blocks, (), ())
        for leaf in [op.tensor for op in ops if isinstance(op, aten.SetRequiresGradOp) and op.flag.data]:
            if not unaware.is_direct(leaf) or isinstance(leaf.owner, rt.InputOp) or unaware.escapes(leaf):
                sources.append(leaf)
        self.sources = sources
        changed = [op.operands[0] for op in ops if isinstance(op, aten.WriteOp) and is_recorded(op)]
        seen_by_caller = [tensor for tensor in changed if isinstance(tensor.owner, rt.InputOp)]
        self.activity = Activity(self.scope.blocks, self.sources, [OPAQUE], seen_by_caller=seen_by_caller)

    def _small_state(self) -> list[str]:
        def is_small(tensor: SSAValue) -> bool:
            sizes = aten.info_of(tensor).shape
            return None not in sizes and math.prod(size or 0 for size in sizes) <= LARGEST_COPY

        written = [tensor for tensor in written_inputs(self.program) if self.activity.is_direct(tensor)]
        return [_slot_of(tensor) for tensor in written if is_small(tensor) and not self.activity.is_active(tensor)]

    @property
    def can_be_replayed(self) -> bool:
        is_all_copied = all(_slot_of(tensor) in self.copied for tensor in written_inputs(self.program))
        return is_all_copied and obstacle_to_replay(self.program) is None

    @property
    def is_needed(self) -> bool:
        return self.end is not None and self.activity.is_active(OPAQUE)

    def _give(self, adjoints: Adjoints, tensor: SSAValue, gradient: Adjoint | None) -> None:
        if gradient is not None:
            name = call(after_definition(tensor), Routine.SHADOWS_NAME_OF, tensor)
            fresh = adjoints.copy_as(gradient._replace(reach=ALWAYS), tensor)
            tell(
                adjoints.emitter.builder,
                Routine.SHADOWS_GIVE,
                adjoints.shadows.results,
                name,
                fresh,
                any_of(gradient.reach),
            )

    def _sweep(self, is_suspended: bool, is_recorded: bool) -> None:
        end = self.end
        assert end is not None and end.last_op is not None
        if sweeps.keep_reductions(self.activity):
            self._analyse(end)
        activity, scope, location = self.activity, self.scope, end.last_op.location
        overwrites = Overwrites(scope.blocks, is_recorded)
        erase(end.last_op)
        self.main.body.add_block(start := Block())
        jump(Builder(end, location=location), start)
        emitter = Emitter(Builder(start, location=location), is_recorded)
        if is_suspended:
            emitter.builder.op(rt.SuspendOp)
        seeds = emitter.builder.value(rt.InputOp, (), rt.TABLE, slot=rt.seeds_slot(self.order))
        setup = Builder.at(jump(emitter.builder, body := emitter.new_block()))
        emitter.builder.block, emitter.blocks = body, [body]
        shadows = Shadows(setup, 2 * self.order, seeds)
        kept = [
            node
            for node in dict.fromkeys(self.sources)
            if node is not OPAQUE and activity.is_direct(node) and activity.is_active(node)
        ]
        cuttable = self.sites if options_of(self.program).cuts else ()
        stretches = sweeps.stretches(scope, activity)
        sweep = Sweep(activity, overwrites, shadows, stretches, kept, self._give, False, cuttable)
        complete = sweeps.reverse(scope, sweep, emitter, f"tape of order {self.order}", lambda _: None)
        found = call(emitter.builder, Routine.SHADOWS_FINISH, shadows.table, shadows.results)
        emitter.builder.op(rt.StoreOp, [tape.boxed(emitter.builder, found)], slot=rt.RESULT)
        emitter.builder.op(func.ReturnOp)
        complete()

    def append_taped(self) -> None:
        self._sweep(is_suspended=True, is_recorded=False)

    def turn_into_replay(self, is_recorded: bool) -> None:
        program = self.program
        if (obstacle := obstacle_to_replay(program)) is not None:
            raise _refuse_replay(*obstacle)
        loaded = {op.slot.data for op in host_ops(program, rt.LoadOp)}
        stores = [op for op in host_ops(program, rt.StoreOp) if op.slot.data not in loaded]
        for op in _ops(program):
            # The first run has passed its checks, and has printed what it prints.
            if isinstance(op, rt.CheckOp | rt.AssumeOp) or (isinstance(op, rt.CallOp) and op.routine in _OUTPUT):
                erase(op)
        self._sweep(is_suspended=False, is_recorded=is_recorded)
        for op in stores:
            erase(op)
        _drop_writes_to_inputs(program, self.copied)


def _drop_writes_to_inputs(program: ModuleOp, as_they_were: Collection[str]) -> None:
    """The first run has made them. That is harmless for an input that it has copied, or that no gradient needs."""
    copies: dict[SSAValue, Operation] = {}
    for tensor, write in written_inputs(program).items():
        users = [(use.operation, use.index) for use in tensor.uses if not isinstance(use.operation, aten.DimensionOp)]
        emitter = Emitter(after_definition(tensor), is_recorded=False)
        loops = [variable(size) for size in dimension_sizes(emitter.builder, tensor)]
        copy = emitter.tensor(loops, load(symbol_of(tensor), whole(loops)))
        for user, index in users:
            user.operands[index] = copy
        if _slot_of(tensor) not in as_they_were:
            copies[copy] = write
    for function in host_functions(program):
        remove_dead_code(function.body)
    for copy, write in copies.items():
        if copy.owner.parent is not None:
            raise _refuse_replay(write, "changes in place an input that its gradient depends on")
