"""The CPU that a program is compiled for, as far as schedules care."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_attr_definition

from tensorscript.dialects.ir.attributes import Fields, Misfit

CACHE_LINE = 64
"""In bytes."""


@dataclass(frozen=True)
class Target:
    """Kept apart from the CPU that code is emitted for: LLVM splits vectors that are too wide, so every
    schedule runs on every machine."""

    name: str
    vector_bytes: int
    registers: int
    l2_bytes: int
    """Of one core."""
    features: tuple[str, ...] = ()
    """Those of `NAMED_FEATURES` that the CPU has. Without any, the code runs on every CPU."""
    l1_bytes: int = 1 << 15
    """For data."""

    @property
    def has_dot4(self) -> bool:
        """Whether one instruction multiplies unsigned bytes by signed ones and adds them up."""
        return not {"avxvnni", "avx512vnni", "i8mm"}.isdisjoint(self.features)

    def lanes(self, itemsize: int = 4) -> int:
        return self.vector_bytes // itemsize


NAMED_FEATURES = ("avx2", "avxvnni", "avx512bw", "avx512vnni", "dotprod", "i8mm", "bf16")
"""The extensions whose instructions kernels ask for by name, since LLVM would not find them."""
TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 64, 32, 1 << 20),
        Target("avx2", 32, 16, 1 << 19),
        Target("sse", 16, 16, 1 << 18),
        Target("neon", 16, 32, 1 << 19),
    )
}
DEFAULT_TARGET = "avx2"


@irdl_attr_definition
class TargetAttr(Fields[Target]):
    """On a program, under this name: the CPU that its schedules are made for."""

    name = "rt.target"

    def check(self) -> None:
        target = self.data
        if target.vector_bytes not in (16, 32, 64) or target.registers < 8 or target.l2_bytes < 1 << 12:
            raise Misfit("a target has vectors of 16, 32 or 64 bytes, 8 registers or more, and 4 KiB of cache or more")


def target_of(program: ModuleOp) -> Target:
    attribute = program.attributes.get(TargetAttr.name)
    return attribute.data if isinstance(attribute, TargetAttr) else TARGETS[DEFAULT_TARGET]


def set_target(program: ModuleOp, target: Target) -> None:
    program.attributes[TargetAttr.name] = TargetAttr.of(target)
