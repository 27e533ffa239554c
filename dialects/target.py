"""The CPU that a program is compiled for, as far as schedules care."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from xdsl.dialects.builtin import ModuleOp

from tensorscript.dialects import rt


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

    def lanes(self, itemsize: int = 4) -> int:
        return self.vector_bytes // itemsize


NAMED_FEATURES = ("avx2", "avxvnni", "avx512bw", "avx512vnni")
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


def target_of(program: ModuleOp) -> Target:
    fields = rt.get_note(program, "target")
    return Target(*fields) if fields else TARGETS[DEFAULT_TARGET]


def set_target(program: ModuleOp, target: Target) -> None:
    rt.set_note(program, "target", astuple(target))
