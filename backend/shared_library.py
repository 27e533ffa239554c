"""Links objects, their tables and the runtime into a shared library. Nothing else needs a tool of the system."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorscript.backend.assembly import Assembly
from tensorscript.backend.cpu import Cpu, host_cpu
from tensorscript.backend.objects import ObjectFile
from tensorscript.backend.runtime_objects import runtime_object
from tensorscript.backend.systems.interface import LinkJob
from tensorscript.dialects import abi


def find_linker(cpu: Cpu, chosen: str | None) -> list[str]:
    """The command of a C compiler's driver for that CPU and its system. It only assembles and links."""
    cross, package = cpu.system.cross_linker(cpu.architecture)
    is_own = (cpu.architecture, cpu.system) == (host_cpu().architecture, host_cpu().system)
    usual = (os.environ.get("CC") or next(filter(shutil.which, ("cc", "gcc", cross)), "cc")) if is_own else cross
    command = chosen if chosen and chosen.strip() else usual
    # A path on Windows is full of what a shell would take for escapes.
    program, *options = shlex.split(command.replace(os.sep, "/"))
    if (found := shutil.which(program)) is None:
        raise RuntimeError(
            f"exporting a library for {cpu.system.name}, as its suffix asks, needs a system linker, and '{program}' "
            "was not found: "
            f"install one (on Debian, {package}), or name another as `linker`"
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
) -> list[Path]:
    """Gives the system's `library_files`. `public` has the function of the runtime behind each symbol."""
    needed = {symbol for file in objects for symbol in file.needs if symbol.startswith(abi.RUNTIME_PREFIX)}
    # The interface must run on any CPU, to tell that the rest cannot. It is the same for every library, and cached.
    interface = runtime_object(sorted(public.values()), (), cpu.baseline)
    runtime = runtime_object(sorted(needed.difference(interface.defines)), interface.defines, cpu.oldest)
    files = {f"{number}.o": file for number, file in enumerate([*objects, interface, runtime])}
    for file_name, file in files.items():
        (folder / file_name).write_bytes(file.code)

    def run(*arguments: str) -> None:
        command = [*linker, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise RuntimeError(f"'{linker[0]}' could not link the library for {cpu.triple}:\n{done.stderr[-2000:]}")

    defined = {symbol for file in files.values() for symbol in file.defines}
    needs = {symbol for file in files.values() for symbol in file.needs if not symbol.startswith("ts_")} - defined
    inputs = [*files, tables.write(folder, cpu.system.constants_section)]
    cpu.system.link(LinkJob(cpu.architecture, folder, inputs, name, public, needs, run))
    return [folder / f"library{file.suffix}" for file in cpu.system.library_files]
