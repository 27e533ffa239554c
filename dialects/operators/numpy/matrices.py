"""`np.linalg`."""

from __future__ import annotations

from tensorscript.dialects.dtypes import FLOAT16, FLOAT64
from tensorscript.dialects.errors import NUMPY_LINALG_ERROR
from tensorscript.dialects.operators.core import Tensor, call, require
from tensorscript.dialects.operators.numpy.definition import function
from tensorscript.dialects.operators.numpy.promotion import ArrayLike, alike, array


def _square(a: ArrayLike) -> Tensor:
    source = array(a)
    is_square = source.rank > 1 and source.shape[-1] == source.shape[-2]
    require(is_square, "Last 2 dimensions of the array must be square", NUMPY_LINALG_ERROR)
    return _inexact(source)


def _inexact(source: Tensor) -> Tensor:
    require(source.dtype is not FLOAT16, "array type float16 is unsupported in linalg", "TypeError")
    return source if source.dtype.is_floating_point else array(source, FLOAT64)


@function("linalg.inv")
def inv(a: ArrayLike) -> Tensor:
    return call("linalg_inv", _square(a)).contiguous()


@function("linalg.det", scalars=True)
def det(a: ArrayLike) -> Tensor:
    return call("linalg_det", _square(a))


@function("linalg.cholesky")
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Tensor:
    return call("linalg_cholesky", _square(a), upper).contiguous()


@function("linalg.solve")
def solve(a: ArrayLike, b: ArrayLike) -> Tensor:
    matrices, right = alike(_square(a), _inexact(array(b)))
    # Unlike torch, NumPy never takes more than one dimension for a batch of vectors.
    return call(
        "linalg_solve", matrices, right[(None,) * (matrices.rank - right.rank)] if right.rank > 1 else right
    ).contiguous()
