"""From the `module` stage to loaded machine code, through the caches."""

from __future__ import annotations

import gc
import hashlib
import os
import pickle
import tempfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend import cache, linker
from tensorscript.backend.codegen import ObjectFile, compile_object
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.dialects import make_context, to_text
from tensorscript.dialects.builder import erase
from tensorscript.dialects.errors import CompileError, InternalError
from tensorscript.dialects.target import set_target
from tensorscript.dialects.terms import Term, TermAttr

KEPT_EXECUTABLES = 8
STAGES = ("module", "aten", "tensor", "loops", "llvm")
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


def lower_from(program: ModuleOp, start: str, stop: str, name: str = "program") -> None:
    from tensorscript.passes.pipelines import PIPELINES
    from tensorscript.passes.support import deep_recursion

    context = make_context()
    for stage in STAGES[STAGES.index(start) + 1 : STAGES.index(stop) + 1]:
        # `specialize` has run already, on a source that it must not change.
        with deep_recursion():
            for step in PIPELINES[stage].passes[stage == "aten" :]:
                step.apply(context, program)
        if os.environ.get("TENSORSCRIPT_VERIFY"):
            program.verify()
        _dump(program, f"{name}.{stage}.mlir", os.environ.get("TENSORSCRIPT_DUMP_DIR"))


def lowered(source: ModuleOp, cpu: Cpu, stage: str, name: str = "program") -> ModuleOp:
    """A program at a later stage. `source` stays as it is."""
    from tensorscript.passes.aten.specialize import specialize

    set_target(source, cpu.target)
    _dump(source, f"{name}.module.mlir", os.environ.get("TENSORSCRIPT_DUMP_DIR"))
    if stage == "module":
        return source.clone()
    with _reporting_faults(source):
        program = specialize(source)
        lower_from(program, "module", stage, name)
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


def _build(source: ModuleOp, cpu: Cpu, name: str) -> Executable:
    from tensorscript.passes.support import kernel_functions

    program = lowered(source, cpu, "tensor", name)
    with _reporting_faults(source):
        providers: dict[Library, None] = {}
        fresh = set()
        for kernel in kernel_functions(program):
            if (library := linker.loaded_kernels.get((cpu, kernel.sym_name.data))) is None:
                fresh.add(kernel.sym_name.data)
            else:
                providers[library] = None
                erase(kernel)
        lower_from(program, "tensor", "llvm", name)
        ops = list(program.body.block.ops)
        data = [op for op in ops if op.name == "llvm.mlir.data"]
        functions = [op for op in ops if op.name == "llvm.func"]
        kernels = [op for op in functions if op.sym_name.data.split(".")[0] in fresh]  # type: ignore[attr-defined]
        if kernels:
            providers[_load_kernels(compile_object(data + kernels, cpu), cpu)] = None
        host = compile_object(data + [op for op in functions if op.sym_name.data.split(".")[0] not in fresh], cpu)  # type: ignore[attr-defined]
        return Executable(Library(host, list(providers)), notes_of(program))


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
    set_target(source, cpu.target)
    digest = hashlib.sha256(to_text(source, locations=True).encode("utf-8", "surrogatepass")).hexdigest()
    key = cache.key_for("program", cpu, digest)
    executable = _recent.pop(key, None) or _fetch(key, cpu)
    if executable is None:
        executable = _build(source, cpu, f"program-{digest[:8]}")
        _store(key, executable)
    _recent[key] = executable
    if len(_recent) > KEPT_EXECUTABLES:
        _recent.popitem(last=False)
    return executable
