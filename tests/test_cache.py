"""The cache of machine code on disk."""

import os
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
