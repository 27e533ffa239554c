"""One line on a terminal that says how far a long compile has come."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Self

from tensorscript.passes.manager import Instrumentation

QUIET_SECONDS = 2.0
_CLEAR_LINE = "\r\x1b[K"


class Progress(Instrumentation):
    """Shows nothing during a short compile, or where standard error is no terminal, and leaves nothing behind."""

    def __init__(self) -> None:
        self.start, self.is_shown = time.monotonic(), False
        self._names_passes = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_shown:
            self._write("")

    def before(self, step: str) -> None:
        if self._names_passes:
            self._show(step)

    def show_share(self, step: str, share: float) -> None:
        """For a step that runs many passes, whose names are not shown from here on."""
        self._names_passes = False
        self._show(f"{step} {share:.0%}")

    def _show(self, text: str) -> None:
        if (seconds := time.monotonic() - self.start) >= QUIET_SECONDS:
            self._write(f"tensorscript: compiling for {seconds:.0f} s: {text}")

    def _write(self, text: str) -> None:
        # Standard error may be closed, or missing.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
                print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
                self.is_shown = True
