"""The machine code of the runtime. Installing builds all of it, and whatever that left out is compiled on demand.

`setup.py` runs this file as a program, with the path to write to.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from tensorscript.backend import cache
from tensorscript.backend.cpu import Cpu, host_cpu
from tensorscript.backend.objects import ObjectFile

PREBUILT = Path(__file__).with_name("runtime.bin")


def _stamp() -> bytes:
    """What the prebuilt file starts with. It changes with all that the runtime is made from."""
    sources = cache.digest_of_sources("backend/**/*.py", "dialects/*.py", "dialects/ir/*.py")
    return f"{host_cpu().triple} {sys.version_info[:2]} {sources}\n".encode()


def prebuilt_runtime() -> ObjectFile | None:
    """None if there is none for this system and this Python, or if its sources have been edited since."""
    stored, stamp = PREBUILT.read_bytes() if PREBUILT.exists() else b"", _stamp()
    return ObjectFile.from_bytes(stored[len(stamp) :]) if stored.startswith(stamp) else None


def _compile(symbols: Sequence[str] | None, present: Collection[str], cpu: Cpu) -> ObjectFile:
    from tensorscript.backend.codegen import Effort, compile_object
    from tensorscript.backend.native.compiler import all_symbols, compile_runtime

    ops = compile_runtime(all_symbols() if symbols is None else symbols, present, cpu)
    return compile_object(ops, cpu, Effort.OPTIMIZED)


def runtime_object(symbols: Sequence[str], present: Collection[str], cpu: Cpu) -> ObjectFile:
    """These functions of the runtime and all that they call, except what is `present`."""
    key = cache.key_for("runtime", cpu, symbols, sorted(present))
    if (stored := cache.read(key)) is not None:
        return ObjectFile.from_bytes(stored)
    made = _compile(symbols, present, cpu)
    cache.write(key, made.to_bytes())
    return made


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(_stamp() + _compile(None, (), host_cpu().oldest).to_bytes())
