"""Loads object files into this process, with ORC, and finds what they need."""

from __future__ import annotations

import ctypes
import itertools
import marshal
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import astuple
from functools import cache

import llvmlite.binding as binding

from tensorscript.backend import cache as disk
from tensorscript.backend.codegen import ObjectFile, compile_object, target_machine
from tensorscript.backend.cpu import Cpu, host_cpu
from tensorscript.backend.native.compiler import compile_runtime
from tensorscript.dialects import abi

_lock = threading.RLock()
_names = itertools.count()


@cache
def _jit() -> binding.LLJIT:
    # JITLink keeps the sections of an object together. The default linker maps each by itself, and aborts the
    # process when two end up more than 2 GiB apart.
    return binding.create_lljit_compiler(target_machine(host_cpu()), use_jit_link=True, suppress_errors=True)


class Library:
    """Loaded code, which is freed when nothing refers to it any more."""

    def __init__(self, file: ObjectFile, providers: Sequence[Library] = ()) -> None:
        self.file, self.providers = file, providers
        known = {name: provider[name] for provider in providers for name in provider.file.defines}
        load_runtime(name for name in file.needs if name.startswith(abi.RUNTIME_PREFIX))
        builder = binding.JITLibraryBuilder().add_object_img(file.code).add_current_process()
        for name in file.needs:
            if name in known or name in _runtime:
                builder.import_symbol(name, known.get(name) or _runtime[name][name])
        for name in file.defines:
            builder.export_symbol(name)
        with _lock:
            self._tracker = builder.link(_jit(), f"library{next(_names)}")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])


_runtime: dict[str, Library] = {}
"""By symbol. The runtime is never unloaded: tensors that outlive their model are freed by it."""


def cached_object(key: str, make: Callable[[], ObjectFile]) -> ObjectFile:
    if (stored := disk.read(key)) is not None:
        return ObjectFile(*marshal.loads(stored))
    made = make()
    disk.write(key, marshal.dumps(astuple(made)))
    return made


def runtime_object(symbols: Sequence[str], present: Collection[str], cpu: Cpu) -> ObjectFile:
    """These functions of the runtime and all that they call, except what is `present`."""

    def make() -> ObjectFile:
        return compile_object(compile_runtime(symbols, present, cpu.triple), cpu, optimize=True)

    return cached_object(disk.key_for("runtime", cpu, symbols, sorted(present)), make)


def load_runtime(symbols: Iterable[str]) -> None:
    """Compile those functions of the runtime that are not there yet, and all that they call."""
    with _lock:
        missing = sorted({name for name in symbols if name not in _runtime})
        if not missing:
            return
        ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
        library = Library(runtime_object(missing, _runtime, host_cpu()))
        _runtime.update(dict.fromkeys(library.file.defines, library))


def runtime_address(name: str) -> int:
    """The address of `module.function`."""
    symbol = abi.RUNTIME_PREFIX + name
    load_runtime([symbol])
    return _runtime[symbol][symbol]
