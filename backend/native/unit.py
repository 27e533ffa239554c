"""One compilation of the runtime: what it has defined so far, and which functions are still to do."""

from __future__ import annotations

from collections.abc import Collection
from types import FunctionType

from xdsl.ir import Operation

from tensorscript.backend.native import layout
from tensorscript.backend.native.language import Shared
from tensorscript.dialects import abi
from tensorscript.dialects.ir.llvm_builder import llvm_global

PACKAGE = "tensorscript.backend.runtime."


def _symbol(module: str, name: str) -> str:
    return f"{abi.RUNTIME_PREFIX}{module.removeprefix(PACKAGE)}.{name}"


class Unit:
    """Asking for the symbol of something has it defined here, unless it is `present` in an earlier unit."""

    def __init__(self, present: Collection[str], is_x86: bool) -> None:
        self.is_x86 = is_x86
        self.ops: list[Operation] = []
        self.pending: list[FunctionType] = []
        self._known = set(present)

    def _is_new(self, symbol: str) -> bool:
        is_new = symbol not in self._known
        self._known.add(symbol)
        return is_new

    def function(self, function: FunctionType) -> str:
        if getattr(function, "is_extern", False):
            return function.__name__
        if self._is_new(symbol := _symbol(function.__module__, function.__name__)):
            self.pending.append(function)
        return symbol

    def string(self, text: bytes) -> str:
        if self._is_new(symbol := f"text.{text.hex()}"):
            self.ops.append(llvm_global(symbol, text + b"\0", is_constant=True))
        return symbol

    def variable(self, shared: Shared) -> str:
        if self._is_new(symbol := _symbol(shared.kind.__module__, shared.kind.__name__)):
            self.ops.append(llvm_global(symbol, b"\0", layout.fields_of(shared.kind).size, is_constant=False))
        return symbol
