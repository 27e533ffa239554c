"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

from tensorscript.dialects.dtypes import BOOL, INT64
from tensorscript.dialects.formula import product
from tensorscript.dialects.operators import products
from tensorscript.dialects.operators.core import Tensor, Unsupported, call, require, show
from tensorscript.dialects.operators.numpy.definition import function
from tensorscript.dialects.operators.numpy.elementwise import ufunc
from tensorscript.dialects.operators.numpy.indexing import diagonal_of
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, array, promote
from tensorscript.dialects.operators.numpy.reductions import sum_
from tensorscript.dialects.operators.numpy.shapes import moveaxis, ravel, reshape


@function("matmul", "operator.matmul", scalars=True, in_place=True)
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    left, right = array(x1), array(x2)
    dtype = promote(left.dtype, right.dtype)
    counted = INT64 if dtype is BOOL else dtype
    return array(products.matmul(array(left, counted), array(right, counted)), dtype)


def _contract(left: Tensor, right: Tensor, axis: int) -> Tensor:
    """Sums over the last axis of `left` and that one of `right`."""
    if not (left.rank and right.rank):
        return ufunc("multiply", left, right)
    right = moveaxis(right, axis, 0)
    require(left.shape[-1] == right.shape[0], f"shapes {show(left.shape)} and {show(right.shape)} not aligned")
    columns = reshape(right, [right.shape[0], product(right.shape[1:])])
    return reshape(matmul(left, columns), [*left.shape[:-1], *right.shape[1:]])


@function(method=True, scalars=True)
def dot(a: ArrayLike, b: ArrayLike) -> Tensor:
    right = array(b)
    return _contract(array(a), right, max(right.rank - 2, 0))


@function(scalars=True)
def inner(a: ArrayLike, b: ArrayLike) -> Tensor:
    return _contract(array(a), array(b), -1)


@function(scalars=True)
def vdot(a: ArrayLike, b: ArrayLike) -> Tensor:
    return matmul(ravel(a), ravel(b))


@function()
def outer(a: ArrayLike, b: ArrayLike) -> Tensor:
    return ufunc("multiply", ravel(a).unsqueeze(1), ravel(b))


@function(method=True, scalars=True)
def trace(a: ArrayLike, offset: int = 0) -> Tensor:
    matrix = array(a)
    require(matrix.rank > 1, "diag requires an array of at least two dimensions")
    if matrix.rank > 2:
        raise Unsupported("numpy.trace of more than two dimensions is not supported")
    return sum_(diagonal_of(matrix, offset))


@function(scalars=True)
def einsum(subscripts: str, *operands: ArrayLike, optimize: Any = False) -> Any:
    arrays = [array(operand) for operand in operands]
    require(len(arrays) > 0, "must specify at least one operand")
    dtype = promote(*[part.dtype for part in arrays])
    counted = INT64 if dtype is BOOL else dtype
    return array(call("einsum", subscripts, *[array(part, counted) for part in arrays]), dtype)
