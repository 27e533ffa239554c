"""One compile: from the `module` stage to machine code that is loaded into this process."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from xdsl.dialects.builtin import ModuleOp

from tensorscript import settings
from tensorscript.backend.codegen import Effort, object_job
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.backend.objects import ObjectFile
from tensorscript.dialects import aten, module, rt
from tensorscript.dialects.interface import interface_of, options_of
from tensorscript.dialects.ir.builder import erase
from tensorscript.dialects.ir.internals import dismantle
from tensorscript.jit.batches import Batch, Kernel, in_batches
from tensorscript.jit.executables import Executable, Kernels
from tensorscript.jit.garbage import Garbage
from tensorscript.jit.lowering import Lowering
from tensorscript.jit.progress import Progress
from tensorscript.jit.workers import Workers
from tensorscript.passes.analysis.control_flow import natural_loops
from tensorscript.passes.analysis.functions import host_blocks, host_functions
from tensorscript.passes.analysis.statements import all_statements
from tensorscript.passes.manager import Timing
from tensorscript.passes.pipelines import TO_KERNELS, TO_LINALG

STATEMENTS_PER_WORKER, MOST_WORKERS = 100, 7
"""A smaller program is compiled by the time that a worker is ready. Each takes 100 MB."""
STATEMENTS_PER_INSTANCE = 2
"""A guess for a module, by which workers can start before there are statements."""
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


def _in_thread(job: Callable[[], ObjectFile]) -> Future[ObjectFile]:
    """LLVM works on one file while the next is lowered. An executor would refuse once the main thread has ended."""
    future = Future[ObjectFile]()

    def run() -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="tensorscript LLVM").start()
    return future


class Compilation:
    """The state of one compile. `run` it once, with the lock on compiling."""

    def __init__(self, source: ModuleOp, cpu: Cpu, name: str, kernels: Kernels) -> None:
        self._source, self._cpu, self._kernels = source, cpu, kernels
        self._progress, self._garbage = Progress(), Garbage()
        self._lowering = Lowering(name, self._progress)

    def run(self) -> Executable:
        lowering = self._lowering
        with self._progress, lowering.reporting_faults(self._source), Workers() as workers:
            instances = sum(isinstance(op, module.InstanceOp) for op in self._source.body.block.ops)
            workers.start(self._worker_count(instances * STATEMENTS_PER_INSTANCE))
            program = lowering.from_source(self._source, self._cpu, "aten")
            workers.start(self._worker_count(sum(1 for _ in all_statements(program))))
            lowering.passes.run(TO_KERNELS, program)
            if lowering.passes.dump_folder is not None or lowering.passes.verifies_stages:
                lowering.passes.run(TO_LINALG, whole := program.clone())
                lowering.passes.end_stage("tensor", whole, lowering.name)
            reused, batches = self._take_kernels(program)
            workers.share(batches)
            effort = _host_effort(program)
            lowering.advance(program, "tensor", "llvm")
            interface, host = interface_of(program), _in_thread(object_job(program.body.block.ops, self._cpu, effort))
            dismantle(program)
            self._garbage.collect()
            jobs = self._lower_kernels(workers, len(batches))
            start = time.perf_counter()
            files = [*workers.files, *(job.result() for job in jobs)]
            compiled = [self._keep(file) for file in sorted(files, key=lambda file: file.defines)]
            library = Library(host.result(), [*reused, *compiled])
        waited = Timing(MACHINE_CODE, time.perf_counter() - start)
        return Executable(library, interface, (*lowering.passes.timings, waited))

    def _worker_count(self, statements: int) -> int:
        wanted = statements // STATEMENTS_PER_WORKER if self._lowering.passes.dump_folder is None else 0
        return min(wanted, settings.get_num_threads() - 1, MOST_WORKERS)

    def _take_kernels(self, program: ModuleOp) -> tuple[list[Library], list[Batch]]:
        """Take out all kernels. Gives the libraries that hold some already, and the others in batches."""
        libraries: dict[Library, None] = {}
        new = []
        for op in [op for op in program.body.block.ops if isinstance(op, aten.KernelOp)]:
            if (library := self._kernels.find(op.sym.data.symbol, self._cpu)) is None:
                new.append(Kernel.of(op))
            else:
                libraries[library] = None
            erase(op)
        is_dumped = self._lowering.passes.dump_folder is not None and new
        groups = [new] if is_dumped else in_batches(new)
        return list(libraries), [Batch(kernels, self._cpu, options_of(program)) for kernels in groups]

    def _lower_kernels(self, workers: Workers, count: int) -> list[Future[ObjectFile]]:
        jobs: list[Future[ObjectFile]] = []
        while (batch := workers.take()) is not None:
            self._progress.show_share(MACHINE_CODE, (len(jobs) + len(workers.files)) / count)
            jobs.append(_in_thread(batch.lower(self._lowering)))
            self._garbage.collect_if_crowded()
            # If LLVM falls behind, the workers had better take what is left.
            if len(jobs) > 1:
                jobs[-2].result()
        return jobs

    def _keep(self, file: ObjectFile) -> Library:
        self._kernels.store(file, self._cpu)
        return self._kernels.load(file, self._cpu)
