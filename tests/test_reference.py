"""The pages that docs/generate.py writes."""

import runpy
from pathlib import Path

import pytest

from tensorscript.dialects.operators import all_operators

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("name", ["dialects", "operators"])
def test_a_generated_page_is_current(name):
    page = runpy.run_path(str(DOCS / "generate.py"))[f"{name}_page"]()
    is_current = (DOCS / f"{name}.md").read_text(encoding="utf-8") == page
    assert is_current, "run `python docs/generate.py`"


def test_no_operator_hides_a_second_definition_of_itself():
    for name, operator in all_operators().items():
        parameters = [tuple(overload.signature.parameters) for overload in operator.overloads]
        assert len(set(parameters)) == len(parameters), name
