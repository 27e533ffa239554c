"""The pages that docs/generate.py writes."""

import runpy
from pathlib import Path

from tensorscript.dialects.operators import all_operators

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_of_the_dialects_is_current():
    page = runpy.run_path(str(DOCS / "generate.py"))["dialects_page"]()
    assert (DOCS / "dialects.md").read_text(encoding="utf-8") == page, "run `python docs/generate.py`"


def test_no_operator_hides_a_second_definition_of_itself():
    for name, operator in all_operators().items():
        parameters = [tuple(overload.signature.parameters) for overload in operator.overloads]
        assert len(set(parameters)) == len(parameters), name
