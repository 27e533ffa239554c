"""The lit tests of tests/filecheck/dialects leave out no operation, no type and no check of a verifier."""

import ast
import re
import traceback
from pathlib import Path

import pytest
from xdsl.utils.exceptions import DiagnosticException, ParseError

from tensorscript.dialects import parse
from tensorscript.dialects.ir.base import TermOp
from tensorscript.dialects.ir.context import DIALECTS, load_dialect
from tensorscript.dialects.prim import BUILTIN_OPS

CASES = Path(__file__).parent / "filecheck" / "dialects"
SOURCES = Path(__file__).parents[1] / "dialects"


@pytest.mark.parametrize("name", [name for name, home in DIALECTS.items() if home.startswith("tensorscript.")])
def test_every_operation_and_type_makes_the_round_trip(name):
    dialect, text = load_dialect(name), (CASES / f"{name}.mlir").read_text()
    kinds = [*dialect.operations, *dialect.attributes]
    ours = {kind.name for kind in kinds if issubclass(kind, TermOp) or kind.__module__.startswith("tensorscript.")}
    # Python's operators share one definition, and only the generic form shows the name of a term.
    implied = {"prim.term", *(op.name for op in BUILTIN_OPS.values())}
    assert "%roundtrip" in text
    assert ours - implied - set(re.findall(r"[\w.]+", text)) == set()


def checks():
    for file in SOURCES.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "expect":
                yield file.name, node.lineno


def lines_behind(error):
    while error is not None:
        yield from ((Path(frame.filename).name, frame.lineno) for frame in traceback.extract_tb(error.__traceback__))
        error = error.__cause__ or error.__context__


def test_every_check_of_a_verifier_has_a_failing_case():
    failed = set()
    for file in CASES.glob("*_invalid.mlir"):
        for case in file.read_text().split("// -----"):
            with pytest.raises((DiagnosticException, ParseError)) as raised:
                parse(case).verify()
            failed.update(lines_behind(raised.value))
    assert sorted(set(checks()) - failed) == []
