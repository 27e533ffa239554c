"""Tensors that share their memory with a NumPy array. No mode of torch sees NumPy read or write that memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch


class SharedTensor(NamedTuple):
    tensor: torch.Tensor
    recorded: torch.Tensor
    """The elements that it has according to the steps so far."""


def address_of(tensor: torch.Tensor) -> int:
    """The same for all views of one storage."""
    return int(tensor.untyped_storage().data_ptr())


class SharedMemory:
    def __init__(self) -> None:
        self.tensors: list[SharedTensor] = []

    def add(self, tensor: torch.Tensor) -> None:
        self.tensors.append(SharedTensor(tensor, tensor.clone()))

    def overlapping(self, tensors: Iterable[torch.Tensor]) -> list[SharedTensor]:
        """Those that have the same storage as one of these."""
        if not self.tensors:
            return []
        addresses = set(map(address_of, tensors))
        return [shared for shared in self.tensors if address_of(shared.tensor) in addresses]
