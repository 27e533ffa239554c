"""Writing a file so that a failure, or the death of the process, leaves the old one and nothing else."""

from __future__ import annotations

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_DESCRIPTORS = "/proc/self/fd"
"""Without privileges, an unnamed file can be given a name only through this folder."""


def _unnamed_file(folder: int, mode: int) -> int | None:
    """None where there are no such files, as on NFS."""
    if os.path.isdir(_DESCRIPTORS):
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=folder)
    return None


@contextmanager
def new_file(path: Path, mode: int) -> Iterator[IO[bytes]]:
    """A file that appears under this name once it is whole. The umask applies to `mode`."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    # A link cannot replace a file, so even an unnamed one has this name for a moment.
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        unnamed = _unnamed_file(folder, mode)
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode) if unnamed is None else unnamed
        with open(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            if unnamed is not None:
                os.link(f"{_DESCRIPTORS}/{unnamed}", partial.name, dst_dir_fd=folder)
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        os.close(folder)
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing(target: str | os.PathLike[str], mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A new file that takes the place, and the permissions, of the old one once it is whole and on the disk.

    A link stays one, and a device or a pipe is written to.
    """
    if os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as stream:
            yield stream
        return
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "the folder to save to does not exist", str(path.parent))
    with new_file(path, mode) as stream:
        if path.exists():
            os.fchmod(stream.fileno(), stat.S_IMODE(path.stat().st_mode))
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
