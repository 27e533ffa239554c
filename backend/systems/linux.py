"""Linux with glibc, on x86-64 and AArch64: first the functions of `runtime.system`, then the compiler's side."""

# mypy: disable-error-code="empty-body, no-any-return"
from __future__ import annotations

import ctypes
import mmap as mapping
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from tensorscript.backend.native.language import I32, NULL, U32, Array, Bytes, Text, extern, is_x86, stack
from tensorscript.backend.runtime import libc
from tensorscript.backend.runtime.libc import Pointer
from tensorscript.backend.systems import glibc_stubs, unix_trust
from tensorscript.backend.systems.interface import LibraryFile, LinkJob, System, TorchFunction

HUGE_PAGE = 1 << 21
READ_WRITE, PRIVATE_ANONYMOUS, ADVISE_HUGE_PAGES, ADVISE_PAGE_OUT = 3, 0x22, 14, 21
CLOCK_MONOTONIC, STANDARD_ERROR = 1, 2
FUTEX_ON_X86, FUTEX_ON_ARM, WAIT_PRIVATE, WAKE_PRIVATE, EVERYONE = 202, 98, 128, 129, (1 << 31) - 1
MASK_BYTES, LINE_BYTES, PATH_BYTES = 512, 64, 4096
SLASH, NEW_LINE = b"/\n"
UNLIMITED = 1e9


@extern
def mmap(address: Pointer, size: int, protection: I32, flags: I32, file: I32, offset: int) -> int: ...
@extern
def munmap(address: int, size: int) -> I32: ...
@extern
def madvise(address: int, size: int, advice: I32) -> I32: ...
@extern
def clock_gettime(clock: I32, time: Array[int]) -> I32: ...
@extern
def syscall(number: int, *arguments: object) -> int: ...
@extern
def getauxval(kind: int) -> int: ...
@extern
def sched_yield() -> I32: ...
@extern
def sched_getaffinity(process: I32, size: int, mask: Bytes) -> I32: ...
@extern
def pthread_create(thread: Array[int], attributes: Pointer, start: Callable[[int], int], argument: int) -> I32: ...
@extern
def pthread_detach(thread: int) -> I32: ...
@extern
def pthread_self() -> int: ...
@extern
def pthread_getattr_np(thread: int, attributes: Pointer) -> I32: ...
@extern
def pthread_attr_getstack(attributes: Pointer, lowest: Array[int], size: Array[int]) -> I32: ...
@extern
def pthread_attr_destroy(attributes: Pointer) -> I32: ...
@extern
def pthread_key_create(key: Array[U32], destructor: Callable[[Bytes], None]) -> I32: ...
@extern
def pthread_getspecific(key: U32) -> Bytes: ...
@extern
def pthread_setspecific(key: U32, value: Pointer) -> I32: ...
@extern
def __register_atfork(before: Pointer, in_parent: Pointer, in_child: Callable[[], None], library: Pointer) -> I32: ...
@extern
def snprintf(buffer: Bytes, size: int, template: Text, *values: object) -> I32: ...
@extern
def write(file: I32, data: Text, size: int) -> int: ...
@extern
def fopen(path: Text, mode: Text) -> Bytes: ...
@extern
def fgets(line: Bytes, size: I32, file: Bytes) -> Bytes: ...
@extern
def fclose(file: Bytes) -> I32: ...


def map_pages(size: int) -> int:
    slack = HUGE_PAGE if size >= HUGE_PAGE else 0
    start = mmap(NULL, size + slack, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0)
    if start == -1:
        return 0
    if not slack:
        return start
    aligned = (start + HUGE_PAGE - 1) // HUGE_PAGE * HUGE_PAGE
    munmap(start, aligned - start)
    munmap(aligned + size, start + slack - aligned)
    madvise(aligned, size, ADVISE_HUGE_PAGES)
    return aligned


def unmap_pages(address: int, size: int) -> None:
    munmap(address, size)


def nanoseconds() -> int:
    time = stack(Array[int], 2)
    clock_gettime(CLOCK_MONOTONIC, time)
    return time[0] * 1_000_000_000 + time[1]


def start_thread(body: Callable[[int], int], argument: int) -> bool:
    handle = stack(Array[int])
    return not pthread_create(handle, NULL, body, argument) and not pthread_detach(handle[0])


def yield_thread() -> None:
    sched_yield()


def wait(word: Array[int], value: int) -> None:
    syscall(FUTEX_ON_X86 if is_x86() else FUTEX_ON_ARM, word, WAIT_PRIVATE, value, NULL)


def wake_all(word: Array[int]) -> None:
    syscall(FUTEX_ON_X86 if is_x86() else FUTEX_ON_ARM, word, WAKE_PRIVATE, EVERYONE, NULL)


def end_of_stack() -> int:
    attributes, bounds = stack(Array[int], 16), stack(Array[int], 2)
    if pthread_getattr_np(pthread_self(), attributes):
        return 0
    pthread_attr_getstack(attributes, bounds, bounds + 1)
    pthread_attr_destroy(attributes)
    return bounds[0]


def _number_in(groups: Text, template: Text, group: Bytes, position: int) -> float:
    """0 if the file does not start with so many numbers."""
    path, line, rest = stack(Bytes, PATH_BYTES), stack(Bytes, LINE_BYTES), stack(Array[Bytes])
    snprintf(path, PATH_BYTES, template, groups, group)
    file = fopen(path, b"re")
    if not file:
        return 0.0
    rest[0], number = fgets(line, LINE_BYTES, file), 0.0
    fclose(file)
    for _ in range(position + 1 if rest[0] else 0):
        number = libc.strtod(rest[0], rest)
    return number


def _quota_of(groups: Text, group: Bytes) -> float:
    """In cores, by either version of control groups."""
    quota, period = _number_in(groups, b"%s%s/cpu.max", group, 0), _number_in(groups, b"%s%s/cpu.max", group, 1)
    if not period:
        quota = _number_in(groups, b"%s/cpu%s/cpu.cfs_quota_us", group, 0)
        period = _number_in(groups, b"%s/cpu%s/cpu.cfs_period_us", group, 0)
    return quota / period if quota > 0 and period > 0 else UNLIMITED


def cores_within_quotas(cores: int, groups: Text, memberships: Text) -> int:
    """Of each group that the file `memberships` lists, as in `0::/slice/job`, and of all groups around those."""
    line, file = stack(Bytes, PATH_BYTES), fopen(memberships, b"re")
    line[0] = 0
    least = _quota_of(groups, line)
    while file and fgets(line, PATH_BYTES, file):
        start = 0
        while line[start] and line[start] != SLASH:
            start += 1
        for end in range(libc.strlen(line) - 1, start, -1):
            if line[end] == SLASH or line[end] == NEW_LINE:
                line[end] = 0
                least = min(least, _quota_of(groups, line + start))
    if file:
        fclose(file)
    return max(int(min(least + 0.999, cores)), 1)


def usable_cores() -> int:
    mask, count = stack(Bytes, MASK_BYTES), 0
    for bit in range(0 if sched_getaffinity(0, MASK_BYTES, mask) else 8 * MASK_BYTES):
        count += mask[bit // 8] >> bit % 8 & 1
    return cores_within_quotas(count, b"/sys/fs/cgroup", b"/proc/self/cgroup")


def hardware_capabilities(kind: int) -> int:
    return getauxval(kind)


def start_library(after_fork: Callable[[], None]) -> None:
    # `pthread_atfork` is a wrapper of this, and glibc has it only in a static library.
    __register_atfork(NULL, NULL, after_fork, NULL)


def new_thread_local(on_exit: Callable[[Bytes], None]) -> int:
    key = stack(Array[U32])
    return -1 if pthread_key_create(key, on_exit) else key[0]


def thread_local(key: int) -> Bytes:
    return pthread_getspecific(key)


def set_thread_local(key: int, value: Bytes) -> bool:
    return not pthread_setspecific(key, value)


def print_words(buffer: Bytes, size: int, template: Text, first: int, second: int) -> int:
    return snprintf(buffer, size, template, first, second)


def print_float(buffer: Bytes, size: int, template: Text, precision: int, number: float) -> int:
    return snprintf(buffer, size, template, precision, number)


def write_error(text: Text) -> None:
    write(STANDARD_ERROR, text, libc.strlen(text))


_ASKING_THE_CPU = {
    "x86_64": """
        ts_cpuid: push %rbx; mov %edi, %eax; mov %esi, %ecx; mov %rdx, %r8; cpuid
            mov %eax, (%r8); mov %ebx, 4(%r8); mov %ecx, 8(%r8); mov %edx, 12(%r8); pop %rbx; ret
        ts_xgetbv: xor %ecx, %ecx; xgetbv; ret
    """,
    # Here the system is asked, so nothing calls these.
    "aarch64": "ts_cpuid: ts_xgetbv: ret\n",
}
_TORCH_FUNCTIONS = {
    TorchFunction.DEFAULT_DTYPE: "_ZN3c1031get_default_dtype_as_scalartypeEv",
    TorchFunction.IS_INCLUDED: "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
    TorchFunction.IS_EXCLUDED: "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE",
    TorchFunction.HAS_FUNCTION_MODE: "_ZN2at4impl27torch_function_mode_enabledEv",
}
_DESCRIPTORS = "/proc/self/fd"
"""Without privileges, an unnamed file can be given a name only through this folder."""


@cache
def _process() -> ctypes.CDLL:
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(None)


def _unnamed_file(folder: int, mode: int) -> int | None:
    """None where there are no such files, as on NFS."""
    if os.path.isdir(_DESCRIPTORS):
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=folder)
    return None


class Linux(System):
    name = "Linux"
    triples = {"x86_64": "x86_64-unknown-linux-gnu", "aarch64": "aarch64-unknown-linux-gnu"}
    function_attributes = '"probe-stack"="inline-asm"'
    # The section for large data lies last, so it does not separate the code from the tables by more than 2 GiB.
    constants_section = '.section .lrodata, "a"'
    library_files = (LibraryFile(".so", b"\x7fELF"),)

    def cross_linker(self, architecture: str) -> tuple[str, str]:
        return f"{architecture}-linux-gnu-gcc", f"gcc-{architecture.replace('_', '-')}-linux-gnu"

    def link(self, job: LinkJob) -> None:
        (job.folder / "cpu.s").write_text(f".text\n.globl ts_cpuid, ts_xgetbv\n{_ASKING_THE_CPU[job.architecture]}")
        (job.folder / "symbols.map").write_text(f"{{ global: {'; '.join(job.public)}; local: *; }};\n")
        aliases = [f"-Wl,--defsym={symbol}={function}" for symbol, function in job.public.items()]
        options = ["-Wl,-z,defs,-z,nodelete,-z,noexecstack,--version-script=symbols.map", "-Xlinker", "-soname"]
        stubs = glibc_stubs.build(job, [name for name, each in globals().items() if hasattr(each, "is_extern")])
        inputs = [*job.inputs, "cpu.s", *stubs]
        job.run("-shared", "-nostdlib", *aliases, *options, "-Xlinker", job.name, "-o", "library.so", *inputs)

    def obstacle(self) -> str | None:
        return None if platform.libc_ver()[0] == "glibc" else "this Linux has another C library"

    def address_of(self, function: str) -> int:
        return ctypes.cast(_process()[function], ctypes.c_void_p).value or 0

    def torch_function(self, folder: Path, function: TorchFunction) -> int:
        # A search of this library also finds the symbols of libc10, on which it depends.
        found = ctypes.CDLL(str(folder / "libtorch_cpu.so"))[_TORCH_FUNCTIONS[function]]
        return ctypes.cast(found, ctypes.c_void_p).value or 0

    def hardware_capabilities(self, kind: int) -> int:
        return int(ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(self.address_of("getauxval"))(kind))

    def data_cache(self, level: int) -> int | None:
        index = {1: 0, 2: 2}[level]  # The cache for instructions lies between them.
        try:
            text = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text().strip()
            return int(text[:-1]) << {"K": 10, "M": 20}[text[-1]]
        except (OSError, ValueError, KeyError, IndexError):
            return None

    def cache_home(self) -> Path | None:
        # A relative path would find a cache in whatever folder the process starts in.
        bases = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"))
        return next((Path(base) for base in bases if os.path.isabs(base)), None)

    def untrusted_part(self, folder: Path) -> Path | None:
        return unix_trust.untrusted_part(folder)

    def open_trusted(self, file: Path) -> IO[bytes]:
        return unix_trust.open_trusted(file)

    @contextmanager
    def file_named_later(self, path: Path, mode: int) -> Iterator[IO[bytes]]:
        folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
        try:
            unnamed = _unnamed_file(folder, mode)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if unnamed is None else unnamed
            with open(descriptor, "wb") as stream:
                yield stream
                stream.flush()
                if unnamed is not None:
                    os.link(f"{_DESCRIPTORS}/{unnamed}", path.name, dst_dir_fd=folder)
        finally:
            os.close(folder)

    def trim_heap(self) -> None:
        _process().malloc_trim(0)

    def page_out(self, memory: mapping.mmap) -> None:
        with suppress(OSError):
            memory.madvise(ADVISE_PAGE_OUT)
