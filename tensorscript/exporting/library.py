"""`export_library`."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tensorscript.backend import shared_library
from tensorscript.backend.atomic_files import replacing
from tensorscript.backend.cpu import portable_cpu
from tensorscript.backend.runtime.exported.interface import FUNCTIONS
from tensorscript.collector import without_collection
from tensorscript.dialects import abi
from tensorscript.exporting.header import HEADER_START, header
from tensorscript.exporting.image import LIBRARY_MARK, ImageWriter, signatures
from tensorscript.exporting.search import Example, VariantSearch
from tensorscript.frontend.dynamic_sizes import DynamicSizes, checked_sizes
from tensorscript.inspection import entry_of
from tensorscript.jit.engine import Entry
from tensorscript.jit.locks import compiling


def _calls_in(given: object) -> list[object]:
    """A list of tuples is several calls. Anything else is the arguments of one."""
    if isinstance(given, list) and given and all(type(call) is tuple for call in given):
        return given
    return [given]


def _examples(main: Entry, given: object) -> list[Example]:
    main_name = "forward" if main.method in (None, "__call__") else str(main.method)
    examples = []
    by_method = given if isinstance(given, Mapping) else {main_name: given}
    for name, calls in by_method.items():
        if name != main_name and not callable(getattr(main.engine.root, name, None)):
            raise AttributeError(f"there is no method '{name}' to export; a dict as an argument goes into a tuple")
        for call in _calls_in(calls):
            arguments = tuple(call) if isinstance(call, tuple | list) else (call,)
            examples.append(Example(name, main.method if name == main_name else name, arguments))
    if not examples:
        raise ValueError("a library needs at least one example")
    return examples


def _prefix_for(path: Path, chosen: str | None) -> str:
    if chosen is None:
        name = re.sub(r"[^A-Za-z0-9]+", "_", path.name.split(".")[0].removeprefix("lib")).strip("_")
        return name if name[:1].isalpha() else f"model{name}"
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", chosen):
        raise ValueError(f"the prefix must be a C identifier that starts with a letter, not {chosen!r}")
    return chosen


def _require_replaceable(path: Path, start: bytes, mark: str = "") -> None:
    """An export replaces only what an export wrote: a file that starts so, and has this mark somewhere."""
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[: len(start)] != start or content.find(mark.encode()) < 0:
            raise FileExistsError(f"{path} exists, and no export wrote it: remove it, or give the library another name")


def export_library(
    compiled: object,
    example_args: object,
    path: str | os.PathLike[str],
    *,
    cpu: str | None = None,
    dynamic_sizes: DynamicSizes | None = None,
    prefix: str | None = None,
    linker: str | None = None,
) -> Path:
    """Write a shared library that needs only libc, libm and pthreads, and its C header. Gives the header's path.

    `example_args` is a tuple of arguments, a list of such tuples, or a dict that gives either for each method.
    `dynamic_sizes` lists, by the name of a parameter, the dimensions that may have any size. `cpu` is a name such
    as "x86-64-v3" or "aarch64", and by default this machine's kind. The C functions start with `prefix`, which is
    "net" for "libnet.so". `linker` is the command of a C compiler. Only the files of an earlier export are replaced.
    """
    path, main = Path(path), entry_of(compiled)
    target, prefix, examples = portable_cpu(cpu), _prefix_for(path, prefix), _examples(main, example_args)
    dynamic_sizes = checked_sizes(dynamic_sizes)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name the library, such as {path / 'libnet.so'}")
    header_path = path.with_name(re.sub(r"(\.so(\.\d+)*)?\Z", "", path.name, count=1) + ".h")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} to")
    _require_replaceable(path, b"\x7fELF", LIBRARY_MARK)
    _require_replaceable(header_path, HEADER_START.encode())
    command = shared_library.find_linker(target, linker)
    search = VariantSearch(main.engine, examples, dynamic_sizes, target)
    with compiling, without_collection():
        variants = search.run()
        image = ImageWriter(search.start, sorted(search.cells), target)
        image.write(variants)
        public = {f"{prefix}_{name}": f"{abi.RUNTIME_PREFIX}exported.interface.{name}" for name in FUNCTIONS}
        with tempfile.TemporaryDirectory(prefix="tensorscript-") as folder:
            linked = shared_library.link(command, target, image.objects, image.data, public, Path(folder), path.name)
            # Neither file is replaced until both are written.
            with replacing(header_path) as text, replacing(path, 0o777) as library, linked.open("rb") as source:
                text.write(header(prefix, target.name, signatures(variants)).encode())
                text.flush()
                shutil.copyfileobj(source, library)
    return header_path
