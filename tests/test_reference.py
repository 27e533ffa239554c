"""The files that docs/generate.py writes."""

import runpy
from pathlib import Path

import pytest

from tensorscript.dialects.ir.context import parse
from tensorscript.dialects.operators import all_operators
from tensorscript.passes.specialize import prelude

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("name", ["dialects", "operators"])
def test_a_generated_page_is_current(name):
    page = runpy.run_path(str(DOCS / "generate.py"))[f"{name}_page"]()
    is_current = (DOCS / f"{name}.md").read_text(encoding="utf-8") == page
    assert is_current, "run `python docs/generate.py`"


def test_the_prelude_is_current():
    text = runpy.run_path(str(DOCS / "generate.py"))["prelude_text"]()
    assert prelude.FILE.read_text(encoding="utf-8") == text, "run `python docs/generate.py`"


def test_the_prelude_refers_to_no_symbol():
    """The evaluator would look it up in the user's program."""
    text = prelude.FILE.read_text(encoding="utf-8")
    parse(text).verify()
    assert text.count("@") == text.count("module.func @")
    assert "prim.unsupported" not in text


def test_no_operator_hides_a_second_definition_of_itself():
    for name, operator in all_operators().items():
        parameters = [tuple(overload.signature.parameters) for overload in operator.overloads]
        assert len(set(parameters)) == len(parameters), name
