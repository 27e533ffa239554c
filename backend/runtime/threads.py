"""The pool of threads.

Each thread has its own share of a loop, so it meets the same data in one kernel after another, and then helps
with what is left of the others'. The caller never waits for a worker to wake: it may do everything itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from tensorscript.backend.native.language import (
    NULL,
    Array,
    Bytes,
    Struct,
    address_of,
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_store,
    pause,
    reinterpret,
    shared,
    size_of,
)
from tensorscript.backend.runtime import libc, memory, system
from tensorscript.dialects.abi import ALIGNMENT

MOST_THREADS = 256
LINE = 16
"""In ints: two cache lines, as they are fetched in pairs."""
SPIN_NANOSECONDS = 300_000
"""How long an idle worker spins before it sleeps: longer than the gap between two kernels of a model."""
SPINS_PER_CLOCK_READ, SPINS_PER_YIELD = 256, 4096
"""Both cost as much as many spins."""
WORTH_THREADS = 8_000
"""In cycles: a shorter loop is done before other threads could join it. Each gets at least half as much."""
PIECES = 16
"""A share is taken in so many pieces."""


class Pool(Struct):
    epoch: int
    """Odd while a loop is open for workers to join."""
    task: Callable[[Bytes, int, int, Bytes], None]
    environment: Bytes
    piece: int
    taking_part: int
    scratch: Bytes
    scratch_size: int
    """Of each thread's part."""
    is_reversed: int
    """Whether each share is taken from its end."""
    padding: Annotated[Array[int], LINE - 8]
    working: int
    more_padding: Annotated[Array[int], LINE - 1]
    is_busy: int
    wanted: int
    started: int
    sleeping: int
    last_padding: Annotated[Array[int], LINE - 4]
    shares: Annotated[Array[int], LINE * MOST_THREADS]
    """For each thread, how many iterations of its share are taken, how many it has, and its first."""


pool = shared(Pool)


def set_count(count: int) -> None:
    pool.wanted = min(count, MOST_THREADS)


def after_fork() -> None:
    """The workers are gone, and one may have been at work."""
    wanted = pool.wanted
    libc.memset(pool, 0, size_of(Pool))
    pool.wanted = wanted


def _work(thread: int) -> None:
    count, piece, task, environment = pool.taking_part, pool.piece, pool.task, pool.environment
    for offset in range(count):
        share = pool.shares + LINE * ((thread + offset) % count)
        size, first = share[1], share[2]
        while atomic_load(share[0]) < size:
            begin = atomic_add(share[0], piece)
            end = min(begin + piece, size)
            if begin < size:
                if pool.is_reversed:
                    begin, end = size - end, size - begin
                task(environment, first + begin, first + end, pool.scratch + thread * pool.scratch_size)


def _next_epoch(last: int) -> int:
    """Wait for a loop that is newer than `last`: spinning at first, then asleep."""
    deadline, spins = 0, 0
    while True:
        epoch = atomic_load(pool.epoch)
        if epoch & 1 and epoch != last:
            return epoch
        pause()
        spins += 1
        if spins % SPINS_PER_CLOCK_READ == 0:
            now = system.nanoseconds()
            deadline = deadline if deadline else now + SPIN_NANOSECONDS
            if now > deadline:
                atomic_add(pool.sleeping, 1)
                system.wait(address_of(pool.epoch), epoch)
                atomic_add(pool.sleeping, -1)
                deadline = 0


def _worker(thread: int) -> int:
    epoch = 0
    while True:
        epoch = _next_epoch(epoch)
        atomic_add(pool.working, 1)
        if atomic_load(pool.epoch) == epoch and thread < pool.taking_part:
            _work(thread)
        atomic_add(pool.working, -1)


def _start_workers(count: int) -> None:
    while pool.started < count and system.start_thread(_worker, pool.started + 1):
        pool.started += 1


def share(
    task: Callable[[Bytes, int, int, Bytes], None], environment: Bytes, count: int, cycles: int, size: int
) -> bool:
    """Run `task` over all iterations up to `count`, each of which takes about `cycles`. A thread gets `size` bytes."""
    threads = min(min(pool.wanted, count), int(min(float(count) * cycles / (WORTH_THREADS // 2), MOST_THREADS)))
    total = memory.rounded(max(threads, 1) * size + ALIGNMENT)
    block: Bytes = memory.allocate(total) if size else NULL
    if size and not block:
        return False
    scratch = reinterpret(Bytes, (reinterpret(int, block) + ALIGNMENT - 1) & -ALIGNMENT)
    # While one call has the pool, others run on their own threads.
    if threads < 2 or atomic_exchange(pool.is_busy, 1):
        task(environment, 0, count, scratch)
    else:
        # A loop that runs again, as in a recurrent layer, starts with the data that it has just left in the cache.
        pool.is_reversed = task is pool.task and not pool.is_reversed
        pool.task, pool.environment, pool.scratch, pool.scratch_size = task, environment, scratch, size
        _run_together(threads, count, cycles)
    if size:
        memory.give_back(block, total)
    return True


def _run_together(threads: int, count: int, cycles: int) -> None:
    _start_workers(threads - 1)
    pool.taking_part = threads
    pool.piece = max(max(count // (threads * PIECES), WORTH_THREADS // 2 // cycles), 1)
    for thread in range(threads):
        share, first = pool.shares + LINE * thread, count * thread // threads
        share[0], share[1], share[2] = 0, count * (thread + 1) // threads - first, first
    atomic_add(pool.epoch, 1)
    if atomic_load(pool.sleeping):
        system.wake_all(address_of(pool.epoch))
    _work(0)
    atomic_add(pool.epoch, 1)
    spins = 0
    while atomic_load(pool.working):
        pause()
        spins += 1
        if spins % SPINS_PER_YIELD == 0:
            system.yield_thread()
    atomic_store(pool.is_busy, 0)
