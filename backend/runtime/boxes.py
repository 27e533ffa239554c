"""Routines on bounding boxes. Their tensors are contiguous."""

from __future__ import annotations

from tensorscript.backend.native.language import F32, Array, reinterpret, stack
from tensorscript.backend.runtime.structs import Tensor


def _rounded(value: float, is_single: int) -> float:
    """A result as the type of the boxes would hold it, so that an overlap at the threshold is judged the same."""
    if not is_single:
        return value
    narrow = stack(Array[F32])
    narrow[0] = value
    return narrow[0]


def _area(width: float, height: float, is_single: int) -> float:
    return _rounded(_rounded(width, is_single) * _rounded(height, is_single), is_single)


def _shared_length(first: Array[float], second: Array[float]) -> float:
    start = second[0] if first[0] < second[0] else first[0]
    end = second[2] if second[2] < first[2] else first[2]
    return end - start if end > start else 0.0


def suppress(boxes: Tensor, threshold: float, is_single: int, kept: Tensor) -> bool:
    """Flag each box that no flagged box before it overlaps by more than `threshold` of their union."""
    count, corners = boxes.layout[0], reinterpret(Array[float], boxes.data)
    for position in range(count):
        kept.data[position] = 1
    for position in range(count):
        if kept.data[position]:
            best = corners + 4 * position
            area = _area(best[2] - best[0], best[3] - best[1], is_single)
            for later in range(position + 1, count):
                if kept.data[later]:
                    box = corners + 4 * later
                    shared = _area(_shared_length(best, box), _shared_length(best + 1, box + 1), is_single)
                    if shared != 0.0 or threshold < 0.0:
                        both = _rounded(area + _area(box[2] - box[0], box[3] - box[1], is_single), is_single)
                        if _rounded(shared / _rounded(both - shared, is_single), is_single) > threshold:
                            kept.data[later] = 0
    return True
