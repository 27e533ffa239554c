"""Offers our dialects and passes to `xdsl-opt`, through the entry point `xdsl.universe`.

Every tool of xDSL imports this file when it starts, so nothing of the compiler is loaded before it is asked for.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.universe import XDSL_UNIVERSE, Universe

import tensorscript

_DIALECTS = ("module", "prim", "aten", "rt", "kernel")
"""Not `llvm`: xDSL has a dialect of that name, and its tools refuse to start if a name is taken twice."""
_PREFIX = "tensorscript-"
"""For the same reason, this goes before the name of a pass that xDSL has too."""
_NAME_OF_A_PASS = re.compile(r'^    name = "([a-z0-9-]+)"$', re.MULTILINE)


def _pass_names() -> Iterator[str]:
    """Read from the source, which takes a hundredth of the time of importing it."""
    package = find_spec("tensorscript.passes")
    assert package is not None and package.origin is not None
    for file in sorted(Path(package.origin).parent.rglob("*.py")):
        yield from _NAME_OF_A_PASS.findall(file.read_text(encoding="utf-8"))


def _load_dialect(name: str) -> Dialect:
    return tensorscript.dialects.complete_dialect(name)


def _load_pass(name: str, offered_as: str) -> type[ModulePass]:
    kind = tensorscript.passes.all_passes()[name]
    return kind if offered_as == name else type(kind.__name__, (kind,), {"name": offered_as})


def _passes() -> dict[str, Callable[[], type[ModulePass]]]:
    names = {_PREFIX + name if name in XDSL_UNIVERSE.all_passes else name: name for name in _pass_names()}
    return {offered_as: partial(_load_pass, name, offered_as) for offered_as, name in names.items()}


UNIVERSE = Universe(all_dialects={name: partial(_load_dialect, name) for name in _DIALECTS}, all_passes=_passes())
