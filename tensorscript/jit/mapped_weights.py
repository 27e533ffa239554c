"""Keeps the weights of a frozen module in a file, since once they are packed its code no longer reads them."""

from __future__ import annotations

import contextlib
import mmap
import sys
import tempfile
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tensorscript.jit.objects import is_torch_tensor

if TYPE_CHECKING:
    from torch import Tensor

SMALLEST_WEIGHT, SMALLEST_FILE = 1 << 16, 1 << 24
"""In bytes. Less is not worth a page fault, or an open file."""
_PAGE_OUT = 21
"""Linux's MADV_PAGEOUT, which unlike MADV_DONTNEED keeps what was written to a page."""


def _is_worth_mapping(value: Tensor) -> bool:
    torch = sys.modules["torch"]
    if type(value) is not torch.nn.Parameter or value.layout != torch.strided:
        return False
    is_plain = value.is_cpu and value.is_contiguous() and not (value.is_quantized or value.is_complex())
    return is_plain and value.nbytes >= SMALLEST_WEIGHT


class MappedWeights:
    """An unnamed temporary file, mapped privately: a write or a fork behaves as with any other memory."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | None = None

    def copies_of(self, values: Iterable[object]) -> dict[int, object]:
        """Copies of the large parameters, by the ids of the originals; none if the file cannot be written."""
        tensors = {id(value): value for value in values if is_torch_tensor(value)}
        weights = list(filter(_is_worth_mapping, tensors.values()))
        if sum(weight.nbytes for weight in weights) < SMALLEST_FILE:
            return {}
        torch, offsets = sys.modules["torch"], []
        try:
            with tempfile.TemporaryFile() as file:
                for weight in weights:
                    offsets.append(file.seek(-file.tell() % mmap.PAGESIZE, 1))
                    file.write(weight.detach().reshape(-1).view(torch.uint8).numpy())
                file.flush()
                self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        except OSError:
            return {}
        copies: dict[int, object] = {}
        for weight, offset in zip(weights, offsets):
            flat = torch.frombuffer(self._memory, dtype=weight.dtype, count=weight.numel(), offset=offset)
            copies[id(weight)] = torch.nn.Parameter(
                flat.as_strided(weight.shape, weight.stride()), weight.requires_grad
            )
        return copies

    def page_out(self) -> None:
        """Give the pages back to the system. Those that are read again come back by themselves."""
        if self._memory is not None:
            with contextlib.suppress(OSError):
                self._memory.madvise(_PAGE_OUT)
