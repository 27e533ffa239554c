"""From the `module` stage to loaded machine code, through the caches."""

from __future__ import annotations

import hashlib
import os
import pickle
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tensorscript.backend import cache, linker
from tensorscript.backend.codegen import ObjectFile, compile_object, object_job
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.dialects import to_text
from tensorscript.dialects.interface import (
    Interface,
    interface_of,
)
from tensorscript.dialects.ir.builder import erase
from tensorscript.jit.garbage import collect, trim_heap
from tensorscript.jit.lowering import configure, lower_from, lowered, reporting_faults
from tensorscript.jit.progress import Progress

KEPT_EXECUTABLES = 8
KERNELS_AT_ONCE = 8
_recent: OrderedDict[str, Executable] = OrderedDict()


@dataclass
class Executable:
    library: Library
    interface: Interface

    def address(self, function: str) -> int:
        return self.library[function] if function in self.library.file.defines else 0


def _load_kernels(file: ObjectFile, cpu: Cpu) -> Library:
    library = linker.loaded_kernels.get((cpu, file.defines[0]))
    if library is None or library.file != file:
        library = Library(file)
        linker.loaded_kernels.update({(cpu, name): library for name in file.defines})
    return library


def _take_batches(program: ModuleOp, kernels: Sequence[Operation]) -> list[ModuleOp]:
    """Move kernels into programs of their own; into one, if it is to be dumped."""
    size = len(kernels) + 1 if os.environ.get("TENSORSCRIPT_DUMP_DIR") else KERNELS_AT_ONCE
    for kernel in kernels:
        program.body.block.detach_op(kernel)
    return [ModuleOp(list(kernels[at : at + size]), program.attributes) for at in range(0, len(kernels), size)]


def _build(source: ModuleOp, cpu: Cpu, name: str, progress: Progress) -> Executable:
    from tensorscript.passes.analysis.functions import kernel_functions

    collect(1)
    program = lowered(source, cpu, "tensor", name, progress)
    # Kernels go in batches: LLVM works on one while the next is lowered, and each reuses the memory of the last.
    with reporting_faults(source), ThreadPoolExecutor(1) as llvm:
        loaded = {
            kernel: linker.loaded_kernels.get((cpu, kernel.sym_name.data)) for kernel in kernel_functions(program)
        }
        for kernel in filter(loaded.get, loaded):
            erase(kernel)
        batches = _take_batches(program, [kernel for kernel, library in loaded.items() if library is None])
        providers, count = list(dict.fromkeys(filter(None, loaded.values()))), len(batches)
        del loaded
        collect(1)
        jobs: list[Future[ObjectFile]] = []
        while batches:
            progress.show("machine code", len(jobs), count + 1)
            batch = batches.pop()
            lower_from(batch, "tensor", "llvm", f"{name}.kernels")
            jobs.append(llvm.submit(object_job(batch.body.block.ops, cpu)))
        progress.show("machine code", count, count + 1)
        lower_from(program, "tensor", "llvm", name)
        host = compile_object(program.body.block.ops, cpu)
        providers += [_load_kernels(job.result(), cpu) for job in jobs]
        return Executable(Library(host, providers), interface_of(program))


def _store(key: str, executable: Executable) -> None:
    library = executable.library
    cache.write(
        key, pickle.dumps((executable.interface, library.file, [provider.file for provider in library.providers]))
    )


def _fetch(key: str, cpu: Cpu) -> Executable | None:
    if (stored := cache.read(key)) is None:
        return None
    interface, host, kernels = pickle.loads(stored)
    return Executable(Library(host, [_load_kernels(file, cpu) for file in kernels]), interface)


def executable_for(source: ModuleOp, cpu: Cpu) -> Executable:
    cpu.check_runnable()
    if configure(source, cpu):
        # Checked kernels have the same names as others, and must not be taken for them.
        cpu = replace(cpu, name=f"{cpu.name}, checked")
    digest = hashlib.sha256(to_text(source, locations=True).encode("utf-8", "surrogatepass")).hexdigest()
    key = cache.key_for("program", cpu, digest)
    executable = _recent.pop(key, None) or _fetch(key, cpu)
    if executable is None:
        with Progress() as progress:
            executable = _build(source, cpu, f"program-{digest[:8]}", progress)
        collect(1)
        trim_heap()
        _store(key, executable)
    _recent[key] = executable
    if len(_recent) > KEPT_EXECUTABLES:
        _recent.popitem(last=False)
    return executable
