"""Finds the machine code of a program: in memory, in the cache on disk, or by compiling it."""

from __future__ import annotations

import marshal
from collections import OrderedDict
from dataclasses import replace
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import ModuleOp

from tensorscript.backend import cache
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.systems import host_system
from tensorscript.collector import import_lasting
from tensorscript.dialects import deferred
from tensorscript.dialects.interface import options_of
from tensorscript.dialects.ir.digests import KnownDigests, digest_of
from tensorscript.jit.executables import Executable, Kernels, read_executable, write_executable
from tensorscript.jit.lowering import configure

KEPT_EXECUTABLES = 8
"""So many outlive their modules, for a worker that is sent a new copy of the same model with each task."""


class Compiler:
    """Owns the code that programs share. Hold the lock on compiling."""

    def __init__(self) -> None:
        self._kernels = Kernels()
        self._digests: KnownDigests = WeakKeyDictionary()
        self._recent: OrderedDict[str, Executable] = OrderedDict()
        """By cache key, the least recently used first."""

    def executable_for(self, source: ModuleOp, cpu: Cpu) -> Executable:
        cpu.check_runnable()
        configure(source, cpu)
        if (options := options_of(source)).checked or options.choices:
            # Such kernels have the same names as others, and must not be taken for them.
            cpu = replace(cpu, name=f"{cpu.name}, {cache.key_for(options.checked, options.choices)}")
        first = digest = digest_of(source, self._digests)
        stubs = deferred.stubs_of(source)
        filled_before = 0 if stubs is None else len(stubs.filled)
        if stubs is not None and (stored := cache.read(cache.key_for("stubs", cpu, first))) is not None:
            # The key must cover the functions that the evaluator will ask for.
            for number in marshal.loads(stored):
                stubs.fill(number)
            digest = digest_of(source, self._digests)
        key = cache.key_for("program", cpu, digest)
        executable = self._recent.pop(key, None) or read_executable(key, cpu, self._kernels)
        if executable is None:
            import_lasting("tensorscript.jit.compilation")
            from tensorscript.jit.compilation import Compilation

            executable = Compilation(source, cpu, f"program-{digest[:8]}", self._kernels).run()
            # The C library would keep what LLVM has freed.
            host_system().trim_heap()
            if stubs is not None and (filled := stubs.filled[filled_before:]):
                cache.write(cache.key_for("stubs", cpu, first), marshal.dumps(filled))
                key = cache.key_for("program", cpu, digest_of(source, self._digests))
            write_executable(key, executable)
        self._recent[key] = executable
        if len(self._recent) > KEPT_EXECUTABLES:
            self._recent.popitem(last=False)
        return executable


SHARED_COMPILER = Compiler()
"""The one that every engine uses, so that models share their kernels."""
