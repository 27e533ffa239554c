"""The `journal-writes` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.abi import NOWHERE
from tensorscript.dialects.dtypes import INT64
from tensorscript.dialects.formula import cast, linear_index, load, select, variable
from tensorscript.dialects.interface import Effect, extend_interface, interface_of
from tensorscript.dialects.ir.builder import Builder
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.origins import Role
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.target import Target, target_of
from tensorscript.passes.analysis.aliasing import written_inputs
from tensorscript.passes.analysis.control_flow import NaturalLoop, natural_loops, predecessors
from tensorscript.passes.analysis.costs import cycles
from tensorscript.passes.analysis.functions import host_blocks, host_functions
from tensorscript.passes.analysis.nests import points
from tensorscript.passes.analysis.statements import dimension_sizes, new_tensor, read, statements

SMALLEST_JOURNALED = 1 << 12
"""In elements. A smaller tensor is copied in the time that an entry takes, and needs no kernels for that."""
LEAST_SAVING = 4
"""An entry holds a place beside each element, so it pays only for a write to at most this fraction of a tensor."""
LEAST_CYCLES_PER_ENTRY = 20_000
"""In a loop that does less for each write, the entries would show in its time."""


def _before_guards(function: func.FuncOp) -> list[Operation]:
    """The operations after which the function may yet be deoptimized."""
    guards = {block: [op for op in block.ops if isinstance(op, rt.AssumeOp)] for block in function.body.blocks}
    leading, pending = set[Block](), [each for block in guards if guards[block] for each in predecessors(block)]
    while pending:
        if (block := pending.pop()) not in leading:
            leading.add(block)
            pending += predecessors(block)
    found: list[Operation] = []
    for block, own in guards.items():
        ops = list(block.ops)
        found += ops if block in leading else ops[: ops.index(own[-1]) if own else 0]
    return found


def _is_worth_journaling(op: aten.WriteOp) -> bool:
    target = op.operands[0]
    if not isinstance(target.owner, rt.InputOp) or aten.info_of(target).order is None:
        return False
    count = points(map(variable, dimension_sizes(Builder.at(op), target)))
    return count >= max(SMALLEST_JOURNALED, LEAST_SAVING * points(op.open()[0]))


def _cycles_of(loop: NaturalLoop, target: Target) -> int:
    return sum(cycles(read(op), target) for block in loop.blocks for op in statements(block))


def _journal(op: aten.WriteOp) -> None:
    builder, target, nest = Builder.at(op), op.operands[0], read(op)
    strides, origins = Tensor.of(target, builder, dimension_sizes(builder, target)).strides, op.origins.data
    place = select(nest.mask, cast(linear_index(nest.position, strides), INT64), NOWHERE)
    saved = (place, load(nest.target, nest.position, nest.mask))
    tensors = [new_tensor(builder, nest.loops, value, origins.helper(Role.SNAPSHOT)) for value in saved]
    builder.op(rt.CallOp, (target, *tensors), callee=Routine.JOURNAL_ADD)


@dataclass(frozen=True)
class JournalWrites(ModulePass):
    """Makes it cheap to undo the writes of a call that is deoptimized, and so runs again from its start.

        aten.write "setitem", <"i0 < 64; a1[i0], True, s0, i0"> (%cache, %key, %position)
        rt.assume "site" (%expected, %found)

    gains, before the write,

        %places = aten.compute "setitem:snapshot", <"i0 < 64; 64 * s0 + i0"> (%position)
        %elements = aten.compute "setitem:snapshot", <"i0 < 64; a0[s0, i0]"> (%cache, %position)
        rt.call "journal.add" (%cache, %places, %elements)

    A write that no guard follows needs nothing. One that is large, or in a quick loop, is cheaper to undo from a copy
    of the whole input, so the interface lists that as `backed_up`.
    """

    name = "journal-writes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        interface, functions = interface_of(op), list(host_functions(op))
        if Effect.DEOPTIMIZES not in interface.effects or not interface.written:
            return
        if len(functions) > 1:
            extend_interface(op, backed_up=interface.written)
            return
        early = _before_guards(functions[0])
        journaled = {inner: None for inner in early if isinstance(inner, aten.WriteOp) and _is_worth_journaling(inner)}
        for loop in natural_loops(functions[0].body):
            inside = [write for write in journaled if write.parent in loop.blocks]
            if inside and _cycles_of(loop, target_of(op)) < len(inside) * LEAST_CYCLES_PER_ENTRY:
                journaled = {write: None for write in journaled if write not in inside}
        for write in journaled:
            _journal(write)
        others = [inner for inner in early if inner not in journaled]
        ops = [inner for block in host_blocks(op) for inner in block.ops]
        extend_interface(op, backed_up=tuple(dict.fromkeys(written_inputs(others, ops))))
