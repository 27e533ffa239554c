"""The operating systems on which compiled code can run. All that is particular to one lies in its file here."""

from __future__ import annotations

import os
import platform
import sys
import sysconfig
from collections.abc import Callable
from functools import cache

from tensorscript.backend.systems.interface import System
from tensorscript.backend.systems.linux import Linux
from tensorscript.backend.systems.windows import Windows

SYSTEMS: dict[str, System] = {system.name: system for system in (Linux(), Windows())}


def host_architecture() -> str:
    return {"AMD64": "x86_64"}.get(platform.machine(), platform.machine())


def _obstacle() -> str | None:
    system = SYSTEMS.get(platform.system())
    if system is None or host_architecture() not in system.triples:
        advice = ": use an Arm Linux container" if platform.system() == "Darwin" else ""
        return f"this is {platform.system()} on {platform.machine()}{advice}"
    if sys.maxsize < 1 << 32:
        return "this Python has 32 bits"
    # The runtime reads Python's objects in place.
    if platform.python_implementation() != "CPython":
        return f"this Python is {platform.python_implementation()}"
    return "this Python is free-threaded" if sysconfig.get_config_var("Py_GIL_DISABLED") else system.obstacle()


def unsupported(obstacle: str) -> RuntimeError:
    return RuntimeError(
        "tensorscript runs in 64-bit CPython: on Linux with glibc or on Windows, on x86-64 with AVX2, "
        f"and on Linux on AArch64; {obstacle}"
    )


@cache
def host_system() -> System:
    if (obstacle := _obstacle()) is not None:
        raise unsupported(obstacle)
    return SYSTEMS[platform.system()]


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where there is such a thing."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)
