"""Sharing out among threads a routine that takes each row of a tensor alone."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.backend.native.language import Array, Bytes, Struct, reinterpret, stack
from tensorscript.backend.runtime import threads
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.dialects.abi import ALIGNMENT


class Job(Struct):
    routine: Callable[[Tensor, int, Tensor, int, Array[int]], None]
    source: Tensor
    option: int
    result: Tensor


def _run(environment: Bytes, begin: int, end: int, scratch: Bytes) -> None:
    job = reinterpret(Job, environment)
    for number in range(begin, end):
        job.routine(job.source, job.option, job.result, number, reinterpret(Array[int], scratch))


def share(
    routine: Callable[[Tensor, int, Tensor, int, Array[int]], None],
    source: Tensor,
    option: int,
    result: Tensor,
    count: int,
    cycles: int,
    spare: int,
) -> bool:
    """Call `routine` with each number up to `count`, and with room for `spare` ints. A call takes about `cycles`."""
    job = stack(Job)
    job.routine, job.source, job.option, job.result = routine, source, option, result
    size = (8 * spare + ALIGNMENT - 1) & -ALIGNMENT
    return threads.share(_run, reinterpret(Bytes, job), count, max(cycles, 1), size)


def length_of(tensor: Tensor) -> int:
    return tensor.layout[tensor.rank - 1]


def count_of(tensor: Tensor) -> int:
    count = 1
    for dimension in range(tensor.rank - 1):
        count *= tensor.layout[dimension]
    return count


def ints(tensor: Tensor, number: int) -> Array[int]:
    """A row of a contiguous int64 tensor."""
    return reinterpret(Array[int], tensor.data) + number * length_of(tensor)
