"""LLVM's text to machine code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as binding
from xdsl.ir import Operation

from tensorscript.backend.cpu import Cpu
from tensorscript.backend.llvm_text import to_llvm


@dataclass(frozen=True)
class ObjectFile:
    code: bytes
    defines: tuple[str, ...]
    needs: tuple[str, ...]


@cache
def target_machine(cpu: Cpu, level: int = 2) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu.model, cpu.features, opt=level, reloc="pic", codemodel="small")


def _module(text: str, cpu: Cpu, optimize: bool) -> binding.ModuleRef:
    machine = target_machine(cpu)
    header = f'target triple = "{cpu.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # A context of its own, or every type and constant would be kept for good.
    module = binding.parse_assembly(header + text, binding.create_context())
    module.verify()
    if optimize:
        builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
        builder.getModulePassManager().run(module, builder)
    return module


def compile_object(ops: Iterable[Operation], cpu: Cpu, optimize: bool = False) -> ObjectFile:
    """Kernels arrive as they are meant to run, and LLVM's optimiser would only take time; the runtime needs it."""
    return object_job(ops, cpu, optimize)()


def object_job(ops: Iterable[Operation], cpu: Cpu, optimize: bool = False) -> Callable[[], ObjectFile]:
    """LLVM's part of `compile_object`. It needs neither the IR nor the GIL, so another thread can do it."""
    text, defines, needs = to_llvm(ops)
    machine = target_machine(cpu)
    return lambda: ObjectFile(machine.emit_object(_module(text, cpu, optimize)), tuple(defines), tuple(needs))


def to_assembly(ops: Iterable[Operation], cpu: Cpu) -> str:
    return str(target_machine(cpu).emit_assembly(_module(to_llvm(ops).text, cpu, optimize=False)))
