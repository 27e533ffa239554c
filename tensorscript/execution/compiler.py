"""From the `module` stage to loaded machine code, through the caches."""

from __future__ import annotations

import ctypes
import gc
import hashlib
import os
import pickle
import tempfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tensorscript.backend import cache, linker
from tensorscript.backend.codegen import ObjectFile, compile_object, object_job
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.dialects import make_context, rt, to_text
from tensorscript.dialects.builder import erase
from tensorscript.dialects.context import STAGES
from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.dialects.formula.index import forget_results
from tensorscript.dialects.target import set_target
from tensorscript.dialects.terms import Term, TermAttr
from tensorscript.execution.progress import Progress

KEPT_EXECUTABLES = 8
KERNELS_AT_ONCE = 8
MOST_UNCOLLECTED = 20_000
_recent: OrderedDict[str, Executable] = OrderedDict()


@dataclass
class Executable:
    library: Library
    notes: dict[str, Term]
    """The `rt.*` attributes of the program, without that prefix."""

    def note(self, name: str) -> Any:
        return self.notes.get(name, ())

    def address(self, function: str) -> int:
        return self.library[function] if function in self.library.file.defines else 0


@contextmanager
def without_collection() -> Iterator[None]:
    """A compile makes a great many objects, and each full collection would go through all of torch's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _collect(generation: int) -> None:
    """Free what the compile has dropped so far. A process rarely gets back the memory of its peak."""
    forget_results()
    gc.collect(generation)


def _trim_heap() -> None:
    """glibc would keep what LLVM has freed."""
    if (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is not None:
        trim(0)


def _dump(program: ModuleOp, name: str, folder: str | None) -> Path | None:
    if folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(to_text(program, locations=True) + "\n")
    return Path(folder, name) if folder else None


@contextmanager
def _reporting_faults(source: ModuleOp) -> Iterator[None]:
    try:
        yield
    except (CompileError, MemoryError):
        raise
    except Exception as error:
        folder = os.environ.get("TENSORSCRIPT_DUMP_DIR") or tempfile.mkdtemp(prefix="tensorscript-")
        file = _dump(source, "failure.mlir", folder)
        command = " ".join(["tsopt", *(f"--pass=lower-to-{stage}" for stage in STAGES[1:]), "--emit=asm", str(file)])
        raise InternalError(
            f"internal error in tensorscript, not in your program: {type(error).__name__}: {error}\n"
            f"The IR is saved, and this repeats the failure:\n  {command}"
        ) from error


def lower_from(
    program: ModuleOp, start: str, stop: str, name: str = "program", progress: Progress | None = None
) -> None:
    from tensorscript.passes.pipelines import PIPELINES
    from tensorscript.passes.support import deep_recursion

    context = make_context()
    for stage in STAGES[STAGES.index(start) + 1 : STAGES.index(stop) + 1]:
        # `specialize` has run already, on a source that it must not change.
        with deep_recursion():
            for step in PIPELINES[stage].passes[stage == "aten" :]:
                if progress is not None:
                    progress.show(step.name)
                step.apply(context, program)
                if gc.get_count()[0] > MOST_UNCOLLECTED:
                    _collect(0)
        if os.environ.get("TENSORSCRIPT_VERIFY"):
            program.verify()
        _dump(program, f"{name}.{stage}.mlir", os.environ.get("TENSORSCRIPT_DUMP_DIR"))


def _configure(source: ModuleOp, cpu: Cpu) -> bool:
    """Note in a program how to compile it; tell whether that is with checks."""
    set_target(source, cpu.target)
    source.attributes.pop("rt.checked", None)
    if is_checked := os.environ.get("TENSORSCRIPT_CHECKED", "") not in ("", "0"):
        rt.set_note(source, "checked", True)
    return is_checked


def lowered(
    source: ModuleOp, cpu: Cpu, stage: str, name: str = "program", progress: Progress | None = None
) -> ModuleOp:
    """A program at a later stage. `source` stays as it is."""
    from tensorscript.passes.aten.specialize import specialize

    _configure(source, cpu)
    _dump(source, f"{name}.module.mlir", os.environ.get("TENSORSCRIPT_DUMP_DIR"))
    if stage == "module":
        return source.clone()
    with _reporting_faults(source):
        program = specialize(source)
        lower_from(program, "module", stage, name, progress)
    return program


def notes_of(program: ModuleOp) -> dict[str, Term]:
    return {
        name.removeprefix("rt."): value.data
        for name, value in program.attributes.items()
        if isinstance(value, TermAttr)
    }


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
    from tensorscript.passes.support import kernel_functions

    _collect(1)
    program = lowered(source, cpu, "tensor", name, progress)
    # Kernels go in batches: LLVM works on one while the next is lowered, and each reuses the memory of the last.
    with _reporting_faults(source), ThreadPoolExecutor(1) as llvm:
        loaded = {
            kernel: linker.loaded_kernels.get((cpu, kernel.sym_name.data)) for kernel in kernel_functions(program)
        }
        for kernel in filter(loaded.get, loaded):
            erase(kernel)
        batches = _take_batches(program, [kernel for kernel, library in loaded.items() if library is None])
        providers, count = list(dict.fromkeys(filter(None, loaded.values()))), len(batches)
        del loaded
        _collect(1)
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
        return Executable(Library(host, providers), notes_of(program))


def _store(key: str, executable: Executable) -> None:
    library = executable.library
    cache.write(key, pickle.dumps((executable.notes, library.file, [provider.file for provider in library.providers])))


def _fetch(key: str, cpu: Cpu) -> Executable | None:
    if (stored := cache.read(key)) is None:
        return None
    notes, host, kernels = pickle.loads(stored)
    return Executable(Library(host, [_load_kernels(file, cpu) for file in kernels]), notes)


def executable_for(source: ModuleOp, cpu: Cpu) -> Executable:
    cpu.check_runnable()
    if _configure(source, cpu):
        # Checked kernels have the same names as others, and must not be taken for them.
        cpu = replace(cpu, name=f"{cpu.name}, checked")
    digest = hashlib.sha256(to_text(source, locations=True).encode("utf-8", "surrogatepass")).hexdigest()
    key = cache.key_for("program", cpu, digest)
    executable = _recent.pop(key, None) or _fetch(key, cpu)
    if executable is None:
        with Progress() as progress:
            executable = _build(source, cpu, f"program-{digest[:8]}", progress)
        _collect(1)
        _trim_heap()
        _store(key, executable)
    _recent[key] = executable
    if len(_recent) > KEPT_EXECUTABLES:
        _recent.popitem(last=False)
    return executable
