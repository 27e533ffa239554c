"""The dtypes, layouts and memory formats, by the numbers that the dispatcher knows them by."""

from __future__ import annotations

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.terms import Token

_DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])),
    **{9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64"},
}
_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
NUMBERED: dict[str, dict[int, DType | Token]] = {
    "dtype": {number: dtypes.BY_NAME.get(name) or Token("complex_dtype", name) for number, name in _DTYPES.items()},
    "layout": {number: Token("layout", name) for number, name in enumerate(("strided", "sparse_coo", "sparse_csr"))},
    "memory_format": {number: Token("memory_format", name) for number, name in enumerate(_FORMATS)},
}
