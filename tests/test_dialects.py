"""The lit tests of tests/filecheck/dialects leave out no operation, no type and no check of a verifier."""

import ast
import re
import traceback
from pathlib import Path

import pytest
from xdsl.utils.exceptions import DiagnosticException, ParseError

from tensorscript.dialects import parse, to_text
from tensorscript.dialects.ir.base import CompactOp
from tensorscript.dialects.ir.context import DIALECTS, load_dialect
from tensorscript.dialects.prim import BUILTIN_OPS

CASES = Path(__file__).parent / "filecheck" / "dialects"
SOURCES = Path(__file__).parents[1] / "dialects"


@pytest.mark.parametrize("name", [name for name, home in DIALECTS.items() if home.startswith("tensorscript.")])
def test_every_operation_and_type_makes_the_round_trip(name):
    dialect, text = load_dialect(name), (CASES / f"{name}.mlir").read_text()
    # Only the generic form shows the class of a property.
    text += "".join(to_text(parse(part), generic=True) for part in text.split("// -----"))
    kinds = [*dialect.operations, *dialect.attributes]
    ours = {kind.name for kind in kinds if issubclass(kind, CompactOp) or kind.__module__.startswith("tensorscript.")}
    # Python's operators share one definition, and `prim` has the attributes that all dialects use.
    implied = {"prim.bindings", "prim.flag", *(op.name for op in BUILTIN_OPS.values())}
    assert "%roundtrip" in text
    assert ours - implied - set(re.findall(r"[\w.]+", text)) == set()


def checks():
    for file in SOURCES.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in ("expect", "Misfit"):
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
