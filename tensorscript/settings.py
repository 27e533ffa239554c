"""How many threads kernels use."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable
from pathlib import Path

_count: int | None = None
listeners: list[Callable[[int], object]] = []


def _container_limit() -> float:
    """The CPU time that the process's control group may use, in cores."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join(Path("/sys/fs/cgroup", file).read_text() for file in files).split()
            return int(quota) / int(period) if int(quota) > 0 else math.inf
        except (OSError, ValueError):
            continue
    return math.inf


def _default_count() -> int:
    chosen = os.environ.get("TENSORSCRIPT_NUM_THREADS", "").strip()
    if not chosen:
        return max(math.ceil(min(len(os.sched_getaffinity(0)), _container_limit())), 1)
    if not chosen.isdigit() or int(chosen) < 1:
        raise ValueError(f"TENSORSCRIPT_NUM_THREADS must be a positive integer, not '{chosen}'")
    return int(chosen)


def get_num_threads() -> int:
    """By default, one for each core that the process may use."""
    return _count or _default_count()


def set_num_threads(num: int) -> None:
    global _count
    if operator.index(num) < 1:
        raise ValueError(f"the number of threads must be positive, not {num}")
    _count = operator.index(num)
    for listener in listeners:
        listener(_count)
