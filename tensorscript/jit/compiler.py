"""Finds the machine code of a program: in memory, in the cache on disk, or by compiling it."""

from __future__ import annotations

import hashlib
import pickle
from collections import OrderedDict
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend import cache
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.dialects import to_text
from tensorscript.dialects.interface import options_of
from tensorscript.jit.compilation import Compilation, Executable, LoadedKernels
from tensorscript.jit.garbage import collect_recent, trim_heap
from tensorscript.jit.lowering import configure

KEPT_EXECUTABLES = 8
"""So many outlive their modules, for a worker that is sent a new copy of the same model with each task."""


class Compiler:
    """Owns the code that programs share. Hold the lock on compiling."""

    def __init__(self) -> None:
        self._kernels = LoadedKernels()
        self._recent: OrderedDict[str, Executable] = OrderedDict()
        """By cache key, the least recently used first."""

    def executable_for(self, source: ModuleOp, cpu: Cpu) -> Executable:
        cpu.check_runnable()
        configure(source, cpu)
        if options_of(source).checked:
            # Checked kernels have the same names as others, and must not be taken for them.
            cpu = replace(cpu, name=f"{cpu.name}, checked")
        digest = hashlib.sha256(to_text(source, locations=True).encode("utf-8", "surrogatepass")).hexdigest()
        key = cache.key_for("program", cpu, digest)
        executable = self._recent.pop(key, None) or self._read(key, cpu)
        if executable is None:
            executable = Compilation(source, cpu, f"program-{digest[:8]}", self._kernels).run()
            collect_recent()
            trim_heap()
            self._write(key, executable)
        self._recent[key] = executable
        if len(self._recent) > KEPT_EXECUTABLES:
            self._recent.popitem(last=False)
        return executable

    def _write(self, key: str, executable: Executable) -> None:
        host, kernels = executable.library.file, [provider.file for provider in executable.library.providers]
        cache.write(key, pickle.dumps((executable.interface, host, kernels)))

    def _read(self, key: str, cpu: Cpu) -> Executable | None:
        if (stored := cache.read(key)) is None:
            return None
        interface, host, kernels = pickle.loads(stored)
        return Executable(Library(host, [self._kernels.load(file, cpu) for file in kernels]), interface)


SHARED_COMPILER = Compiler()
"""The one that every engine uses, so that models share their kernels."""
