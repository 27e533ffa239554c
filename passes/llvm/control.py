"""Conversion of `scf`, and of kernels as functions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.ir.attributes import (
    number_in,
)
from tensorscript.dialects.llvm import POINTER, VOID
from tensorscript.dialects.routines import Routine
from tensorscript.passes.llvm.converter import Converter, Output, converts, llvm_type
from tensorscript.passes.llvm.host import HostConverter

LONG_TASK_CYCLES = 1 << 20
"""Without an estimate, an iteration is taken to be worth a thread."""


def _inline(c: Converter, block: Block, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    """Convert the body of a region here; give what it yields."""
    c.values.update(zip(block.args, arguments))
    c.convert_ops(list(block.ops)[:-1])
    assert block.last_op is not None
    return [c.values[operand] for operand in block.last_op.operands]


def _counted_loop(
    c: Converter, body: Block, bounds: Sequence[SSAValue], start: Sequence[SSAValue]
) -> Sequence[SSAValue]:
    """The test comes at the end of each turn, and once before the first unless that is known to run."""
    first, limit, step = bounds
    types = [value.type for value in start]
    done, turn = c.new_block(*types), c.new_block(first.type, *types)
    if first in c.known and c.known[first] < c.known.get(limit, c.known[first]):
        c.jump(turn, [first, *start])
    else:
        c.branch(c.compare("slt", first, limit), turn, done, [first, *start], start)
    c.block = turn
    results = _inline(c, body, turn.args)
    following = c.binary("add", turn.args[0], step)
    c.branch(c.compare("slt", following, limit), turn, done, [following, *results], results)
    c.block = done
    return done.args


@converts(scf.ForOp)
def _for(c: Converter, op: scf.ForOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
    return _counted_loop(c, op.body.block, operands[:3], operands[3:])


@converts(scf.IfOp)
def _if(c: Converter, op: scf.IfOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
    done = c.new_block(*map(llvm_type, op.result_types))
    otherwise, chosen = c.new_block() if op.false_region.blocks else done, c.new_block()
    c.branch(operands[0], chosen, otherwise)
    for c.block, region in ((chosen, op.true_region), (otherwise, op.false_region)):
        if region.blocks:
            c.jump(done, _inline(c, region.block, ()))
    c.block = done
    return done.args


@converts(scf.ParallelOp)
def _parallel(c: Converter, op: scf.ParallelOp, operands: list[SSAValue]) -> None:
    """The body becomes a function of a range of turns, which the runtime shares out. It runs from 0 in steps of 1."""
    inside = {
        value
        for inner in op.body.walk()
        for value in (*inner.results, *(a for r in inner.regions for b in r.blocks for a in b.args))
    }
    inside.update(op.body.block.args)
    captured = list(dict.fromkeys(value for inner in op.body.walk() for value in inner.operands if value not in inside))
    count = operands[1]
    task = Converter(c.output, f"{c.name}.task{len(c.output.ops)}", [POINTER, count.type, count.type, POINTER])
    environment, begin, end, _ = task.entry.block.args
    memory = c.entry.alloca(8 * len(captured))
    for position, value in enumerate(captured):
        c.store(c.values[value], c.offset(memory, 8 * position))
        task.values[value] = task.load(task.offset(environment, 8 * position), c.values[value].type)
    _counted_loop(task, op.body.block, (begin, end, task.constant(1)), ())
    task.leave()
    task.finish(VOID, "internal")
    estimate = op.attributes.get(kernel.TASK_CYCLES)
    cycles = c.constant(LONG_TASK_CYCLES if estimate is None else number_in(estimate))
    scratch = next((inner for inner in op.body.walk() if isinstance(inner, kernel.ScratchOp)), None)
    size = c.constant(0) if scratch is None else c.values[scratch.size]
    has_run = c.runtime(Routine.THREADS_SHARE, (c.address_of(task.name), memory, count, cycles, size), i1)
    if scratch is not None:
        assert isinstance(c, HostConverter), "only a host function can fail for lack of memory"
        c.go_on_if(has_run)


@converts(kernel.ScratchOp)
def _scratch(c: Converter, op: kernel.ScratchOp, operands: list[SSAValue]) -> SSAValue:
    return c.entry.block.args[-1]


def convert_kernel(output: Output, function: func.FuncOp) -> None:
    block = function.body.block
    c = Converter(output, function.sym_name.data, list(map(llvm_type, block.arg_types)))
    _inline(c, block, c.entry.block.args)
    c.leave()
    c.finish(VOID, "external")
