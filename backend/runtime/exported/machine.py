"""What the machine offers. This runs before anything that is compiled for a particular CPU."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from tensorscript.backend.native.language import NULL, U32, Array, Bytes, Text, extern, stack
from tensorscript.backend.runtime import libc
from tensorscript.backend.runtime.exported.image import Feature

EXTENDED_LEAVES = 0x80000000
OSXSAVE_BIT = 27
MASK_BYTES = 512
LINE_BYTES = 64


@extern
def ts_cpuid(leaf: int, subleaf: int, registers: Array[U32]) -> None: ...
@extern
def ts_xgetbv() -> U32: ...


def has(feature: Feature) -> bool:
    registers = stack(Array[U32], 4)
    ts_cpuid(feature.leaf & EXTENDED_LEAVES, 0, registers)
    if registers[0] < feature.leaf:
        return False
    ts_cpuid(feature.leaf, feature.subleaf, registers)
    if not registers[feature.register] >> feature.bit & 1:
        return False
    ts_cpuid(1, 0, registers)
    saved = ts_xgetbv() if registers[2] >> OSXSAVE_BIT & 1 else 0
    return saved & feature.saved == feature.saved


def _number_in(path: Text, position: int) -> float:
    """0 if the file does not start with so many numbers."""
    file, line, rest = libc.fopen(path, b"re"), stack(Bytes, LINE_BYTES), stack(Array[Bytes])
    if not file:
        return 0.0
    rest[0], number = libc.fgets(line, LINE_BYTES, file), 0.0
    libc.fclose(file)
    for _ in range(position + 1 if rest[0] else 0):
        number = libc.strtod(rest[0], rest)
    return number


def _container_limit() -> float:
    """The CPU time that the process's control group may use, in cores; not positive if there is no limit."""
    if _number_in(b"/sys/fs/cgroup/cpu.max", 1) > 0:
        return _number_in(b"/sys/fs/cgroup/cpu.max", 0) / _number_in(b"/sys/fs/cgroup/cpu.max", 1)
    period = _number_in(b"/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0)
    return _number_in(b"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0) / period if period > 0 else 0.0


def default_threads() -> int:
    """As `settings.get_num_threads`."""
    chosen, mask, count = libc.getenv(b"TENSORSCRIPT_NUM_THREADS"), stack(Bytes, MASK_BYTES), 0
    chosen = chosen if chosen and chosen[0] else libc.getenv(b"OMP_NUM_THREADS")
    if chosen and libc.strtod(chosen, NULL) >= 1:
        return int(min(libc.strtod(chosen, NULL), 8 * MASK_BYTES))
    for bit in range(0 if libc.sched_getaffinity(0, MASK_BYTES, mask) else 8 * MASK_BYTES):
        count += mask[bit // 8] >> bit % 8 & 1
    limit = _container_limit()
    return max(int(min(limit + 0.999, count)) if limit > 0 else count, 1)
