"""The torch that the process has imported. One that is too old counts as absent, so that the rest still works."""

from __future__ import annotations

import re
import sys
from functools import cache
from types import ModuleType

OLDEST = (2, 10)
"""It was the first to have DLPack's C interface."""


@cache
def _is_too_old(version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST


def loaded_torch() -> ModuleType | None:
    torch = sys.modules.get("torch")
    # Another thread may be importing it.
    version = getattr(torch, "__version__", None)
    return None if version is None or _is_too_old(version) else torch


def old_torch() -> str | None:
    """What to say of a use of torch, if the one that is imported cannot be used."""
    if (torch := sys.modules.get("torch")) is None or loaded_torch():
        return None
    return (
        f"tensorscript needs torch {OLDEST[0]}.{OLDEST[1]} or later, and this is {torch.__version__}: upgrade it. "
        "Until then, functions and saved modules take NumPy arrays"
    )
