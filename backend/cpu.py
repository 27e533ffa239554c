"""The CPU that machine code is emitted for."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as binding

from tensorscript.backend.system import check_system, unsupported
from tensorscript.dialects.target import NAMED_FEATURES, TARGETS, Target

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")


class _Model(NamedTuple):
    triple: str
    llvm_name: str
    required: tuple[str, ...]


_NAMED = {
    "x86-64-v3": _Model(_X86, "x86-64-v3", _AVX2),
    "x86-64-v4": _Model(_X86, "x86-64-v4", _AVX512),
    **{name: _Model(_X86, name, _AVX2) for name in ("haswell", "broadwell", "skylake")},
    **{name: _Model(_X86, "haswell", _AVX2) for name in ("znver1", "znver2", "znver3")},
    "alderlake": _Model(_X86, "haswell", (*_AVX2, "avxvnni")),
    "skylake-avx512": _Model(_X86, "skylake-avx512", _AVX512),
    **dict.fromkeys(
        ("cascadelake", "icelake-server", "sapphirerapids", "znver4", "znver5"),
        _Model(_X86, "cascadelake", (*_AVX512, "avx512vnni")),
    ),
    "aarch64": _Model(_ARM, "generic", ("neon",)),
}
"""Several names share the instructions of the oldest CPU that has all that kernels use."""
_BEST_FIRST = ("cascadelake", "x86-64-v4", "alderlake", "x86-64-v3", "aarch64")
_LARGEST_L2_BYTES = 2 << 20
"""A larger second-level cache is shared between cores, so a kernel cannot count on more."""


class CpuidBit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    bit: int
    saved: int
    """The registers that the system must save, as bits of XCR0."""


_YMM, _ZMM = 0x06, 0xE6
CPUID = {
    "fma": CpuidBit(1, 0, 2, 12, _YMM),
    "f16c": CpuidBit(1, 0, 2, 29, _YMM),
    "avx2": CpuidBit(7, 0, 1, 5, _YMM),
    "bmi2": CpuidBit(7, 0, 1, 8, 0),
    "avxvnni": CpuidBit(7, 1, 0, 4, _YMM),
    "avx512f": CpuidBit(7, 0, 1, 16, _ZMM),
    "avx512dq": CpuidBit(7, 0, 1, 17, _ZMM),
    "avx512bw": CpuidBit(7, 0, 1, 30, _ZMM),
    "avx512vl": CpuidBit(7, 0, 1, 31, _ZMM),
    "avx512vnni": CpuidBit(7, 0, 2, 11, _ZMM),
}
"""How an exported library, which has no LLVM to ask, finds a feature."""


@dataclass(frozen=True)
class Cpu:
    name: str
    triple: str
    model: str
    """What LLVM calls it."""
    features: str
    required: tuple[str, ...]
    target: Target

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def baseline(self) -> Cpu:
        """The oldest CPU of the same architecture."""
        model, target = ("x86-64", "sse") if self.triple == _X86 else ("generic", "neon")
        return Cpu(model, self.triple, model, "", (), TARGETS[target])

    def check_runnable(self) -> None:
        missing = [feature for feature in self.required if not _host_features().get(feature)]
        if self.triple != host_cpu().triple or missing:
            lack = f"lacks {', '.join(missing)}" if self.triple == host_cpu().triple else "is of another architecture"
            raise RuntimeError(f"code for the CPU '{self.name}' cannot run here: this machine {lack}")


@cache
def _host_features() -> dict[str, bool]:
    return dict(binding.get_host_cpu_features())


def _target_for(features: set[str]) -> Target:
    on_x86 = "avx512" if features.issuperset(_AVX512) else "avx2"
    name = "neon" if "neon" in features else on_x86
    return replace(TARGETS[name], features=tuple(feature for feature in NAMED_FEATURES if feature in features))


def _second_level_cache() -> int | None:
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return int(text[:-1]) << {"K": 10, "M": 20}[text[-1]]
    except (OSError, ValueError, KeyError, IndexError):
        return None


@cache
def host_cpu() -> Cpu:
    check_system()
    triple = _X86 if platform.machine() == "x86_64" else _ARM
    present = {name for name, has in _host_features().items() if has}
    if triple == _X86 and (missing := [name for name in _AVX2 if name not in present]):
        raise unsupported(f"this CPU lacks {', '.join(missing)}")
    target = _target_for(present)
    target = replace(target, l2_bytes=min(_second_level_cache() or target.l2_bytes, _LARGEST_L2_BYTES))
    features = binding.get_host_cpu_features().flatten()
    return Cpu("native", triple, binding.get_host_cpu_name(), features, (), target)


def named_cpu(name: str) -> Cpu:
    """A CPU by its name, or this machine with the schedules of a target such as `avx512`."""
    if name == "native":
        return host_cpu()
    if name in TARGETS:
        return replace(host_cpu(), name=name, target=replace(TARGETS[name], features=host_cpu().target.features))
    if name not in _NAMED:
        raise ValueError(f"there is no CPU '{name}'; choose from {', '.join(['native', *_NAMED, *TARGETS])}")
    triple, model, required = _NAMED[name]
    return Cpu(
        name, triple, model, ",".join(f"+{feature}" for feature in required), required, _target_for(set(required))
    )


def oldest_host_cpu() -> Cpu:
    """The oldest CPU of this machine's architecture on which anything can be compiled and run."""
    return named_cpu("x86-64-v3" if host_cpu().triple == _X86 else "aarch64")


def selected_cpu() -> Cpu:
    return named_cpu(os.environ.get("TENSORSCRIPT_CPU") or "native")


def portable_cpu(name: str | None) -> Cpu:
    """A CPU for code that leaves this machine, and so must list what it requires. By default, the selected one."""
    cpu = selected_cpu() if name is None else named_cpu(name)
    if cpu.required:
        return cpu
    best = named_cpu(next(kind for kind in _BEST_FIRST if all(map(_host_features().get, _NAMED[kind].required))))
    return replace(best, target=replace(cpu.target, features=best.target.features))
