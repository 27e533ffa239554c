"""Dtypes, and operands as arrays. NumPy itself is asked, when compiling, which dtype a result has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from tensorscript.dialects.formula import Expr, cast
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.operators.core import (
    Argument,
    Number,
    Raise,
    RuntimeList,
    Tensor,
    Unchecked,
    Unsupported,
    Value,
    call,
    compute,
    is_runtime_list,
    likely,
    require,
)
from tensorscript.dialects.operators.core.arguments import type_name
from tensorscript.dialects.operators.core.promotion import category
from tensorscript.dialects.operators.torch.creation import from_data
from tensorscript.dialects.terms import Builtin

if TYPE_CHECKING:
    from typing_extensions import TypeIs

ArrayLike: TypeAlias = Unchecked[Value | RuntimeList | Sequence["ArrayLike"]]
"""An array, a number, or nested sequences of them."""
DTypeLike: TypeAlias = DType | str | Builtin | None


def to_numpy(dtype: DType) -> np.dtype[np.generic]:
    if dtype is dtypes.BFLOAT16:
        raise Raise("TypeError", "NumPy has no bfloat16")
    return np.dtype(dtype.name)


def from_numpy(dtype: np.dtype[np.generic]) -> DType:
    if dtype.name not in dtypes.BY_NAME or not dtype.isnative:
        raise Unsupported(f"the dtype {dtype} is not supported")
    return dtypes.BY_NAME[dtype.name]


def as_dtype(given: DTypeLike, default: DType = FLOAT64) -> DType:
    if given is None or isinstance(given, DType):
        return given or default
    name = given.name if isinstance(given, Builtin) else given
    try:
        return from_numpy(np.dtype(name))
    except TypeError:
        raise Raise("TypeError", f"data type '{name}' not understood") from None


def is_number(value: object) -> TypeIs[Number]:
    return isinstance(value, Expr | int | float)


def own_dtype(value: Value) -> DType:
    """The dtype of `np.array(value)`."""
    return value.dtype if isinstance(value, Tensor) else (BOOL, INT64, FLOAT64)[category(natural_dtype(value))]


def promote(*members: DType) -> DType:
    return from_numpy(np.result_type(*map(to_numpy, members)))


def common_dtype(*values: Value) -> DType:
    """Python's numbers are weak: they count only by their kind."""
    samples = [to_numpy(v.dtype) if isinstance(v, Tensor) else to_numpy(own_dtype(v)).type().item() for v in values]
    return from_numpy(np.result_type(*samples))


def element(number: Number, dtype: DType) -> Expr:
    """A Python number as an element. An int must fit."""
    if dtype.is_integer and own_dtype(number) is not BOOL:
        require(number == number, "cannot convert float NaN to integer", "ValueError")
        low, high = dtype.lowest, min(dtype.highest, INT64.highest)
        is_float = own_dtype(number) is FLOAT64
        fits = (number > low - 1.0) & (number < high + 1.0) if is_float else (number >= low) & (number <= high)
        require(fits, f"Python integer out of bounds for {dtype.name}", "OverflowError")
    return cast(number, dtype)


def _leaves(data: Argument) -> Iterator[Value]:
    """The numbers and arrays in nested sequences; of a list of unknown length, the first."""
    if isinstance(data, tuple | list):
        for part in data:
            yield from _leaves(part)
    elif is_runtime_list(data):
        if likely(data.length > 0):
            yield from _leaves(data.item(0))
    elif isinstance(data, Tensor) or is_number(data):
        yield data
    else:
        raise Unsupported(f"an array of {type_name(data)} is not supported")


def _checked(data: ArrayLike, dtype: DType) -> ArrayLike:
    if isinstance(data, tuple | list):
        return [_checked(part, dtype) for part in data]
    return element(data, dtype) if is_number(data) else data


def _from_sequence(data: Sequence[ArrayLike] | RuntimeList, dtype: DType | None) -> Tensor:
    leaves = list(_leaves(data))
    if any(isinstance(leaf, Tensor) and leaf.rank for leaf in leaves):
        if is_runtime_list(data):
            return array(call("stack", data), dtype)
        return array(call("stack", alike(*[array(part, dtype) for part in data])))
    if dtype is None:
        found = [own_dtype(leaf) for leaf in leaves]
        if is_runtime_list(data):
            found += [FLOAT64 if d is FLOAT32 else d for d in data.number_dtypes()]
        dtype = promote(*found) if found else FLOAT64
    try:
        return from_data(_checked(data, dtype), dtype)
    except Raise as error:
        raise Raise("ValueError" if error.exception == "TypeError" else error.exception, error.message) from None


def array(data: ArrayLike, dtype: DType | None = None) -> Tensor:
    """`np.asarray`, but for the flavor."""
    if isinstance(data, Tensor):
        return data.to(dtype)
    if is_number(data):
        value = element(data, dtype or own_dtype(data))
        return compute([], value.dtype, lambda _: value)
    return _from_sequence(data, dtype)


def alike(*data: ArrayLike) -> list[Tensor]:
    """Arrays of one dtype. Python's numbers are not weak here."""
    arrays = [array(part) for part in data]
    dtype = promote(*[part.dtype for part in arrays])
    return [array(part, dtype) for part in arrays]


def operand(data: ArrayLike) -> Value:
    """An array, or a Python number that stays weak."""
    return data if is_number(data) else array(data)


def converted(values: Sequence[Value], dtype: DType) -> list[Value]:
    return [array(value, dtype) if isinstance(value, Tensor) else element(value, dtype) for value in values]
