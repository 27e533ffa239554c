"""The systems on which compiled code can run."""

from __future__ import annotations

import platform
import sys
import sysconfig


def _obstacle() -> str | None:
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        return f"this is {platform.system()} on {platform.machine()}"
    if sys.maxsize < 1 << 32:
        return "this Python has 32 bits"
    # The runtime reads Python's objects in place.
    if platform.python_implementation() != "CPython":
        return f"this Python is {platform.python_implementation()}"
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "this Python is free-threaded"
    return None if platform.libc_ver()[0] == "glibc" else "this Linux has another C library"


def unsupported(obstacle: str) -> RuntimeError:
    return RuntimeError(
        f"tensorscript runs in 64-bit CPython on Linux with glibc, on x86-64 with AVX2 or on AArch64; {obstacle}"
    )


def check_system() -> None:
    if (obstacle := _obstacle()) is not None:
        raise unsupported(obstacle)
