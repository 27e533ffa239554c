"""LLVM's text to machine code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto

import llvmlite.binding as binding
from xdsl.ir import Operation

from tensorscript.backend.cpu import Cpu
from tensorscript.backend.llvm_text import FUNCTION_ATTRIBUTES, to_llvm
from tensorscript.backend.objects import ObjectFile, target_machine

# Without the two widths, LLVM splits vectors of 512 bits in halves on most CPUs that have them.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


def _optimize(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)


def with_attributes(text: str, cpu: Cpu) -> str:
    return f"{text}attributes {FUNCTION_ATTRIBUTES} = {{ {_ATTRIBUTES} {cpu.system.function_attributes} }}\n"


@contextmanager
def _module(text: str, cpu: Cpu, optimize: bool) -> Iterator[binding.ModuleRef]:
    machine = target_machine(cpu)
    header = f'target triple = "{cpu.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # A context of its own, or every type and constant would be kept for good. The module must be freed first, and the
    # collector keeps no order if a traceback holds both.
    with (
        binding.create_context() as context,
        binding.parse_assembly(header + with_attributes(text, cpu), context) as module,
    ):
        module.verify()
        if optimize:
            _optimize(module, machine)
        yield module


class Effort(Enum):
    """How hard LLVM works."""

    QUICK = auto()
    """A tenth of the time of `USUAL`, for code that keeps its values on the stack."""
    USUAL = auto()
    """Kernels arrive as they are meant to run, and the optimiser would only take time."""
    OPTIMIZED = auto()
    """The runtime needs the optimiser."""


def compile_object(ops: Iterable[Operation], cpu: Cpu, effort: Effort = Effort.USUAL) -> ObjectFile:
    return object_job(ops, cpu, effort)()


def object_job(ops: Iterable[Operation], cpu: Cpu, effort: Effort = Effort.USUAL) -> Callable[[], ObjectFile]:
    """LLVM's part of `compile_object`. It needs neither the IR nor the GIL, so another thread can do it."""
    text, defines, needs = to_llvm(ops)
    machine, optimize = target_machine(cpu, 0 if effort is Effort.QUICK else 2), effort is Effort.OPTIMIZED

    def job() -> ObjectFile:
        with _module(text, cpu, optimize) as module:
            return ObjectFile(machine.emit_object(module), tuple(defines), tuple(needs))

    return job


def to_assembly(ops: Iterable[Operation], cpu: Cpu) -> str:
    with _module(to_llvm(ops).text, cpu, optimize=False) as module:
        return str(target_machine(cpu).emit_assembly(module))
