"""How a NumPy operator differs from torch's around its body: results, `out=` and the types of exceptions."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tensorscript.dialects.aten import Flavor
from tensorscript.dialects.dtypes import BOOL, FLOAT32, DType, numpy_dtype
from tensorscript.dialects.errors import AXIS_ERROR, LINALG_ERROR, NUMPY_LINALG_ERROR
from tensorscript.dialects.formula import Expr, Size, all_of
from tensorscript.dialects.formula.expr import ORACLE
from tensorscript.dialects.operators.core import (
    InPlace,
    Raise,
    Result,
    Tensor,
    Unsupported,
    Value,
    copy,
    require,
    show,
    stage,
)
from tensorscript.dialects.operators.core.arguments import Mismatch
from tensorscript.dialects.operators.core.registry import Operator, Overload, register
from tensorscript.dialects.operators.core.shapes import DimensionOutOfRange
from tensorscript.dialects.operators.core.stage import Carried, Stage
from tensorscript.dialects.operators.numpy.layouts import like_input
from tensorscript.dialects.operators.numpy.promotion import to_numpy

Body = TypeVar("Body", bound=Callable[..., Result])
READ_ONLY: Flavor = "numpy_read_only"
"""Views inherit it, and copies do not."""
_DELEGATING = (
    *("all", "amax", "amin", "any", "argmax", "argmin", "argsort", "argwhere", "around", "clip", "cumprod"),
    *("cumsum", "flip", "max", "mean", "min", "moveaxis", "nonzero", "prod", "repeat", "reshape", "round"),
    *("searchsorted", "size", "squeeze", "std", "sum", "swapaxes", "take", "transpose", "var"),
)
"""The functions that hand an object which is no array to its own methods."""


def _numpy_exception(name: str) -> str:
    return {"RuntimeError": "ValueError", LINALG_ERROR: NUMPY_LINALG_ERROR}.get(name, name)


class _NumpyStage:
    """Raises ValueError where the torch operators that a body uses would raise RuntimeError."""

    default_dtype = FLOAT32
    """torch's setting has no say in what NumPy gives."""

    def __init__(self, inner: Stage) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> object:
        return getattr(self._inner, name)

    def require(self, condition: Expr, message: str, exception: str) -> None:
        self._inner.require(condition, message, _numpy_exception(exception))

    def repeat(self, count: Size, body: Callable[..., Carried], /, *carried: Value) -> Carried:
        return self._inner.repeat(count, _numpy_errors()(body), *carried)


@contextmanager
def _numpy_errors() -> Iterator[None]:
    token = ORACLE.set(typing.cast(Stage, _NumpyStage(stage())))
    try:
        yield
    except DimensionOutOfRange as error:
        raise Raise(AXIS_ERROR, error.message) from None
    except Raise as error:
        raise Raise(_numpy_exception(error.exception), error.message) from None
    finally:
        ORACLE.reset(token)


def require_shape(given: Tensor, shape: Sequence[Size], message: str, exception: str = "ValueError") -> None:
    require(given.rank == len(shape) and all_of(a == b for a, b in zip(given.shape, shape)), message, exception)


def require_writable(target: Tensor) -> None:
    require(target.flavor != READ_ONLY, "assignment destination is read-only", "ValueError")


def scalar_or_array(result: Tensor) -> Tensor:
    return result.with_flavor("numpy" if result.rank else "numpy_scalar")


def _as_numpy(result: Result, gives_scalars: bool) -> Result:
    if isinstance(result, tuple | list):
        return type(result)([_as_numpy(part, gives_scalars) for part in result])
    if isinstance(result, DType):
        return numpy_dtype(result)
    if not isinstance(result, Tensor):
        return result
    if result.rank == 0 and result.flavor == "numpy_scalar":
        return result
    if result.flavor == READ_ONLY and (result.rank or not gives_scalars):
        return result
    return scalar_or_array(result) if gives_scalars else result.with_flavor("numpy")


def _wrapped_by_torch(result: Tensor) -> Tensor:
    """What `Tensor.__array_wrap__` makes of the result of a ufunc."""
    tensor = result.with_flavor("torch")
    return tensor.byte() if tensor.dtype is BOOL else tensor


def _store(target: object, result: Result, ufunc: np.ufunc | None) -> Tensor:
    """Finish `out=` or an augmented assignment. Only a ufunc casts, and only an elementwise one broadcasts."""
    if not isinstance(target, Tensor) or target.flavor == "numpy_scalar":
        raise Raise("TypeError", "return arrays must be of ArrayType")
    if not isinstance(result, Tensor):
        raise Unsupported("`out` is supported only where the result is one array")
    require_writable(target)
    if ufunc is None and target.dtype is not result.dtype:
        # Some functions then compute in that dtype, some cast their result to it, and others raise.
        raise Unsupported(f"`out` must have the dtype of the result, {result.dtype.name}, not {target.dtype.name}")
    if ufunc is None or ufunc.signature:
        require_shape(target, result.shape, f"the output has the shape {show(target.shape)}, not {show(result.shape)}")
    fits = np.can_cast(to_numpy(result.dtype), to_numpy(target.dtype), "same_kind")
    message = f"Cannot cast the output from {result.dtype.name} to {target.dtype.name} with casting rule 'same_kind'"
    require(fits, message, "TypeError")
    return copy(target, result)


@dataclass
class NumpyOperator(Operator):
    gives_scalars: bool = False
    ufunc: np.ufunc | None = None
    """NumPy's own, if it is one."""

    def run(self, arguments: tuple[object, ...], keywords: dict[str, object], is_torchs: bool = False) -> Result:
        out = arguments[0] if self.in_place else keywords.pop("out", None)
        (overload,) = self.overloads
        try:
            bound = overload.bind(arguments, keywords)
        except Mismatch as mismatch:
            raise Unsupported(f"this call of {self.name} is not supported: {mismatch}") from None
        name = self.name.removeprefix("numpy.")
        are_torchs = [isinstance(given, Tensor) and given.flavor == "torch" for given in arguments]
        if name in _DELEGATING and any(are_torchs[:1]):
            raise Unsupported(f"{self.name} of a torch tensor is not supported: give it the tensor's .numpy()")
        is_wrapped = any(are_torchs) and self.ufunc is not None and not name.startswith("operator.")
        with _numpy_errors():
            result = overload.body(*bound.args, **bound.kwargs)
            if out is not None:
                return _store(out, result, self.ufunc)
            result = like_input(name.removeprefix("tensor."), result, bound.arguments)
            if is_wrapped and isinstance(result, Tensor):
                return _wrapped_by_torch(result)
            return _as_numpy(result, self.gives_scalars)


def function(
    *names: str, method: bool = False, scalars: bool = False, in_place: bool = False, like: str = ""
) -> Callable[[Body], Body]:
    """Define `numpy.<name>` for each name, or for the function's own, and with `method` the array's method too.

    With `scalars`, a result without dimensions is a scalar. `in_place` derives `<name>_` for Python's operators,
    which are `like` one of NumPy's ufuncs.
    """

    def define(body: Body) -> Body:
        overloads, given = [Overload(body)], names or (body.__name__.rstrip("_"),)
        original = getattr(np, like or given[0], None)
        ufunc = original if isinstance(original, np.ufunc) else None
        for name in (*given, f"tensor.{given[0]}") if method else given:
            register(NumpyOperator(f"numpy.{name}", overloads, None, scalars, ufunc))
            if in_place and name.startswith("operator."):
                register(NumpyOperator(f"numpy.{name}_", overloads, InPlace.ELEMENTS, ufunc=ufunc))
        return body

    return define
