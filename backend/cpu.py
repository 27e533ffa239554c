"""The CPU that machine code is emitted for."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import llvmlite.binding as binding

from tensorscript.backend.systems import SYSTEMS, host_architecture, host_system, unsupported
from tensorscript.backend.systems.interface import System
from tensorscript.dialects.target import NAMED_FEATURES, TARGETS, Target

_X86, _ARM = "x86_64", "aarch64"
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")


class _Model(NamedTuple):
    architecture: str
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
    "neoverse-n1": _Model(_ARM, "generic", ("neon", "dotprod")),
    **dict.fromkeys(
        ("neoverse-v1", "neoverse-n2", "neoverse-v2"), _Model(_ARM, "generic", ("neon", "dotprod", "i8mm", "bf16"))
    ),
}
"""Several names share the instructions of the oldest CPU that has all that kernels use."""
_KINDS = {_X86: ("cascadelake", "x86-64-v4", "alderlake", "x86-64-v3"), _ARM: ("neoverse-v1", "neoverse-n1", "aarch64")}
"""Those whose code differs, the best first."""
_FOR_FLOATS = ("x86-64-v4", "x86-64-v3", "aarch64")
"""The other kinds gain only on narrow numbers."""
_LARGEST_L2_BYTES = 2 << 20
"""A larger second-level cache is shared between cores, so a kernel cannot count on more."""


class FeatureBit(NamedTuple):
    leaf: int
    """Of `cpuid`. On AArch64 it is the kind of hardware capabilities."""
    subleaf: int
    register: int
    bit: int
    saved: int
    """The registers that the system must save, as bits of XCR0."""


_YMM, _ZMM = 0x06, 0xE6
_HWCAP, _HWCAP2 = 16, 26
FEATURE_BITS = {
    "fma": FeatureBit(1, 0, 2, 12, _YMM),
    "f16c": FeatureBit(1, 0, 2, 29, _YMM),
    "avx2": FeatureBit(7, 0, 1, 5, _YMM),
    "bmi2": FeatureBit(7, 0, 1, 8, 0),
    "avxvnni": FeatureBit(7, 1, 0, 4, _YMM),
    "avx512f": FeatureBit(7, 0, 1, 16, _ZMM),
    "avx512dq": FeatureBit(7, 0, 1, 17, _ZMM),
    "avx512bw": FeatureBit(7, 0, 1, 30, _ZMM),
    "avx512vl": FeatureBit(7, 0, 1, 31, _ZMM),
    "avx512vnni": FeatureBit(7, 0, 2, 11, _ZMM),
    "neon": FeatureBit(_HWCAP, 0, 0, 1, 0),
    "dotprod": FeatureBit(_HWCAP, 0, 0, 20, 0),
    "i8mm": FeatureBit(_HWCAP2, 0, 0, 13, 0),
    "bf16": FeatureBit(_HWCAP2, 0, 0, 14, 0),
}
"""How a feature is found without LLVM."""


@dataclass(frozen=True)
class Cpu:
    name: str
    architecture: str
    model: str
    """What LLVM calls it."""
    features: str
    required: tuple[str, ...]
    target: Target
    system_name: str
    is_for_library: bool = False
    """Or else its code is loaded into this process."""

    @property
    def system(self) -> System:
        return SYSTEMS[self.system_name]

    @property
    def triple(self) -> str:
        system = self.system
        return system.triples[self.architecture] if self.is_for_library else system.jit_triple(self.architecture)

    @property
    def baseline(self) -> Cpu:
        """The first CPU of the same architecture."""
        model, target = ("x86-64", "sse") if self.architecture == _X86 else ("generic", "neon")
        return replace(self, name=model, model=model, features="", required=(), target=TARGETS[target])

    @property
    def oldest(self) -> Cpu:
        """The oldest CPU of the same architecture that runs kernels."""
        return self.of_kind(_KINDS[self.architecture][-1])

    def of_kind(self, name: str) -> Cpu:
        return replace(named_cpu(name), system_name=self.system_name, is_for_library=self.is_for_library)

    def check_runnable(self) -> None:
        is_own = self.architecture == host_cpu().architecture
        if (missing := [feature for feature in self.required if feature not in _host_features()]) or not is_own:
            lack = f"lacks {', '.join(missing)}" if is_own else "is of another architecture"
            raise RuntimeError(f"code for the CPU '{self.name}' cannot run here: this machine {lack}")


@cache
def _host_features() -> frozenset[str]:
    if host_architecture() == _X86:
        return frozenset(name for name, has in binding.get_host_cpu_features().items() if has)
    # LLVM would read /proc/cpuinfo, which an emulator or a sandbox does not keep true.
    bits = {name: FEATURE_BITS[name] for name in _NAMED[_KINDS[_ARM][0]].required}
    return frozenset(name for name, at in bits.items() if host_system().hardware_capabilities(at.leaf) >> at.bit & 1)


def _target_for(features: frozenset[str]) -> Target:
    on_x86 = "avx512" if features.issuperset(_AVX512) else "avx2"
    name = "neon" if "neon" in features else on_x86
    return replace(TARGETS[name], features=tuple(feature for feature in NAMED_FEATURES if feature in features))


def _enabling(features: frozenset[str] | tuple[str, ...]) -> str:
    return ",".join(f"+{feature}" for feature in sorted(features))


@cache
def host_cpu() -> Cpu:
    system, architecture, present = host_system(), host_architecture(), _host_features()
    if missing := [name for name in _NAMED[_KINDS[architecture][-1]].required if name not in present]:
        raise unsupported(f"this CPU lacks {', '.join(missing)}")
    target = _target_for(present)
    l1_bytes, l2_bytes = system.data_cache(1) or target.l1_bytes, system.data_cache(2) or target.l2_bytes
    target = replace(target, l1_bytes=l1_bytes, l2_bytes=min(l2_bytes, _LARGEST_L2_BYTES))
    if architecture == _ARM:
        # A model's name would let LLVM use all that such a CPU may have, and the system may have some of that off.
        return Cpu("native", _ARM, "generic", _enabling(present), (), target, system.name)
    features = binding.get_host_cpu_features().flatten()
    return Cpu("native", _X86, binding.get_host_cpu_name(), features, (), target, system.name)


def named_cpu(name: str) -> Cpu:
    """A CPU by its name, or this machine with the schedules of a target such as `avx512`."""
    if name == "native":
        return host_cpu()
    if name in TARGETS:
        return replace(host_cpu(), name=name, target=replace(TARGETS[name], features=host_cpu().target.features))
    if name not in _NAMED:
        raise ValueError(f"there is no CPU '{name}'; choose from {', '.join(['native', *_NAMED, *TARGETS])}")
    architecture, model, required = _NAMED[name]
    system = next(each for each in (host_system(), *SYSTEMS.values()) if architecture in each.triples)
    return Cpu(name, architecture, model, _enabling(required), required, _target_for(frozenset(required)), system.name)


def selected_cpu() -> Cpu:
    return named_cpu(os.environ.get("TENSORSCRIPT_CPU") or "native")


def library_cpu(name: str, system: System) -> Cpu:
    """A CPU for code that leaves this machine, and so must list what it requires."""
    cpu = named_cpu(name)
    if not cpu.required:
        kinds = map(named_cpu, _KINDS[cpu.architecture])
        best = next(kind for kind in kinds if _host_features().issuperset(kind.required))
        cpu = replace(best, target=replace(cpu.target, features=best.target.features))
    if cpu.architecture not in system.triples:
        raise ValueError(f"a library for {system.name} cannot be made for {cpu.architecture}")
    return replace(cpu, system_name=system.name, is_for_library=True)


def kinds_like(cpu: Cpu, has_narrow_numbers: bool) -> list[Cpu]:
    """The CPUs of that architecture for which a program's code would differ."""
    return [cpu.of_kind(name) for name in _KINDS[cpu.architecture] if has_narrow_numbers or name in _FOR_FLOATS]
