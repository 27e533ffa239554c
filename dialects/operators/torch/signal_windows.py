"""`torch.signal.windows`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import FLOAT32, FLOAT64, DType
from tensorscript.dialects.formula import Size
from tensorscript.dialects.operators.core import Tensor, call, default_dtype, operator, require


def _window(
    M: Size, sym: bool, dtype: DType | None, shape: Callable[[Tensor, Size], Tensor], single_is_one: bool = True
) -> Tensor:
    """`shape` gets the positions, and the last of them in the symmetric window. A periodic one lacks that."""
    require(M >= 0, "a window requires non-negative window length", "ValueError")
    dtype = dtype or default_dtype()
    require(dtype in (FLOAT32, FLOAT64), f"a window expects float32 or float64 dtypes, got: {dtype}", "ValueError")
    if M == 1 and single_is_one:
        return call("ones", [1], dtype=dtype)
    return shape(call("arange", M, dtype=FLOAT64), M - 1 if sym or M == 1 else M).to(dtype)


@operator("signal.general_cosine")
def general_cosine(M: Size, *, a: Sequence[float], sym: bool = True, dtype: DType | None = None) -> Tensor:
    require(M <= 1 or len(a) > 0, "Coefficients cannot be empty", "ValueError")

    def shape(places: Tensor, last: Size) -> Tensor:
        total = places.new_zeros(places.shape, dtype=dtype or default_dtype())
        for number, coefficient in enumerate(a):
            total = total + (places / last * (2 * math.pi * number)).cos().to(total.dtype) * (
                coefficient * (-1) ** number
            )
        return total

    return _window(M, sym, dtype, shape)


@operator("signal.general_hamming")
def general_hamming(M: Size, *, alpha: float = 0.54, sym: bool = True, dtype: DType | None = None) -> Tensor:
    return general_cosine(M, a=[alpha, 1 - alpha], sym=sym, dtype=dtype)


def _sum_of_cosines(name: str, *coefficients: float) -> None:
    @operator(f"signal.{name}")
    def body(M: Size, *, sym: bool = True, dtype: DType | None = None) -> Tensor:
        return general_cosine(M, a=coefficients, sym=sym, dtype=dtype)


_sum_of_cosines("hamming", 0.54, 0.46)
_sum_of_cosines("hann", 0.5, 0.5)
_sum_of_cosines("blackman", 0.42, 0.5, 0.08)
_sum_of_cosines("nuttall", 0.3635819, 0.4891775, 0.1365995, 0.0106411)


@operator("signal.bartlett")
def bartlett(M: Size, *, sym: bool = True, dtype: DType | None = None) -> Tensor:
    return _window(M, sym, dtype, lambda places, last: 1 - (places * 2 / last - 1).abs())


@operator("signal.cosine")
def cosine(M: Size, *, sym: bool = True, dtype: DType | None = None) -> Tensor:
    return _window(M, sym, dtype, lambda places, last: ((places + 0.5) / (last + 1) * math.pi).sin())


@operator("signal.gaussian")
def gaussian(M: Size, *, std: float = 1.0, sym: bool = True, dtype: DType | None = None) -> Tensor:
    require(std > 0, f"Standard deviation must be positive, got: {std} instead.", "ValueError")
    return _window(M, sym, dtype, lambda places, last: (((places * 2 - last) / std).square() / -8).exp())


@operator("signal.exponential")
def exponential(
    M: Size, *, center: float | None = None, tau: float = 1.0, sym: bool = True, dtype: DType | None = None
) -> Tensor:
    require(tau > 0, f"Tau must be positive, got: {tau} instead.", "ValueError")
    require(not sym or center is None, "Center must be None for symmetric windows", "ValueError")

    def shape(places: Tensor, last: Size) -> Tensor:
        return (((places * 2 - last) / 2 if center is None else places - center).abs() / -tau).exp()

    return _window(M, sym, dtype, shape, single_is_one=False)


@operator("signal.kaiser")
def kaiser(M: Size, *, beta: float = 12.0, sym: bool = True, dtype: DType | None = None) -> Tensor:
    require(beta >= 0, f"beta must be non-negative, got: {beta} instead.", "ValueError")

    def shape(places: Tensor, last: Size) -> Tensor:
        heights = (1 - (places * 2 / last - 1).square()).sqrt()
        return (heights * beta).i0() / call("full", [], beta, dtype=FLOAT64).i0()

    return _window(M, sym, dtype, shape)
