"""A cache on disk, shared between processes. Nothing that goes wrong with it is an error.

An entry is unpickled and run, so it is read only if no one but this user or root can have written it.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import logging
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import llvmlite
import xdsl

from tensorscript.backend.atomic_files import new_file
from tensorscript.backend.systems import host_system

LARGEST_CACHE = 512 << 20
_WRITES_PER_TRIM = 32
"""Listing the folder is slow, so only some writes trim it. The first byte of the key, a hash, picks them."""
_LARGE_ENTRY = LARGEST_CACHE // 128
"""Writing more than this always trims, so the cache never grows far beyond its limit."""
_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path | None:
    """None if `TENSORSCRIPT_CACHE_DIR` is set and empty, which turns the cache off."""
    chosen = os.environ.get("TENSORSCRIPT_CACHE_DIR")
    if chosen is not None:
        return Path(os.path.expanduser(chosen)) if chosen else None
    return None if (home := host_system().cache_home()) is None else home / "tensorscript"


@cache
def _report_once(folder: Path, untrusted: Path) -> None:
    # A warning could be turned into an exception.
    logging.getLogger("tensorscript").warning(
        "tensorscript does not use the cache in %s, since another user owns %s or can write to it: "
        "change that, or set TENSORSCRIPT_CACHE_DIR",
        folder,
        untrusted,
    )


def _is_usable(folder: Path) -> bool:
    if (untrusted := host_system().untrusted_part(folder)) is not None:
        _report_once(folder, untrusted)
    return untrusted is None


def digest_of_sources(*patterns: str) -> str:
    """Of the compiler's files, by content alone, so that two installs agree wherever and whenever they were made."""
    root, digest = Path(__file__).parent.parent, hashlib.sha256()
    names = (name for pattern in patterns for name in glob.glob(pattern, root_dir=root, recursive=True))
    for name in sorted(name.replace(os.sep, "/") for name in names):
        content = (root / name).read_bytes()
        digest.update(f"{name} {len(content)} ".encode() + content)
    return digest.hexdigest()


@cache
def _compiler_identity() -> str:
    """Changes with any file of the compiler, so a checkout never runs the code of its own past."""
    sources = digest_of_sources("dialects/**/*.py", "passes/**/*.py", "passes/**/*.mlir", "backend/**/*.py")
    return repr((llvmlite.__version__, str(xdsl.__version__), sys.version_info[:2], sources))


def key_for(*parts: object) -> str:
    return hashlib.sha256(repr((_compiler_identity(), parts)).encode("utf-8", "surrogatepass")).hexdigest()


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(key: str) -> bytes | None:
    if (folder := cache_folder()) is None:
        return None
    try:
        if not _is_usable(folder):
            return None
        with host_system().open_trusted(folder / f"{key}.entry") as file:
            data = file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder / f"{key}.entry")
    return data[_DIGEST_BYTES:] if data[:_DIGEST_BYTES] == _seal(key, data[_DIGEST_BYTES:]) else None


def write(key: str, content: bytes) -> None:
    write_all({key: content})
    is_due = int(key[:2], 16) < 256 // _WRITES_PER_TRIM or len(content) > _LARGE_ENTRY
    if is_due and (folder := cache_folder()) is not None:
        with contextlib.suppress(OSError):
            if _is_usable(folder):
                trim(folder)


def write_all(entries: Mapping[str, bytes]) -> None:
    """For the parts of something that `write` stores next, and so without trimming."""
    if (folder := cache_folder()) is None:
        return
    with contextlib.suppress(OSError):
        # With `parents=True` the umask would decide who can write to those.
        for part in (*reversed(folder.parents), folder):
            if not part.exists():
                part.mkdir(mode=0o700, exist_ok=True)
        if not _is_usable(folder):
            return
        # The folder decides who may read, so root can fill a cache for others.
        for key, content in entries.items():
            with new_file(folder / f"{key}.entry", 0o644) as file:
                file.writelines((_seal(key, content), content))


def trim(folder: Path, limit: int = LARGEST_CACHE) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    entries = sorted(((status := file.stat()).st_mtime, status.st_size, file) for file in folder.glob("*.entry"))
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, file in entries:
        if excess <= 0:
            return
        file.unlink(missing_ok=True)
        excess -= size
