"""Tensors whose memory NumPy reads and writes too, where no mode sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tensorscript.frontend.trace.traces import have_same_elements

if TYPE_CHECKING:
    from tensorscript.tracing.recorder import Recorder


def _memory(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


class SharedMemory:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._tensors: list[tuple[Any, Any]] = []
        """Each with the elements that the trace knows it to have."""

    def add(self, tensor: Any) -> None:
        self._tensors.append((tensor, tensor.clone()))

    def _among(self, tensors: Iterable[Any] | None) -> list[tuple[Any, Any]]:
        if tensors is None or not self._tensors:
            return self._tensors
        memories = set(map(_memory, tensors))
        return [pair for pair in self._tensors if _memory(pair[0]) in memories]

    def before_use(self, tensors: Iterable[Any] | None = None) -> None:
        """Record what NumPy has written to these, or to any."""
        for tensor, known in self._among(tensors):
            if not have_same_elements(tensor, known):
                self.recorder.add("method", "copy_", tensor, self.recorder.copy_of(tensor))
                known.copy_(tensor)

    def after_write(self, tensors: Iterable[Any]) -> None:
        """NumPy may go on to read what torch has written."""
        for tensor, known in self._among(tensors):
            self.recorder.guard_elements(tensor, "a tensor that shares memory with an array had other elements")
            known.copy_(tensor)
