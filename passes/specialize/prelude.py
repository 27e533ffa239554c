"""The prelude: algorithms in plain Python that a builtin can call. Their source is `frontend/standins/prelude.py`."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from tensorscript.dialects import module
from tensorscript.dialects.ir.context import parse
from tensorscript.passes.specialize.abstract.values import Value
from tensorscript.passes.specialize.core.machine import Machine

FILE = Path(__file__).with_suffix(".mlir")
"""The functions at the `module` stage. They have no locations, so an error in one names the line of its caller."""


@cache
def _functions() -> dict[str, module.FuncOp]:
    program = parse(FILE.read_text(encoding="utf-8"), FILE.name)
    return {op.symbol: op for op in program.ops if isinstance(op, module.FuncOp)}


def call(m: Machine, name: str, *values: Value) -> Value:
    """Takes one value for each parameter. The call is always inlined, since only the program's functions recurse."""
    return m.inline(_functions()[name], values)
