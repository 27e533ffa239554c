"""Fourier transforms of a length that only the run knows. They are computed in float64.

A length with small prime factors takes one sweep for each, in Stockham's order, which needs no reordering at the end.
Any other is written as a convolution of such a length, by Bluestein's method. Complex numbers are pairs of floats.
"""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from tensorscript.backend.native.language import F32, Array, Bytes, Struct, extern, reinterpret, stack
from tensorscript.backend.runtime import libc, threads
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.dialects.abi import ALIGNMENT
from tensorscript.dialects.dtypes import FLOAT32, TENSOR_DTYPES

SINGLES = TENSOR_DTYPES.index(FLOAT32)
LARGEST_RADIX = 31
"""A sweep's time grows with its radix. Beyond this, two transforms of over twice the length take less."""
CYCLES_PER_POINT = 40
PAIR_BYTES = 16
TURN = 6.283185307179586


@extern
def sin(x: float) -> float: ...
@extern
def cos(x: float) -> float: ...


class Job(Struct):
    source: Tensor
    result: Tensor
    sign: float
    """-1 for the inverse, which is the conjugate of the transform of the conjugate."""
    length: int
    """Of the sweeps: that of a row, or that of the convolution."""
    roots: Array[float]
    chirp: Array[float]
    kernel: Array[float]
    """The spectrum of what the rows are convolved with, divided by its length."""


def _set_root(pair: Array[float], power: int, n: int) -> None:
    """exp(-2 pi i power / n). Those on the axes are exact."""
    angle = TURN * float(power) / float(n)
    pair[0] = 0.0 if 4 * power % (2 * n) == n else cos(angle)
    pair[1] = 0.0 if 2 * power % n == 0 else -sin(angle)


def _set_product(pair: Array[float], real: float, imag: float, factor: Array[float]) -> None:
    pair[0], pair[1] = real * factor[0] - imag * factor[1], real * factor[1] + imag * factor[0]


def _radix_of(n: int) -> int:
    """A factor of n, or 0 if it has no small one."""
    if n % 4 == 0:
        return 4
    for radix in range(2, LARGEST_RADIX + 1):
        if n % radix == 0:
            return radix
    return 0


def _is_smooth(n: int, largest_radix: int) -> bool:
    for radix in range(2, largest_radix + 1):
        while n % radix == 0:
            n //= radix
    return n == 1


def _sweep_by_four(x: Array[float], y: Array[float], count: int, stride: int, roots: Array[float]) -> None:
    gap, step = 2 * count * stride, 2 * stride
    for group in range(count):
        turn = group * step
        for lane in range(stride):
            a, out = x + turn + 2 * lane, y + 4 * turn + 2 * lane
            b, c, d = a + gap, a + 2 * gap, a + 3 * gap
            even_real, even_imag, odd_real, odd_imag = a[0] + c[0], a[1] + c[1], b[0] + d[0], b[1] + d[1]
            rest_real, rest_imag, cross_real, cross_imag = a[0] - c[0], a[1] - c[1], b[1] - d[1], d[0] - b[0]
            out[0], out[1] = even_real + odd_real, even_imag + odd_imag
            _set_product(out + step, rest_real + cross_real, rest_imag + cross_imag, roots + turn)
            _set_product(out + 2 * step, even_real - odd_real, even_imag - odd_imag, roots + 2 * turn)
            _set_product(out + 3 * step, rest_real - cross_real, rest_imag - cross_imag, roots + 3 * turn)


def _sweep(x: Array[float], y: Array[float], radix: int, count: int, stride: int, roots: Array[float]) -> None:
    gap, step = 2 * count * stride, 2 * stride
    for group in range(count):
        for k in range(radix):
            out, twiddle = y + (radix * group + k) * step, roots + k * group * step
            for lane in range(stride):
                term = x + group * step + 2 * lane
                real, imag, power = term[0], term[1], 0
                for _ in range(radix - 1):
                    term += gap
                    power = power + k - radix if power + k >= radix else power + k
                    root = roots + power * gap
                    real += term[0] * root[0] - term[1] * root[1]
                    imag += term[0] * root[1] + term[1] * root[0]
                _set_product(out + 2 * lane, real, imag, twiddle)


def _transform_in_place(points: Array[float], spare: Array[float], length: int, roots: Array[float]) -> None:
    x, y, stride = points, spare, 1
    while stride < length:
        radix = _radix_of(length // stride)
        if radix == 4:
            _sweep_by_four(x, y, length // stride // 4, stride, roots)
        else:
            _sweep(x, y, radix, length // stride // radix, stride, roots)
        x, y, stride = y, x, stride * radix
    if x is not points:
        libc.memmove(points, x, PAIR_BYTES * length)


def _convolve(job: Job, points: Array[float], spare: Array[float], n: int) -> None:
    for k in range(n):
        _set_product(points + 2 * k, points[2 * k], points[2 * k + 1], job.chirp + 2 * k)
    libc.memset(points + 2 * n, 0, PAIR_BYTES * (job.length - n))
    _transform_in_place(points, spare, job.length, job.roots)
    for k in range(job.length):
        _set_product(points + 2 * k, points[2 * k], points[2 * k + 1], job.kernel + 2 * k)
        points[2 * k + 1] = -points[2 * k + 1]
    _transform_in_place(points, spare, job.length, job.roots)
    for k in range(n):
        _set_product(points + 2 * k, points[2 * k], -points[2 * k + 1], job.chirp + 2 * k)


def _transform_rows(environment: Bytes, begin: int, end: int, scratch: Bytes) -> None:
    job, points = reinterpret(Job, environment), reinterpret(Array[float], scratch)
    n, spare, is_single = job.source.layout[1], points + 2 * job.length, job.source.dtype == SINGLES
    for row in range(begin, end):
        start = 2 * n * row
        for at in range(2 * n):
            if is_single:
                points[at] = reinterpret(Array[F32], job.source.data)[start + at]
            else:
                points[at] = reinterpret(Array[float], job.source.data)[start + at]
            points[at] *= job.sign if at % 2 else 1.0
        if job.length == n:
            _transform_in_place(points, spare, n, job.roots)
        else:
            _convolve(job, points, spare, n)
        for at in range(2 * n):
            value = points[at] * (job.sign if at % 2 else 1.0)
            if is_single:
                reinterpret(Array[F32], job.result.data)[start + at] = value
            else:
                reinterpret(Array[float], job.result.data)[start + at] = value


def _prepare_convolution(job: Job, n: int) -> None:
    """The tables must be zero, and have room for one more after the kernel."""
    square = 0
    for k in range(n):
        pair, mirrored = job.kernel + 2 * k, job.kernel + 2 * ((job.length - k) % job.length)
        _set_root(job.chirp + 2 * k, square, 2 * n)
        pair[0], pair[1] = job.chirp[2 * k] / float(job.length), -job.chirp[2 * k + 1] / float(job.length)
        mirrored[0], mirrored[1] = pair[0], pair[1]
        square = (square + 2 * k + 1) % (2 * n)
    _transform_in_place(job.kernel, job.kernel + 2 * job.length, job.length, job.roots)


def transform(source: Tensor, is_inverse: int, result: Tensor) -> bool:
    """Both are contiguous, of the shape [rows, n, 2] with n > 0, and of float32 or float64. Nothing is scaled."""
    n = source.layout[1]
    length = n if _is_smooth(n, LARGEST_RADIX) else 2 * n
    while length != n and not _is_smooth(length, 3):
        length += 1
    tables = reinterpret(Array[float], libc.calloc(length if length == n else 4 * length, PAIR_BYTES))
    if not tables:
        return False
    job = stack(Job)
    job.source, job.result, job.sign, job.length = source, result, -1.0 if is_inverse else 1.0, length
    job.roots, job.chirp, job.kernel = tables, tables + 2 * length, tables + 4 * length
    for power in range(length // 2 + 1):
        pair, mirrored = tables + 2 * power, tables + 2 * ((length - power) % length)
        _set_root(pair, power, length)
        mirrored[0], mirrored[1] = pair[0], -pair[1]
    if length != n:
        _prepare_convolution(job, n)
    scratch = (2 * PAIR_BYTES * length + ALIGNMENT - 1) & -ALIGNMENT
    is_done = threads.share(
        _transform_rows, reinterpret(Bytes, job), source.layout[0], CYCLES_PER_POINT * length, scratch
    )
    libc.free(tables)
    return is_done
