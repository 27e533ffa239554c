"""Products of vectors and matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tensorscript.dialects.dtypes import BOOL, INT64
from tensorscript.dialects.formula import product, same
from tensorscript.dialects.operators.core import Argument, Tensor, Unchecked, Unsupported, call, require, show
from tensorscript.dialects.operators.numpy.definition import function
from tensorscript.dialects.operators.numpy.elementwise import ufunc
from tensorscript.dialects.operators.numpy.indexing import diagonal_of
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, alike, array
from tensorscript.dialects.operators.numpy.reductions import sum_
from tensorscript.dialects.operators.numpy.shapes import listed, moveaxis, ravel, reshape, wrap_axis
from tensorscript.dialects.operators.torch import products


def _sum_of_products(compute: Callable[..., Tensor], *operands: ArrayLike) -> Tensor:
    """One of torch's products, which take operands of one dtype, and none of bool."""
    arrays = alike(*operands)
    dtype = arrays[0].dtype
    return array(compute(*[array(part, INT64 if dtype is BOOL else dtype) for part in arrays]), dtype)


@function("matmul", "operator.matmul", scalars=True, in_place=True)
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    return _sum_of_products(products.matmul, x1, x2)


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
def einsum(subscripts: str, *operands: ArrayLike, optimize: Argument = False) -> Tensor:
    require(len(operands) > 0, "must specify at least one operand")
    return _sum_of_products(partial(call, "einsum", subscripts), *operands)


@function()
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Unchecked[int | Sequence[int]]] = 2) -> Tensor:
    left, right = array(a), array(b)
    pairs = [list(range(-axes, 0)), list(range(axes))] if isinstance(axes, int) else [listed(part) for part in axes]
    for ours, theirs in zip(*pairs):
        sizes = left.shape[wrap_axis(ours, left.rank)], right.shape[wrap_axis(theirs, right.rank)]
        require(sizes[0] == sizes[1], "shape-mismatch for sum")
    return _sum_of_products(lambda x, y: call("tensordot", x, y, pairs), left, right)


@function(scalars=True)
def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    return call("kron", *alike(a, b))


@function()
def cross(a: ArrayLike, b: ArrayLike) -> Tensor:
    left, right = alike(a, b)
    if any(part.rank and same(part.shape[-1], 2) for part in (left, right)):
        raise Unsupported("numpy.cross of vectors with two elements is not supported")
    return call("linalg_cross", left[(None,) * (right.rank - left.rank)], right[(None,) * (left.rank - right.rank)])
