"""Builds the native runtime along with the package, so that no user's first call waits for it."""

import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


class BuildWithRuntime(build_py):
    def run(self) -> None:
        super().run()
        package = ROOT if self.editable_mode else Path(self.build_lib).resolve() / "tensorscript"
        command = [sys.executable, "-m", "tensorscript.backend.runtime_objects", package / "backend" / "runtime.bin"]
        # On a system that the compiler does not support, installing still works, and the first use says what is wrong.
        subprocess.run(command, cwd=ROOT, check=False)


setup(cmdclass={"build_py": BuildWithRuntime})
