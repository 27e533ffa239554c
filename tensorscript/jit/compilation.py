"""One compile: from the `module` stage to machine code that is loaded into this process."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tensorscript.backend.codegen import Effort, object_job
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.backend.objects import ObjectFile
from tensorscript.dialects import aten, rt
from tensorscript.dialects.interface import interface_of
from tensorscript.dialects.ir.internals import dismantle
from tensorscript.jit.executables import Executable, Kernels
from tensorscript.jit.garbage import Garbage
from tensorscript.jit.lowering import Lowering
from tensorscript.jit.progress import Progress
from tensorscript.passes.analysis.control_flow import natural_loops
from tensorscript.passes.analysis.functions import host_blocks, host_functions, kernel_functions
from tensorscript.passes.manager import Timing

KERNELS_AT_ONCE = 8
"""Enough that starting LLVM costs little beside them, and few enough that their IR takes little memory."""
MANY_LAUNCHES = 100
"""A program of fewer may be so quick that the time between its kernels shows."""
MACHINE_CODE = "machine code"


def _host_effort(program: ModuleOp) -> Effort:
    """Host code that does little but launch kernels is not worth LLVM's time, and a network has much of it."""
    launching = {
        block: sum(isinstance(op, aten.LaunchOp | aten.LaunchBlocksOp) for op in block.ops)
        for block in host_blocks(program)
    }
    functions = host_functions(program)
    loops = (loop for function in functions for loop in natural_loops(function.body))
    only_launches = all(function.sym_name.data in rt.ENTRY_POINTS for function in functions) and all(
        sum(launching[block] for block in loop.blocks) >= MANY_LAUNCHES for loop in loops
    )
    return Effort.QUICK if only_launches and sum(launching.values()) >= MANY_LAUNCHES else Effort.USUAL


class Compilation:
    """The state of one compile. `run` it once, with the lock on compiling."""

    def __init__(self, source: ModuleOp, cpu: Cpu, name: str, kernels: Kernels) -> None:
        self._source, self._cpu, self._kernels = source, cpu, kernels
        self._progress, self._garbage = Progress(), Garbage()
        self._lowering = Lowering(name, self._progress)

    def run(self) -> Executable:
        with self._progress, self._lowering.reporting_faults(self._source):
            program = self._lowering.from_source(self._source, self._cpu, "tensor")
            reused = self._drop_known_kernels(program)
            batches, effort = self._take_kernels(program), _host_effort(program)
            # LLVM works on one batch while the next is lowered, and each reuses the memory of the last.
            with ThreadPoolExecutor(1) as llvm:
                jobs = self._lower_kernels(batches, llvm)
                self._lowering.advance(program, "tensor", "llvm")
                start = time.perf_counter()
                host_job = llvm.submit(object_job(program.body.block.ops, self._cpu, effort))
                interface = interface_of(program)
                dismantle(program)
                self._garbage.collect()
                compiled = [self._keep(job.result()) for job in jobs]
                host = host_job.result()
            library = Library(host, [*reused, *compiled])
        waited = Timing(MACHINE_CODE, time.perf_counter() - start)
        return Executable(library, interface, (*self._lowering.passes.timings, waited))

    def _keep(self, file: ObjectFile) -> Library:
        self._kernels.store(file, self._cpu)
        return self._kernels.load(file, self._cpu)

    def _drop_known_kernels(self, program: ModuleOp) -> list[Library]:
        """Erase the kernels that need no compiling, and give the libraries that hold them."""
        libraries = []
        for kernel in kernel_functions(program):
            if (library := self._kernels.find(kernel.sym_name.data, self._cpu)) is not None:
                libraries.append(library)
                dismantle(program.body.block.detach_op(kernel))
        return list(dict.fromkeys(libraries))

    def _take_kernels(self, program: ModuleOp) -> list[ModuleOp]:
        """Move the kernels into programs of their own; into one, if it is to be dumped."""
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
            dismantle(batch)
            self._garbage.collect_if_crowded()
        self._progress.show_share(MACHINE_CODE, len(jobs) / parts)
        return jobs
