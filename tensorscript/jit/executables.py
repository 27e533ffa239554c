"""Machine code that is loaded into this process, and how it is kept in the cache on disk."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from weakref import WeakValueDictionary

from tensorscript.backend import cache
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.linker import Library
from tensorscript.backend.objects import ObjectFile
from tensorscript.dialects.interface import Interface
from tensorscript.passes.manager import Timing


@dataclass
class Executable:
    library: Library
    interface: Interface
    timings: tuple[Timing, ...] = ()
    """The steps of the compile that made it. There are none if it was read from the cache."""

    def address(self, function: str) -> int:
        """0 if the program has no such function."""
        return self.library[function] if function in self.library.file.defines else 0


class Kernels:
    """The kernels that need no compiling: those that some program of this process uses, and those in the cache.

    Equal kernels have one name, so a new size or an edited model compiles only the kernels that are new. Several are
    compiled into one file, and the entry of each names the entry of that file.
    """

    def __init__(self) -> None:
        self._libraries: WeakValueDictionary[tuple[Cpu, str], Library] = WeakValueDictionary()

    def find(self, name: str, cpu: Cpu) -> Library | None:
        if (library := self._libraries.get((cpu, name))) is not None:
            return library
        file_key = cache.read(cache.key_for("kernel", cpu, name))
        stored = None if file_key is None else cache.read(file_key.decode())
        return None if stored is None else self.load(ObjectFile.from_bytes(stored), cpu)

    def store(self, file: ObjectFile, cpu: Cpu) -> None:
        file_key = cache.key_for("kernels", cpu, file.defines)
        names = {cache.key_for("kernel", cpu, name): file_key.encode() for name in file.defines}
        cache.write_all({file_key: file.to_bytes(), **names})

    def load(self, file: ObjectFile, cpu: Cpu) -> Library:
        library = self._libraries.get((cpu, file.defines[0]))
        if library is None or library.file != file:
            library = Library(file)
            self._libraries.update({(cpu, name): library for name in file.defines})
        return library


def write_executable(key: str, executable: Executable) -> None:
    """The entry holds the kernels too, so that it stays whole when others are trimmed from the cache."""
    host, kernels = executable.library.file, [provider.file for provider in executable.library.providers]
    cache.write(key, pickle.dumps((executable.interface, host, kernels)))


def read_executable(key: str, cpu: Cpu, kernels: Kernels) -> Executable | None:
    if (stored := cache.read(key)) is None:
        return None
    interface, host, files = pickle.loads(stored)
    return Executable(Library(host, [kernels.load(file, cpu) for file in files]), interface)
