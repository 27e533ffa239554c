"""What a user's type checker sees of the package, whose names are imported on first use."""

import re
import subprocess
import sys
from pathlib import Path

import tensorscript as ts

ROOT = Path(__file__).parent.parent
PROGRAM = """
import tensorscript as ts

class Model:
    def named_modules(self) -> None: ...

@ts.script
@ts.ignore
def scale(x: float) -> float:
    return x * 2

reveal_type(scale(1.0))
reveal_type(ts.freeze(ts.script(Model())))
scale("wrong")
ts.misspelt
"""
# Only the files that define public names are read, which keeps this short.
CONFIG = """
[mypy]
strict = True
follow_imports = skip
[mypy-{}]
follow_imports = silent
"""


def test_every_public_name_has_a_type(tmp_path):
    (package := tmp_path / "tensorscript").mkdir()
    for path in (*(ROOT / "tensorscript").iterdir(), *(ROOT / name for name in ("dialects", "frontend", "passes"))):
        (package / path.name).symlink_to(path)
    names = [name for name in dir(ts) if name not in ("Final", "TracerWarning")]
    homes = ["tensorscript", "tensorscript.version", *ts._HOMES, *(f"tensorscript.{name}" for name in ts._SUBPACKAGES)]
    (tmp_path / "mypy.ini").write_text(CONFIG.format(",".join(home for home in homes if "tensorscript" in home)))
    (tmp_path / "user.py").write_text(PROGRAM + "".join(f"reveal_type(ts.{name})\n" for name in names))
    report = subprocess.run([sys.executable, "-m", "mypy", "user.py"], cwd=tmp_path, capture_output=True, text=True)
    result, module, *others = re.findall('Revealed type is "(.*)"', report.stdout)
    assert result.endswith("float") and module.endswith("ScriptModule")
    assert len(others) == len(names) and not [name for name, found in zip(names, others) if found == "Any"]
    assert re.findall(r"error: .*\[(.*)\]", report.stdout) == ["arg-type", "attr-defined"]
