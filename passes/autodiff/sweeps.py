"""Builds the reverse sweep for one gradient: the control flow around the stretches that `reversal` reverses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.dialects import aten, prim, rt
from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, symbol, transform
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.routines import Routine
from tensorscript.passes.analysis.control_flow import dominators_of, predecessors, reverse_postorder, successors
from tensorscript.passes.analysis.dead_code import remove_dead_code
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.nests import arithmetic_cost, reductions_in
from tensorscript.passes.analysis.statements import Statement, read, tensor_operands
from tensorscript.passes.autodiff import tape
from tensorscript.passes.autodiff.activity import OPAQUE, Activity, is_write
from tensorscript.passes.autodiff.contributions import needed_reductions
from tensorscript.passes.autodiff.emitting import Emitter, ask, call, jump, number
from tensorscript.passes.autodiff.overwrites import Overwrites
from tensorscript.passes.autodiff.reversal import Reverser, Sweep
from tensorscript.passes.autodiff.shadows import after_definition, give_name
from tensorscript.passes.autodiff.tangents import NoDerivative

CHEAP_TO_REPEAT = 8
"""In instructions for each element. To compute that again costs less than a kernel and a tensor on the tape."""


def split_before(op: Operation) -> Block:
    """Move an operation and those after it to a new block, to which the old one jumps."""
    block = op.parent
    assert block is not None and block.parent is not None
    block.parent.insert_block_after(rest := Block(), block)
    moved: Operation | None = op
    while moved is not None:
        following = moved.next_op
        rest.add_op(block.detach_op(moved))
        moved = following
    jump(Builder(block, location=op.location), rest)
    return rest


@dataclass
class Scope:
    """The code that may run from the start of one block to the end of another, which it dominates."""

    blocks: list[Block]
    """The start first, then the others of its function in forward order, then those of the functions that they call."""
    spine: list[Block]
    """Those that every path goes through, in order. The last is the end."""

    @staticmethod
    def between(program: ModuleOp, start: Block, end: Block) -> Scope:
        assert start.parent is not None
        found, pending = {start}, [end]
        while pending:
            if (block := pending.pop()) not in found:
                found.add(block)
                pending += predecessors(block)
        blocks = [block for block in reverse_postorder(start.parent) if block in found]
        functions = {function.sym_name.data: function for function in host_functions(program)}
        for block in blocks:
            for name in [op.callee.root_reference.data for op in block.ops if isinstance(op, func.CallOp)]:
                callee = functions.pop(name, None)
                blocks += (
                    reverse_postorder(callee.body) if callee is not None and callee.body is not start.parent else []
                )
        return Scope(blocks, [block for block in dominators_of(end) if block in found])

    def repeats(self, block: Block) -> bool:
        """Whether a block can run twice without the start between."""
        return block in self.behind(block, self.blocks[:1])

    def run_once(self) -> list[Block]:
        """The blocks that need no tape, since their values are at hand at the end. Recursion leaves only the start."""
        has_calls = any(block.parent is not self.blocks[0].parent for block in self.blocks)
        return self.blocks[:1] if has_calls else [block for block in self.spine if not self.repeats(block)]

    def behind(self, block: Block, stops: Collection[Block]) -> list[Block]:
        """The blocks that can run after one and before the next of `stops`, and those of the functions."""
        found, pending = set[Block](), successors(block)
        while pending:
            if (other := pending.pop()) not in found and other not in stops:
                found.add(other)
                pending += successors(other)
        return [other for other in self.blocks if other in found or other.parent is not block.parent]

    def is_straight(self, activity: Activity) -> bool:
        """Whether the last run of each block of the spine is all that the gradient passes through."""
        events = [op for block in self.blocks for op in block.ops if isinstance(op, aten.SetRequiresGradOp)]
        homes = {op.parent for op in (*activity.steps, *(op for op in events if activity.is_active(op.tensor)))}
        if not homes <= set(self.spine):
            return False
        carries_state = activity.is_active(OPAQUE) or any(map(is_write, activity.steps))
        return not carries_state or not any(self.repeats(block) for block in self.spine if block in homes)


def name_escaping(activity: Activity, counter: int, sites: Mapping[SSAValue, int] | None = None) -> None:
    """Name each active tensor before it can be met as an opaque one. A name with a site precedes any other."""
    sites = sites or {}
    if OPAQUE not in activity.useful:
        return
    for block in activity.ordered_blocks:
        for op in list(block.ops):
            changed = op.tensor if isinstance(op, aten.SetRequiresGradOp) else None
            if op in activity.steps and is_write(op):
                changed = activity.steps[op].targets[0]
            if changed is not None and activity.is_active(changed) and activity.may_be_opaque(changed):
                give_name(Builder.at(op), changed, counter)
            for tensor in op.results:
                if activity.is_direct(tensor) and activity.is_active(tensor) and activity.escapes(tensor):
                    give_name(after_definition(tensor, tensor in sites), tensor, counter, sites.get(tensor, 0))


def keep_reductions(activity: Activity) -> bool:
    """Give a tensor of its own to each reduction whose value a derivative needs. Tells whether there was one."""
    has_changed = False
    for op in activity.steps:
        if not isinstance(op, Statement) or not reductions_in((nest := read(op)).value):
            continue
        try:
            needed = needed_reductions(nest.value)
        except NoDerivative:
            continue
        emitter, stored = Emitter(Builder.at(op), True, op.origins.data), dict[Expr, Expr]()
        for total in needed:
            if total is not nest.value or isinstance(op, aten.WriteOp):
                stored[total] = emitter.stash([loop for loop in nest.loops if loop in total.free], total)
        if stored:
            _set_value(op, transform(lambda part: stored.get(part, part))(nest.value), nest.loops, nest.formulas[1:])  # noqa: B023
            has_changed = True
    return has_changed


def _set_value(op: Statement, value: Expr, loops: Sequence[Expr], place: Sequence[Expr]) -> None:
    """In place, since the gradient that is being built refers to the result."""
    if isinstance(op, aten.ComputeOp):
        op.set_formula(loops, [value])
    else:
        op.set_formula(loops, [value, *place], [read(op).target])


def _can_repeat(op: Operation, overwrites: Overwrites) -> TypeGuard[aten.ComputeOp]:
    """Whether a statement of the forward sweep would give its result again in the reverse one."""
    if not isinstance(op, aten.ComputeOp) or not overwrites.is_forward(op):
        return False
    return not any(overwrites.after(op, tensor) for tensor in (op.result, *tensor_operands(op)))


def _is_worth_repeating(op: Operation, is_free: Callable[[SSAValue], bool], overwrites: Overwrites) -> bool:
    """Whether a tensor is cheap to make from values that go on the tape anyway, and from one more at most."""
    if not _can_repeat(op, overwrites):
        return False
    (value,) = op.closed.results
    is_cheap = not reductions_in(value) and arithmetic_cost(value) <= CHEAP_TO_REPEAT
    return is_cheap and sum(not is_free(tensor) for tensor in tensor_operands(op)) <= 1


class _Record(NamedTuple):
    """The reverse of one block whose runs are on the tape."""

    forward: Block
    blocks: Sequence[Block]
    back: Operation
    """The jump that goes on with the record before."""


class _Tape:
    def __init__(self, scope: Scope, sweep: Sweep, emitter: Emitter, slot: str) -> None:
        self.scope, self.sweep, self.emitter, self.slot = scope, sweep, emitter, slot
        start = scope.blocks[0]
        first = Builder(start, start.first_op, emitter.builder.location)
        self.list = call(first, Routine.LISTS_NEW)
        if any(block.parent is not start.parent for block in scope.blocks):
            first.op(rt.StoreOp, [tape.boxed(first, self.list)], slot=slot)
        self.records: list[_Record] = []

    def unwind(self, blocks: Sequence[Block]) -> None:
        """Emit the loop over the records, and go on behind it."""
        emitter, shadows = self.emitter, self.sweep.shadows
        self.head = emitter.new_block(INDEX.ir_type)
        jump(emitter.builder, self.head, [call(emitter.builder, Routine.LISTS_LENGTH, self.list)])
        emitter.builder.block, self.cursor = self.head, symbol(self.head.args[0], INDEX)
        goes_on = self.cursor > 0
        if self.sweep.may_want_any and not self.sweep.kept:
            goes_on = goes_on & ask(emitter.builder, Routine.SHADOWS_IS_ANY_WANTED, shadows.results)
        done = emitter.fork(goes_on)
        tag = self._item(emitter.builder, 1, INDEX.ir_type)
        for position, block in enumerate(blocks):
            other = emitter.fork(symbol(tag, INDEX) == position) if block is not blocks[-1] else done
            inner = Emitter(Builder(emitter.new_block()), emitter.is_recorded)
            jump(emitter.builder, inner.builder.block)
            Reverser(self.sweep, inner, [block]).run(block)
            back = jump(inner.builder, self.head, [self.head.args[0]])
            self.records.append(_Record(block, inner.blocks, back))
            emitter.builder.block = other

    def _item(self, builder: Builder, from_end: int, type_: Attribute) -> SSAValue:
        return tape.unboxed(builder, call(builder, Routine.LISTS_GET, self.list, self.cursor - from_end), type_)

    def fill_records(self) -> None:
        """Once dead code is gone, it is plain what each record must hold."""
        taped = {block for block, stretch in self.sweep.stretch_of.items() if stretch}

        def is_at_hand(value: SSAValue) -> bool:
            return tape.block_of(value) not in taped

        for tag, record in enumerate(self.records):
            self._fill(record, tag, is_at_hand)

    def _fill(self, record: _Record, tag: int, is_at_hand: Callable[[SSAValue], bool]) -> None:
        needed, values = set(tape.values_from_outside(record.blocks)), list[SSAValue]()

        def is_free(tensor: SSAValue) -> bool:
            return tensor in needed or is_at_hand(tensor)

        def is_repeated(op: Operation) -> bool:
            # A second copy of a statement would have a history of its own.
            may_repeat = not self.emitter.is_recorded and op.parent is record.forward
            return tape.is_free_to_repeat(op) or (
                may_repeat and _is_worth_repeating(op, is_free, self.sweep.overwrites)
            )

        def restore(builder: Builder, value: SSAValue) -> SSAValue:
            values.append(value)
            return self._item(builder, len(values) + 1, value.type)

        tape.fetch_into(record.blocks, is_at_hand, is_repeated, restore)
        record.back.operands = [number(Builder.at(record.back), self.cursor - len(values) - 1)]
        assert record.forward.last_op is not None
        pusher, target = Builder.at(record.forward.last_op), self.list
        if record.forward.parent is not self.scope.blocks[0].parent:
            target = tape.unboxed(pusher, pusher.value(rt.LoadOp, (), prim.ANY, slot=self.slot), rt.SEQUENCE)
        tape.push(pusher, target, [*reversed(values), number(pusher, tag)])


def stretches(scope: Scope, activity: Activity) -> dict[Block, int]:
    """By block, a number that is the same for blocks that are reversed as one."""
    if scope.is_straight(activity):
        return dict.fromkeys(scope.spine, 0)
    return {block: position for position, block in enumerate(scope.blocks)} | dict.fromkeys(scope.run_once(), 0)


def reverse(
    scope: Scope, sweep: Sweep, emitter: Emitter, slot: str, seed: Callable[[Reverser], None]
) -> Callable[[], None]:
    """Emit the sweep. `seed` adds the gradients of the outputs. Gives what to call once the function is whole again."""
    untaped = [block for block in scope.spine if sweep.stretch_of.get(block) == 0]
    outermost = Reverser(sweep, emitter, untaped)
    seed(outermost)
    homes = {op.parent for op in (*sweep.activity.steps, *sweep.events)}.difference(untaped)
    between = [[other for other in scope.behind(block, untaped) if other in homes] for block in untaped]
    tapes: list[_Tape] = []
    for block, taped in reversed(list(zip(untaped, between))):
        if taped:
            tapes.append(_Tape(scope, sweep, emitter, slot))
            tapes[-1].unwind(taped)
        outermost.run(block)
    sweep.shadows.finish(emitter.builder)

    def complete() -> None:
        region = scope.blocks[0].parent
        assert region is not None
        remove_dead_code(region)
        for each in tapes:
            each.fill_records()
        _repeat_checkpointed(emitter.blocks, sweep.overwrites)

    return complete


def _repeat_checkpointed(blocks: Sequence[Block], overwrites: Overwrites) -> None:
    def is_repeated(op: Operation | Block) -> bool:
        return isinstance(op, Operation) and aten.CHECKPOINTED in op.attributes and _can_repeat(op, overwrites)

    tape.fetch_into(blocks, lambda value: not is_repeated(value.owner), is_repeated, lambda _, value: value)
