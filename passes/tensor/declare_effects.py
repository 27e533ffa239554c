"""The `declare-effects` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from tensorscript.dialects import aten, rt
from tensorscript.dialects.interface import (
    Effect,
    extend_interface,
)
from tensorscript.dialects.routines import EFFECTS, Changes
from tensorscript.passes.analysis.aliasing import is_exposed
from tensorscript.passes.analysis.functions import host_blocks


def _origin(tensor: SSAValue) -> SSAValue:
    while isinstance(tensor.owner, aten.ViewOp | rt.CastOp):
        tensor = tensor.owner.operands[0]
    return tensor


@dataclass(frozen=True)
class DeclareEffects(ModulePass):
    """Tells the caller what a call may do besides giving a result.

    The interface then lists the inputs whose elements it may change, and its other effects.
    """

    name = "declare-effects"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = [inner for block in host_blocks(op) for inner in block.ops]
        targets = {_origin(inner.operands[0]) for inner in ops if isinstance(inner, aten.WriteOp)}
        calls = [inner for inner in ops if isinstance(inner, rt.CallOp)]
        targets.update(_origin(call.operands[-1]) for call in calls if call.routine.changes is Changes.TENSORS)
        tensors = [target for target in targets if isinstance(target.type, aten.TensorType)]
        writes_anywhere = any(not isinstance(target.owner, aten.NewTensorOp | rt.InputOp) for target in tensors)
        inputs = [inner for inner in ops if isinstance(inner, rt.InputOp) and rt.is_counted(inner.result.type)]
        written = [i.slot.data for i in inputs if i.result in targets or (writes_anywhere and is_exposed(i.result))]
        effects = [EFFECTS[call.routine] for call in calls if call.routine in EFFECTS]
        if any(isinstance(inner, rt.AssumeOp) for inner in ops):
            effects.append(Effect.DEOPTIMIZES)
        extend_interface(op, written=tuple(dict.fromkeys(written)), effects=tuple(dict.fromkeys(effects)))
