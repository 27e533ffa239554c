"""The `check-stage` and `set-target` passes."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tensorscript.dialects.errors import CompileError
from tensorscript.dialects.ir.context import STAGES
from tensorscript.dialects.ir.internals import all_ops_in
from tensorscript.dialects.target import DEFAULT_TARGET, TARGETS, set_target

_HOST = ("func.", "cf.", "rt.")
_TENSORS = ("aten.allocate", "aten.view", "aten.scalar", "aten.dimension_")
_SCALARS = ("arith.", "math.", "kernel.", "scf.")
_ALLOWED = {
    "module": ("module.", "prim.", "aten."),
    "aten": (*_HOST, *_TENSORS, "aten.compute", "aten.write"),
    "tensor": (*_HOST, *_TENSORS, "aten.launch", "linalg.", "tensor.", *_SCALARS),
    "loops": (*_HOST, *_SCALARS, "memref.", "vector."),
    "llvm": ("llvm.",),
}


@dataclass(frozen=True)
class CheckStage(ModulePass):
    """Fails unless every operation belongs to `stage`, so that no pass can skip what it cannot lower.

    It changes nothing. With `stage=llvm`:

        %sum = arith.addi %a, %b : i64    =>    error: arith.addi does not belong to the llvm stage
    """

    name = "check-stage"
    stage: str

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.stage not in _ALLOWED:
            raise CompileError(f"there is no stage '{self.stage}': the stages are {', '.join(STAGES)}")
        for name in dict.fromkeys([inner.name for inner in all_ops_in(op.body)]):
            if not name.startswith(_ALLOWED[self.stage]):
                raise CompileError(f"{name} does not belong to the {self.stage} stage")


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Names the kind of CPU that later passes make their schedules for.

    With `target=avx512`:

        builtin.module { ... }    =>    builtin.module attributes {rt.target = #rt.target<name = "avx512", ...>} { ... }
    """

    name = "set-target"
    target: str = DEFAULT_TARGET

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.target not in TARGETS:
            raise CompileError(f"there is no target '{self.target}': the targets are {', '.join(TARGETS)}")
        set_target(op, TARGETS[self.target])
