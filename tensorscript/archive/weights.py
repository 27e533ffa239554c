"""Tensors in the safetensors format. Those that share memory are views of one entry, listed apart."""

from __future__ import annotations

import json
import math
import sys
from collections import defaultdict
from typing import IO, Any

import numpy as np

from tensorscript.archive.container import LARGEST_TEXT, read_array
from tensorscript.dialects.errors import LoadError
from tensorscript.frontend.signature import TrueArray

MOST_DIMENSIONS, MOST_ELEMENTS = 64, 1 << 40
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
    base: Any = tensor
    while isinstance(base.base, np.ndarray):
        base = base.base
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
    shared = {name: view(name, copies[entry], *place) for name, (entry, *place) in views.items()}
    return copies | {name: array.view(type(arrays[name])) for name, array in shared.items()}


def write(stream: IO[bytes], tensors: dict[str, Any]) -> Views:
    entries, views = _without_sharing(tensors)
    header, size = {}, 0
    # With the widest elements first, each entry is aligned for a reader that maps the file.
    for name, tensor in sorted(entries.items(), key=lambda item: -item[1].itemsize):
        code = _CODES[str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.")]
        header[name] = {"dtype": code, "shape": list(tensor.shape), "data_offsets": [size, size + tensor.nbytes]}
        size += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    stream.write(len(text).to_bytes(8, "little") + text)
    for name in header:
        stream.write(_bytes_of(entries[name]))
    return views


def _expect_counts(name: str, *numbers: object) -> None:
    if not all(type(number) is int and 0 <= number <= MOST_ELEMENTS for number in numbers):
        raise LoadError(f"the file is damaged: the sizes, strides or offsets of {name} are not counts within the limit")


def view(name: str, flat: Any, offset: Any, sizes: Any, strides: Any) -> Any:
    """A strided view of a vector, once it is known to lie inside it."""
    _expect_counts(name, offset, *sizes, *strides)
    if len(sizes) > MOST_DIMENSIONS or math.prod(filter(None, sizes)) > MOST_ELEMENTS:
        raise LoadError(f"{name} has more than the limit of {MOST_DIMENSIONS} dimensions or 2**40 elements")
    last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if flat.ndim != 1 or (0 not in sizes and last >= len(flat)):
        raise LoadError(f"the file is damaged: {name} reaches outside its storage")
    if 0 in sizes:
        return flat[:0].reshape(sizes)
    if not isinstance(flat, np.ndarray):
        return flat.as_strided(sizes, strides, offset)
    return np.ndarray(sizes, flat.dtype, flat, offset * flat.itemsize, [stride * flat.itemsize for stride in strides])


def element_type(dtype: str) -> np.dtype[Any]:
    """NumPy has no bfloat16, which is read as its bits."""
    return np.dtype("int16" if dtype == "bfloat16" else dtype)


def as_tensor(name: str, array: Any, dtype: str, flavor: str | None = None) -> Any:
    """What a loaded module holds for an array of `element_type(dtype)`. `flavor` tells one that was NumPy's."""
    torch = sys.modules.get("torch")
    if not torch and dtype == "bfloat16":
        raise LoadError(f"{name} is a bfloat16 tensor, which needs torch to be imported before loading")
    if dtype == "bool":
        # Compiled code takes for granted that these bytes are 0 or 1.
        np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))
    if flavor or not torch:
        return array[()] if flavor == "numpy_scalar" else array
    return torch.from_numpy(array).view(getattr(torch, dtype))


def read(stream: IO[bytes], size: int, views: Views, flavors: dict[str, str]) -> dict[str, Any]:
    """The tensors in a stream of `size` bytes."""
    length = int.from_bytes(stream.read(8), "little")
    if length > min(size - 8, LARGEST_TEXT):
        raise LoadError("the file is damaged: the header of the weights is larger than they are, or than the limit")
    header, entries, used = json.loads(stream.read(length)), {}, 0
    header.pop("__metadata__", None)
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, shape, (begin, end) = _NAMES[entry["dtype"]], entry["shape"], entry["data_offsets"]
        _expect_counts(name, begin, end, *shape)
        element, count = element_type(dtype), math.prod(shape[: MOST_DIMENSIONS + 1])
        if begin != used or end - begin != count * element.itemsize or 8 + length + end > size:
            raise LoadError(f"the file is damaged: {name} does not fit its place among the weights")
        array = read_array(stream, count, element).reshape(shape)
        entries[name], used = as_tensor(name, array, dtype, flavors.get(name)), end
    if 8 + length + used != size:
        raise LoadError("the file is damaged: the weights hold more than their header lists")
    entries |= {name: view(name, entries[entry], *place) for name, (entry, *place) in views.items()}
    marked = () if sys.modules.get("torch") else (name for name, flavor in flavors.items() if flavor == "numpy")
    return entries | {name: entries[name].view(TrueArray) for name in marked}
