"""Windows on x86-64: first the functions of `runtime.system`, then the compiler's side."""

# mypy: disable-error-code="empty-body, no-any-return"
from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections.abc import Callable, Collection, Iterator
from functools import cache
from pathlib import Path
from typing import IO

from tensorscript.backend.native.language import I32, NULL, U32, Array, Bytes, Text, extern, reinterpret, stack
from tensorscript.backend.runtime import libc
from tensorscript.backend.runtime.libc import Pointer
from tensorscript.backend.systems.interface import LibraryFile, LinkJob, System, TorchFunction

COMMIT_AND_RESERVE, RELEASE, READ_WRITE = 0x3000, 0x8000, 4
FOREVER, THIS_PROCESS, STANDARD_ERROR = -1, -1, 2
STACK_BYTES, SIZE_IS_RESERVATION = 8 << 20, 0x10000
PIN_BY_ADDRESS = 5
AS_C_DEMANDS = 0x22
"""Options of printing: give the whole length, and round to even."""
GUARD_BYTES = 1 << 15
"""The system keeps the last pages of a stack to itself."""


@extern
def VirtualAlloc(address: Pointer, size: int, kind: U32, protection: U32) -> int: ...
@extern
def VirtualFree(address: int, size: int, kind: U32) -> I32: ...
@extern
def QueryPerformanceCounter(ticks: Array[int]) -> I32: ...
@extern
def QueryPerformanceFrequency(ticks: Array[int]) -> I32: ...
@extern
def CreateThread(
    security: Pointer, stack_size: int, start: Callable[[int], int], argument: int, flags: U32, number: Pointer
) -> int: ...
@extern
def CloseHandle(handle: int) -> I32: ...
@extern
def SwitchToThread() -> I32: ...
@extern
def WaitOnAddress(address: Pointer, value: Pointer, size: int, milliseconds: U32) -> I32: ...
@extern
def WakeByAddressAll(address: Pointer) -> None: ...
@extern
def GetCurrentThreadStackLimits(lowest: Array[int], highest: Array[int]) -> None: ...
@extern
def GetProcessAffinityMask(process: int, own: Array[int], of_system: Array[int]) -> I32: ...
@extern
def GetModuleHandleExA(flags: U32, address: Pointer, module: Array[int]) -> I32: ...
@extern
def FlsAlloc(on_exit: Callable[[Bytes], None]) -> U32: ...
@extern
def FlsGetValue(key: U32) -> Bytes: ...
@extern
def FlsSetValue(key: U32, value: Pointer) -> I32: ...
@extern
def __stdio_common_vsprintf(
    options: int, buffer: Bytes, size: int, template: Text, locale: Pointer, values: Array[int]
) -> I32: ...
@extern
def _write(file: I32, data: Text, size: U32) -> I32: ...


def map_pages(size: int) -> int:
    return VirtualAlloc(NULL, size, COMMIT_AND_RESERVE, READ_WRITE)


def unmap_pages(address: int, size: int) -> None:
    VirtualFree(address, 0, RELEASE)


def nanoseconds() -> int:
    ticks, rate = stack(Array[int]), stack(Array[int])
    QueryPerformanceCounter(ticks)
    QueryPerformanceFrequency(rate)
    return ticks[0] // rate[0] * 1_000_000_000 + ticks[0] % rate[0] * 1_000_000_000 // rate[0]


def start_thread(body: Callable[[int], int], argument: int) -> bool:
    handle = CreateThread(NULL, STACK_BYTES, body, argument, SIZE_IS_RESERVATION, NULL)
    return bool(handle) and bool(CloseHandle(handle))


def yield_thread() -> None:
    SwitchToThread()


def wait(word: Array[int], value: int) -> None:
    expected = stack(Array[int])
    expected[0] = value
    WaitOnAddress(word, expected, 4, FOREVER)


def wake_all(word: Array[int]) -> None:
    WakeByAddressAll(word)


def end_of_stack() -> int:
    bounds = stack(Array[int], 2)
    GetCurrentThreadStackLimits(bounds, bounds + 1)
    return bounds[0] + GUARD_BYTES


def usable_cores() -> int:
    masks, count = stack(Array[int], 2), 0
    for bit in range(64 if GetProcessAffinityMask(THIS_PROCESS, masks, masks + 1) else 0):
        count += masks[0] >> bit & 1
    return max(count, 1)


def hardware_capabilities(kind: int) -> int:
    return 0


def start_library(after_fork: Callable[[], None]) -> None:
    GetModuleHandleExA(PIN_BY_ADDRESS, after_fork, stack(Array[int]))


def new_thread_local(on_exit: Callable[[Bytes], None]) -> int:
    return FlsAlloc(on_exit)


def thread_local(key: int) -> Bytes:
    return FlsGetValue(key)


def set_thread_local(key: int, value: Bytes) -> bool:
    return bool(FlsSetValue(key, value))


def print_words(buffer: Bytes, size: int, template: Text, first: int, second: int) -> int:
    # Here a `va_list` is an array of words.
    values = stack(Array[int], 2)
    values[0], values[1] = first, second
    return __stdio_common_vsprintf(AS_C_DEMANDS, buffer, size, template, NULL, values)


def print_float(buffer: Bytes, size: int, template: Text, precision: int, number: float) -> int:
    return print_words(buffer, size, template, precision, reinterpret(int, number))


def write_error(text: Text) -> None:
    _write(STANDARD_ERROR, text, libc.strlen(text))


_ASKING_THE_CPU = """
    .text
    .globl ts_cpuid, ts_xgetbv
    ts_cpuid: push %rbx; mov %ecx, %eax; mov %edx, %ecx; cpuid
        mov %eax, (%r8); mov %ebx, 4(%r8); mov %ecx, 8(%r8); mov %edx, 12(%r8); pop %rbx; ret
    ts_xgetbv: xor %ecx, %ecx; xgetbv; ret
"""
_TORCH_FUNCTIONS = {
    TorchFunction.DEFAULT_DTYPE: ("c10.dll", "?get_default_dtype_as_scalartype@c10@@YA?AW4ScalarType@1@XZ"),
    TorchFunction.IS_INCLUDED: ("c10.dll", "?tls_is_dispatch_key_included@impl@c10@@YA_NW4DispatchKey@2@@Z"),
    TorchFunction.IS_EXCLUDED: ("c10.dll", "?tls_is_dispatch_key_excluded@impl@c10@@YA_NW4DispatchKey@2@@Z"),
    TorchFunction.HAS_FUNCTION_MODE: ("torch_cpu.dll", "?torch_function_mode_enabled@impl@at@@YA_NXZ"),
}
_CALLED_BY_LLVM = ("memcpy", "memmove", "memset", "memcmp", "memchr", "fmod", "fmodf", "___chkstk_ms")
_ELSEWHERE = {
    "hypotf": ("ucrtbase.dll", "_hypotf"),
    "___chkstk_ms": ("ntdll.dll", "__chkstk"),
    **{name: ("api-ms-win-core-synch-l1-2-0.dll", name) for name in ("WaitOnAddress", "WakeByAddressAll")},
}
_WORD = ctypes.sizeof(ctypes.c_void_p)
_FILE_OBJECT, _OWNER_AND_ACCESS, _OWN_TOKEN, _TOKEN_USER = 1, 5, -4, 1
_ALLOWS, _ONLY_INHERITED, _CHANGES = 0, 8, 0x500D0046
"""The kind and a flag of an entry in an access list, and all rights that let one change a file or a folder."""
_PRIVILEGED = ("S-1-5-18", "S-1-5-32-544", "S-1-3-4")
"""The system, the administrators, and whoever owns the file."""
_CACHE_RECORD = struct.Struct("<8xI4xB3xII4x")
"""A `SYSTEM_LOGICAL_PROCESSOR_INFORMATION`: what it describes, and for a cache its level, size and contents."""
_CACHE, _INSTRUCTIONS = 2, 1

_library = cache(ctypes.CDLL)


def _home_of(function: str) -> tuple[str, str]:
    """The library that has a function, and its name there. Only the system's own start with a capital."""
    return _ELSEWHERE.get(function) or ("kernel32.dll" if function[0].isupper() else "ucrtbase.dll", function)


def _imports(functions: Collection[str]) -> str:
    """The import tables of a DLL. MinGW's own would lead to an older C library, which prints and rounds worse."""
    text = ""
    for number, library in enumerate(sorted({_home_of(function)[0] for function in functions})):
        names = {each: _home_of(each)[1] for each in sorted(functions) if _home_of(each)[0] == library}
        table = "".join(f"{{0}}{each}: .rva .Lname{each}; .long 0\n" for each in names) + ".quad 0\n"
        text += f".section .idata$2\n.rva .Lwanted{number}; .long 0, 0; .rva .Llibrary{number}, .Lfound{number}\n"
        text += f".section .idata$4\n.balign 8\n.Lwanted{number}:\n{table.format('.Lwanted')}"
        text += f".section .idata$5\n.balign 8\n.Lfound{number}:\n{table.format('.Lfound')}"
        text += f'.section .idata$7\n.Llibrary{number}: .asciz "{library}"\n'
        for function, name in names.items():
            text += f'.section .idata$6\n.balign 2\n.Lname{function}: .short 0; .asciz "{name}"\n'
            text += f".text\n.globl {function}\n{function}: jmp *.Lfound{function}(%rip)\n"
    return text


def _name_of(identifier: int) -> str:
    text = ctypes.c_wchar_p()
    _library("advapi32").ConvertSidToStringSidW(ctypes.c_void_p(identifier), ctypes.byref(text))
    name = text.value or ""
    _library("kernel32").LocalFree(text)
    return name


@cache
def _user() -> str:
    record, size = (ctypes.c_void_p * 16)(), ctypes.c_uint32()
    token = ctypes.c_void_p(_OWN_TOKEN)
    _library("advapi32").GetTokenInformation(token, _TOKEN_USER, record, ctypes.sizeof(record), ctypes.byref(size))
    return _name_of(record[0] or 0)


def _writers(path: Path) -> Iterator[str]:
    """The owner, and all whom the access list lets change it."""
    security = _library("advapi32")
    owner, entries, whole, entry = (ctypes.c_void_p() for _ in range(4))
    places = (ctypes.byref(owner), None, ctypes.byref(entries), None, ctypes.byref(whole))
    if security.GetNamedSecurityInfoW(str(path), _FILE_OBJECT, _OWNER_AND_ACCESS, *places):
        raise OSError(f"the permissions of {path} cannot be read")
    try:
        yield _name_of(owner.value or 0) if entries else "everyone"
        for number in range(ctypes.c_uint16.from_address(entries.value + 4).value if entries.value else 0):
            security.GetAce(entries, number, ctypes.byref(entry))
            kind, flags, rights = struct.unpack("<BB2xI", ctypes.string_at(entry, _WORD))
            if kind == _ALLOWS and not flags & _ONLY_INHERITED and rights & _CHANGES:
                yield _name_of((entry.value or 0) + _WORD)
    finally:
        _library("kernel32").LocalFree(whole)


def _is_trusted(path: Path) -> bool:
    return set(_writers(path)) <= {_user(), *_PRIVILEGED}


class Windows(System):
    name = "Windows"
    triples = {"x86_64": "x86_64-pc-windows-gnu"}
    constants_section = '.section .rdata, "dr"'
    library_files = (LibraryFile(".dll", b"MZ"), LibraryFile(".lib", b"!<arch>"))
    has_jitlink = False

    def cross_linker(self, architecture: str) -> tuple[str, str]:
        return "x86_64-w64-mingw32-gcc", "gcc-mingw-w64-x86-64"

    def link(self, job: LinkJob) -> None:
        if not job.name.isascii():
            raise ValueError(f"a program finds a DLL only by a name in ASCII, which {job.name} is not")
        jumps = "".join(f".globl {symbol}\n{symbol}: jmp {function}\n" for symbol, function in job.public.items())
        (job.folder / "entries.s").write_text(_ASKING_THE_CPU + jumps + _imports({*job.needs, *_CALLED_BY_LLVM}))
        (job.folder / "library.def").write_text("\n".join([f'LIBRARY "{job.name}"', "EXPORTS", *job.public]))
        options = "-Wl,--entry=0,--disable-auto-import,--no-insert-timestamp,--out-implib=library.lib"
        job.run("-shared", "-nostdlib", options, "-o", "library.dll", "library.def", "entries.s", *job.inputs)

    def jit_triple(self, architecture: str) -> str:
        # LLVM loads only ELF reliably.
        return f"{architecture}-pc-windows-msvc-elf"

    def address_of(self, function: str) -> int:
        # A search of the whole process could take `malloc` from one C library and `free` from another.
        library, name = _home_of(function)
        found = (ctypes.pythonapi if function.startswith("Py") else _library(library))[name]
        return ctypes.cast(found, ctypes.c_void_p).value or 0

    def torch_function(self, folder: Path, function: TorchFunction) -> int:
        library, symbol = _TORCH_FUNCTIONS[function]
        return ctypes.cast(_library(str(folder / library))[symbol], ctypes.c_void_p).value or 0

    def data_cache(self, level: int) -> int | None:
        describe, size = _library("kernel32").GetLogicalProcessorInformation, ctypes.c_uint32()
        describe(None, ctypes.byref(size))
        describe(records := ctypes.create_string_buffer(size.value), ctypes.byref(size))
        found = _CACHE_RECORD.iter_unpack(records.raw)
        sizes = (count for kind, at, count, held in found if (kind, at) == (_CACHE, level) and held != _INSTRUCTIONS)
        return next(sizes, None)

    def cache_home(self) -> Path | None:
        return Path(base) if os.path.isabs(base := os.environ.get("LOCALAPPDATA", "")) else None

    def untrusted_part(self, folder: Path) -> Path | None:
        # Anyone may add to the root of a drive. But a folder put in the place of this one would have another owner.
        return None if _is_trusted(folder) else folder

    def open_trusted(self, file: Path) -> IO[bytes]:
        # While it is open it cannot be replaced.
        stream = file.open("rb")
        try:
            if not _is_trusted(file):
                raise PermissionError(f"another user can write to {file}")
        except OSError:
            stream.close()
            raise
        return stream

    def trim_heap(self) -> None:
        _library("ucrtbase")._heapmin()

    def page_out(self, memory: mmap.mmap) -> None:
        # For pages that are not locked, this takes them out of the working set.
        start = ctypes.byref(ctypes.c_char.from_buffer(memory))
        _library("kernel32").VirtualUnlock(start, ctypes.c_size_t(len(memory)))
