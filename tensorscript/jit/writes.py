"""What must happen around a call that may write to the caller's tensors and arrays."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorscript.jit.memory_regions import region_of
from tensorscript.jit.objects import Array, TensorOrArray, is_torch_tensor


def check_writable(written: Mapping[str, TensorOrArray], unaliased: Sequence[Array]) -> None:
    for name, array in written.items():
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise ValueError(f"{name} is read-only, and the program may write to it")
        if any(array is other for other in unaliased):
            raise ValueError(
                f"the program may write to {name}, which overlaps another argument, and one of the two has negative "
                "or uneven strides or the other byte order: pass a copy"
            )


class Backup(NamedTuple):
    """A view of a tensor, which stays on its memory whatever the call assigns, and a copy of its elements."""

    tensor: TensorOrArray
    content: TensorOrArray


def back_up(tensors: Iterable[TensorOrArray]) -> list[Backup]:
    """A call that is deoptimized runs again from its start, so its writes must be undone."""
    views = [tensor.detach() if is_torch_tensor(tensor) else tensor for tensor in tensors]
    return [Backup(view, view.clone() if is_torch_tensor(view) else view.copy()) for view in views]


def restore(backups: Iterable[Backup]) -> None:
    for tensor, content in backups:
        if is_torch_tensor(tensor):
            # Through `.data`, so that the version stays; in inference mode, so that any tensor may be written.
            with sys.modules["torch"].inference_mode():
                tensor.data[...] = content
        else:
            tensor[...] = content


def bump_versions(written: Iterable[TensorOrArray]) -> None:
    """Let autograd know, so that it refuses a backward pass over values that are gone."""
    if tensors := list(filter(is_torch_tensor, written)):
        sys.modules["torch"].autograd.graph.increment_version(tensors)


class ReadOnly(NamedTuple):
    tensor: TensorOrArray
    content: bytes


def _bytes_of(tensor: TensorOrArray) -> bytes:
    region = region_of(tensor)
    return region.memory.tobytes() if region is not None else b""


def back_up_inference_tensors(written: Iterable[TensorOrArray]) -> list[ReadOnly]:
    """Outside inference mode, torch lets nothing write to these.

    The compiler knows only that a call may write to an input. So it is not refused beforehand, but checked afterwards.
    """
    tensors = [tensor for tensor in written if is_torch_tensor(tensor) and tensor.is_inference()]
    if not tensors or sys.modules["torch"].is_inference_mode_enabled():
        return []
    return [ReadOnly(tensor.detach(), _bytes_of(tensor)) for tensor in tensors]


def require_unchanged(read_only: Iterable[ReadOnly]) -> None:
    """Eager too makes the write, and raises after it."""
    if any(_bytes_of(tensor) != content for tensor, content in read_only):
        raise RuntimeError(
            "Inplace update to inference tensor outside InferenceMode is not allowed. "
            "You can make a clone to get a normal tensor before doing inplace update."
        )
