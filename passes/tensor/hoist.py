"""The `hoist-frozen` and `hoist-from-loops` passes."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import abi, aten, prim, rt
from tensorscript.dialects.formula import syntax
from tensorscript.dialects.interface import extend_interface
from tensorscript.dialects.ir.builder import Builder, erase
from tensorscript.passes.analysis.aliasing import is_exposed
from tensorscript.passes.analysis.control_flow import NaturalLoop
from tensorscript.passes.analysis.functions import host_functions, host_ops
from tensorscript.passes.analysis.invariants import Invariants, is_movable

DIGEST_LENGTH = 16
"""In hexadecimal digits: 64 bits, so that two constants of one model do not get one name by chance."""


class _Initializer:
    """The body of `@initialize`, which computes constants and stores them in slots."""

    def __init__(self) -> None:
        self.builder = Builder(Block())
        self.copies: dict[Hashable, SSAValue] = {}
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
            self.digests[copy] = hashlib.sha256(repr(parts).encode()).hexdigest()[:DIGEST_LENGTH]
        return self.copies[key]

    def slot_of(self, tensor: SSAValue) -> str:
        copy = self.copy_of(tensor)
        if copy not in self.slots:
            slot = self.slots[copy] = f"{rt.CONSTANT_SLOT}{self.digests[copy]}"
            info = aten.info_of(copy)
            boxed = self.builder.value(rt.BoxOp, [copy], prim.ANY, tag=abi.tensor_tag(info.dtype, info.rank, "torch"))
            self.builder.op(rt.StoreOp, [boxed], slot=slot)
        return self.slots[copy]


def _hoist_frozen(function: func.FuncOp, initializer: _Initializer) -> None:
    invariants, entry = Invariants(function), function.body.blocks[0]
    computed = (op for block in function.body.blocks for op in block.ops if isinstance(op, aten.ComputeOp))
    frozen = [op for op in computed if invariants.is_frozen(op.result)]
    moved = set(frozen)
    needed = [op.result for op in frozen if any(use.operation not in moved for use in op.result.uses)]
    # All are copied before any is replaced, since one may be computed from another.
    slots = list(map(initializer.slot_of, needed))
    for tensor, slot in zip(needed, slots):
        constant = Builder(entry, entry.first_op).value(rt.InputOp, (), tensor.type, slot=slot, frozen=True)
        tensor.replace_all_uses_with(constant)
    for op in reversed(frozen):
        erase(op)


def _hoist_from_loop(function: func.FuncOp, loop: NaturalLoop, invariants: Invariants) -> None:
    if (entry := loop.entry) is None or entry.last_op is None:
        return
    for block in [block for block in function.body.blocks if block in loop.blocks]:
        for op in list(block.ops):
            if is_movable(op) and all(invariants.is_fixed_in(loop, operand) for operand in op.operands):
                entry.insert_op_before(block.detach_op(op), entry.last_op)


@dataclass(frozen=True)
class HoistFrozen(ModulePass):
    """Moves all that depends on frozen weights alone into `@initialize`, which runs once.

        %w = rt.input "w", frozen
        %scale = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%w)

    becomes

        %scale = rt.input "constant 5f0c...", frozen

    and `@initialize` computes the tensor and stores it in that slot. Folded normalisation and packed weights come about
    this way, and the code stays independent of their values. The interface lists as `thawed` the frozen inputs that
    the program may change after all. The inputs that `cache-weights` has marked count as frozen, and it lists those
    that `@initialize` reads as `cached`.
    """

    name = "hoist-frozen"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        frozen = [each for each in host_ops(op, rt.InputOp) if each.frozen is not None]
        if thawed := dict.fromkeys(each.slot.data for each in frozen if is_exposed(each.result)):
            extend_interface(op, thawed=tuple(thawed))
        initializer = _Initializer()
        for function in host_functions(op):
            _hoist_frozen(function, initializer)
        inputs = (each for each in initializer.builder.block.ops if isinstance(each, rt.InputOp))
        if cached := tuple(each.slot.data for each in inputs if each.cached is not None):
            extend_interface(op, cached=cached)
        if initializer.slots:
            initializer.builder.op(func.ReturnOp)
            op.body.block.add_op(func.FuncOp(rt.INITIALIZER, ((), ()), Region(initializer.builder.block)))


@dataclass(frozen=True)
class HoistFromLoops(ModulePass):
    """Computes before a loop the tensors that would be the same in every iteration, such as packed weights.

          cf.br ^loop
        ^loop:
          %scale = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%w)

    becomes, if nothing in the loop may change `%w`,

          %scale = aten.compute "exp", <"i0 < 64; exp(a0[i0])"> (%w)
          cf.br ^loop
        ^loop:
    """

    name = "hoist-from-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in host_functions(op):
            invariants = Invariants(function)
            for loop in invariants.loops:
                _hoist_from_loop(function, loop, invariants)
