"""Imports run one way between the project's folders."""

import ast
from pathlib import Path

import pytest
from oracle import run_script

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "dialects": {"dialects"},
    "frontend": {"dialects", "frontend"},
    "passes": {"dialects", "passes"},
    "backend": {"dialects", "backend"},
}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_those_below_it(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for name in imported_by(file):
            package, _, rest = name.partition(".")
            assert package != "torch", f"{file} imports torch"
            assert package != "tensorscript" or rest.split(".")[0] in MAY_IMPORT[folder], f"{file} imports {name}"


def test_the_package_and_all_passes_import_without_torch(tmp_path):
    source = "import tensorscript as ts; print(ts.passes.LowerToLoops.name, callable(ts.script))"
    assert run_script(tmp_path, source, hide_torch=True).split() == ["lower-to-loops", "True"]
