"""The `declare-effects` pass."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tensorscript.dialects import rt
from tensorscript.dialects.interface import Effect, extend_interface
from tensorscript.dialects.routines import EFFECTS
from tensorscript.passes.analysis.aliasing import written_inputs
from tensorscript.passes.analysis.functions import host_blocks


def _effects(ops: list[Operation]) -> list[Effect]:
    effects = [EFFECTS[op.routine] for op in ops if isinstance(op, rt.CallOp) and op.routine in EFFECTS]
    if any(isinstance(op, rt.AssumeOp) for op in ops):
        effects.append(Effect.DEOPTIMIZES)
    return effects


@dataclass(frozen=True)
class DeclareEffects(ModulePass):
    """Tells the caller what a call may do besides giving a result.

    The code stays as it is. A program with

        %x = rt.input "x"
        rt.assume "site" (%expected, %found)
        aten.write "zero_", <"i0 < 64; f32(0.0), True, i0"> (%x)

    gains the attribute

        rt.interface = #rt.interface<written = ["x"], effects = ["deoptimizes"]>
    """

    name = "declare-effects"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = [inner for block in host_blocks(op) for inner in block.ops]
        written, effects = dict.fromkeys(written_inputs(ops, ops)), dict.fromkeys(_effects(ops))
        extend_interface(op, written=tuple(written), effects=tuple(effects))
