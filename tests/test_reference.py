"""The pages that docs/generate.py writes."""

import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_of_the_dialects_is_current():
    page = runpy.run_path(str(DOCS / "generate.py"))["dialects_page"]()
    assert (DOCS / "dialects.md").read_text(encoding="utf-8") == page, "run `python docs/generate.py`"
