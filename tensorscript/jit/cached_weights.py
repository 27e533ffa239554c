"""Which weights a program may keep packed from call to call, though they are not frozen."""

from __future__ import annotations

from collections.abc import Iterable

from tensorscript.frontend import library
from tensorscript.frontend.program import ROOT
from tensorscript.frontend.snapshot import Snapshot

RECOMPILE_SECONDS = 2.0
"""About what a compile takes. Renewing may waste so much before one is worth it."""
NEGLIGIBLE_SHARE = 0.02
"""Renewals that take less than this share of the program's time are not counted."""
MOST_RENEWALS_IN_A_CALL = 3
"""If a weight has changed again each time, another thread keeps writing to it."""


class CachedWeights:
    """For one entry point."""

    def __init__(self) -> None:
        self._restless: set[str] = set()
        self._wasted_seconds, self._last_renewal = 0.0, 0.0

    def among(self, snapshot: Snapshot) -> tuple[str, ...]:
        """The module's own tensors, and parameters that are passed in, as Dynamo passes them."""
        parameter = library.torch_type("nn.Parameter")
        tensors = (name for name, term in snapshot.inputs().items() if not term.frozen and name not in self._restless)
        return tuple(
            name for name in tensors if name.startswith(f"{ROOT}.") or isinstance(snapshot.objects[name], parameter)
        )

    def gives_up(self, changed: Iterable[str], start: float, end: float, attempt: int) -> bool:
        """After a renewal between these times, tell whether to stop caching the weights that had changed."""
        is_soon = end - start > NEGLIGIBLE_SHARE * (end - self._last_renewal)
        self._wasted_seconds = self._wasted_seconds + end - start if is_soon else 0.0
        self._last_renewal = end
        if self._wasted_seconds < RECOMPILE_SECONDS and attempt <= MOST_RENEWALS_IN_A_CALL:
            return False
        self._restless.update(changed)
        self._wasted_seconds = 0.0
        return True
