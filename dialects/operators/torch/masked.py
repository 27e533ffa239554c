"""`torch.masked`, for dense tensors. An element that is masked out counts as the neutral one of its reduction."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.operators.core import Number, Tensor, Unsupported, call, call_for_tuple, operator, require

Dims = int | Sequence[int] | None


def _filled(input: Tensor, mask: Tensor | None, neutral: Number, dtype: DType | None = None) -> Tensor:
    values = input if dtype is None else input.to(dtype)
    if mask is None:
        return values
    if not values.dtype.is_floating_point and isinstance(neutral, float):
        raise Unsupported("with a mask, this function of torch.masked is supported only for floats")
    return values.masked_fill(~mask.to(BOOL).expand(input.shape), neutral)


def _dims(input: Tensor, dim: Dims) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(input.rank))


def _count(input: Tensor, dim: Dims, keepdim: bool, mask: Tensor | None) -> Tensor:
    chosen = input.new_ones(input.shape, dtype=BOOL) if mask is None else mask.to(BOOL).expand(input.shape)
    return chosen.sum(_dims(input, dim), keepdim)


def _reduction(name: str, neutral: Number) -> None:
    @operator(f"masked.{name}")
    def body(
        input: Tensor,
        dim: Dims = None,
        *,
        keepdim: bool = False,
        dtype: DType | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        values = _filled(input, mask, neutral)
        if name == "sum":
            return values.sum(_dims(input, dim), keepdim, dtype=dtype)
        result = call(name, values, dim if name.startswith("arg") else _dims(input, dim), keepdim)
        # Even an index has the dtype of the input.
        return result.to(dtype or input.dtype)


def _along_a_dimension(name: str, neutral: Number) -> None:
    @operator(f"masked.{name}")
    def body(input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None) -> Tensor:
        return call(name, _filled(input, mask, neutral), dim, dtype=dtype or input.dtype)


for _name, _neutral in {"amax": -math.inf, "argmax": -math.inf, "logsumexp": -math.inf, "sum": 0}.items():
    _reduction(_name, _neutral)
for _name in ("amin", "argmin"):
    _reduction(_name, math.inf)
for _name, _neutral in {"softmax": -math.inf, "log_softmax": -math.inf, "cumsum": 0, "cumprod": 1}.items():
    _along_a_dimension(_name, _neutral)


@operator("masked.softmin")
def softmin(input: Tensor, dim: int, *, dtype: DType | None = None, mask: Tensor | None = None) -> Tensor:
    return call("masked.softmax", -input, dim, dtype=dtype, mask=mask)


@operator("masked.prod")
def prod(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    result = _filled(input, mask, 1)
    for each in sorted((each % max(input.rank, 1) for each in _dims(input, dim) or [0]), reverse=True):
        result = result.prod(each, keepdim, dtype=dtype)
    return result


@operator("masked.mean")
def mean(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    values = _filled(input, mask, 0, dtype)
    require(values.dtype.is_floating_point, "mean(): the dtype must be a floating point or complex one", "ValueError")
    return values.sum(_dims(input, dim), keepdim) / _count(input, dim, keepdim, mask)


@operator("masked.median")
def median(
    input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    return call_for_tuple("nanmedian", _filled(input, mask, math.nan), dim, keepdim)[0]


@operator("masked.logaddexp")
def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: DType | None = None,
    input_mask: Tensor | None = None,
    other_mask: Tensor | None = None,
) -> Tensor:
    return (
        _filled(input, input_mask, -math.inf).logaddexp(_filled(other, other_mask, -math.inf)).to(dtype or input.dtype)
    )


@operator("masked.norm")
def norm(
    input: Tensor,
    ord: float = 2.0,
    dim: Dims = None,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    values = _filled(input, mask, math.inf if ord == -math.inf else 0)
    return call("linalg_vector_norm", values, ord, _dims(input, dim), keepdim, dtype=dtype)


@operator("masked.normalize")
def normalize(
    input: Tensor, ord: float, dim: int, *, eps: float = 1e-12, dtype: DType | None = None, mask: Tensor | None = None
) -> Tensor:
    return _filled(input, mask, 0) / norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask).clamp_min(eps)


def _spread(name: str) -> None:
    @operator(f"masked.{name}")
    def body(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        *,
        correction: Number | None = None,
        keepdim: bool = False,
        dtype: DType | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        require(
            unbiased is None or correction is None, "Only one of unbiased and correction may be given", "AssertionError"
        )
        if not input.dtype.is_floating_point:
            raise Unsupported(f"torch.masked.{name} is supported only for floats")
        lost = correction if correction is not None else int(unbiased is not False)
        deviations = input - mean(input, dim, keepdim=True, dtype=dtype, mask=mask)
        total = _filled(deviations.square(), mask, 0).sum(_dims(input, dim), keepdim)
        variance = (total / (_count(input, dim, keepdim, mask).to(total.dtype) - lost).clamp_min(0)).to(
            dtype or input.dtype
        )
        return variance.sqrt() if name == "std" else variance


_spread("var")
_spread("std")
