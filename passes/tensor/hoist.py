"""The `hoist-frozen` and `hoist-from-loops` passes."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import abi, aten, prim, rt
from tensorscript.dialects.formula import syntax
from tensorscript.dialects.interface import (
    extend_interface,
)
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.passes.analysis.aliasing import is_exposed
from tensorscript.passes.analysis.functions import host_functions
from tensorscript.passes.analysis.invariants import Invariants, is_movable


class _Initializer:
    def __init__(self) -> None:
        self.builder = Builder(Block())
        self.copies: dict[object, SSAValue] = {}
        self.slots: dict[SSAValue, str] = {}
        self.digests: dict[SSAValue, str] = {}
        """Slots are named by how they are computed, so that variants of a program can share them."""

    def copy_of(self, tensor: SSAValue) -> SSAValue:
        """The same tensor in the initialiser, where equal computations are made once."""
        op = tensor.owner
        assert isinstance(op, rt.InputOp | aten.ComputeOp)
        operands = tuple(map(self.copy_of, op.operands))
        key = op.slot.data if isinstance(op, rt.InputOp) else (op.closed, tensor.type, operands)
        if key not in self.copies:
            self.builder.location = op.location
            copy = self.copies[key] = self.builder.value(type(op), operands, tensor.type, **op.properties)
            recipe = op.slot.data if isinstance(op, rt.InputOp) else syntax.to_text(op.closed)
            parts = (recipe, str(tensor.type), *(self.digests[operand] for operand in operands))
            self.digests[copy] = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
        return self.copies[key]

    def slot_of(self, tensor: SSAValue) -> str:
        copy = self.copy_of(tensor)
        if copy not in self.slots:
            slot = self.slots[copy] = f"{rt.CONSTANT_SLOT}{self.digests[copy]}"
            info = aten.info_of(copy)
            boxed = self.builder.value(rt.BoxOp, [copy], prim.ANY, tag=abi.tensor_tag(info.dtype, info.rank, "torch"))
            self.builder.op(rt.StoreOp, [boxed], slot=slot)
        return self.slots[copy]


@dataclass(frozen=True)
class HoistFrozen(ModulePass):
    """Moves all that depends on frozen weights alone into `@initialize`, which runs once.

    Folded normalisation and packed weights come about this way, and the code stays independent of their values.
    The interface lists as `thawed` the frozen inputs that the program may change after all.
    """

    name = "hoist-frozen"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        initializer, thawed = _Initializer(), dict[str, None]()
        for function in host_functions(op):
            invariants = Invariants(function)
            ops = [inner for block in function.body.blocks for inner in block.ops]
            inputs = [inner for inner in ops if isinstance(inner, rt.InputOp) and inner.frozen is not None]
            thawed.update({inner.slot.data: None for inner in inputs if is_exposed(inner.result)})
            frozen = [
                inner for inner in ops if isinstance(inner, aten.ComputeOp) and invariants.is_frozen(inner.result)
            ]
            moved = set(frozen)
            kept = [inner for inner in frozen if any(use.operation not in moved for use in inner.result.uses)]
            slots = [initializer.slot_of(inner.result) for inner in kept]
            first = function.body.blocks[0]
            for inner, slot in zip(kept, slots):
                reader = Builder(first, first.first_op).value(rt.InputOp, (), inner.result.type, slot=slot, frozen=True)
                inner.result.replace_all_uses_with(reader)
            for inner in reversed(frozen):
                erase(inner)
        if thawed:
            extend_interface(op, thawed=tuple(thawed))
        if initializer.slots:
            initializer.builder.op(func.ReturnOp)
            op.body.block.add_op(func.FuncOp(rt.INITIALIZER, ((), ()), Region(initializer.builder.block)))


@dataclass(frozen=True)
class HoistFromLoops(ModulePass):
    """Computes before a loop the tensors that would be the same in every turn, such as packed weights."""

    name = "hoist-from-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            for loop in Invariants(function).loops:
                if (entry := loop.entry) is None or entry.last_op is None:
                    continue
                for block in [block for block in function.body.blocks if block in loop.blocks]:
                    for inner in list(block.ops):
                        if is_movable(inner) and all(
                            Invariants.is_fixed_in(loop, operand) for operand in inner.operands
                        ):
                            entry.insert_op_before(block.detach_op(inner), entry.last_op)
