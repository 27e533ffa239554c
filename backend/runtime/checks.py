"""Where tensors lie in memory: for the checked mode (`passes.loops.check_bounds`), and to find overlapping operands."""

from __future__ import annotations

from typing import Annotated

from tensorscript.backend.native.language import Array, Struct, atomic_exchange, atomic_store, reinterpret, shared
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.backend.runtime.tensors import count_of, item_size

WIDEST_ACCESS = 512
"""In words."""


class Faults(Struct):
    has_happened: int
    elsewhere: Annotated[Array[int], WIDEST_ACCESS]
    """Where an access goes that is out of bounds."""


faults = shared(Faults)


def access(memory: int, offset: int, size: int, start: int, end: int) -> int:
    """`memory`, if the bytes from `offset` on are within bounds; else an address from which they do no harm."""
    if start <= memory + offset and memory + offset + size <= end:
        return memory
    atomic_store(faults.has_happened, 1)
    return reinterpret(int, faults.elsewhere) - offset


def flag_fault(is_outside: bool) -> None:
    if is_outside:
        atomic_store(faults.has_happened, 1)


def passed() -> bool:
    """Whether all accesses were within bounds since this was last asked."""
    return not atomic_exchange(faults.has_happened, 0)


def span(tensor: Tensor) -> int:
    """How many elements there are from the first of a tensor to its last."""
    last = 0
    for dimension in range(tensor.rank):
        if not tensor.layout[dimension]:
            return 0
        last += (tensor.layout[dimension] - 1) * tensor.layout[tensor.rank + dimension]
    return last + 1


def holds(source: Tensor, view: Tensor) -> bool:
    first = distance(source, view)
    last = first
    for dimension in range(view.rank):
        reach = (view.layout[dimension] - 1) * view.layout[view.rank + dimension]
        first, last = first + min(reach, 0), last + max(reach, 0)
    return not count_of(view) or (first >= 0 and last < span(source))


def distance(first: Tensor, second: Tensor) -> int:
    """How many elements of their one dtype lie between the starts of two tensors."""
    return (reinterpret(int, second.data) - reinterpret(int, first.data)) // item_size(first.dtype)
