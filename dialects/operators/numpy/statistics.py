"""Functions that rest on sorting, counting or weighing."""

from __future__ import annotations

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INT64
from tensorscript.dialects.formula import Expr, Op, maximum, product, same, select
from tensorscript.dialects.operators.core import Index, Tensor, call, call_for_tuple, compute, empty, replaced, require
from tensorscript.dialects.operators.numpy.definition import function, require_shape
from tensorscript.dialects.operators.numpy.elementwise import ufunc
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, alike, array, promote
from tensorscript.dialects.operators.numpy.reductions import Axes, extreme, inexact_dtype, mean, sort, sum_
from tensorscript.dialects.operators.numpy.shapes import Shape, along, listed, ravel, reshape, wrap_axis
from tensorscript.dialects.operators.torch.sorting import insertion_points, keys_of


@function(scalars=True)
def median(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    source, d = along(a, axis)
    ordered, size, dtype = sort(source, d), source.shape[d], inexact_dtype(source)
    ordered = array(ordered, dtype)

    def middle(index: Index) -> Expr:
        places = ((size - 1) // 2, size // 2, size - 1)
        low, high, last = (ordered.at(replaced(index, {d: maximum(p, 0)}), size > 0, float("nan")) for p in places)
        return select(last != last, last, select(size % 2 == 1, low, (low + high) / 2))

    result = compute(replaced(source.shape, {d: 1}), dtype, middle)
    if not keepdims:
        return result[(*[slice(None)] * d, 0)]
    return reshape(result, [1] * array(a).rank) if axis is None else result


@function(scalars=True)
def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return ufunc("subtract", *[extreme(kind, array(a), axis, keepdims) for kind in (Op.MAXIMUM, Op.MINIMUM)])


@function()
def unique(
    ar: ArrayLike, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Tensor | tuple[Tensor, ...]:
    source = array(ar)
    ordered, origins = call_for_tuple("sort", ravel(source), stable=True)
    size = ordered.shape[0]

    def starts_run(index: Index) -> Expr:
        # All NaNs count as one value.
        here, before = ordered.at(index), ordered.at([maximum(index[0] - 1, 0)])
        differs = (here != before) & (before == before)
        return differs | (index[0] == 0)

    is_first = compute([size], BOOL, starts_run)
    (firsts,) = call_for_tuple("nonzero", is_first, as_tuple=True)
    results = [ordered[firsts]]
    if return_index:
        results.append(origins[firsts])
    if return_inverse:
        inverse = empty([size], INT64)
        inverse[origins] = is_first.cumsum(0) - 1
        results.append(reshape(inverse, source.shape))
    if return_counts:
        runs = firsts.shape[0]
        results.append(compute([runs], INT64, lambda i: firsts.at([i[0] + 1], i[0] + 1 < runs, size) - firsts.at(i)))
    return tuple(results) if len(results) > 1 else results[0]


@function(method=True, scalars=True)
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> Tensor:
    ordered, values = alike(a, v)
    require(ordered.rank == 1, "searchsorted needs a sorted array of one dimension")
    require(side in ("left", "right"), "side must be 'left' or 'right'")
    return insertion_points(keys_of(ordered), keys_of(values), side == "right")


@function()
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Tensor:
    values = array(x)
    require(not values.dtype.is_floating_point or same(values.count, 0), "bincount counts integers", "TypeError")
    return call("bincount", array(values, INT64), None if weights is None else array(weights, FLOAT64), minlength)


@function(scalars=True)
def average(
    a: ArrayLike, axis: int | None = None, weights: ArrayLike | None = None, *, keepdims: bool = False
) -> Tensor:
    source = array(a)
    if weights is None:
        return mean(source, axis, keepdims=keepdims)
    shares = array(weights)
    shares = array(shares, promote(inexact_dtype(source), shares.dtype))
    if axis is None:
        require_shape(shares, source.shape, "weights of another shape need an axis", "TypeError")
    elif shares.rank == source.rank:
        require_shape(shares, source.shape, "the weights must have the shape of the array, or of the axis")
    else:
        d = wrap_axis(axis, source.rank)
        require_shape(shares, [source.shape[d]], "the weights must have the shape of the array, or of the axis")
        shares = reshape(shares, replaced([1] * source.rank, {d: source.shape[d]}))
    total = sum_(shares, axis, keepdims=keepdims)
    require(total.ne(0).all().item(), "Weights sum to zero, can't be normalized", "ZeroDivisionError")
    return ufunc("divide", sum_(ufunc("multiply", source, shares), axis, keepdims=keepdims), total)


@function()
def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return call("isin", *alike(element, test_elements), invert=invert)


@function(scalars=True)
def unravel_index(indices: ArrayLike, shape: Shape) -> tuple[Tensor, ...]:
    flat, shape = array(indices), listed(shape)
    require(flat.dtype.is_integer, "only int indices permitted", "TypeError")
    flat = array(flat, INT64)
    require((flat.ge(0) & flat.lt(product(shape))).all().item(), "an index is out of bounds for the shape")
    return tuple(flat.floor_divide(product(shape[d + 1 :])).remainder(size) for d, size in enumerate(shape))
