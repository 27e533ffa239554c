"""`np.linalg`, and the products that torch's operators already compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorscript.dialects.dtypes import FLOAT64
from tensorscript.dialects.errors import NUMPY_LINALG_ERROR
from tensorscript.dialects.operators.core import Tensor, call, require
from tensorscript.dialects.operators.numpy.definition import function
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, array, promote


def _square(a: ArrayLike) -> Tensor:
    source = array(a)
    is_square = source.rank > 1 and source.shape[-1] == source.shape[-2]
    require(is_square, "Last 2 dimensions of the array must be square", NUMPY_LINALG_ERROR)
    return _inexact(source)


def _inexact(source: Tensor) -> Tensor:
    return source if source.dtype.is_floating_point else array(source, FLOAT64)


def _alike(a: ArrayLike, b: ArrayLike) -> list[Tensor]:
    pair = [array(a), array(b)]
    return [array(part, promote(pair[0].dtype, pair[1].dtype)) for part in pair]


@function("linalg.inv")
def inv(a: ArrayLike) -> Any:
    return call("linalg_inv", _square(a))


@function("linalg.det", scalars=True)
def det(a: ArrayLike) -> Any:
    return call("linalg_det", _square(a))


@function("linalg.cholesky")
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Any:
    return call("linalg_cholesky", _square(a), upper)


@function("linalg.solve")
def solve(a: ArrayLike, b: ArrayLike) -> Any:
    matrices, right = _alike(_square(a), _inexact(array(b)))
    # Unlike torch, NumPy never takes more than one dimension for a batch of vectors.
    return call("linalg_solve", matrices, right[(None,) * (matrices.rank - right.rank)] if right.rank > 1 else right)


@function()
def tensordot(a: ArrayLike, b: ArrayLike, axes: int | Sequence[Any] = 2) -> Any:
    listed = axes if isinstance(axes, int) else [[part] if isinstance(part, int) else part for part in axes]
    return call("tensordot", *_alike(a, b), listed)


@function()
def kron(a: ArrayLike, b: ArrayLike) -> Any:
    return call("kron", *_alike(a, b))


@function()
def cross(a: ArrayLike, b: ArrayLike) -> Any:
    left, right = _alike(a, b)
    return call("linalg_cross", left[(None,) * (right.rank - left.rank)], right[(None,) * (left.rank - right.rank)])
