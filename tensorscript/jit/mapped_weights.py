"""Keeps the weights of a frozen module in a file, since once they are packed its code no longer reads them."""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tensorscript.backend.systems import host_system
from tensorscript.dialects.abi import ALIGNMENT
from tensorscript.jit.objects import is_torch_tensor

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST_WEIGHT, SMALLEST_FILE = 1 << 16, 1 << 24
"""In bytes. Less is not worth a page fault, or an open file."""


def _is_worth_mapping(value: Tensor) -> bool:
    torch = sys.modules["torch"]
    if type(value) not in (torch.nn.Parameter, torch.Tensor) or value.layout != torch.strided:
        return False
    is_plain = value.is_cpu and value.is_contiguous() and not (value.is_quantized or value.is_complex())
    # Of the buffers, only codes are packed.
    is_packed = type(value) is torch.nn.Parameter or not value.is_floating_point()
    return is_plain and is_packed and value.nbytes >= SMALLEST_WEIGHT


class MappedWeights:
    """An unnamed temporary file, mapped privately: a write or a fork behaves as with any other memory."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | None = None

    def hold(self, parts: Iterable[Iterable[bytes | memoryview]]) -> list[NDArray[np.uint8]]:
        """The bytes of each part, which comes in pieces. It raises `OSError` if the file cannot be written."""
        spans = []
        with tempfile.TemporaryFile() as file:
            for pieces in parts:
                start = file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR)
                file.writelines(pieces)
                spans.append(slice(start, file.tell()))
            file.flush()
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        view = memoryview(self._memory)
        return [np.frombuffer(view[span], np.uint8) for span in spans]

    def copies_of(self, values: Iterable[object]) -> dict[int, object]:
        """Copies of the large weights, by the ids of the originals; none if the file cannot be written."""
        tensors = {id(value): value for value in values if is_torch_tensor(value)}
        weights = list(filter(_is_worth_mapping, tensors.values()))
        if sum(weight.nbytes for weight in weights) < SMALLEST_FILE:
            return {}
        torch = sys.modules["torch"]
        try:
            held = self.hold([weight.detach().reshape(-1).view(torch.uint8).numpy().data] for weight in weights)
        except OSError:
            return {}
        copies: dict[int, object] = {}
        for weight, memory in zip(weights, held):
            copy = torch.frombuffer(memory, dtype=weight.dtype).as_strided(weight.shape, weight.stride())
            is_parameter = type(weight) is not torch.Tensor
            copies[id(weight)] = torch.nn.Parameter(copy, weight.requires_grad) if is_parameter else copy
        return copies

    def page_out(self) -> None:
        """Give the pages back to the system. Those that are read again come back by themselves."""
        if self._memory is not None:
            host_system().page_out(self._memory)
