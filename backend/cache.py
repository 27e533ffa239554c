"""A cache on disk, shared between processes. Nothing that goes wrong with it is an error."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import llvmlite

LARGEST_CACHE = 512 << 20
_DIGEST_BYTES = 32


def cache_folder() -> Path | None:
    """None if `TENSORSCRIPT_CACHE_DIR` is set and empty, which turns the cache off."""
    chosen = os.environ.get("TENSORSCRIPT_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tensorscript"


@cache
def _compiler_identity() -> str:
    """Changes with any file of the compiler, so a checkout never runs the code of its own past."""
    root = Path(__file__).parent.parent
    files = [file for part in ("dialects", "passes", "backend") for file in sorted((root / part).rglob("*.py"))]
    stamps = [(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return repr((llvmlite.__version__, stamps))


def key_for(*parts: object) -> str:
    return hashlib.sha256(repr((_compiler_identity(), parts)).encode("utf-8", "surrogatepass")).hexdigest()


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    if (folder := cache_folder()) is None:
        return None
    try:
        data = (folder / f"{key}.entry").read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder / f"{key}.entry")
    return data[_DIGEST_BYTES:] if data[:_DIGEST_BYTES] == _seal(key, data[_DIGEST_BYTES:]) else None


def write(key: str, content: bytes) -> None:
    if (folder := cache_folder()) is None:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".entry", delete=False) as file:
            file.write(_seal(key, content) + content)
        os.replace(file.name, folder / f"{key}.entry")
        # Listing the folder is slow, so one write in 32 does it.
        if int(key[:2], 16) < 8 or len(content) > LARGEST_CACHE // 128:
            trim(folder)


def trim(folder: Path, limit: int = LARGEST_CACHE) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    entries = sorted((file.stat().st_mtime, file.stat().st_size, file) for file in folder.glob("*.entry"))
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, file in entries:
        if excess <= 0:
            return
        file.unlink(missing_ok=True)
        excess -= size
