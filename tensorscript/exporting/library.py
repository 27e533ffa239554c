"""`export_library`."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from tensorscript.backend import shared_library
from tensorscript.backend.atomic_files import replacing
from tensorscript.backend.cpu import Cpu, host_cpu, kinds_like, library_cpu
from tensorscript.backend.runtime.exported.interface import FUNCTIONS
from tensorscript.backend.systems import SYSTEMS
from tensorscript.collector import without_collection
from tensorscript.dialects import abi, to_text
from tensorscript.exporting.header import HEADER_START, header
from tensorscript.exporting.image import LIBRARY_MARK, ImageWriter, signatures
from tensorscript.exporting.search import Example, LoweredVariant, VariantSearch
from tensorscript.frontend.dynamic_sizes import DynamicSizes, checked_sizes
from tensorscript.inspection import entry_of
from tensorscript.jit.engine import Entry
from tensorscript.jit.locks import compiling

_OTHER_KINDS = (".dylib", ".a", ".lib", ".o", ".h")
_SUFFIX = r"(?i)(\.so(\.\d+)*|\.dll)?\Z"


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


def _cpus(names: str | Sequence[str] | None, path: Path) -> list[Cpu]:
    """The best first. The suffix of the path tells their system."""
    by_suffix = {system.library_files[0].suffix: system for system in SYSTEMS.values()}
    if path.suffix.lower() in _OTHER_KINDS:
        raise ValueError(f"{path.name} would be misnamed: a library is a .so for Linux, or a .dll for Windows")
    system = by_suffix.get(path.suffix.lower(), host_cpu().system)
    listed = [names] if isinstance(names, str) else [host_cpu().oldest.name] if names is None else list(names)
    cpus = list(dict.fromkeys(library_cpu(name, system) for name in listed))
    if len({cpu.architecture for cpu in cpus}) != 1:
        raise ValueError(f"a library is for one or more CPUs of one architecture, and not for {listed}")
    return sorted(cpus, key=lambda cpu: -len(cpu.required))


def _has_narrow_numbers(variants: Sequence[LoweredVariant]) -> bool:
    return any(re.search(r"\b(dot[24]|bf16)\b", to_text(variant.program)) for variant in variants)


def export_library(
    compiled: object,
    example_args: object,
    path: str | os.PathLike[str],
    *,
    cpu: str | Sequence[str] | None = None,
    dynamic_sizes: DynamicSizes | None = None,
    prefix: str | None = None,
    linker: str | None = None,
) -> Path:
    """Write a shared library that needs only the C library, and its C header. Gives the header's path.

    `example_args` is a tuple of arguments, a list of such tuples, or a dict that gives either for each method.
    `dynamic_sizes` lists, by the name of a parameter, the dimensions that may have any size. `cpu` is a name such
    as "x86-64-v3" or "aarch64", or a list of them, of which the library picks the best that a machine can run. By
    default it covers this machine's architecture. A path that ends in ".dll" gives a library for Windows. The C
    functions start with `prefix`, which is "net" for "libnet.so". `linker` is the command of a C compiler. Only the
    files of an earlier export are replaced.
    """
    path, main, cpu = (
        Path(path),
        entry_of(compiled),
        (os.environ.get("TENSORSCRIPT_CPU") or None) if cpu is None else cpu,
    )
    cpus, prefix, examples = _cpus(cpu, path), _prefix_for(path, prefix), _examples(main, example_args)
    dynamic_sizes = checked_sizes(dynamic_sizes)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name the library, such as {path / 'libnet.so'}")
    stem, (own_file, *other_files) = re.sub(_SUFFIX, "", path.name, count=1), cpus[0].system.library_files
    header_path, paths = path.with_name(f"{stem}.h"), [path, *(path.with_name(stem + f.suffix) for f in other_files)]
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} to")
    _require_replaceable(path, own_file.start, LIBRARY_MARK)
    for other, file in zip(paths[1:], other_files):
        _require_replaceable(other, file.start, "_set_num_threads")
    _require_replaceable(header_path, HEADER_START.encode())
    command = shared_library.find_linker(cpus[0], linker)
    search = VariantSearch(main.engine, examples, dynamic_sizes, cpus[-1])
    with compiling, without_collection():
        variants = search.run()
        cpus = kinds_like(cpus[0], _has_narrow_numbers(variants)) if cpu is None else cpus
        image = ImageWriter(search.start, sorted(search.cells))
        image.write(variants, cpus)
        public = {f"{prefix}_{name}": f"{abi.RUNTIME_PREFIX}exported.interface.{name}" for name in FUNCTIONS}
        # No file is replaced until all are written.
        with tempfile.TemporaryDirectory(prefix="tensorscript-") as folder, ExitStack() as written:
            linked = shared_library.link(command, cpus[0], image.objects, image.data, public, Path(folder), path.name)
            text = written.enter_context(replacing(header_path))
            text.write(header(prefix, " or ".join(each.name for each in cpus), signatures(variants)).encode())
            text.flush()
            for made, wanted in zip(linked, paths):
                with made.open("rb") as source:
                    shutil.copyfileobj(source, copy := written.enter_context(replacing(wanted, 0o777)))
                copy.flush()
    return header_path
