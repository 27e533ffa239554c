"""Keeps Python's garbage collector from looking, in vain, at the many objects that the compiler makes."""

from __future__ import annotations

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def without_collection() -> Iterator[None]:
    """For work that makes a great many objects. Each full collection would go through all of torch's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_lasting(name: str) -> ModuleType:
    """Import a module of the compiler. Its objects last, so they go straight to the collector's oldest generation.

    On their way there each would be looked at twice, and so many would then set off a full collection.
    """
    # Unfreezing would undo what a server has frozen on purpose.
    if name in sys.modules or gc.get_freeze_count():
        return importlib.import_module(name)
    was_collecting = gc.isenabled()
    with without_collection():
        # The caller's garbage must not go there too. Within a pause, the young objects are the compiler's own.
        if was_collecting:
            gc.collect(1)
        module = importlib.import_module(name)
        gc.freeze()
        gc.unfreeze()
    return module
