"""Links objects, their tables and the runtime into a shared library. Nothing else needs a tool of the system."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorscript.backend.assembly import Assembly
from tensorscript.backend.cpu import Cpu
from tensorscript.backend.objects import ObjectFile
from tensorscript.backend.runtime_objects import runtime_object
from tensorscript.dialects import abi

_ASKING_THE_CPU = {
    "x86_64": """
        ts_cpuid: push %rbx; mov %edi, %eax; mov %esi, %ecx; mov %rdx, %r8; cpuid
            mov %eax, (%r8); mov %ebx, 4(%r8); mov %ecx, 8(%r8); mov %edx, 12(%r8); pop %rbx; ret
        ts_xgetbv: xor %ecx, %ecx; xgetbv; ret
    """,
    # Every such CPU has NEON, so nothing calls these.
    "aarch64": "ts_cpuid: ts_xgetbv: ret\n",
}
# The pool's threads never end, so their code must stay when the library is closed.
_FLAGS = ("-shared", "-Wl,-z,defs,-z,nodelete,-z,noexecstack,--as-needed,--version-script=symbols.map")


def find_linker(cpu: Cpu, chosen: str | None) -> list[str]:
    """The command of a C compiler's driver for that CPU. It only assembles and links."""
    is_own = cpu.architecture == platform.machine()
    usual = (os.environ.get("CC") or "cc") if is_own else f"{cpu.architecture}-linux-gnu-gcc"
    program, *options = shlex.split(chosen or "") or shlex.split(usual)
    if (found := shutil.which(program)) is None:
        package = "gcc" if is_own else f"gcc-{cpu.architecture.replace('_', '-')}-linux-gnu"
        raise RuntimeError(
            f"exporting a library needs a system linker, and '{program}' was not found: "
            f"install one (on Debian, {package} with its C library), or name another as `linker`"
        )
    return [os.path.abspath(found), *options]


def link(
    linker: Sequence[str],
    cpu: Cpu,
    objects: Sequence[ObjectFile],
    tables: Assembly,
    public: Mapping[str, str],
    folder: Path,
    name: str,
) -> Path:
    """`public` gives the function of the runtime behind each of the library's symbols. All others are hidden."""
    needed = {symbol for file in objects for symbol in file.needs if symbol.startswith(abi.RUNTIME_PREFIX)}
    # The interface must run on any CPU, to tell that the rest cannot. It is the same for every library, and cached.
    interface = runtime_object(sorted(public.values()), (), cpu.baseline)
    runtime = runtime_object(sorted(needed.difference(interface.defines)), interface.defines, cpu)
    files = {f"{number}.o": file.code for number, file in enumerate([*objects, interface, runtime])}
    files["cpu.s"] = f".text\n.globl ts_cpuid, ts_xgetbv\n{_ASKING_THE_CPU[cpu.architecture]}".encode()
    for file_name, content in files.items():
        (folder / file_name).write_bytes(content)
    (folder / "symbols.map").write_text(f"{{ global: {'; '.join(public)}; local: *; }};\n")
    aliases = [f"-Wl,--defsym={symbol}={function}" for symbol, function in public.items()]
    command = [*linker, *_FLAGS, *aliases, "-Xlinker", f"-soname={name}", "-o", "library.so"]
    command += [*files, tables.write(folder), "-lm", "-pthread"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise RuntimeError(f"'{linker[0]}' could not link the library for {cpu.architecture}:\n{done.stderr[-2000:]}")
    return folder / "library.so"
