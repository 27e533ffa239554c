"""When the memory that a compile has dropped is freed."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from tensorscript.dialects.formula.index import forget_results

MOST_UNCOLLECTED = 20_000
"""New objects between two passes. Fewer take too little memory to be worth a collection."""


@contextmanager
def without_collection() -> Iterator[None]:
    """A compile makes a great many objects, and each full collection would go through all of torch's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _collect(generation: int) -> None:
    forget_results()
    gc.collect(generation)


def collect_recent() -> None:
    """Free what the compile has dropped so far. A process rarely gets back the memory of its peak."""
    _collect(1)


def collect_if_crowded() -> None:
    if gc.get_count()[0] > MOST_UNCOLLECTED:
        _collect(0)


def trim_heap() -> None:
    """glibc would keep what LLVM has freed."""
    if (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)) is not None:
        trim(0)
