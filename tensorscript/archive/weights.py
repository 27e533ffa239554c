"""Tensors in the safetensors format. Those that share memory are views of one entry, listed apart."""

from __future__ import annotations

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.dialects.errors import LoadError

_CODES = {
    **{"bool": "BOOL", "uint8": "U8", "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64"},
    **{"uint16": "U16", "uint32": "U32", "uint64": "U64"},
    **{"float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64"},
}
_NAMES = {code: name for name, code in _CODES.items()}
Views = dict[str, tuple[str, int, list[int], list[int]]]
"""By tensor: the entry that it views, and its offset, sizes and strides in elements."""


def _bytes_of(tensor: Any) -> bytes:
    if isinstance(tensor, np.ndarray | np.generic):
        return np.asarray(tensor, tensor.dtype.newbyteorder("<")).tobytes()
    flat = tensor.detach().new_empty(tensor.numel())
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(sys.modules["torch"].uint8).numpy().tobytes() if flat.numel() else b""


def _storage(tensor: Any) -> tuple[object, Any, int, list[int]] | None:
    """A key for the memory of a tensor, all of that memory as a vector, and the tensor's offset and strides."""
    if not isinstance(tensor, np.ndarray | np.generic):
        flat = tensor.detach().new_empty(0).set_(tensor.untyped_storage())
        return (flat.data_ptr(), flat, tensor.storage_offset(), [*tensor.stride()]) if tensor.numel() else None
    base = tensor.base if isinstance(tensor.base, np.ndarray) else tensor
    is_plain = base.dtype == tensor.dtype and base.flags.c_contiguous and all(step >= 0 for step in tensor.strides)
    if not isinstance(tensor, np.ndarray) or not tensor.size or not is_plain:
        return None
    offset = (tensor.ctypes.data - np.asarray(base).ctypes.data) // tensor.itemsize
    return id(base), base.reshape(-1), offset, [step // tensor.itemsize for step in tensor.strides]


def _without_sharing(tensors: dict[str, Any]) -> tuple[dict[str, Any], Views]:
    storages = {name: storage for name, tensor in tensors.items() if (storage := _storage(tensor)) is not None}
    groups: dict[object, list[str]] = defaultdict(list)
    for name, storage in storages.items():
        groups[storage[0]].append(name)
    entries, views = dict(tensors), Views()
    for names in (names for names in groups.values() if len(names) > 1):
        if len({tensors[name].dtype for name in names}) > 1:
            raise RuntimeError(f"cannot save {names[0]}: tensors of several dtypes share its memory")
        for name in names:
            del entries[name]
            views[name] = names[0], storages[name][2], [*tensors[name].shape], storages[name][3]
        entries[names[0]] = storages[names[0]][1]
    return entries, views


def copies_of(arrays: dict[str, Any]) -> dict[str, Any]:
    """Copies that share memory as the arrays do, which NumPy's own do not."""
    entries, views = _without_sharing(arrays)
    copies = {name: array.copy() for name, array in entries.items()}
    return copies | {name: _view(name, copies[view[0]], *view[1:]) for name, view in views.items()}


def encode(tensors: dict[str, Any]) -> tuple[bytes, Views]:
    entries, views = _without_sharing(tensors)
    header, parts, size = {}, [], 0
    for name, tensor in entries.items():
        parts.append(_bytes_of(tensor))
        code = _CODES[str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.")]
        header[name] = {"dtype": code, "shape": list(tensor.shape), "data_offsets": [size, size + len(parts[-1])]}
        size += len(parts[-1])
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *parts]), views


def _expect_counts(name: str, *numbers: object) -> None:
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise LoadError(f"the sizes or offsets of {name} are not counts")


def _view(name: str, flat: Any, offset: int, sizes: list[int], strides: list[int]) -> Any:
    _expect_counts(name, offset, *sizes, *strides)
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if flat.ndim != 1 or 0 in sizes or last >= len(flat):
        raise LoadError(f"{name} reaches outside its storage")
    if not isinstance(flat, np.ndarray):
        return flat.as_strided(sizes, strides, offset)
    return np.ndarray(sizes, flat.dtype, flat, offset * flat.itemsize, [stride * flat.itemsize for stride in strides])


def decode(data: bytes, views: Views, convert: Callable[[str, Any, str], Any]) -> dict[str, Any]:
    """`convert` gets the name of each entry, its array, and the name of its dtype: bfloat16 comes as its bits."""
    start = 8 + int.from_bytes(data[:8], "little")
    entries, used = {}, 0
    for name, entry in sorted(json.loads(data[8:start]).items(), key=lambda item: item[1]["data_offsets"]):
        dtype, shape, (begin, end) = _NAMES[entry["dtype"]], entry["shape"], entry["data_offsets"]
        _expect_counts(name, begin, end, *shape)
        element = np.dtype("int16" if dtype == "bfloat16" else dtype)
        if begin != used or end - begin != math.prod(shape) * element.itemsize or start + end > len(data):
            raise LoadError(f"{name} does not fit its place among the weights")
        array = np.frombuffer(data, element, math.prod(shape), start + begin).reshape(shape).copy()
        entries[name], used = convert(name, array, dtype), end
    return entries | {name: _view(name, entries[view[0]], *view[1:]) for name, view in views.items()}
