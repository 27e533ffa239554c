"""Norms, moments and other reductions that take more than one pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorscript.dialects.dtypes import BOOL, FLOAT64, DType
from tensorscript.dialects.formula import Expr, Op, Size, all_of, as_expr, cast, maximum, product, same, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    as_float,
    call,
    fold,
    likely,
    named_result,
    operator,
    pointwise,
    promote_types,
    replaced,
    require,
    root_of,
    show,
    stage,
    with_derivative,
    with_no_gradient,
    wrap_dim,
    wrap_dims,
)
from tensorscript.dialects.operators.torch.arithmetic import power
from tensorscript.dialects.operators.torch.reductions import Dims, reduced_dims, reduction, summed_as, total
from tensorscript.dialects.operators.torch.views import unpacked
from tensorscript.dialects.terms import Record


def _floating(input: Tensor, name: str, dtype: DType | None = None) -> Tensor:
    require((dtype or input.dtype).is_floating_point, f"{name}: Expected a floating point tensor, got {input.dtype}")
    return input.to(dtype)


def _widened(input: Tensor) -> Tensor:
    return input.to(as_float(input.dtype).computed_as)


def flat_power(size: Expr, exponent: float) -> Expr:
    """A power in a norm. Where its slope at 0 is infinite, eager takes it to be 0."""
    value = power(size, cast(exponent, size.dtype))
    if exponent >= 1:
        return value
    return with_derivative(value, (size, select(size == 0, 0, value / size * exponent)))


@operator()
def linalg_vector_norm(
    input: Tensor, ord: float = 2.0, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    source, dims = _floating(input, "linalg.vector_norm", dtype), reduced_dims(input, dim)
    require(promote_types(input.dtype, source.dtype) is source.dtype, "linalg.vector_norm: dtype must not be narrower")
    if ord < 0 or ord == math.inf:
        require(product([input.shape[d] for d in dims]) > 0, f"the {ord} norm of an empty tensor has no identity")

    def combine(extents: Sequence[Size], read: Callable[[Index], Expr], _: Index) -> Expr:
        # The power of a single element might overflow for nothing.
        if math.isinf(ord) or (ord != 0 and same(product(extents), 1)):
            return fold(Op.MAXIMUM if ord > 0 else Op.MINIMUM, extents, lambda k: abs(read(k)))
        wide = source.dtype.computed_as
        if ord == 0:
            return total(extents, lambda k: read(k) != 0, wide)
        if ord == 2:
            return root_of(total(extents, lambda k: power(read(k), cast(2, wide)), wide))
        return flat_power(total(extents, lambda k: flat_power(abs(read(k)), ord), wide), 1 / ord)

    norms = reduction(source, dims, keepdim, source.dtype, combine)
    return with_no_gradient(norms, source) if ord == 0 else norms


def _greatest(norms: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    """Of no norms it is 0, which does not require grad."""
    if stage().is_recording() and not likely(product([norms.shape[d] for d in dims]) > 0):
        norms = norms.detached()

    def combine(extents: Sequence[Size], read: Callable[[Index], Expr], _: Index) -> Expr:
        greatest = fold(Op.MAXIMUM, extents, read)
        return with_derivative(maximum(greatest, 0), (greatest, 1))

    return reduction(norms, dims, keepdim, norms.dtype, combine)


@operator()
def linalg_matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    require(input.rank >= 2 and len(dim) == 2, "linalg.matrix_norm: expected two dimensions of a matrix")
    rows, columns = wrap_dims(dim, input.rank)
    if ord in ("nuc", 2, -2):
        values = call("linalg_svdvals", input.to(dtype).movedim([rows, columns], [-2, -1]))
        if ord == 2:
            result = _greatest(values, [values.rank - 1], False)
        else:
            result = values.amin(-1) if ord == -2 else values.sum(-1)
        return result.view(replaced(input.shape, {rows: 1, columns: 1})) if keepdim else result
    if ord == "fro":
        return linalg_vector_norm(input, 2, dim, keepdim, dtype=dtype)
    require(ord in (1, -1, math.inf, -math.inf), f"linalg.matrix_norm: Order {ord} not supported.")
    sums = linalg_vector_norm(input, 1, rows if ord in (1, -1) else columns, True, dtype=dtype)
    return sums.amin(dim, keepdim) if float(ord) < 0 else _greatest(sums, (rows, columns), keepdim)


@operator()
def linalg_norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    dims = reduced_dims(input, dim) if dim is None else wrap_dims(dim, input.rank)
    require((ord is None and dim is None) or len(dims) <= 2, "linalg.norm: expected one or two dimensions")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return linalg_matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return linalg_vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


@operator()
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    if isinstance(p, str) and p != "fro":
        return linalg_norm(input, p, dim, keepdim, dtype=dtype)
    return linalg_vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


@operator()
def dist(input: Tensor, other: Tensor, p: float = 2.0) -> Tensor:
    return linalg_vector_norm(input - other, p)


@operator(in_place=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: Number) -> Tensor:
    require(input.rank > 1 and p > 0, "renorm: input needs at least 2 dimensions, and p must be positive")
    require(maxnorm >= 0, "renorm: expected maxnorm to be >= 0")
    norms = linalg_vector_norm(input, p, [d for d in range(input.rank) if d != wrap_dim(dim, input.rank)], True)
    return pointwise(lambda x, n: select(n > maxnorm, x * (maxnorm / (n + 1e-7)), x), input, norms).contiguous()


def moments(input: Tensor, dims: Sequence[int], dtype: DType, lost: Number = 0) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `dims`, which stay with size 1, computed in `dtype`.

    The variance has `lost` degrees of freedom fewer than there are elements. The mean of equal elements is exactly
    their value, and their variance is 0.
    """
    count = product([input.shape[d] for d in dims])

    def average(term: Callable[[Expr, Index], Expr], divisor: Number) -> Tensor:
        def combine(extents: Sequence[Size], read: Callable[[Index], Expr], index: Index) -> Expr:
            summed = total(extents, lambda k: term(cast(read(k), dtype), index), dtype)
            return summed / cast(divisor, summed.dtype)

        return reduction(input, dims, True, dtype, combine)

    def squared(x: Expr, mean: Expr) -> Expr:
        # The deviations add up to zero, so nothing need flow to the mean.
        deviation = x - mean
        return with_derivative(deviation * deviation, (x, deviation * 2))

    rough = average(lambda x, _: x, count)
    freedom = maximum(count - lost, 0)
    if summed_as(count, dtype).bits > input.dtype.computed_as.bits:
        return rough, average(lambda x, index: squared(x, rough.at(index)), freedom)
    # A sum is off by a few of its last places, which may be more than the elements differ. Their deviations from that
    # mean are small, and so tell by how much it is off.
    with stage().no_grad():
        error = average(lambda x, index: x - rough.at(index), count)
    mean = pointwise(lambda m, e: select(abs(e) < math.inf, m + e, m), rough, error)
    return mean, average(lambda x, index: squared(x, mean.at(index)), freedom)


def without_dims(statistic: Tensor, dims: Sequence[int]) -> Tensor:
    """A new tensor that lacks these dimensions of size 1."""
    return reduction(statistic, dims, False, statistic.dtype, lambda _, read, __: read([as_expr(0)] * len(dims)))


def _nan_after_infinity(input: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    """NaN where an element before the last is infinite, and else 0: eager's running mean subtracts it from the next."""

    def combine(extents: Sequence[Size], read: Callable[[Index], Expr], _: Index) -> Expr:
        def is_followed(k: Index) -> Expr:
            is_last = all_of(i == extent - 1 for i, extent in zip(k, extents))
            return ~is_last & (abs(read(k)) == math.inf)

        return select(fold(Op.MAXIMUM, extents, is_followed), math.nan, 0.0)

    return reduction(input, dims, keepdim, FLOAT64, combine)


def _spread(name: str, finish: Callable[[Expr], Expr], with_mean: bool) -> None:
    @operator(name)
    def body(
        input: Tensor,
        dim: bool | Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: Number | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        lost = int(unbiased is not False) if correction is None else correction
        dims = reduced_dims(_floating(input, name), dim)
        # Eager too computes these in float64.
        mean, variance = (s if keepdim else without_dims(s, dims) for s in moments(input, dims, FLOAT64, lost))
        spread = pointwise(finish, variance, result=input.dtype)
        return (spread, (mean + _nan_after_infinity(input, dims, keepdim)).to(input.dtype)) if with_mean else spread


@operator("logsumexp", "special_logsumexp")
def logsumexp(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    source, dims = _widened(input), reduced_dims(input, dim)
    with stage().no_grad():
        peak = reduction(source, dims, True, source.dtype, lambda extents, read, _: fold(Op.MAXIMUM, extents, read))
    shift = pointwise(lambda x: select(abs(x) == math.inf, 0, x), peak)
    sums = (source - shift).exp().sum(dims, keepdim)
    return (sums.log() + shift.view(sums.shape)).to(as_float(input.dtype))


@operator()
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return input.masked_fill(input.ne(input), 0).sum(dim, keepdim, dtype=dtype)


@operator()
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return nansum(_floating(input, "nanmean"), dim, keepdim, dtype=dtype) / input.eq(input).sum(dim, keepdim)


@operator()
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return input.ne(0).sum(dim)


_AMINMAX = named_result("aminmax", "min", "max")


@operator()
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Record:
    return _AMINMAX(input.amin(dim, keepdim), input.amax(dim, keepdim))


@operator()
def cov(
    input: Tensor, *, correction: Number = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    require(input.rank <= 2 and input.dtype is not BOOL, "cov(): expected numbers in two or fewer dimensions")
    require(fweights is None or fweights.dtype.is_integer, "cov(): expected fweights to have an integral dtype")
    dtype = input.dtype if aweights is None else promote_types(input.dtype, aweights.dtype)
    rows = call("atleast_2d", input).to(as_float(dtype))
    weights = rows.new_ones([rows.shape[1]])
    for given in (fweights, aweights):
        if given is not None:
            require(given.rank < 2 and given.count == rows.shape[1], "cov(): expected one weight for each observation")
            require(given.ge(0).all().item(), "cov(): weights cannot be negative")
            weights = weights * given
    count = weights.sum()
    require(fweights is aweights or count.ne(0).item(), "cov(): weights sum to zero, can't be normalized")
    centred = rows - (rows * weights).sum(1, True) / count
    # As in `moments`, this is what the rounding of the mean has left.
    centred = centred - (centred * weights).sum(1, True) / count
    lost = correction if aweights is None else (weights * aweights).sum() / count * correction
    return ((centred * weights) @ centred.t() / (count - lost).clamp_min(0)).squeeze()


@operator()
def corrcoef(input: Tensor) -> Tensor:
    covariance = cov(input)
    if not covariance.rank:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(1) / deviations).clamp(-1, 1)


@operator()
def sum_to_size(input: Tensor, *sizes: Size | Sequence[Size]) -> Tensor:
    shape = unpacked(sizes)
    added = input.rank - len(shape)
    fits = added >= 0 and all_of((n == 1) | (n == size) for n, size in zip(shape, input.shape[added:]))
    require(fits, f"size {show(shape)} is not expandable to size {show(input.shape)}.")
    dims = [d for d in range(input.rank) if d < added or shape[d - added] != input.shape[d]]
    return input.sum(dims, True).view(shape) if dims else input


for _suffix in ("", "_mean"):
    _spread(f"var{_suffix}", lambda x: x, bool(_suffix))
    _spread(f"std{_suffix}", root_of, bool(_suffix))
