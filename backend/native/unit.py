"""One compilation of the runtime: what it has defined so far, and which functions are still to do."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Collection
from types import FunctionType, ModuleType

from xdsl.ir import Operation

from tensorscript.backend.cpu import Cpu
from tensorscript.backend.native import layout
from tensorscript.backend.native.language import Shared
from tensorscript.dialects import abi
from tensorscript.dialects.ir.llvm_builder import llvm_global

PACKAGE = "tensorscript.backend.runtime."
SYSTEM = "system"
"""The module of the runtime that only declares its functions. The file of the system stands in for it."""


class Unit:
    """Asking for the symbol of something has it defined here, unless it is `present` in an earlier unit."""

    def __init__(self, present: Collection[str], cpu: Cpu) -> None:
        self.is_x86, self._system = cpu.architecture == "x86_64", sys.modules[type(cpu.system).__module__]
        self.ops: list[Operation] = []
        self.pending: list[FunctionType] = []
        self._known = set(present)

    def module(self, name: str) -> ModuleType:
        return self._system if name == SYSTEM else importlib.import_module(PACKAGE + name)

    def _symbol(self, definition: FunctionType | type) -> str:
        module = SYSTEM if definition.__module__ == self._system.__name__ else definition.__module__
        return f"{abi.RUNTIME_PREFIX}{module.removeprefix(PACKAGE)}.{definition.__name__}"

    def _is_new(self, symbol: str) -> bool:
        is_new = symbol not in self._known
        self._known.add(symbol)
        return is_new

    def function(self, function: FunctionType) -> str:
        if getattr(function, "is_extern", False):
            return function.__name__
        if self._is_new(symbol := self._symbol(function)):
            is_declaration = function.__module__ == PACKAGE + SYSTEM
            self.pending.append(getattr(self._system, function.__name__) if is_declaration else function)
        return symbol

    def string(self, text: bytes) -> str:
        if self._is_new(symbol := f"text.{text.hex()}"):
            self.ops.append(llvm_global(symbol, text + b"\0", is_constant=True))
        return symbol

    def variable(self, shared: Shared) -> str:
        if self._is_new(symbol := self._symbol(shared.kind)):
            self.ops.append(llvm_global(symbol, b"\0", layout.fields_of(shared.kind).size, is_constant=False))
        return symbol
