"""The errors of compiling, and how they point at the user's source."""

from __future__ import annotations

import builtins
import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, NameLoc, StringAttr

from tensorscript.dialects.ir.internals import new_location
from tensorscript.dialects.torch_version import loaded_torch

LINALG_ERROR, NUMPY_LINALG_ERROR = "torch.linalg.LinAlgError", "numpy.linalg.LinAlgError"
FROZEN_FIELD_ERROR = "dataclasses.FrozenInstanceError"
AXIS_ERROR = "numpy.exceptions.AxisError"
LIBRARY_ERRORS = {
    LINALG_ERROR: ("RuntimeError",),
    NUMPY_LINALG_ERROR: ("ValueError",),
    AXIS_ERROR: ("ValueError", "IndexError"),
    FROZEN_FIELD_ERROR: ("AttributeError",),
}
"""The exceptions that are not among Python's builtins, and what they derive from."""
REFUSAL = "CompileError"
"""For `require`: what a run raises where compiled code could not give Python's result. The program cannot catch it."""


@dataclass(frozen=True)
class Place:
    """A point in Python source. The column counts UTF-8 bytes from 0, as `ast` does."""

    file: str
    line: int
    column: int = 0
    function: str = ""

    @staticmethod
    def of(location: LocationAttr, function: str = "") -> Place | None:
        found = location.location if isinstance(location, NameLoc) else location
        if not isinstance(found, FileLineColLoc):
            return None
        return Place(found.filename.data, found.line.data, max(found.column.data - 1, 0), function)

    @property
    def location(self) -> FileLineColLoc:
        return new_location(_string(self.file), _number(self.line), _number(self.column + 1))

    @property
    def is_library(self) -> bool:
        """Whether this lies in PyTorch or in this compiler, where the user's mistake is not."""
        # A saved model names the files of another installation, and a user's own folder may be called torch.
        homes = tuple(f"{home}/" for home in getattr(loaded_torch(), "__path__", ()))
        return "-packages/torch/" in self.file or self.file.startswith(homes) or "/frontend/standins" in self.file

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f", in {self.function}" if self.function else "")

    def excerpt(self, caret: bool) -> str:
        # The name may come from a saved model, and must not make us open an arbitrary file.
        line = linecache.getline(self.file, self.line).rstrip() if self.file in READ_SOURCES else ""
        text = line.lstrip()
        if not text:
            return f"  {self}"
        column = len(line.encode()[: self.column].decode(errors="ignore")) - (len(line) - len(text))
        return f"  {self}\n    {text}" + (f"\n    {' ' * max(column, 0)}^" if caret else "")


READ_SOURCES: set[str] = set()
"""The files that the frontend has compiled in this process."""


_string, _number = cache(StringAttr), cache(IntAttr)


class CompileError(RuntimeError):
    """A program that cannot be compiled. `chain` holds the calls that lead to the cause, outermost first."""

    def __init__(self, reason: str, chain: Sequence[Place] = ()) -> None:
        self.reason, self.chain = reason, tuple(chain)
        lines = [reason]
        for depth, place in enumerate(reversed(chain)):
            lines += ["called from" if depth else "at", place.excerpt(caret=place is chain[-1])]
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[type[CompileError], tuple[str, tuple[Place, ...]]]:
        return CompileError, (self.reason, self.chain)


@cache
def compile_error_class(python_error: str) -> type[CompileError]:
    """A CompileError that is also the exception which Python would raise for the same mistake."""
    base = getattr(builtins, python_error)
    return type("CompileError", (CompileError, base), {"__module__": "tensorscript"})


class InternalError(CompileError):
    """A fault of the compiler, not of the program."""


class MissingOperator(CompileError):
    """An operator that has no definition."""


class NotTraced(CompileError):
    """The call is sure to fail a guard of its trace. So it is traced first, and compiled only then."""


class LoadError(RuntimeError):
    """A file that is damaged, or is no saved module."""
