"""One line on a terminal or in a notebook that says how far a long compile has come."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import time
from typing import Self

from tensorscript.passes.manager import Instrumentation

QUIET_SECONDS = 2.0
NOTEBOOK_SECONDS = 0.25
"""Between two updates in a notebook, each of which is a message to the browser."""
_CLEAR_LINE = "\r\x1b[K"


def _is_in_notebook() -> bool:
    """Jupyter, Colab and VS Code all run IPython's kernel, which replaces standard error."""
    return any(cls.__module__.startswith("ipykernel.") for cls in type(sys.stderr).__mro__)


class Progress(Instrumentation):
    """Shows nothing during a short compile, or where standard error goes to a file, and leaves nothing behind."""

    def __init__(self) -> None:
        self.start, self.is_shown = time.monotonic(), False
        self._names_passes = True
        self._width, self._updated = 0, -math.inf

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
            if _is_in_notebook():
                self._overwrite(text)
            elif sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
                print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
                self.is_shown = True

    def _overwrite(self, text: str) -> None:
        """A notebook knows the carriage return, but not the code that clears a line."""
        if text and time.monotonic() - self._updated < NOTEBOOK_SECONDS:
            return
        self._width, self._updated, self.is_shown = max(self._width, len(text)), time.monotonic(), True
        print(f"\r{text:{self._width}}", end="" if text else "\r", file=sys.stderr, flush=True)
