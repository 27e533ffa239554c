"""Arrays that compiled code cannot take as they lie in memory: with negative or uneven strides, or byte-swapped."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tensorscript.frontend.signature import needs_copy
from tensorscript.jit.objects import Array


class Copied(NamedTuple):
    arguments: list[object]
    unaliased: list[Array]
    """Those that overlapped another argument, and no longer do. A write to one would not reach the other."""


@contextmanager
def as_copies(arguments: Sequence[object]) -> Iterator[Copied]:
    """The arguments, with copies for those that need one. Changes to a copy reach its original afterwards."""
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    originals = {id(array): array for array in arrays if needs_copy(array)}
    copies = {key: np.array(array, array.dtype.newbyteorder("="), order="C") for key, array in originals.items()}
    for key, copy in copies.items():
        copy.flags.writeable = originals[key].flags.writeable
    pairs = [(a, b) for a in originals.values() for b in arrays if a is not b and np.may_share_memory(a, b)]
    unaliased = [copies.get(id(array), array) for pair in pairs for array in pair]
    try:
        yield Copied([copies.get(id(argument), argument) for argument in arguments], unaliased)
    finally:
        for key, copy in copies.items():
            if copy.flags.writeable and copy.tobytes() != originals[key].astype(copy.dtype).tobytes():
                originals[key][...] = copy
