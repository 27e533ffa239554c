"""Builtins of TorchScript's archives that mean something else than Python's of the same name."""

from __future__ import annotations

import math
from collections.abc import (
    Iterable,
    MutableMapping,
)

from tensorscript.frontend.standins.protocols import (
    Function,
    K,
    T,
    Tensor,
)


def popitem(table: MutableMapping[K, T]) -> object:
    """The first item, where Python takes the last."""
    if not table:
        raise KeyError("popitem(): dictionary is empty")
    key = next(iter(table))
    return key, table.pop(key)


def rsplit(text: str, separator: str = " ", most: int = -1) -> list[str]:
    return text.rsplit(separator, most)


def strip(text: str, characters: str = " \n\t\f\v") -> str:
    return text.strip(characters)


def lstrip(text: str, characters: str = " \n\t\f\v") -> str:
    return text.lstrip(characters)


def rstrip(text: str, characters: str = " \n\t\f\v") -> str:
    return text.rstrip(characters)


def zfill(text: str, width: int) -> str:
    """A sign gets no special treatment."""
    return text.rjust(width, "0")


def list_with_default(sizes: list[int], defaults: list[int]) -> list[int]:
    """Old archives call this for adaptive pooling. Its list cannot hold the None that a default would replace."""
    if len(defaults) <= len(sizes):
        raise RuntimeError(f"Input dimension should be at least {len(sizes) + 1}")
    return sizes


def with_floats(items: Iterable[float]) -> Iterable[object]:
    """A list or dict of numbers whose ints have become floats. If it has none, it stays the same object."""
    has_int = False
    for item in items.values() if isinstance(items, dict) else items:
        has_int |= isinstance(item, int)
    if not has_int:
        return items
    return {key: float(item) for key, item in items.items()} if isinstance(items, dict) else [*map(float, items)]


def _packed(valid: Tensor) -> Tensor:
    """The positions that a nested tensor would hold: in each row the first ones, as many as are valid."""
    return valid.new_ones(valid.shape).cumsum(1) <= valid.sum(1, keepdim=True)


def _nested_tensor_from_mask_left_aligned(source: Tensor, valid: Tensor) -> bool:
    if source.dim() != 3 or valid.shape != source.shape[:2]:
        raise RuntimeError("Mask size should match input size")
    return bool((_packed(valid) == valid).all())


def padding_mask(source: Tensor, valid: Tensor) -> Tensor:
    return source.new_zeros(valid.shape).masked_fill(~_packed(valid), -math.inf)


def padded(output: Tensor, padding: Tensor | None, value: float, sizes: list[int] | None = None) -> Tensor:
    """Without `sizes`, it is as long as the longest sequence."""
    if padding is None:
        raise RuntimeError("to_padded_tensor takes a nested tensor")
    filled = output.masked_fill((padding != 0).unsqueeze(-1), value)
    return filled if sizes is not None else filled[:, : int((padding == 0).sum(1).max())]


BUILTINS: dict[str, Function | str] = {
    function.__name__: function
    for function in (
        *(popitem, rsplit, strip, lstrip, rstrip, zfill, list_with_default),
        *(_nested_tensor_from_mask_left_aligned, padding_mask, padded),
    )
} | dict.fromkeys(["backward", "autograd.backward"], "autograd.backward")
