"""How many threads kernels use."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable

from tensorscript.backend.linker import runtime_address

_count: int | None = None
listeners: list[Callable[[int], object]] = []


def _is_count(text: str) -> bool:
    return text.isdecimal() and int(text) > 0


def _default_count() -> int:
    chosen = os.environ.get("TENSORSCRIPT_NUM_THREADS", "").strip()
    if chosen and not _is_count(chosen):
        raise ValueError(f"TENSORSCRIPT_NUM_THREADS must be a positive integer, not '{chosen}'")
    # OpenMP's variable may list a count for each level of nesting. It is not ours, so a bad value is no error.
    chosen = chosen or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(chosen) if _is_count(chosen) else _usable_cores()


def _usable_cores() -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_int64)(runtime_address("system.usable_cores"))())


def get_num_threads() -> int:
    """By default `TENSORSCRIPT_NUM_THREADS`, else `OMP_NUM_THREADS`, else the cores that the process may use."""
    return _count or _default_count()


def set_num_threads(num: int) -> None:
    global _count
    if operator.index(num) < 1:
        raise ValueError(f"the number of threads must be positive, not {num}")
    _count = operator.index(num)
    for listener in listeners:
        listener(_count)
