"""Functions that rest on sorting or counting."""

from __future__ import annotations

from typing import Any

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INT64
from tensorscript.dialects.formula import Expr, maximum, select
from tensorscript.dialects.operators.core import Index, Tensor, call, compute, empty, replaced, require
from tensorscript.dialects.operators.numpy.definition import function
from tensorscript.dialects.operators.numpy.elementwise import ufunc
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, array, promote
from tensorscript.dialects.operators.numpy.reductions import Axes, extreme, inexact_dtype, sort
from tensorscript.dialects.operators.numpy.shapes import along, ravel, reshape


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
    return ufunc("subtract", *[extreme(kind, array(a), axis, keepdims) for kind in ("maximum", "minimum")])


@function()
def unique(ar: ArrayLike, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Any:
    source = array(ar)
    ordered, origins = call("sort", ravel(source), stable=True)
    size = ordered.shape[0]

    def starts_run(index: Index) -> Expr:
        # All NaNs count as one value.
        here, before = ordered.at(index), ordered.at([maximum(index[0] - 1, 0)])
        differs: Expr = (here != before) & (before == before)
        return differs | (index[0] == 0)

    is_first = compute([size], BOOL, starts_run)
    (firsts,) = call("nonzero", is_first, as_tuple=True)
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
    ordered, values = array(a), array(v)
    require(ordered.rank == 1, "searchsorted needs a sorted array of one dimension")
    dtype = promote(ordered.dtype, values.dtype)
    found = call("searchsorted", array(ordered, dtype), ravel(array(values, dtype)), side=side)
    return reshape(found, values.shape)


@function()
def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Any:
    values = array(x)
    require(not values.dtype.is_floating_point, "bincount counts integers", "TypeError")
    return call("bincount", array(values, INT64), None if weights is None else array(weights, FLOAT64), minlength)
