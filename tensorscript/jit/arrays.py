"""Arrays that compiled code cannot take as they lie in memory, and the arrays and tensors that it writes to."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorscript.frontend import library
from tensorscript.frontend.signature import needs_copy


@contextmanager
def as_copies(arguments: Sequence[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
    """The arguments with copies for those that need one, and those that have thereby lost an alias.

    Changes to a copy are passed on to its original afterwards.
    """
    originals = {id(argument): argument for argument in arguments if needs_copy(argument)}
    copies = {key: np.array(array, array.dtype.newbyteorder("="), order="C") for key, array in originals.items()}
    for key, copy in copies.items():
        copy.flags.writeable = originals[key].flags.writeable
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    pairs = [(a, b) for a in originals.values() for b in arrays if a is not b and np.may_share_memory(a, b)]
    parted = [copies.get(id(array), array) for pair in pairs for array in pair]
    try:
        yield [copies.get(id(argument), argument) for argument in arguments], parted
    finally:
        for key, copy in copies.items():
            if copy.flags.writeable and copy.tobytes() != originals[key].astype(copy.dtype).tobytes():
                originals[key][...] = copy


def check_writable(written: Mapping[str, Any], parted: Sequence[Any]) -> None:
    for name, array in written.items():
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise ValueError(f"{name} is read-only, and the program may write to it")
        if any(array is other for other in parted):
            raise ValueError(
                f"the program may write to {name}, which overlaps another argument, and one of the two has negative "
                "or uneven strides or the other byte order: pass a copy"
            )


def note_written(written: Iterable[Any]) -> None:
    """Let autograd know, so that it refuses a backward pass over values that are gone."""
    if tensors := [tensor for tensor in written if isinstance(tensor, library.torch_type("Tensor"))]:
        sys.modules["torch"].autograd.graph.increment_version(tensors)
