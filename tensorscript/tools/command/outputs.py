"""What a command may write over: an earlier output of its kind, and never one of its inputs."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from tensorscript.archive.container import MANIFEST
from tensorscript.tools.command.values import UsageError


def _members(path: Path) -> list[str] | None:
    """None unless it is a zip file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, ValueError):
        return None


def is_saved_module(path: Path) -> bool:
    members = _members(path)
    return members is not None and MANIFEST in members


def is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        is_array = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    members = _members(path)
    return is_array or (members is not None and all(name.endswith(".npy") for name in members))


def require_no_input(output: Path, inputs: Iterable[str]) -> None:
    for path in inputs:
        if output.is_file() and os.path.exists(path) and output.samefile(path):
            raise UsageError(f"the output {output} would replace the input {path}: give it another name")


def require_replaceable(output: Path, is_of_its_kind: Callable[[Path], bool]) -> None:
    if output.is_file() and output.stat().st_size and not is_of_its_kind(output):
        raise UsageError(f"{output} exists, and is no file that this command writes: remove it, or give another name")
