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

from tensorscript.backend.systems import host_system


@contextmanager
def new_file(path: Path, mode: int, is_exact: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears under this name once it is whole. The umask applies to `mode`, unless that is exact."""
    # A link cannot replace a file, so even an unnamed one has this name for a moment.
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with host_system().file_named_later(partial, mode) as stream:
            yield stream
        if is_exact:
            partial.chmod(mode)
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def replacing(target: str | os.PathLike[str], mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A new file that takes the place, and the permissions, of the old one once it is whole and on the disk.

    A link stays one, and a device or a pipe is written to.
    """
    if os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(target))
    if os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as stream:
            yield stream
        return
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "the folder to save to does not exist", str(path.parent))
    exists = path.exists()
    with new_file(path, stat.S_IMODE(path.stat().st_mode) if exists else mode, is_exact=exists) as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
