"""Running totals along the middle dimension of a contiguous tensor of three. Those of floats are kept in float64."""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from tensorscript.backend.native.language import F32, Array, Bytes, extern, reinterpret
from tensorscript.backend.runtime import libc, rows
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, INT64, TENSOR_DTYPES

SINGLES, DOUBLES, INTS = (TENSOR_DTYPES.index(dtype) for dtype in (FLOAT32, FLOAT64, INT64))
FEWEST_PAIRED = 16
"""Fewer rows are better shared among threads."""
STRIP = 512
"""So many columns are taken together."""


@extern
def exp(x: float) -> float: ...
@extern
def log1p(x: float) -> float: ...


def _read(data: Bytes, dtype: int, at: int) -> float:
    return reinterpret(Array[F32], data)[at] if dtype == SINGLES else reinterpret(Array[float], data)[at]


def _write(data: Bytes, dtype: int, at: int, value: float) -> None:
    if dtype == SINGLES:
        reinterpret(Array[F32], data)[at] = value
    else:
        reinterpret(Array[float], data)[at] = value


def _strips_of(tensor: Tensor) -> int:
    return (tensor.layout[2] + STRIP - 1) // STRIP


def _accumulate_row(source: Tensor, multiplies: int, result: Tensor, number: int, _: Array[int]) -> None:
    """Each kind has its own loop, so that a total waits for nothing but the one before."""
    start, stop = number * source.layout[1], (number + 1) * source.layout[1]
    given, found, dtype = source.data, result.data, source.dtype
    terms, totals = reinterpret(Array[int], given), reinterpret(Array[int], found)
    total, whole = float(multiplies), multiplies
    if dtype == INTS and multiplies:
        for at in range(start, stop):
            whole *= terms[at]
            totals[at] = whole
    elif dtype == INTS:
        for at in range(start, stop):
            whole += terms[at]
            totals[at] = whole
    elif multiplies:
        for at in range(start, stop):
            total *= _read(given, dtype, at)
            _write(found, dtype, at, total)
    else:
        for at in range(start, stop):
            total += _read(given, dtype, at)
            _write(found, dtype, at, total)


def _add_up_two_rows(source: Tensor, _: int, result: Tensor, number: int, __: Array[int]) -> None:
    """One total is added while the other waits for its last addition. An odd row at the end pairs with itself."""
    length = source.layout[1]
    given, found = reinterpret(Array[float], source.data), reinterpret(Array[float], result.data)
    first, second = 2 * number * length, min(2 * number + 1, source.layout[0] - 1) * length
    upper, lower = 0.0, 0.0
    for at in range(length):
        upper, lower = upper + given[first + at], lower + given[second + at]
        found[first + at], found[second + at] = upper, lower


def _accumulate_strip(source: Tensor, multiplies: int, result: Tensor, number: int, wholes: Array[int]) -> None:
    """Some neighbouring columns of one block."""
    length, step, strips = source.layout[1], source.layout[2], _strips_of(source)
    given, found, dtype, first = source.data, result.data, source.dtype, number % strips * STRIP
    width, totals = min(STRIP, step - first), reinterpret(Array[float], wholes)
    for column in range(width):
        wholes[column] = multiplies if dtype == INTS else reinterpret(int, float(multiplies))
    for row in range(number // strips * length, (number // strips + 1) * length):
        at = row * step + first
        if dtype == INTS:
            for column in range(width):
                term = reinterpret(Array[int], given)[at + column]
                wholes[column] = wholes[column] * term if multiplies else wholes[column] + term
            libc.memmove(reinterpret(Array[int], found) + at, wholes, 8 * width)
        else:
            for column in range(width):
                value = _read(given, dtype, at + column)
                totals[column] = totals[column] * value if multiplies else totals[column] + value
                _write(found, dtype, at + column, totals[column])


def accumulate(source: Tensor, multiplies: int, result: Tensor) -> bool:
    """Of float32, float64 or int64, into a tensor of the same dtype and size, which may be `source` itself."""
    blocks, length, step = source.layout[0], source.layout[1], source.layout[2]
    if step == 1 and blocks >= FEWEST_PAIRED and source.dtype == DOUBLES and not multiplies:
        return rows.share(_add_up_two_rows, source, 0, result, (blocks + 1) // 2, 4 * length, 0)
    if step == 1:
        return rows.share(_accumulate_row, source, multiplies, result, blocks, 4 * length, 0)
    count, cycles = blocks * _strips_of(source), 2 * length * min(step, STRIP)
    return rows.share(_accumulate_strip, source, multiplies, result, count, cycles, STRIP)


def accumulate_logarithms(tensor: Tensor) -> bool:
    step, span = tensor.layout[2], tensor.layout[1] * tensor.layout[2]
    for block in range(tensor.layout[0]):
        data = reinterpret(Array[float], tensor.data) + block * span
        for at in range(step, span):
            high, low = data[at - step], data[at]
            if low > high:
                high, low = low, high
            data[at] = high + log1p(1.0 if low == high else exp(low - high))
    return True


def locate_maxima(keys: Tensor, positions: Tensor) -> bool:
    """For each key, the last position so far that holds the greatest."""
    step, span = keys.layout[2], keys.layout[1] * keys.layout[2]
    for block in range(keys.layout[0]):
        data = reinterpret(Array[int], keys.data) + block * span
        found = reinterpret(Array[int], positions.data) + block * span
        for at in range(span):
            best = found[at - step] if at >= step else 0
            found[at] = at // step if data[at] >= data[best * step + at % step] else best
    return True
