"""Fourier transforms. A known length is split into short factors, each of which is a matrix product.

A length that only the run knows goes to the runtime, so that one program serves all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, DType
from tensorscript.dialects.formula import Expr, Op, Size, apply, cast, minimum, plain, product, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    Unsupported,
    as_float,
    call,
    compute,
    default_dtype,
    empty,
    likely,
    operator,
    require,
    stage,
    with_gradient,
    wrap_dims,
)
from tensorscript.dialects.operators.core.complex import Complex
from tensorscript.dialects.operators.torch.complex_numbers import as_complex, interleaved, multiplied, view_as_real
from tensorscript.dialects.operators.torch.views import movedim
from tensorscript.dialects.routines import Routine

LONGEST_FACTOR = 64
"""Up to here, one matrix product is faster than two and the passes between them."""
LONGEST_PRIME = 512
"""A longer one is transformed as a convolution."""


def _roots(shape: Sequence[int], power: Callable[[Index], Size], n: int, dtype: DType) -> Complex:
    """Powers of exp(-2 pi i / n). Those on the axes are exact, which the angle of a real result depends on."""

    def part(function: Op, zero_at: int) -> Tensor:
        def element(index: Index) -> Expr:
            exponent = power(index) % n
            value = apply(function, cast(exponent, FLOAT64) * (-2 * math.pi / n))
            return select(4 * exponent % (2 * n) == zero_at, 0.0, value)

        return compute(shape, dtype, element)

    return Complex(part(Op.COS, n), part(Op.SIN, 0))


def _resized(rows: Complex, length: Size) -> Complex:
    return rows.each(lambda part: call("constant_pad_nd", part, [0, length - part.shape[-1]]))


def _by_convolution(rows: Complex, n: int) -> Complex:
    """Bluestein's method."""
    padded, dtype = 1 << (2 * n).bit_length(), rows.real.dtype
    chirp = _roots([n], lambda i: i[0] * i[0], 2 * n, dtype)
    kernel = _roots([padded], lambda i: -minimum(i[0], padded - i[0]) * minimum(i[0], padded - i[0]), 2 * n, dtype)
    spectrum = _forward(_resized(rows * chirp, padded), padded) * _forward(kernel, padded)
    return _forward(spectrum.conjugate(), padded).conjugate().each(lambda part: part[..., :n] / padded) * chirp


def _forward(rows: Complex, n: int) -> Complex:
    """The transform of the last dimension, by Cooley and Tukey's method."""
    dtype = rows.real.dtype
    factors = [factor for factor in range(2, math.isqrt(n) + 1) if n % factor == 0]
    if n <= LONGEST_FACTOR or (not factors and n <= LONGEST_PRIME):
        matrix = _roots([n, n], lambda i: i[0] * i[1], n, dtype)
        return multiplied(lambda a, b: a @ b, rows.each(lambda part: part.contiguous()), matrix)
    if not factors:
        return _by_convolution(rows, n)
    a, b = factors[-1], n // factors[-1]
    columns = _forward(rows.each(lambda part: part.unflatten(-1, [a, b]).transpose(-2, -1)), a)
    twiddled = columns * _roots([b, a], lambda i: i[0] * i[1], n, dtype)
    done = _forward(twiddled.each(lambda part: part.transpose(-2, -1)), b)
    return done.each(lambda part: part.transpose(-2, -1).flatten(-2))


def _in_runtime(pairs: Tensor, is_inverse: bool) -> Tensor:
    """The unscaled transform of a tensor of the shape [rows, n, 2]."""

    def transform() -> Tensor:
        result = empty(pairs.shape, pairs.dtype)
        stage().routine(Routine.FOURIER_TRANSFORM, compute(pairs.shape, pairs.dtype, pairs.at), int(is_inverse), result)
        return result

    return with_gradient(transform, [pairs], lambda gradient, _: [_in_runtime(gradient, not is_inverse)])


def _of_any_length(rows: Complex, n: Size, is_inverse: bool, is_of_real: bool) -> Complex:
    leading, dtype = rows.real.shape[:-1], rows.real.dtype
    pairs = compute([*leading, n, 2], dtype, lambda i: select(i[-1] == 0, rows.real.at(i[:-1]), rows.imag.at(i[:-1])))
    done = _in_runtime(pairs.view([product(leading), n, 2]), is_inverse).view([*leading, n, 2])
    imag = done[..., 1]
    if not is_of_real:
        return Complex(done[..., 0], imag)
    # The two bins that are real must be so exactly, since their angle depends on it.
    return Complex(
        done[..., 0], compute(imag.shape, dtype, lambda i: select((i[-1] == 0) | (2 * i[-1] == n), 0.0, imag.at(i)))
    )


def _with_mirror(half: Complex, n: Size) -> Complex:
    """The whole spectrum of a real signal."""
    half = _resized(half, n // 2 + 1)
    mirror = half.conjugate().each(lambda part: part[..., 1 : (n + 1) // 2].flip(-1))
    return Complex(call("cat", [half.real, mirror.real], -1), call("cat", [half.imag, mirror.imag], -1))


def _scale(norm: str | None, n: Size, is_inverse: bool) -> Number:
    if norm == "ortho":
        return float(n**-0.5) if isinstance(n, int) else 1 / apply(Op.SQRT, cast(n, FLOAT64))
    return plain(1 / cast(n, FLOAT64)) if (norm == "forward") != is_inverse else 1


def _put_back(kept: Size, scale: Number, dim: int, rows: Tensor) -> Tensor:
    return (rows[..., :kept] * scale).movedim(-1, dim)


def _transform(
    input: Complex | Tensor, sizes: Sequence[Size] | None, dims: Sequence[int] | None, norm: str | None, kind: str
) -> Complex | Tensor:
    """`kind` is "fft" or "rfft", with an "i" before it for the inverse."""
    is_inverse, is_real = kind.startswith("i"), kind.endswith("rfft")
    require(kind != "rfft" or isinstance(input, Tensor), "rfft expects a real input tensor")
    require(norm in (None, "forward", "backward", "ortho"), f'Invalid normalization mode: "{norm}"')
    value = as_complex(input).each(lambda part: part.to(as_float(part.dtype)))
    require(value.real.dtype in (FLOAT32, FLOAT64), f"Unsupported dtype {value.real.dtype}")
    rank = value.real.rank
    require(rank > 0, "a Fourier transform needs a dimension", "IndexError")
    chosen = wrap_dims(range(-len(sizes), 0) if dims is None and sizes is not None else dims, rank)
    require(sizes is None or len(sizes) == len(chosen), "When given, dim and shape arguments must have the same length")
    steps = list(zip(chosen, sizes or [-1] * len(chosen)))
    # The halved dimension is the first to be transformed, and the last to be transformed back.
    for d, given in steps if is_inverse else reversed(steps):
        is_halved, size = is_real and d == chosen[-1], value.real.shape[d]
        n = given
        if not likely(given != -1):
            n = 2 * (size - 1) if is_halved and is_inverse else size
        require(n > 0, f"Invalid number of data points ({n}) specified")
        rows = value.each(partial(movedim, source=d, destination=-1))
        rows = _with_mirror(rows, n) if is_halved and is_inverse else _resized(rows, n)
        if isinstance(n, int):
            rows = _forward(rows.conjugate(), n).conjugate() if is_inverse else _forward(rows, n)
        else:
            rows = _of_any_length(rows, n, is_inverse, isinstance(input, Tensor) and len(steps) == 1)
        kept = n // 2 + 1 if is_halved and not is_inverse else n
        value = rows.each(partial(_put_back, kept, _scale(norm, n, is_inverse), d))
    # A zero has eager's sign, so that a negative real result has the angle pi.
    return value.real.contiguous() if kind == "irfft" else interleaved(Complex(value.real, value.imag + 0.0))


def _define(kind: str) -> None:
    def names(suffix: str) -> tuple[str, str]:
        return f"fft_{kind}{suffix}", f"complex.fft_{kind}{suffix}"

    @operator(*names(""))
    def one(input: Complex | Tensor, n: Size | None = None, dim: int = -1, norm: str | None = None) -> Complex | Tensor:
        require(n != -1, "Invalid number of data points (-1) specified")
        return _transform(input, None if n is None else [n], [dim], norm, kind)

    @operator(*names("n"))
    def several(
        input: Complex | Tensor,
        s: Size | Sequence[Size] | None = None,
        dim: int | Sequence[int] | None = None,
        norm: str | None = None,
    ) -> Complex | Tensor:
        return _transform(
            input, [s] if isinstance(s, int | Expr) else s, [dim] if isinstance(dim, int) else dim, norm, kind
        )

    @operator(*names("2"))
    def two(
        input: Complex | Tensor,
        s: Size | Sequence[Size] | None = None,
        dim: int | Sequence[int] = (-2, -1),
        norm: str | None = None,
    ) -> Complex | Tensor:
        return several(input, s, dim, norm)


@operator()
def fft_fftfreq(n: Size, d: Number = 1.0, *, dtype: DType | None = None) -> Tensor:
    return compute(
        [n], dtype or default_dtype(), lambda i: select(2 * i[0] < n, i[0], i[0] - n) / (cast(n, FLOAT64) * d)
    )


@operator()
def fft_rfftfreq(n: Size, d: Number = 1.0, *, dtype: DType | None = None) -> Tensor:
    return compute([n // 2 + 1], dtype or default_dtype(), lambda i: i[0] / (cast(n, FLOAT64) * d))


def _centred_window(window: Tensor | None, length: int | None, n_fft: int, dtype: DType) -> Tensor:
    length = n_fft if length is None else length
    require(0 < length <= n_fft, f"expected 0 < win_length <= n_fft, but got win_length={length}")
    window = call("ones", length, dtype=dtype) if window is None else window
    require(window.rank == 1 and window.shape[0] == length, f"expected a 1D window of win_length={length} elements")
    return call("constant_pad_nd", window, [(n_fft - length) // 2, (n_fft - length + 1) // 2])


@operator()
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Complex | Tensor:
    require(return_complex is not None, "stft requires the return_complex parameter be given for real inputs")
    require(input.rank in (1, 2) and input.dtype.is_floating_point, "stft expects a 1D or 2D tensor of floats")
    signal = call("pad", input.unsqueeze(0), [n_fft // 2] * 2, pad_mode).squeeze(0) if center else input
    frames = signal.unfold(-1, n_fft, n_fft // 4 if hop_length is None else hop_length)
    frames = frames * _centred_window(window, win_length, n_fft, input.dtype)
    spectrum = _transform(frames, None, [-1], "ortho" if normalized else None, "fft" if onesided is False else "rfft")
    result = as_complex(spectrum).each(lambda part: part.transpose(-2, -1))
    return result if return_complex else view_as_real(result)


@operator("istft", "complex.istft")
def istft(
    input: Complex,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Size | None = None,
    return_complex: bool = False,
) -> Tensor:
    if return_complex:
        raise Unsupported("istft can only give a real signal")
    require(input.real.rank in (2, 3), "istft expects a tensor with 2 or 3 dimensions")
    bins, count = input.real.shape[-2:]
    is_halved = bins != n_fft if onesided is None else onesided
    require(bins == (n_fft // 2 + 1 if is_halved else n_fft), f"{bins} frequencies do not fit n_fft={n_fft}")
    hop = n_fft // 4 if hop_length is None else hop_length
    require(0 < hop <= (win_length or n_fft), "expected 0 < hop_length <= win_length")
    weights = _centred_window(window, win_length, n_fft, input.real.dtype).unsqueeze(-1)
    frames = _transform(input, [n_fft], [-2], "ortho" if normalized else None, "irfft")
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    end = total - start if length is None else start + length

    def overlapped(columns: Tensor) -> Tensor:
        return call("functional.fold", columns, [1, total], [1, n_fft], stride=[1, hop]).flatten(-3)[..., start:end]

    envelope = overlapped(weights.square().expand(n_fft, count))
    require((envelope.abs() >= 1e-11).all().item(), "window overlap add min: the windows leave a gap")
    signal = overlapped(as_complex(frames).real * weights) / envelope
    return call("constant_pad_nd", signal, [0, end - start - signal.shape[-1]])


for _kind in ("fft", "ifft", "rfft", "irfft"):
    _define(_kind)
