"""Source as people save it."""

import ast
import importlib.util
import linecache
import sys
import zipfile

import pytest

import tensorscript as ts

SOURCE = '''from __future__ import annotations
import typing
if typing.TYPE_CHECKING:
    from nowhere import Missing

class Größe:
    def 倍(self, größe: Missing, ﬁx: int = 2) -> Missing:
        text = """é
at column 0
\x0c\x85"""
# so is this
        return größe * fix, \\
text

function = Größe.倍
pair = ("é", lambda _, é: é + 1, lambda _, é: é + 2)
'''
SAVED = {
    "plain": SOURCE.encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "byte-order mark": SOURCE.encode("utf-8-sig"),
    "no last newline": SOURCE.rstrip().encode(),
    "declared encoding": f"# coding: gb18030\n{SOURCE}".encode("gb18030"),
}


def imported(file, data):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(data)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture(autouse=True)
def _without_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_any_spelling_of_a_file(tmp_path, data):
    module = imported(tmp_path / "mödel 1.py", data)
    for function in (module.function, *module.pair[1:]):
        assert ts.script(function)(None, 3) == function(None, 3)


def test_the_caret_counts_characters(tmp_path):
    module = imported(tmp_path / "m.py", "def f(é):\r\n\treturn 'ééé', é.missing\r\n".encode())
    with pytest.raises(ts.CompileError, match=r"\n    return 'ééé', é.missing\n {18}\^"):
        ts.script(module.f)(1)


EDITS = {
    "constant": "def f(x, y=1): return x + 3",
    "parameters": "def f(x, /, *y): return x + 2",
    "moved": "\ndef f(x, y=1): return x + 2",
    "broken": "def f(x, y=1: return",
    "null byte": "def f(x, y=1): return x + 2\0",
}


@pytest.mark.parametrize("folder", ["project", "torch"])
@pytest.mark.parametrize("edited", EDITS.values(), ids=EDITS)
def test_a_file_that_was_edited_after_its_import_is_refused(tmp_path, folder, edited):
    module = imported(file := tmp_path / folder / "m.py", b"def f(x, y=1): return x + 2")
    file.write_text(edited)
    with pytest.raises(ts.CompileError, match="has changed since"):
        ts.script(module.f)


def test_a_file_that_was_reloaded_is_read_again(tmp_path):
    for number in (1, 2, 30):
        module = imported(tmp_path / "m.py", f"def f(x): return x + {number}".encode())
        assert ts.script(module.f)(0) == number


def test_source_in_a_zip_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("zipped_model.py", "def f(x):\r\n    return x + 2\r\n")
    monkeypatch.syspath_prepend(tmp_path / "code.zip")
    function = importlib.import_module("zipped_model").f
    assert ts.script(function)(1) == 3


def test_a_notebook_cell_and_no_source_at_all(monkeypatch):
    text, names = "import math\ndef f(x): return math.sqrt(x)\n", {"__name__": "cell"}
    exec(compile(text, "<cell 1>", "exec"), names)
    with pytest.raises(ts.CompileError, match="source of 'f' is not available"):
        ts.script(names["f"])
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    assert ts.script(names["f"])(4) == 2


def test_a_file_that_was_run_one_statement_at_a_time(tmp_path):
    file, names = tmp_path / "stepwise.py", {}
    file.write_text("import math\n\ndef root(x):\n    return math.sqrt(x)\n")
    for statement in ast.parse(file.read_text()).body:
        exec(compile(ast.Module([statement], []), str(file), "exec"), names)
    assert ts.script(names["root"])(9.0) == 3.0
