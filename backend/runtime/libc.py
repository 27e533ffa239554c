"""What the runtime uses of the C library."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorscript.backend.native.language import I32, Array, Bytes, Struct, Text, extern, stack

Pointer = Bytes | Any
"""Any pointer."""


class TimeSpec(Struct):
    seconds: int
    nanoseconds: int


@extern
def malloc(size: int) -> Bytes: ...
@extern
def calloc(count: int, size: int) -> Bytes: ...
@extern
def realloc(memory: Pointer, size: int) -> Bytes: ...
@extern
def free(memory: Pointer) -> None: ...
@extern
def memmove(destination: Pointer, source: Pointer, size: int) -> Bytes: ...
@extern
def memset(destination: Pointer, byte: I32, size: int) -> Bytes: ...
@extern
def memcmp(first: Pointer, second: Pointer, size: int) -> I32: ...
@extern
def strlen(text: Text) -> int: ...
@extern
def snprintf(buffer: Bytes, size: int, template: Text, *values: Any) -> I32: ...
@extern
def strtod(text: Text, end: Array[Bytes]) -> float: ...
@extern
def mmap(address: Pointer, size: int, protection: I32, flags: I32, file: I32, offset: int) -> int: ...
@extern
def munmap(address: int, size: int) -> I32: ...
@extern
def madvise(address: int, size: int, advice: I32) -> I32: ...
@extern
def clock_gettime(clock: I32, time: TimeSpec) -> I32: ...
@extern
def sched_yield() -> I32: ...
@extern
def pthread_create(thread: Array[int], attributes: Pointer, start: Callable[[int], int], argument: int) -> I32: ...
@extern
def pthread_detach(thread: int) -> I32: ...
@extern
def pthread_mutex_lock(mutex: Pointer) -> I32: ...
@extern
def pthread_mutex_unlock(mutex: Pointer) -> I32: ...
@extern
def pthread_cond_wait(condition: Pointer, mutex: Pointer) -> I32: ...
@extern
def pthread_cond_broadcast(condition: Pointer) -> I32: ...


CLOCK_MONOTONIC = 1


def nanoseconds() -> int:
    time = stack(TimeSpec)
    clock_gettime(CLOCK_MONOTONIC, time)
    return time.seconds * 1_000_000_000 + time.nanoseconds
