"""Writing a file so that a failure leaves the old one."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place, and the permissions, of the old one once it is whole.

    A link stays one, and a device or a pipe is written to.
    """
    if os.path.exists(target) and not os.path.isfile(target):
        with open(target, "wb") as stream:
            yield stream
        return
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "the folder to save to does not exist", str(path.parent))
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
