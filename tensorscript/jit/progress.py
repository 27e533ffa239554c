"""One line on a terminal that says how far a long compile has come."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Self

QUIET_SECONDS = 2.0
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    """Shows nothing during a short compile, or where standard error is no terminal, and leaves nothing behind."""

    def __init__(self) -> None:
        self.start, self.is_shown = time.monotonic(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_shown:
            self._write("")

    def show(self, step: str, done: int = 0, total: int = 0) -> None:
        if (seconds := time.monotonic() - self.start) >= QUIET_SECONDS:
            share = f" {done / total:.0%}" if total else ""
            self._write(f"tensorscript: compiling for {seconds:.0f} s: {step}{share}")

    def _write(self, text: str) -> None:
        # Standard error may be closed, or missing.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
                print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
                self.is_shown = True
