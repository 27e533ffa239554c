"""The settings of torch that every call must check, as C++ functions.

Through Python they would cost a tenth of a small call.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

_DEFAULT_DTYPE = "_ZN3c1031get_default_dtype_as_scalartypeEv"
_IS_INCLUDED = "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE"
_IS_EXCLUDED = "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE"
_HAS_FUNCTION_MODE = "_ZN2at4impl27torch_function_mode_enabledEv"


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
    # A search of this library also finds the symbols of libc10, on which it depends.
    library = ctypes.CDLL(str(Path(torch.__path__[0], "lib", "libtorch_cpu.so")))

    def query(symbol: str, key: str = "Undefined") -> Query:
        address = ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value
        assert address is not None
        return Query(address, int(torch._C._dispatch_key_parse(key)))

    under = query(_IS_EXCLUDED, "AutocastCPU"), query(_IS_INCLUDED, "Tracer"), query(_IS_INCLUDED, "Python")
    return query(_DEFAULT_DTYPE), query(_HAS_FUNCTION_MODE), *under
