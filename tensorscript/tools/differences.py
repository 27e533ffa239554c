"""Saying how a value differs from the one that eager PyTorch gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

_FEWEST_ULPS = 4
"""The least slack, in units of the dtype's precision. The default tolerance is finer than half precision."""


def _tensor_difference(got: Any, want: Any, tolerance: float) -> str | None:
    got, want = (x.detach() if torch.is_tensor(x) else torch.from_numpy(np.array(x)) for x in (got, want))
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, and eager's is {want.dtype}{list(want.shape)}"
    is_wrong = got != want
    if want.is_floating_point() and want.numel():
        largest = want.nan_to_num(0, 0, 0).abs().max().item()
        slack = max(tolerance, _FEWEST_ULPS * torch.finfo(want.dtype).eps) * largest
        is_wrong = ~torch.isclose(got.double(), want.double(), rtol=0, atol=slack, equal_nan=True)
    if not is_wrong.any():
        return None
    first = tuple(is_wrong.nonzero()[0].tolist())
    count = f"{int(is_wrong.sum())} of {want.numel()} elements"
    return (
        f"differs in {count}; at {list(first)} it is {got[first].item():.7g}, and eager's is {want[first].item():.7g}"
    )


def differences(got: Any, want: Any, name: str, tolerance: float) -> Iterator[str]:
    numeric = (torch.Tensor, np.ndarray, np.generic)
    kind: Any = next((k for k in (numeric, float, tuple, list, dict) if isinstance(want, k)), type(want))
    if not isinstance(got, kind):
        yield f"{name} is a {type(got).__name__}, and eager's is a {type(want).__name__}"
    elif kind in (numeric, float):
        if found := _tensor_difference(got, want, tolerance):
            yield f"{name} {found}"
    elif kind in (tuple, list, dict):
        ours, theirs = (list(x if kind is dict else range(len(x))) for x in (got, want))
        if ours != theirs:
            yield f"{name} has the keys {ours}, and eager's has {theirs}"
            return
        for key in theirs:
            yield from differences(got[key], want[key], f"{name}[{key!r}]", tolerance)
    elif hasattr(want, "__dict__") and (dataclasses.is_dataclass(want) or kind.__eq__ is object.__eq__):
        if got is not want:
            yield from differences(vars(got), vars(want), f"vars({name})", tolerance)
    elif got != want:
        yield f"{name} is {got!r}, and eager's is {want!r}"
