"""Between tensors and NumPy's arrays. Both sides share their elements, and each follows its own library's rules."""

from __future__ import annotations

from tensorscript.dialects.dtypes import BFLOAT16
from tensorscript.dialects.formula import as_expr
from tensorscript.dialects.operators.core import Tensor, operator, require, stage


@operator()
def from_numpy(ndarray: Tensor) -> Tensor:
    require(ndarray.flavor != "numpy_scalar", "expected np.ndarray, but got a scalar", "TypeError")
    require(not ndarray.is_reversed, "tensors with negative strides are not supported", "ValueError")
    return ndarray.with_flavor("torch").detached()


@operator("tensor.numpy")
def to_numpy(input: Tensor, *, force: bool = False) -> Tensor:
    require(input.dtype is not BFLOAT16, "Got unsupported ScalarType BFloat16", "TypeError")
    if not force and stage().is_recording():
        message = "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        require(~as_expr(stage().requires_grad(input)), message)
    return input.detached().with_flavor("numpy")
