"""Imports run one way: between the project's folders, and between its files."""

import ast
import graphlib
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
LOADED_LATE = (
    # Optional packages, and the modules that import them.
    "torch",
    "tensorscript.script_module",
    "tensorscript.jit.autograd",
    "tensorscript.interpreter.aliases",
    # A process that finds its code in the cache needs none of these.
    "tensorscript.passes.",
    "tensorscript.dialects.operators",
    "tensorscript.backend.codegen",
    "tensorscript.backend.native.compiler",
    "tensorscript.jit.compilation",
)


def imported_by(file):
    return imported_in(ast.parse(file.read_text()))


def imported_in(tree):
    for node in ast.walk(tree):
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


def module_of(file):
    parts = file.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "tensorscript" else ("tensorscript", *parts)).removesuffix(".__init__")


SOURCES = {module_of(file): file for folder in (*MAY_IMPORT, "tensorscript") for file in (ROOT / folder).rglob("*.py")}


def modules_in(names):
    homes = (name if name in SOURCES else name.rpartition(".")[0] for name in names)
    return {home for home in homes if home in SOURCES}


def test_no_files_import_each_other():
    """Imports for types alone count too. The package itself only names, for type checkers, what it loads on demand."""
    graph = {name: modules_in(imported_by(file)) for name, file in SOURCES.items() if name != "tensorscript"}
    graphlib.TopologicalSorter(graph).prepare()


def test_an_import_stands_in_a_function_only_to_keep_torch_or_a_heavy_part_from_loading():
    misplaced = set()
    for file in SOURCES.values():
        functions = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.FunctionDef)]
        late = {name for function in functions for name in imported_in(function) if not name.startswith(LOADED_LATE)}
        misplaced.update(f"{file.relative_to(ROOT)}: {name}" for name in late)
    assert sorted(misplaced) == []


def test_the_package_and_all_passes_import_without_torch(tmp_path):
    source = "import tensorscript as ts; print(ts.passes.LowerToLoops.name, callable(ts.script))"
    assert run_script(tmp_path, source, hide_torch=True).split() == ["lower-to-loops", "True"]
