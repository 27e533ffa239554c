"""Loads object files into this process, with ORC, and finds what they need."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from functools import cache

import llvmlite.binding as binding

from tensorscript.backend.cpu import host_cpu
from tensorscript.backend.objects import ObjectFile, target_machine
from tensorscript.backend.runtime_objects import prebuilt_runtime, runtime_object
from tensorscript.dialects import abi

_lock = threading.RLock()
_names = itertools.count()


@cache
def _jit() -> binding.LLJIT:
    # JITLink keeps the sections of an object together. The other linker maps each by itself, and so needs code
    # that reaches further than 2 GiB.
    cpu = host_cpu()
    return binding.create_lljit_compiler(target_machine(cpu), use_jit_link=cpu.system.has_jitlink, suppress_errors=True)


@cache
def _system_function(name: str) -> int:
    return host_cpu().system.address_of(name)


class Library:
    """Loaded code, which is freed when nothing refers to it any more."""

    def __init__(self, file: ObjectFile, providers: Sequence[Library] = ()) -> None:
        self.file, self.providers = file, providers
        known = {name: provider for provider in providers for name in provider.file.defines}
        load_runtime(name for name in file.needs if name.startswith(abi.RUNTIME_PREFIX))
        # The process supplies what LLVM calls by itself, such as `memcpy`.
        builder = binding.JITLibraryBuilder().add_object_img(file.code).add_current_process()
        for name in file.needs:
            provider = known.get(name) or _runtime.get(name)
            builder.import_symbol(name, _system_function(name) if provider is None else provider[name])
        for name in file.defines:
            builder.export_symbol(name)
        with _lock:
            self._tracker = builder.link(_jit(), f"library{next(_names)}")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])


_runtime: dict[str, Library] = {}
"""By symbol. The runtime is never unloaded: tensors that outlive their model are freed by it."""


def _add_to_runtime(file: ObjectFile) -> None:
    library = Library(file)
    _runtime.update(dict.fromkeys(file.defines, library))


@cache
def _load_prebuilt() -> None:
    if (file := prebuilt_runtime()) is not None:
        _add_to_runtime(file)


def load_runtime(symbols: Iterable[str]) -> None:
    """Load those functions of the runtime that are not there yet, and all that they call."""
    with _lock:
        if missing := {name for name in symbols if name not in _runtime}:
            _load_prebuilt()
        if missing := missing.difference(_runtime):
            _add_to_runtime(runtime_object(sorted(missing), _runtime, host_cpu()))


def runtime_address(name: str) -> int:
    """The address of `module.function`."""
    symbol = abi.RUNTIME_PREFIX + name
    load_runtime([symbol])
    return _runtime[symbol][symbol]
