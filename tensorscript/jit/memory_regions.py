"""Which tensors and arrays share memory. Addresses decide, since two storages can wrap the same bytes."""

from __future__ import annotations

import ctypes
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorscript.frontend import library
from tensorscript.frontend.class_types import slot_values
from tensorscript.frontend.fields import items_in
from tensorscript.frontend.signature import TrueArray, needs_copy
from tensorscript.jit.objects import TensorOrArray, is_torch_tensor
from tensorscript.jit.seals import for_reading

WIDEST_ELEMENT = 16
"""In bytes: a complex128."""


@dataclass(eq=False)
class Region:
    """Memory that one or several tensors view. It is valid while they live."""

    start: int
    end: int

    @property
    def memory(self) -> NDArray[np.uint8]:
        """Its bytes, which are not copied."""
        return np.ctypeslib.as_array((ctypes.c_uint8 * (self.end - self.start)).from_address(self.start))


def address_and_strides(tensor: TensorOrArray) -> tuple[int, list[int]]:
    if isinstance(tensor, np.ndarray):
        return tensor.ctypes.data, [stride // tensor.itemsize for stride in tensor.strides]
    return for_reading(tensor).data_ptr(), list(tensor.stride())


def _span(tensor: TensorOrArray, whole_storage: bool) -> tuple[int, int]:
    start, strides = address_and_strides(tensor)
    if 0 in tensor.shape:
        return start, start
    if whole_storage and not isinstance(tensor, np.ndarray):
        storage = for_reading(tensor).untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, strides))
    return start, start + (reach + 1) * tensor.itemsize


def regions_of(tensors: Mapping[str, TensorOrArray], whole_storages: bool = False) -> dict[str, Region]:
    """By name. Tensors that overlap have one region. No stride may be negative."""
    regions, last = {}, Region(0, 0)
    for start, end, name in sorted((*_span(tensor, whole_storages), name) for name, tensor in tensors.items()):
        if start == end:
            regions[name] = Region(start, end)
            continue
        last = regions[name] = last if start < last.end else Region(start, end)
        last.end = max(last.end, end)
    return regions


def region_of(tensor: TensorOrArray) -> Region | None:
    """None for a tensor without elements, or whose elements do not lie in this process's memory."""
    if is_torch_tensor(tensor) and not (tensor.is_cpu and str(tensor.layout) == "torch.strided"):
        return None
    region = Region(*_span(tensor, whole_storage=False))
    return region if region.start < region.end else None


def _is_plain(value: object) -> bool:
    """Whether its dtype, its layout and its bytes are all that there is to a tensor or array."""
    if isinstance(value, np.ndarray):
        return type(value) in (np.ndarray, TrueArray) and value.dtype.kind in "biufc" and not needs_copy(value)
    plain_classes = library.torch_type("Tensor"), library.torch_type("nn.Parameter")
    if not is_torch_tensor(value) or type(value) not in plain_classes:
        return False
    is_special = value.is_nested or value.is_quantized or value.is_conj() or value.is_neg()
    return bool(value.is_cpu and str(value.layout) == "torch.strided" and not is_special)


def _plain_tensors(values: Iterable[object], seen: set[int]) -> Iterator[TensorOrArray]:
    for value in values:
        if _is_plain(value):
            yield value
        elif isinstance(value, tuple | list | dict) and id(value) not in seen:
            seen.add(id(value))
            yield from _plain_tensors(items_in(value), seen)


def copies_that_share(modules: Iterable[object]) -> dict[int, object]:
    """A memo for `deepcopy`, which by itself gives each parameter and each array memory of its own."""
    values = (value for module in modules for _, _, value in slot_values(module))
    tensors = {str(id(tensor)): tensor for tensor in _plain_tensors(values, set())}
    regions, memo = regions_of(tensors), dict[int, object]()
    for region in (region for region, count in Counter(regions.values()).items() if count > 1):
        # Each element stays aligned.
        padding = region.start % WIDEST_ELEMENT
        memory, storage = np.concatenate([np.zeros(padding, np.uint8), region.memory]), None
        for tensor in (tensors[name] for name in tensors if regions[name] is region):
            address, strides = address_and_strides(tensor)
            offset = padding + address - region.start
            if isinstance(tensor, np.ndarray):
                memo[id(tensor)] = type(tensor)(tensor.shape, tensor.dtype, memory, offset, tensor.strides)
            elif offset % tensor.itemsize == 0:
                torch = sys.modules["torch"]
                storage = torch.from_numpy(memory).untyped_storage() if storage is None else storage
                twin = tensor.detach().new_empty(0).set_(storage, offset // tensor.itemsize, tensor.shape, strides)
                is_parameter = type(tensor) is torch.nn.Parameter
                memo[id(tensor)] = torch.nn.Parameter(twin, tensor.requires_grad) if is_parameter else twin
    return memo
