"""The page of `explore`, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn

import tensorscript as ts

CHROMIUM = shutil.which("chromium")
CLICKS = """<script>
const texts = selector => [...document.querySelectorAll(selector)].map(row => row.textContent);
const click = (selector, text) => [...document.querySelectorAll(selector)].find(row => row.textContent.includes(text)).click();
const seen = {source: source.textContent, tabs: texts("button"), marked: document.querySelectorAll("marquee").length};
click("#source .line", "self.linear(x)");
for (const tab of seen.tabs) {
  click("button", tab);
  seen[tab] = texts("#stage .chosen").join("\\n");
}
click("button", "aten");
click("#stage .line", '"flip"');
seen.back = texts("#source .chosen");
document.body.replaceChildren(Object.assign(document.createElement("output"), {textContent: JSON.stringify(seen)}));
</script>"""


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x):
        y = self.linear(x)  # </script><!--<marquee>{{content}} &amp; größe
        return y, x.flip(0), "</script><marquee>"


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs chromium")
def test_the_page_links_source_and_stages_both_ways_and_shows_markup_as_text(tmp_path):
    page = ts.explore(ts.script(Model()), torch.randn(8, 16), path=tmp_path / "model.html", repeat=1)
    assert not re.search(r"https?:|src=|href=", page.read_text().split("application/json")[0])
    page.write_text(page.read_text() + CLICKS)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += [
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command = [CHROMIUM, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout
    seen = json.loads(html.unescape(re.search("<output>(.*)</output>", dom)[1]))
    assert seen["tabs"] == ["module", "aten", "tensor", "loops", "llvm", "profile"]
    assert "# </script><!--<marquee>{{content}} &amp; größe" in seen["source"] and seen["marked"] == 0
    assert '"linear"' in seen["module"] and '"linear"' in seen["aten"] and "flip" not in seen["aten"]
    assert "linalg.generic" in seen["tensor"] and "vector.load" in seen["loops"] and "llvm.fmuladd" in seen["llvm"]
    assert "self.linear" in seen["profile"]
    assert len(seen["back"]) == 1 and "x.flip(0)" in seen["back"][0]


def test_without_a_profile_nothing_is_called(tmp_path):
    x = torch.zeros(3)
    assert ts.explore(ts.script(lambda x: x.add_(1)), x, path=tmp_path / "page.html", repeat=0).exists()
    assert not x.any()
