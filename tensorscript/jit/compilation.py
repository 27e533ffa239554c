"""One compile: from the `module` stage to machine code that is loaded into this process."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tensorscript.backend.codegen import ObjectFile, compile_object, object_job
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.dialects.interface import Interface, interface_of
from tensorscript.dialects.ir.builder import erase
from tensorscript.jit.garbage import collect_recent
from tensorscript.jit.lowering import Lowering
from tensorscript.jit.progress import Progress
from tensorscript.passes.manager import Timing

KERNELS_AT_ONCE = 8
"""Enough that starting LLVM costs little beside them, and few enough that their IR takes little memory."""
MACHINE_CODE = "machine code"


@dataclass
class Executable:
    library: Library
    interface: Interface
    timings: tuple[Timing, ...] = ()
    """The steps of the compile that made it. There are none if it was read from the cache."""

    def address(self, function: str) -> int:
        """0 if the program has no such function."""
        return self.library[function] if function in self.library.file.defines else 0


class LoadedKernels:
    """The kernels that some program of this process still uses. Equal kernels have one name, so they are shared."""

    def __init__(self) -> None:
        self._libraries: WeakValueDictionary[tuple[Cpu, str], Library] = WeakValueDictionary()

    def find(self, name: str, cpu: Cpu) -> Library | None:
        return self._libraries.get((cpu, name))

    def load(self, file: ObjectFile, cpu: Cpu) -> Library:
        library = self.find(file.defines[0], cpu)
        if library is None or library.file != file:
            library = Library(file)
            self._libraries.update({(cpu, name): library for name in file.defines})
        return library


class Compilation:
    """The state of one compile. `run` it once, with the lock on compiling."""

    def __init__(self, source: ModuleOp, cpu: Cpu, name: str, kernels: LoadedKernels) -> None:
        self._source, self._cpu, self._kernels = source, cpu, kernels
        self._progress = Progress()
        self._lowering = Lowering(name, self._progress)

    def run(self) -> Executable:
        collect_recent()
        with self._progress, self._lowering.reporting_faults(self._source):
            program = self._lowering.from_source(self._source, self._cpu, "tensor")
            reused = self._drop_loaded_kernels(program)
            batches = self._take_kernels(program)
            collect_recent()
            # LLVM works on one batch while the next is lowered, and each reuses the memory of the last.
            with ThreadPoolExecutor(1) as llvm:
                jobs = self._lower_kernels(batches, llvm)
                self._lowering.advance(program, "tensor", "llvm")
                start = time.perf_counter()
                host = compile_object(program.body.block.ops, self._cpu)
                compiled = [self._kernels.load(job.result(), self._cpu) for job in jobs]
            library = Library(host, [*reused, *compiled])
        waited = Timing(MACHINE_CODE, time.perf_counter() - start)
        return Executable(library, interface_of(program), (*self._lowering.passes.timings, waited))

    def _drop_loaded_kernels(self, program: ModuleOp) -> list[Library]:
        """Erase the kernels that need no compiling, and give the libraries that hold them."""
        from tensorscript.passes.analysis.functions import kernel_functions

        libraries = []
        for kernel in kernel_functions(program):
            if (library := self._kernels.find(kernel.sym_name.data, self._cpu)) is not None:
                libraries.append(library)
                erase(kernel)
        return list(dict.fromkeys(libraries))

    def _take_kernels(self, program: ModuleOp) -> list[ModuleOp]:
        """Move the kernels into programs of their own; into one, if it is to be dumped."""
        from tensorscript.passes.analysis.functions import kernel_functions

        kernels: Sequence[Operation] = kernel_functions(program)
        size = KERNELS_AT_ONCE if self._lowering.passes.dump_folder is None else max(len(kernels), 1)
        for kernel in kernels:
            program.body.block.detach_op(kernel)
        return [ModuleOp(list(kernels[at : at + size]), program.attributes) for at in range(0, len(kernels), size)]

    def _lower_kernels(self, batches: list[ModuleOp], llvm: ThreadPoolExecutor) -> list[Future[ObjectFile]]:
        """This empties the list, so that each batch is freed once it is done."""
        jobs: list[Future[ObjectFile]] = []
        parts = len(batches) + 1  # The host code is the last.
        while batches:
            self._progress.show_share(MACHINE_CODE, len(jobs) / parts)
            batch = batches.pop()
            self._lowering.advance(batch, "tensor", "llvm", ".kernels")
            jobs.append(llvm.submit(object_job(batch.body.block.ops, self._cpu)))
        self._progress.show_share(MACHINE_CODE, len(jobs) / parts)
        return jobs
