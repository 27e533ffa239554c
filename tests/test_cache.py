"""The cache of machine code on disk."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from oracle import run_script

from tensorscript.backend import cache

PROGRAM = """
    import sys
    import numpy as np
    import tensorscript as ts

    def twice(x):
        return x * 2

    print(ts.script(twice)(np.arange(3.0)), "tensorscript.passes.pipelines" in sys.modules)
"""


def run(folder, cache_folder):
    """Whether the process had to compile."""
    folder.mkdir(exist_ok=True)
    printed = run_script(folder, PROGRAM, hide_torch=True, environment={"TENSORSCRIPT_CACHE_DIR": str(cache_folder)})
    assert printed.startswith("[0. 2. 4.]")
    return printed.endswith("True\n")


def test_a_second_process_compiles_nothing_unless_the_entries_are_damaged(tmp_path):
    folder = tmp_path / "cache"
    assert run(tmp_path, folder) and not run(tmp_path, folder)
    for number, entry in enumerate(folder.iterdir()):
        data = entry.read_bytes()
        entry.write_bytes(data[: len(data) // 2] + b"\xcc" * (len(data) // 2) * (number % 2))
    assert run(tmp_path, folder) and not run(tmp_path, folder)


@pytest.mark.parametrize("place", ["file/inside", "/proc/cache", ""])
def test_a_folder_that_cannot_be_written_is_no_error(place, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", place and str(tmp_path / place))
    cache.write(key := cache.key_for("a"), b"code")
    assert cache.read(key) is None


def test_a_reader_never_sees_half_of_an_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path))
    key, contents = cache.key_for("shared"), [bytes([number]) * (200_000 + number) for number in range(40)]

    def write_and_read(content):
        cache.write(key, content)
        return cache.read(key)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, contents)) <= set(contents)


def test_what_was_used_longest_ago_goes_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path))
    keys = [cache.key_for(number) for number in range(4)]
    for age, key in enumerate(keys):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.entry", (age, age))
    cache.read(keys[0])
    cache.trim(tmp_path, limit=2500)
    assert [cache.read(key) is not None for key in keys] == [True, False, False, True]


OTHER_USER = 54321


@pytest.fixture
def filled(tmp_path, monkeypatch):
    """A key, and the file of its entry in `tmp_path/parent/cache`."""
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path / "parent" / "cache"))
    umask = os.umask(0)
    try:
        cache.write(key := cache.key_for("trusted"), b"code")
    finally:
        os.umask(umask)
    assert cache.read(key) == b"code"
    return key, tmp_path / "parent" / "cache" / f"{key}.entry"


@pytest.mark.parametrize(("levels_up", "mode"), [(0, 0o664), (0, 0o646), (1, 0o770), (1, 0o1777), (2, 0o777)])
def test_what_others_can_write_is_not_read(filled, levels_up, mode, caplog):
    key, entry = filled
    [entry, *entry.parents][levels_up].chmod(mode)
    assert cache.read(key) is None
    cache.write(key, b"new code")
    assert cache.read(key) == (None if levels_up else b"new code")
    assert caplog.text.count("does not use the cache") == min(levels_up, 1)


@pytest.mark.parametrize("levels_up", [0, 1, 2])
def test_what_another_user_owns_is_not_read(filled, levels_up, monkeypatch):
    key, entry = filled
    if os.geteuid() == 0:
        os.chown([entry, *entry.parents][levels_up], OTHER_USER, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: OTHER_USER)
    assert cache.read(key) is None


def test_a_sticky_parent_or_a_link_to_the_folder_will_do_but_no_link_as_an_entry(filled, tmp_path, monkeypatch):
    key, entry = filled
    entry.parents[1].chmod(0o777 | stat.S_ISVTX)
    (tmp_path / "link").symlink_to(entry.parent)
    monkeypatch.setenv("TENSORSCRIPT_CACHE_DIR", str(tmp_path / "link"))
    assert cache.read(key) == b"code"
    entry.symlink_to(entry.rename(tmp_path / "elsewhere"))
    assert cache.read(key) is None


def test_a_relative_xdg_cache_home_is_ignored(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORSCRIPT_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for value, base in (("relative", tmp_path / ".cache"), (tmp_path / "other", tmp_path / "other")):
        monkeypatch.setenv("XDG_CACHE_HOME", str(value))
        assert cache.cache_folder() == base / "tensorscript"
