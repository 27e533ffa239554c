"""What the machine offers. This runs before anything that is compiled for a particular CPU."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from tensorscript.backend.native.language import NULL, U32, Array, extern, is_x86, stack
from tensorscript.backend.runtime import libc, system, threads
from tensorscript.backend.runtime.exported.image import Feature, Image

EXTENDED_LEAVES = 0x80000000
OSXSAVE_BIT = 27


@extern
def ts_cpuid(leaf: int, subleaf: int, registers: Array[U32]) -> None: ...
@extern
def ts_xgetbv() -> U32: ...


def _has(feature: Feature) -> bool:
    if not is_x86():
        return bool(system.hardware_capabilities(feature.leaf) >> feature.bit & 1)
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


def lacking(image: Image) -> Feature:
    """The first feature that the image needs and this machine lacks, or null."""
    for position in range(image.feature_count):
        if not _has(image.features[position]):
            return image.features[position]
    return NULL


def default_threads() -> int:
    """As `settings.get_num_threads`."""
    chosen = libc.getenv(b"TENSORSCRIPT_NUM_THREADS")
    chosen = chosen if chosen and chosen[0] else libc.getenv(b"OMP_NUM_THREADS")
    if chosen and libc.strtod(chosen, NULL) >= 1:
        return int(min(libc.strtod(chosen, NULL), threads.MOST_THREADS))
    return system.usable_cores()
