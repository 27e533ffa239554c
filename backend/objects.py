"""Machine code that is not loaded yet, and LLVM's description of the CPU that it is for."""

from __future__ import annotations

import marshal
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as binding

from tensorscript.backend.cpu import Cpu


@dataclass(frozen=True)
class ObjectFile:
    code: bytes
    defines: tuple[str, ...]
    needs: tuple[str, ...]

    def to_bytes(self) -> bytes:
        return marshal.dumps((self.code, self.defines, self.needs))

    @staticmethod
    def from_bytes(stored: bytes) -> ObjectFile:
        return ObjectFile(*marshal.loads(stored))


@cache
def target_machine(cpu: Cpu, level: int = 2) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(cpu.triple)
    is_compact = cpu.is_for_library or cpu.system.has_jitlink
    addressing, reach = ("pic", "small") if is_compact else ("static", "large")
    return target.create_target_machine(cpu.model, cpu.features, opt=level, reloc=addressing, codemodel=reach)
