"""The settings of torch that every call must check, as C++ functions.

Through Python they would cost a tenth of a small call.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tensorscript.backend.systems import host_system
from tensorscript.backend.systems.interface import TorchFunction


class Query(NamedTuple):
    """A function from a number to a byte."""

    address: int
    argument: int

    def answer(self) -> int:
        return int(ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_int64)(self.address)(self.argument))


@cache
def queries() -> tuple[Query, ...]:
    """The default dtype, and whether this thread is under autocast, torch's tracer or a mode."""
    torch = sys.modules["torch"]

    def query(function: TorchFunction, key: str = "Undefined") -> Query:
        address = host_system().torch_function(Path(torch.__path__[0], "lib"), function)
        return Query(address, int(torch._C._dispatch_key_parse(key)))

    return (
        query(TorchFunction.DEFAULT_DTYPE),
        query(TorchFunction.HAS_FUNCTION_MODE),
        query(TorchFunction.IS_EXCLUDED, "AutocastCPU"),
        query(TorchFunction.IS_INCLUDED, "Tracer"),
        query(TorchFunction.IS_INCLUDED, "Python"),
    )
