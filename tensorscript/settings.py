"""How many threads kernels use."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable
from pathlib import Path

_count: int | None = None
listeners: list[Callable[[int], object]] = []
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _quota(*files: Path) -> float:
    try:
        quota, period = " ".join(file.read_text() for file in files).split()
        return int(quota) / int(period) if int(quota) > 0 else math.inf
    except (OSError, ValueError):
        return math.inf


def _container_limit() -> float:
    """The CPU time, in cores, that the process's control group and those around it may use."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    own = [Path(line.split(":", 2)[-1].lstrip("/")) for line in lines]
    return min(
        limit
        for group in {Path(), *own, *(parent for path in own for parent in path.parents)}
        for limit in (
            _quota(_GROUPS / group / "cpu.max"),
            _quota(*(_GROUPS / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period"))),
        )
    )


def _is_count(text: str) -> bool:
    return text.isdecimal() and int(text) > 0


def _default_count() -> int:
    chosen = os.environ.get("TENSORSCRIPT_NUM_THREADS", "").strip()
    if chosen and not _is_count(chosen):
        raise ValueError(f"TENSORSCRIPT_NUM_THREADS must be a positive integer, not '{chosen}'")
    # OpenMP's variable may list a count for each level of nesting. It is not ours, so a bad value is no error.
    chosen = chosen or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if _is_count(chosen):
        return int(chosen)
    return max(math.ceil(min(len(os.sched_getaffinity(0)), _container_limit())), 1)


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
