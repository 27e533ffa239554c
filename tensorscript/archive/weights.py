"""Tensors in the safetensors format. Those that share memory are views of one entry, listed apart."""

from __future__ import annotations

import json
import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tensorscript.archive.container import LARGEST_TEXT, MIB, Array, pieces_of, read_array
from tensorscript.dialects.errors import LoadError
from tensorscript.dialects.torch_version import loaded_torch
from tensorscript.frontend.signature import TrueArray, tensor_info
from tensorscript.jit.bridge import bfloat16_of_arrays
from tensorscript.jit.mapped_weights import SMALLEST_FILE, MappedWeights
from tensorscript.jit.memory_regions import Region, address_and_strides, regions_of

if TYPE_CHECKING:
    import torch

Tensor: TypeAlias = "torch.Tensor | Array"
"""A loaded module holds arrays in a process without torch."""
_LENGTH_BYTES = 8
"""The stream starts with the length of its JSON header. The header is padded to a multiple of this too."""
MOST_DIMENSIONS, MOST_ELEMENTS = 64, 1 << 40
_CODES = {
    **{"bool": "BOOL", "uint8": "U8", "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64"},
    **{"uint16": "U16", "uint32": "U32", "uint64": "U64"},
    **{"float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64"},
}
_NAMES = {code: name for name, code in _CODES.items()}
Views = dict[str, tuple[str, int, list[int], list[int]]]
"""By tensor: the entry that it views, and its offset, sizes and strides in elements."""
Orders = dict[str, list[int]]
"""By entry that was dense but not contiguous: its dimensions, from the outermost in memory to the innermost."""


def element_type(dtype: str) -> np.dtype[np.generic]:
    """torch takes no array of bfloat16, which is therefore handled as its bits."""
    return np.dtype("int16" if dtype == "bfloat16" else dtype)


def _dtype_of(tensor: Tensor) -> str:
    return str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.")


def _is_dense(tensor: Tensor) -> bool:
    """Whether it neither repeats elements, as an expanded tensor does, nor skips any, as `x[::2]` does."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, address_and_strides(tensor)[1]))
    return 0 in tensor.shape or bool(reach + 1 == math.prod(tensor.shape))


def orders_of(tensors: Mapping[str, Tensor], views: Views) -> Orders:
    found = {name: tensor_info(tensor).order for name, tensor in tensors.items() if name not in views}
    return {name: [*order] for name, order in found.items() if order and [*order] != sorted(order)}


def _without_sharing(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Array], Views]:
    """The entries view the tensors' own memory. One that is shared has the name of the first that shares it."""
    tensors = {name: np.array(each) if isinstance(each, np.generic) else each for name, each in tensors.items()}
    regions, groups = regions_of(tensors, whole_storages=True), defaultdict[Region, list[str]](list)
    for name in tensors:
        groups[regions[name]].append(name)
    entries, views = {}, Views()
    for region, (first, *others) in groups.items():
        dtype, memory = _dtype_of(tensors[first]), region.memory
        size = element_type(dtype).itemsize
        flat = memory[: len(memory) // size * size].view(element_type(dtype))
        for name in (first, *others):
            address, strides = address_and_strides(tensors[name])
            offset, rest = divmod(address - region.start, size) if len(flat) else (0, 0)
            if rest or _dtype_of(tensors[name]) != dtype:
                raise RuntimeError(f"cannot save {first}: {name} views its memory as elements of another kind")
            views[name] = first, offset, [*tensors[name].shape], [max(stride, 0) for stride in strides]
        # Strides show in what `view` takes and in whether `reshape` copies, so they are kept.
        if others or not _is_dense(tensors[first]):
            entries[first] = flat
        else:
            place = views.pop(first)[1:]
            entries[first] = tensors[first] if isinstance(tensors[first], np.ndarray) else view(first, flat, *place)
    return entries, views


def write(stream: IO[bytes], tensors: Mapping[str, Tensor]) -> Views:
    # These keep the memory alive if another thread assigns to `.data`.
    tensors = {name: each.detach() if hasattr(each, "detach") else each for name, each in tensors.items()}
    entries, views = _without_sharing(tensors)
    header, size = {}, 0
    # With the widest elements first, each entry is aligned for a reader that maps the file.
    for name, array in sorted(entries.items(), key=lambda item: -item[1].itemsize):
        code = _CODES[_dtype_of(tensors[name])]
        header[name] = {"dtype": code, "shape": list(array.shape), "data_offsets": [size, size + array.nbytes]}
        size += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    stream.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in header:
        count = MIB // entries[name].itemsize
        for piece in np.nditer(
            entries[name], ("external_loop", "buffered", "zerosize_ok"), order="C", buffersize=count
        ):
            # A copy, so that the checksum is that of what is written, whatever another thread does to the tensor.
            stream.write(np.asarray(piece).tobytes())
    return views


def _expect_counts(name: str, *numbers: object) -> None:
    if not all(type(number) is int and 0 <= number <= MOST_ELEMENTS for number in numbers):
        raise LoadError(f"the file is damaged: the sizes, strides or offsets of {name} are not counts within the limit")


def view(name: str, flat: Tensor, offset: int, sizes: Sequence[int], strides: Sequence[int]) -> Tensor:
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


def as_tensor(array: Array, dtype: str) -> Tensor:
    """What a loaded module holds as a tensor, for an array of `element_type(dtype)`."""
    library = loaded_torch()
    if dtype == "bool":
        # Compiled code takes for granted that these bytes are 0 or 1.
        np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))
    if library:
        return library.from_numpy(array).view(getattr(library, dtype))
    return array.view(bfloat16_of_arrays()) if dtype == "bfloat16" else array


def joined(real: Tensor, imag: Tensor) -> Tensor:
    """The complex tensor that was saved as these parts. It views their memory if they lie in it as pairs."""
    (address, strides), (other, other_strides) = address_and_strides(real), address_and_strides(imag)
    if (real.shape, real.dtype) != (imag.shape, imag.dtype) or _dtype_of(real) not in ("float32", "float64"):
        raise LoadError("the file is damaged: the parts of a complex tensor do not match")
    are_adjacent = other == address + real.itemsize and strides == other_strides
    if isinstance(real, np.ndarray):
        return _joined_arrays(real, imag, are_adjacent)
    return _joined_tensors(real, imag, are_adjacent)


def _joined_arrays(real: Array, imag: Array, are_adjacent: bool) -> Array:
    if are_adjacent and real.base is not None and real.base is imag.base:
        pairs = as_strided(real, (*real.shape, 2), (*real.strides, real.itemsize))
    else:
        pairs = np.stack([real, imag], -1)
    return pairs.view(f"c{2 * real.itemsize}")[..., 0]


def _joined_tensors(real: torch.Tensor, imag: torch.Tensor, are_adjacent: bool) -> torch.Tensor:
    library = sys.modules["torch"]
    is_shared = real.untyped_storage().data_ptr() == imag.untyped_storage().data_ptr()
    is_aligned = not any(number % 2 for number in (real.storage_offset(), *real.stride()))
    if are_adjacent and is_shared and is_aligned:
        return library.view_as_complex(real.as_strided((*real.shape, 2), (*real.stride(), 1)))
    return library.complex(real, imag)


class _Entry(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    size: int
    """In bytes."""


def _entries(stream: IO[bytes], size: int) -> list[_Entry]:
    """Read the header. The elements follow it in the order of the result."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
    if length > min(size - _LENGTH_BYTES, LARGEST_TEXT):
        raise LoadError("the file is damaged: the header of the weights is larger than they are, or than the limit")
    header, used, found = json.loads(stream.read(length)), 0, []
    header.pop("__metadata__", None)
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, shape, (begin, end) = _NAMES[entry["dtype"]], entry["shape"], entry["data_offsets"]
        _expect_counts(name, begin, end, *shape)
        needed = math.prod(shape[: MOST_DIMENSIONS + 1]) * element_type(dtype).itemsize
        if begin != used or end - begin != needed or _LENGTH_BYTES + length + end > size:
            raise LoadError(f"the file is damaged: {name} does not fit its place among the weights")
        found.append(_Entry(name, dtype, shape, needed))
        used = end
    if _LENGTH_BYTES + length + used != size:
        raise LoadError("the file is damaged: the weights hold more than their header lists")
    return found


def _contents(stream: IO[bytes], entries: Sequence[_Entry], mapped: MappedWeights | None) -> Sequence[Array]:
    """The bytes of each entry."""
    start = stream.tell()
    if mapped is not None and sum(entry.size for entry in entries) >= SMALLEST_FILE:
        try:
            return mapped.hold(pieces_of(stream, entry.size) for entry in entries)
        except OSError:
            stream.seek(start)
    return [read_array(stream, entry.size, np.uint8) for entry in entries]


def read(
    stream: IO[bytes], size: int, views: Views, orders: Orders, flavors: dict[str, str], mapped: MappedWeights | None
) -> dict[str, Tensor]:
    """The tensors in a stream of `size` bytes. Those of a frozen module are `mapped`, since its code packs them."""
    found, arrays, storages = _entries(stream, size), {}, {}
    for (name, dtype, shape, _), content in zip(found, _contents(stream, found, mapped)):
        arrays[name] = content.view(element_type(dtype)).reshape(shape)
        if name in orders:
            arrays[name] = arrays[name].transpose(orders[name]).copy().transpose(np.argsort(orders[name]))
        storages[name] = as_tensor(arrays[name], dtype)
    entries = {name: arrays[name] if name in flavors else storages[name] for name in arrays}
    entries |= {name: arrays[name][()] for name, flavor in flavors.items() if flavor == "numpy_scalar"}
    for name, (viewed, offset, sizes, strides) in views.items():
        entries[name] = view(name, (arrays if name in flavors else storages)[viewed], offset, sizes, strides)
    if not loaded_torch():
        entries |= {name: entries[name].view(TrueArray) for name, flavor in flavors.items() if flavor == "numpy"}
    return entries
