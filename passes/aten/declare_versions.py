"""The `declare-versions` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.interface import extend_interface
from tensorscript.dialects.routines import Changes
from tensorscript.passes.analysis.functions import host_blocks


def _is_data(op: object) -> bool:
    return isinstance(op, aten.DetachOp) and op.own_version is not None


def _target_of(op: Operation) -> SSAValue | None:
    """The tensor whose elements an operation changes."""
    if isinstance(op, aten.WriteOp):
        return op.operands[0]
    if isinstance(op, rt.CallOp) and op.routine.changes is Changes.TENSORS:
        return op.operands[-1] if isinstance(op.operands[-1].type, aten.TensorType) else None
    return None


def _version_holder(tensor: SSAValue) -> SSAValue:
    """A view shares the version counter of its base, and so does the result of `detach`. `.data` has its own."""
    while isinstance(tensor.owner, aten.ViewOp | aten.DetachOp | rt.CastOp) and not _is_data(tensor.owner):
        tensor = tensor.owner.operands[0]
    return tensor


@dataclass(frozen=True)
class DeclareVersions(ModulePass):
    """Tells the caller which inputs keep their version counter, since they are written through `.data` at most.

        %x = rt.input "x"                                              the same, in a program with
        %d = aten.detach_history(%x) attributes {own_version}    =>    #rt.interface<unversioned = ["x"]>
        aten.write ... (%d)

    The caller bumps the version of every other input that a call may write to. If the program writes to a tensor
    that cannot be traced to its source, as an item of a list cannot, no input is listed.
    """

    name = "declare-versions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = [inner for block in host_blocks(op) for inner in block.ops]
        holders = {_version_holder(target) for inner in ops if (target := _target_of(inner)) is not None}
        are_known = all(isinstance(each.owner, aten.NewTensorOp | aten.DetachOp | rt.InputOp) for each in holders)
        if are_known and any(_is_data(each.owner) for each in holders):
            inputs = [inner for inner in ops if isinstance(inner, rt.InputOp) and rt.is_counted(inner.result.type)]
            versioned = {each.slot.data for each in inputs if each.result in holders}
            extend_interface(op, unversioned=tuple(sorted({each.slot.data for each in inputs} - versioned)))
