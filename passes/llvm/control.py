"""Conversion of `scf`, and of kernels as functions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Region, SSAValue

from tensorscript.dialects import kernel
from tensorscript.dialects.abi import WORD_BYTES
from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.attributes import number_in
from tensorscript.dialects.ir.internals import all_ops_in, operands_of, ops_in
from tensorscript.dialects.llvm import POINTER, VOID
from tensorscript.dialects.routines import Routine
from tensorscript.passes.llvm.converter import Converter, Output, Rules, llvm_type
from tensorscript.passes.llvm.host import HostConverter

RULES = Rules[Converter]()

LONG_TASK_CYCLES = 1 << 20
"""Without an estimate, an iteration is taken to be worth a thread."""


def _inline(code: Converter, block: Block, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    """Convert the body of a region here; give what it yields."""
    code.values.update(zip(block.args, arguments))
    code.convert_ops(ops_in(block)[:-1])
    assert block.last_op is not None
    return [code.values[operand] for operand in block.last_op.operands]


def _counted_loop(
    code: Converter, body: Block, bounds: Sequence[SSAValue], start: Sequence[SSAValue]
) -> Sequence[SSAValue]:
    """The test comes at the end of each iteration, and once before the first unless that is known to run."""
    first, limit, step = bounds
    types = [value.type for value in start]
    done, iteration = code.new_block(*types), code.new_block(first.type, *types)
    if first in code.known and code.known[first] < code.known.get(limit, code.known[first]):
        code.jump(iteration, [first, *start])
    else:
        code.branch(code.compare("slt", first, limit), iteration, done, [first, *start], start)
    code.block = iteration
    results = _inline(code, body, iteration.args)
    following = code.binary("add", iteration.args[0], step)
    code.branch(code.compare("slt", following, limit), iteration, done, [following, *results], results)
    code.block = done
    return done.args


@RULES.converts(scf.ForOp)
def _for(code: Converter, op: scf.ForOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
    first, limit, step, *start = operands
    return _counted_loop(code, op.body.block, (first, limit, step), start)


@RULES.converts(scf.IfOp)
def _if(code: Converter, op: scf.IfOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
    done = code.new_block(*map(llvm_type, op.result_types))
    otherwise = code.new_block() if op.false_region.blocks else done
    chosen = code.new_block()
    code.branch(operands[0], chosen, otherwise)
    for block, region in ((chosen, op.true_region), (otherwise, op.false_region)):
        if region.blocks:
            code.block = block
            code.jump(done, _inline(code, region.block, ()))
    code.block = done
    return done.args


def _captured(region: Region) -> list[SSAValue]:
    """The values from outside a region that it uses."""
    inside: set[SSAValue] = set(region.block.args)
    ops = all_ops_in(region)
    for op in ops:
        inside.update(op.results)
        for inner in op.regions:
            inside.update(argument for block in inner.blocks for argument in block.args)
    return list(dict.fromkeys([value for op in ops for value in operands_of(op) if value not in inside]))


@RULES.converts(scf.ParallelOp)
def _parallel(code: Converter, op: scf.ParallelOp, operands: list[SSAValue]) -> None:
    """The body becomes a function `task(environment, begin, end, scratch)`, whose ranges the runtime shares out.

    The loop runs from 0 in steps of 1. The environment has one word for each value that the body captures.
    """
    (_, count, _), captured = operands, _captured(op.body)
    task = Converter(code.output, f"{code.name}.task{len(code.output.ops)}", [POINTER, count.type, count.type, POINTER])
    environment, begin, end, _ = task.entry.block.args
    memory = code.entry.alloca(WORD_BYTES * len(captured))
    for position, value in enumerate(captured):
        code.store(code.values[value], code.offset(memory, WORD_BYTES * position))
        task.values[value] = task.load(task.offset(environment, WORD_BYTES * position), code.values[value].type)
    _counted_loop(task, op.body.block, (begin, end, task.constant(1)), ())
    task.leave()
    task.finish(VOID, "internal")
    estimate = op.attributes.get(kernel.TASK_CYCLES)
    cycles = code.constant(LONG_TASK_CYCLES if estimate is None else number_in(estimate))
    scratch = next((inner for inner in all_ops_in(op.body) if type(inner) is kernel.ScratchOp), None)
    size = code.constant(0) if scratch is None else code.values[scratch.size]
    has_run = code.runtime_value(Routine.THREADS_SHARE, (code.address_of(task.name), memory, count, cycles, size), i1)
    if scratch is not None:
        assert isinstance(code, HostConverter), "only a host function can fail for lack of memory"
        code.go_on_if(has_run)


@RULES.converts(func.CallOp)
def _call_kernel(code: Converter, op: func.CallOp, operands: list[SSAValue]) -> None:
    """A task may call a kernel. Host functions have a rule of their own, since they also call each other."""
    name = op.callee.root_reference.data
    if name in code.output.host_functions:
        raise CompileError(f"the host function {name} cannot be called from a kernel or a parallel loop")
    code.call(name, operands)


@RULES.converts(kernel.ScratchOp)
def _scratch(code: Converter, op: kernel.ScratchOp, operands: list[SSAValue]) -> SSAValue:
    """A task gets its thread's scratch memory as its last argument."""
    return code.entry.block.args[-1]


def convert_kernel(output: Output, function: func.FuncOp) -> None:
    block = function.body.block
    code = Converter(output, function.sym_name.data, list(map(llvm_type, block.arg_types)))
    _inline(code, block, code.entry.block.args)
    code.leave()
    code.finish(VOID, "external")
