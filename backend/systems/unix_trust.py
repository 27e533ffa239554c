"""Whether someone else could have written a file. Whoever can write to the cache can run code in this process."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO

# These modules exist on Unix alone, and any system can link a library for it.
with suppress(ImportError):
    import grp
    import pwd


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid())


def _is_trusted(status: os.stat_result) -> bool:
    """Whether it belongs to this user or to root, and no one else can write to it."""
    return _is_ours(status) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_private_group(group_id: int) -> bool:
    """Many systems give each user a group of their own, and let that group write to their folders."""
    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    is_own = group_id != 0 and (group_id, group.gr_name) == (user.pw_gid, user.pw_name)
    return is_own and set(group.gr_mem) <= {user.pw_name}


def _protects_children(status: os.stat_result) -> bool:
    """Whether no one else can put another folder in the place of one of ours."""
    if not _is_ours(status):
        return False
    # In a sticky folder, such as /tmp, only the owner of a name can change it.
    if _is_trusted(status) or stat.S_ISLNK(status.st_mode) or status.st_mode & stat.S_ISVTX:
        return True
    return not status.st_mode & stat.S_IWOTH and _is_private_group(status.st_gid)


def untrusted_part(folder: Path) -> Path | None:
    """The folder itself, or a folder or link on the way to it, that someone else controls."""
    real = Path(os.path.realpath(folder))
    if not _is_trusted(real.stat()):
        return real
    way = (folder.absolute(), *folder.absolute().parents, *real.parents)
    return next((part for part in dict.fromkeys(way) if not _protects_children(part.lstat())), None)


def open_trusted(file: Path) -> IO[bytes]:
    descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not _is_trusted(status := os.fstat(descriptor)) or not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise PermissionError(f"another user can write to {file}")
    return open(descriptor, "rb")
