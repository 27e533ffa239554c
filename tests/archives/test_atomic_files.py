"""How `save`, exports, the commands and the cache write their files."""

import os
import signal
import subprocess
import sys

import pytest

from tensorscript.backend import atomic_files
from tensorscript.backend.systems import linux

KILLED = """
import os, signal, sys
from tensorscript.backend.atomic_files import replacing

with replacing(sys.argv[1]) as stream:
    stream.write(bytes(100_000))
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_writer_leaves_only_the_old_file(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    (tmp_path / "model.ts").write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "model.ts"]).returncode == -signal.SIGKILL
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_without_unnamed_files_a_file_is_still_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(linux, "_unnamed_file", lambda folder, mode: None)
    with atomic_files.replacing(tmp_path / "model.ts") as stream:
        stream.write(b"whole")
    with pytest.raises(KeyboardInterrupt), atomic_files.replacing(tmp_path / "model.ts") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]
