"""Which tensors and arrays share memory. Addresses decide, since two storages can wrap the same bytes."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False)
class Region:
    """Memory that one or several tensors view. It is valid while they live."""

    start: int
    end: int

    @property
    def memory(self) -> np.ndarray[Any, Any]:
        """Its bytes, which are not copied."""
        return np.ctypeslib.as_array((ctypes.c_uint8 * (self.end - self.start)).from_address(self.start))


def address_and_strides(tensor: Any) -> tuple[int, list[int]]:
    if isinstance(tensor, np.ndarray):
        return tensor.ctypes.data, [stride // tensor.itemsize for stride in tensor.strides]
    return tensor.data_ptr(), list(tensor.stride())


def _span(tensor: Any, whole_storage: bool) -> tuple[int, int]:
    start, strides = address_and_strides(tensor)
    if 0 in tensor.shape:
        return start, start
    if whole_storage and not isinstance(tensor, np.ndarray):
        storage = tensor.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, strides))
    return start, start + (reach + 1) * tensor.itemsize


def regions_of(tensors: Mapping[str, Any], whole_storages: bool = False) -> dict[str, Region]:
    """By name. Tensors that overlap have one region. No stride may be negative."""
    regions, last = {}, Region(0, 0)
    for start, end, name in sorted((*_span(tensor, whole_storages), name) for name, tensor in tensors.items()):
        if start == end:
            regions[name] = Region(start, end)
            continue
        last = regions[name] = last if start < last.end else Region(start, end)
        last.end = max(last.end, end)
    return regions
