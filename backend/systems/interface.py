"""What the compiler asks of an operating system. `runtime.system` lists what machine code asks of it."""

from __future__ import annotations

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import IO, NamedTuple


class TorchFunction(Enum):
    """Functions of torch's C++, which each compiler names in its own way."""

    DEFAULT_DTYPE = auto()
    IS_INCLUDED = auto()
    IS_EXCLUDED = auto()
    HAS_FUNCTION_MODE = auto()


class LibraryFile(NamedTuple):
    """One of the files that linking a shared library gives."""

    suffix: str
    start: bytes
    """How every such file begins."""


class LinkJob(NamedTuple):
    architecture: str
    folder: Path
    """It holds the inputs, and takes the outputs: `library`, with each suffix of `library_files`."""
    inputs: list[str]
    name: str
    """By which programs will ask for the library."""
    public: Mapping[str, str]
    """The function behind each symbol that the library offers. All others are hidden."""
    needs: Collection[str]
    """The functions that the system must supply, apart from those that LLVM calls by itself."""
    run: Callable[..., None]
    """Runs a C compiler's driver in the folder, with these arguments."""


class System(ABC):
    name: str
    """As `platform.system` gives it."""

    # As a target. These must work on any host.

    triples: Mapping[str, str]
    """LLVM's name for the system, by architecture."""
    function_attributes = ""
    constants_section: str
    """The assembler's directive for a library's weights."""
    library_files: tuple[LibraryFile, ...]
    """The library itself comes first."""

    @abstractmethod
    def cross_linker(self, architecture: str) -> tuple[str, str]:
        """The usual name of a C compiler for this system, and the package of Debian's that has it."""

    @abstractmethod
    def link(self, job: LinkJob) -> None:
        """The library must stay when it is closed, since its threads never end."""

    # As the host

    has_jitlink = True
    """Without it, the sections of an object may be loaded any distance apart."""

    def obstacle(self) -> str | None:
        """Why this installation of the system cannot run compiled code."""
        return None

    def jit_triple(self, architecture: str) -> str:
        return self.triples[architecture]

    @abstractmethod
    def address_of(self, function: str) -> int:
        """Of a function of the C library, of the system or of Python."""

    @abstractmethod
    def torch_function(self, folder: Path, function: TorchFunction) -> int:
        """Its address. `folder` holds torch's libraries."""

    def hardware_capabilities(self, kind: int) -> int:
        """As the function of `runtime.system`."""
        return 0

    @abstractmethod
    def data_cache(self, level: int) -> int | None:
        """The size in bytes, of the first or the second level."""

    @abstractmethod
    def cache_home(self) -> Path | None:
        """Where the user's programs keep their caches."""

    @abstractmethod
    def untrusted_part(self, folder: Path) -> Path | None:
        """The folder itself, or something on the way to it, that another user controls."""

    @abstractmethod
    def open_trusted(self, file: Path) -> IO[bytes]:
        """Raises `OSError` if another user could have written it."""

    @contextmanager
    def file_named_later(self, path: Path, mode: int) -> Iterator[IO[bytes]]:
        """A new file. Where the system can do that, it gets its name only at the end, so a crash leaves nothing."""
        with path.open("xb") as stream:
            yield stream

    @abstractmethod
    def trim_heap(self) -> None:
        """Give memory that was freed back to the system."""

    @abstractmethod
    def page_out(self, memory: mmap.mmap) -> None:
        """Take a mapped file out of memory, and keep what was written to it."""
