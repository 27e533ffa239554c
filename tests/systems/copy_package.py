"""Lays this checkout out in a folder as it would be installed. A guest's Python has no pip to do that."""

import filecmp
import shutil
import sys
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def copy_if_changed(source, target):
    """Bytecode stays valid for the files that are left alone, and an emulator takes long to make it."""
    if not Path(target).exists() or not filecmp.cmp(source, target):
        shutil.copy2(source, target)


if __name__ == "__main__":
    folders = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    for package, folder in folders.items():
        shutil.copytree(
            CHECKOUT / folder,
            Path(sys.argv[1], *package.split(".")),
            ignore=shutil.ignore_patterns("__pycache__", "runtime.bin"),
            copy_function=copy_if_changed,
            dirs_exist_ok=True,
        )
