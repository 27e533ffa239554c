"""Whether weights that are not frozen have changed. A write through `.data` or NumPy leaves no other trace."""

from __future__ import annotations

from tensorscript.backend.native.language import (
    Array,
    Bytes,
    Struct,
    Value,
    atomic_add,
    folded_product,
    reinterpret,
    size_of,
    stack,
)
from tensorscript.backend.runtime import libc, tensors, threads
from tensorscript.backend.runtime.structs import Tensor

CHUNK_BYTES, STEP_BYTES = 1 << 16, 64
"""Threads hash chunks apart from each other, a cache line in each step."""
CHUNK_CYCLES = CHUNK_BYTES // 8
KEY_0, KEY_1, KEY_2, KEY_3 = 0x243F6A8885A308D3, 0x13198A2E03707345, 0x452821E638D01377, 0x3F84D5B5B5470917
"""Digits of pi. A product forgets what came before only if one of its words equals such a key."""


class Survey(Struct):
    slots: Array[Value]
    places: Array[int]
    """A count, and then the slot of each weight."""
    starts: Array[int]
    """The number of each weight's first chunk, and last the number of chunks."""
    hashes: Array[int]


def _hash_lines(words: Array[int], count: int, seed: int) -> int:
    """Four chains, so that each multiplication need not wait for the one before."""
    a, b, c, d = seed, seed ^ KEY_1, seed ^ KEY_2, seed ^ KEY_3
    for _ in range(count):
        a = folded_product(words[0] ^ KEY_0, words[1] ^ a)
        b = folded_product(words[2] ^ KEY_1, words[3] ^ b)
        c = folded_product(words[4] ^ KEY_2, words[5] ^ c)
        d = folded_product(words[6] ^ KEY_3, words[7] ^ d)
        words += STEP_BYTES // size_of(int)
    return folded_product(folded_product(a ^ KEY_0, b) ^ KEY_1, folded_product(c ^ KEY_2, d))


def _hash(data: Bytes, size: int, number: int) -> int:
    whole, rest = size // STEP_BYTES, stack(Bytes, STEP_BYTES)
    libc.memset(rest, 0, STEP_BYTES)
    libc.memmove(rest, data + whole * STEP_BYTES, size % STEP_BYTES)
    seed = _hash_lines(reinterpret(Array[int], rest), 1, folded_product(number ^ KEY_1, KEY_3))
    return _hash_lines(reinterpret(Array[int], data), whole, seed)


def _weight(survey: Survey, position: int) -> Tensor:
    return reinterpret(Tensor, survey.slots[survey.places[1 + position]].bits)


def _bytes_of(tensor: Tensor) -> int:
    return tensors.count_of(tensor) * tensors.item_size(tensor.dtype)


def _hash_chunks(environment: Bytes, begin: int, end: int, scratch: Bytes) -> None:
    survey, position = reinterpret(Survey, environment), 0
    for chunk in range(begin, end):
        while survey.starts[position + 1] <= chunk:
            position += 1
        weight, offset = _weight(survey, position), (chunk - survey.starts[position]) * CHUNK_BYTES
        size = min(_bytes_of(weight) - offset, CHUNK_BYTES)
        atomic_add(survey.hashes[position], _hash(weight.data + offset, size, offset))


def hash_all(slots: Array[Value], places: Array[int], hashes: Array[int]) -> bool:
    """Of the dense tensors in some slots. `places` is as in a `Survey`."""
    survey, count, total = stack(Survey), places[0], 0
    survey.slots, survey.places, survey.hashes = slots, places, hashes
    survey.starts = reinterpret(Array[int], libc.calloc(count + 1, size_of(int)))
    if not survey.starts:
        return False
    for position in range(count):
        size = _bytes_of(_weight(survey, position))
        hashes[position], total = 0, total + size
        survey.starts[position + 1] = survey.starts[position] + (size + CHUNK_BYTES - 1) // CHUNK_BYTES
    chunks = max(survey.starts[count], 1)
    cycles = max(total // chunks * CHUNK_CYCLES // CHUNK_BYTES, 1)
    threads.share(_hash_chunks, reinterpret(Bytes, survey), survey.starts[count], cycles, 0)
    libc.free(survey.starts)
    return True


def are_unchanged(slots: Array[Value], places: Array[int], expected: Array[int]) -> bool:
    size = places[0] * size_of(int)
    hashes = reinterpret(Array[int], libc.malloc(size))
    is_same = bool(hashes) and hash_all(slots, places, hashes) and libc.memcmp(hashes, expected, size) == 0
    libc.free(hashes)
    return is_same
