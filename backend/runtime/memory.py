"""Memory for tensors. Blocks are reused: fresh pages cost a fault each, and `malloc` as much as a tiny kernel."""

from __future__ import annotations

from typing import Annotated

from tensorscript.backend.native.language import (
    NULL,
    Array,
    Bytes,
    Struct,
    atomic_add,
    atomic_exchange,
    atomic_store,
    folded_product,
    reinterpret,
    shared,
    stack,
)
from tensorscript.backend.runtime import libc, system

LARGE = 1 << 17
"""From this size on, glibc's `malloc` would map and unmap each block."""
KEPT_BLOCKS = 256
FEWEST_KEPT_BYTES = 1 << 26
MOST_KEPT_BYTES = 1 << 30
"""Between these, twice as much is kept as was ever in use at once."""
SMALL, GRAIN, SMALL_SIZES = 1 << 10, 64, 17
"""Sizes up to the first are multiples of the second."""
SHELVES, SHELF_BYTES, SHELF_WORDS = 16, 1 << 18, 32
STACK_SHIFT = 20
"""The stacks of two threads differ in the bits of their addresses from here on."""


class Shelf(Struct):
    """The small blocks that one thread has freed, or a few threads."""

    is_locked: int
    total: int
    first: Annotated[Array[Bytes], SMALL_SIZES]
    """By size. The first word of each block points to the next."""


class Shelves(Struct):
    words: Annotated[Array[int], SHELVES * SHELF_WORDS]


class Spare(Struct):
    """Oldest first."""

    is_locked: int
    count: int
    total: int
    in_use: int
    most_in_use: int
    addresses: Annotated[Array[int], KEPT_BLOCKS]
    sizes: Annotated[Array[int], KEPT_BLOCKS]


class Census(Struct):
    is_taken: int
    live: int


shelves, spare, census = shared(Shelves), shared(Spare), shared(Census)


def count_objects(change: int) -> None:
    """Every block, string and container is counted when it is made and when it is freed, once anyone has asked."""
    if census.is_taken:
        atomic_add(census.live, change)


def count_live() -> int:
    census.is_taken = 1
    return census.live


def rounded(size: int) -> int:
    """Large sizes come in eight steps to a power of two, so that blocks fit other requests."""
    if size < LARGE:
        return size if size > SMALL else (size + GRAIN - 1) & -GRAIN
    step = LARGE // 8
    while step * 16 <= size:
        step *= 2
    return (size + step - 1) // step * step


def _take(position: int) -> int:
    address = spare.addresses[position]
    spare.total -= spare.sizes[position]
    spare.count -= 1
    for later in range(position, spare.count):
        spare.addresses[later], spare.sizes[later] = spare.addresses[later + 1], spare.sizes[later + 1]
    return address


def allocate(size: int) -> Bytes:
    """`size` must have been `rounded`."""
    block = _find(size)
    if block:
        count_objects(1)
    return block


def _own_shelf() -> Shelf:
    """Locked, or null if another thread has it."""
    thread = folded_product(reinterpret(int, stack(Bytes)) >> STACK_SHIFT, 0x1E3779B97F4A7C15) >> 32
    shelf = reinterpret(Shelf, shelves.words + (thread & SHELVES - 1) * SHELF_WORDS)
    return shelf if not atomic_exchange(shelf.is_locked, 1) else NULL


def _find_small(size: int) -> Bytes:
    shelf = _own_shelf()
    block: Bytes = shelf.first[size // GRAIN] if shelf else NULL
    if block:
        shelf.first[size // GRAIN], shelf.total = reinterpret(Array[Bytes], block)[0], shelf.total - size
    if shelf:
        atomic_store(shelf.is_locked, 0)
    return block if block else libc.malloc(size)


def _shelve(block: Bytes, size: int) -> bool:
    shelf = _own_shelf()
    has_room = bool(shelf) and shelf.total < SHELF_BYTES
    if has_room:
        reinterpret(Array[Bytes], block)[0] = shelf.first[size // GRAIN]
        shelf.first[size // GRAIN], shelf.total = block, shelf.total + size
    if shelf:
        atomic_store(shelf.is_locked, 0)
    return has_room


def _find(size: int) -> Bytes:
    if size < LARGE:
        return libc.malloc(size) if size > SMALL else _find_small(size)
    address = 0
    # A thread that finds the list in use does without it.
    if not atomic_exchange(spare.is_locked, 1):
        for position in range(spare.count - 1, -1, -1):
            if spare.sizes[position] == size:
                address = _take(position)
                break
        atomic_store(spare.is_locked, 0)
    address = address if address else system.map_pages(size)
    if address:
        spare.most_in_use = max(spare.most_in_use, atomic_add(spare.in_use, size) + size)
    return reinterpret(Bytes, address)


def _shrink(count: int, total: int) -> None:
    while spare.count > count or (spare.count and spare.total > total):
        size = spare.sizes[0]
        system.unmap_pages(_take(0), size)


def give_back(block: Bytes, size: int) -> None:
    count_objects(-1)
    if size < LARGE:
        if size > SMALL or not _shelve(block, size):
            libc.free(block)
        return
    atomic_add(spare.in_use, -size)
    most = min(max(2 * spare.most_in_use, FEWEST_KEPT_BYTES), MOST_KEPT_BYTES)
    if size > most or atomic_exchange(spare.is_locked, 1):
        system.unmap_pages(reinterpret(int, block), size)
    else:
        _shrink(KEPT_BLOCKS - 1, most - size)
        spare.addresses[spare.count], spare.sizes[spare.count] = reinterpret(int, block), size
        spare.count += 1
        spare.total += size
        atomic_store(spare.is_locked, 0)


def trim() -> None:
    """Return the spare blocks to the system."""
    if not atomic_exchange(spare.is_locked, 1):
        _shrink(0, 0)
        atomic_store(spare.is_locked, 0)
