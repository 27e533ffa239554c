"""Choosing the levels of activations, and rounding weights."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorscript.dialects.operators.torch.quantized import HISTOGRAM_SHIFT, PAIR_LIMIT, SMALLEST_SCALE

Array: TypeAlias = np.ndarray[Any, Any]
_SHRINKS = 0.5 ** (np.arange(256) / 32)
"""The parts of its extremes that the range of a histogram may be cut to."""
_RANGE_ROUNDS = 3
"""The two ends of a range are chosen alternately. Each depends little on the other, so a few rounds settle them."""
_WEIGHT_TRIALS = 6
"""The scales that are tried for each output. Every trial rounds the whole weight."""
_STEPS = 255
"""Between the 256 levels of an activation."""
_LARGEST_WEIGHT = 127


def _least_error_range(low: float, high: float, histogram: Array) -> tuple[float, float]:
    """A narrower range rounds finer and clips more: find the one with the least squared error."""
    (bins,) = histogram.nonzero()
    # The number of a bin is the upper bits of the float32 values in it.
    middles = (bins << HISTOGRAM_SHIFT | 1 << (HISTOGRAM_SHIFT - 1)).astype(np.uint32).view(np.float32)
    values, counts = middles.astype(np.float64).clip(low, high), histogram[bins]

    def best(lows: Array, highs: Array) -> int:
        lows, highs = lows.reshape(-1, 1), highs.reshape(-1, 1)
        # Rounding to steps of size s adds a squared error of s**2 / 12 on average.
        rounding = np.minimum(values**2, ((highs - lows) / _STEPS) ** 2 / 12)
        return int((((values - values.clip(lows, highs)) ** 2 + rounding) @ counts).argmin())

    start, end = low, high
    for _ in range(_RANGE_ROUNDS):
        end = high * _SHRINKS[best(np.array(start), high * _SHRINKS)]
        start = low * _SHRINKS[best(low * _SHRINKS, np.array(end))]
    return start, end


def levels_for(extremes: Array, histogram: Array | None) -> tuple[float, int]:
    """The scale and the zero point for what an observer saw. Zero is always a level, since borders hold it."""
    low, high = min(float(extremes[0]), 0.0), max(float(extremes[1]), 0.0)
    if histogram is not None:
        low, high = _least_error_range(low, high, histogram)
    scale = float(np.float32(max((high - low) / _STEPS, SMALLEST_SCALE) if high > low else 1))
    return scale, round(-low / scale)


def _within_limits(pairs: Array) -> Array:
    """The nearest integers of which neither, nor the sum of a pair, is too large."""
    first, second = pairs
    total = first + second
    excess = (total - total.clip(-PAIR_LIMIT, PAIR_LIMIT)) / 2
    first = np.rint(first - excess).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    second = (
        np.rint(second - excess).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).clip(-PAIR_LIMIT - first, PAIR_LIMIT - first)
    )
    return np.stack([first, second])


class RoundedWeight(NamedTuple):
    integers: Array
    scales: Array
    """One for each output."""


def round_weight(weight: Array, per_channel: bool) -> RoundedWeight:
    """The int8 form of a weight whose first two dimensions are its outputs and its inputs.

    AVX2 adds the products of two neighbouring inputs in 16 bits, so their weights must sum to at most `PAIR_LIMIT`.
    Few pairs come near that: the scale is the one, among some that clip those few, with the least squared error.
    """
    outputs, inputs = weight.shape[:2]
    if not weight.size:
        return RoundedWeight(weight.astype(np.int8), np.ones(outputs, np.float32))
    padded = np.pad(weight.reshape(outputs, inputs, -1), ((0, 0), (0, inputs % 2), (0, 0)))
    pairs = np.stack([padded[:, start::2].reshape(outputs if per_channel else 1, -1) for start in (0, 1)])
    finest = np.maximum(np.abs(pairs).max((0, 2)) / _LARGEST_WEIGHT, SMALLEST_SCALE)
    safe = np.maximum(np.abs(pairs.sum(0)).max(1) / PAIR_LIMIT, finest)
    best, least = safe, np.full(safe.shape, np.inf)
    for part in np.linspace(0, 1, _WEIGHT_TRIALS, dtype=np.float32):
        scale = safe + (finest - safe) * part
        exact = pairs / scale[:, None]
        error = np.square(_within_limits(exact) - exact).sum((0, 2)) * np.square(scale, dtype=np.float64)
        best, least = np.where(error < least, scale, best), np.minimum(error, least)
    rounded = np.empty(padded.shape, np.int8)
    for start, half in enumerate(_within_limits(pairs / best[:, None])):
        rounded[:, start::2] = half.reshape(outputs, -1, padded.shape[2])
    integers = rounded[:, :inputs].reshape(weight.shape).copy()
    return RoundedWeight(integers, np.broadcast_to(best, outputs).astype(np.float32))
