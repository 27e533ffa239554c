"""Checking and converting arguments by the annotations of an operator's parameters.

| Annotation | Accepts | The body gets |
|---|---|---|
| `Tensor` | a tensor | it |
| `int`, `float`, `bool` | a number, or a tensor of one element | a Python number, for which the body is compiled |
| `Size`, `Number` | the same | a Python number, or a formula if it is known only at run time |
| `str`, `DType`, `Token` | such a value | it |
| `Sequence[T]` | a tuple or list | a list; with `RuntimeList` in the union, possibly that |
| `Any` | anything | it |
"""

from __future__ import annotations

import types
import typing
from collections.abc import Sequence
from typing import Any

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Expr, cast, plain, same
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.operators.core.complex import Conjugate
from tensorscript.dialects.operators.core.primitives import item
from tensorscript.dialects.operators.core.stage import RuntimeList, likely
from tensorscript.dialects.operators.core.tensor import Tensor
from tensorscript.dialects.terms import Builtin

_PYTHON_DTYPES = {"float": dtypes.FLOAT64, "int": dtypes.INT64, "bool": BOOL}


class Mismatch(Exception):
    """The arguments do not fit this signature."""


class Shape(tuple[Any, ...]):
    """A `torch.Size`, which the old constructors tell from other tuples."""


def is_runtime_list(value: Any) -> bool:
    return hasattr(type(value), "length")


def type_name(value: Any) -> str:
    if isinstance(value, Expr):
        return "bool" if value.dtype is BOOL else "float" if value.dtype.is_floating_point else "int"
    return "list" if is_runtime_list(value) else "None" if value is None else type(value).__name__


def members_of(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)


def describe(hint: Any) -> str:
    names = [
        f"a sequence of {describe(typing.get_args(member)[0])}" if typing.get_origin(member) else member.__name__
        for member in members_of(hint)
        if member not in (Expr, RuntimeList)
    ]
    return " or ".join(names).replace("NoneType", "None")


def _number(value: Any, members: tuple[Any, ...]) -> Any:
    dtype = value.dtype if isinstance(value, Tensor) else natural_dtype(value)
    exact = bool if dtype is BOOL else float if dtype.is_floating_point else int
    widened = {bool: (bool, int, float), int: (int, float, bool), float: (float,)}[exact]
    kind = next((kind for kind in widened if kind in members), None)
    if kind is None:
        raise Mismatch
    if isinstance(value, Tensor):
        if not (same(value.count, 1) or likely(value.count == 1)):
            raise Mismatch
        value = item(value.at([0] * value.rank))
    if isinstance(value, Expr) and Expr in members:
        return value if kind is exact else plain(cast(value, natural_dtype(kind())))
    return kind(exact(value))


def convert(value: Any, hint: Any) -> Any:
    members = members_of(hint)
    if isinstance(value, dtypes.NumpyDType) and (DType in members or Any in members):
        return dtypes.element_type(value)
    if isinstance(value, Conjugate) and Conjugate not in members:
        value = value.resolved()
    if Any in members or (type(value) in members and not isinstance(value, Expr)):
        return value
    if isinstance(value, Tensor) and Tensor in members:
        return value
    if isinstance(value, Tensor | Expr | int | float):
        return _number(value, members)
    if DType in members and isinstance(value, Builtin) and value.name in _PYTHON_DTYPES:
        return _PYTHON_DTYPES[value.name]
    if is_runtime_list(value) and RuntimeList in members:
        return value
    for member in members:
        if typing.get_origin(member) is Sequence and (isinstance(value, tuple | list) or is_runtime_list(value)):
            items = value if isinstance(value, tuple | list) else [value.item(i) for i in range(value.length)]
            return [convert(part, typing.get_args(member)[0]) for part in items]
    raise Mismatch
