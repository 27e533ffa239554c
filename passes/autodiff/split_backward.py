"""The `split-backward` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import prim, rt
from tensorscript.dialects.interface import extend_interface
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.dialects.routines import Routine
from tensorscript.passes.analysis.functions import host_ops
from tensorscript.passes.autodiff import tape
from tensorscript.passes.autodiff.emitting import call
from tensorscript.passes.autodiff.sweeps import split_before


def _split(program: ModuleOp, suspend: rt.SuspendOp) -> None:
    end = suspend.parent
    assert end is not None and end.parent is not None
    main, first = end.parent, split_before(suspend)
    assert end.last_op is not None
    erase(end.last_op)
    reached, pending = {first: None}, [first]
    while pending:
        last = pending.pop().last_op
        for block in last.successors if last is not None else ():
            if block not in reached:
                reached[block] = None
                pending.append(block)
    blocks = [block for block in main.blocks if block in reached]
    reader = Builder.at(suspend)
    saved = tape.unboxed(reader, reader.value(rt.LoadOp, (), prim.ANY, slot=rt.SAVED), rt.SEQUENCE)
    values: list[SSAValue] = []

    def restore(builder: Builder, value: SSAValue) -> SSAValue:
        values.append(value)
        # Taken off the list, a tensor is freed after its last use.
        return tape.unboxed(builder, call(builder, Routine.LISTS_TAKE, saved, len(values) - 1), value.type)

    tape.fetch_into(blocks, lambda _: False, tape.is_free_to_repeat, restore)
    writer = Builder(end, location=suspend.location)
    erase(suspend)
    tape.push(writer, kept := call(writer, Routine.LISTS_NEW), values)
    writer.op(rt.StoreOp, [tape.boxed(writer, kept)], slot=rt.SAVED)
    writer.op(func.ReturnOp)
    body = Region([main.detach_block(block) for block in blocks])
    program.body.block.add_op(func.FuncOp(rt.BACKWARD, ((), ()), body))
    inputs = [op for block in blocks for op in block.ops if isinstance(op, rt.InputOp) and op.frozen is None]
    extend_interface(program, saved=tuple(dict.fromkeys(op.slot.data for op in inputs if not rt.is_seeds(op))))


@dataclass(frozen=True)
class SplitBackward(ModulePass):
    """Moves what follows `rt.suspend` into `@backward`, and saves the values that it needs.

        @main:  %y = aten.allocate ...            @main:      %y = aten.allocate ...
                rt.suspend                 =>                 rt.store "saved" ([%y])
                aten.launch @k (%g, %y)           @backward:  %y = saved[0]
                                                              aten.launch @k (%g, %y)

    It comes after fusion and the choice of layouts, so those treat the two sweeps as one program. What is cheap has
    then been fused into both, and only tensors that exist anyway are saved.
    """

    name = "split-backward"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for suspend in host_ops(op, rt.SuspendOp):
            _split(op, suspend)
