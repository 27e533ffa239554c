"""Checking and converting arguments by the annotations of an operator's parameters.

| Annotation | Accepts | The body gets |
|---|---|---|
| `Tensor` | a tensor | it |
| `int`, `float`, `bool` | a number, or a tensor of one element | a Python number, for which the body is compiled |
| `Size`, `Number` | the same | a Python number, or a formula if it is known only at run time |
| `str`, `DType`, `Token` | such a value | it |
| `Sequence[T]` | a tuple or list | a list; with `RuntimeList` in the union, possibly that |
| `Unchecked[T]`, as `Argument` is, or `object` | anything | it |
"""

from __future__ import annotations

import types
import typing
from collections.abc import Sequence
from typing import Annotated, Any

from tensorscript.dialects import dtypes
from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Expr, Size, cast, plain, same
from tensorscript.dialects.formula.build import natural_dtype
from tensorscript.dialects.ir.identity import remembered_by_identity
from tensorscript.dialects.operators.core.complex import Conjugate
from tensorscript.dialects.operators.core.primitives import item
from tensorscript.dialects.operators.core.stage import likely
from tensorscript.dialects.operators.core.tensor import Number, Tensor, Value
from tensorscript.dialects.operators.core.values import RuntimeList, is_runtime_list
from tensorscript.dialects.terms import Builtin

_PYTHON_DTYPES = {"float": dtypes.FLOAT64, "int": dtypes.INT64, "bool": BOOL}
_CONVERTS_TO: dict[type, tuple[type[bool] | type[int] | type[float], ...]] = {
    bool: (bool, int, float),
    int: (int, float, bool),
    float: (float,),
}
"""The types that a number may be passed as, the best first."""
_ANNOTATED = type(Annotated[object, "any"])


class Mismatch(Exception):
    """The arguments do not fit this signature."""


class Shape(tuple[Size, ...]):
    """A `torch.Size`, which the old constructors tell from other tuples."""


def _python_type(dtype: DType) -> type[bool] | type[int] | type[float]:
    if dtype is BOOL:
        return bool
    return float if dtype.is_floating_point else int


def type_name(value: object) -> str:
    """What the program would call the type of this value."""
    if isinstance(value, Expr):
        return _python_type(value.dtype).__name__
    if is_runtime_list(value):
        return "list"
    return "None" if value is None else type(value).__name__


@remembered_by_identity
def members_of(hint: object) -> tuple[object, ...]:
    """The types that an annotation admits. One that is `Unchecked` counts as `object`."""
    if hint is None:
        return (types.NoneType,)
    members = typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)
    return tuple([object if type(member) is _ANNOTATED else member for member in members])


def describe(hint: object) -> str:
    names = [
        member.__name__ if isinstance(member, type) else f"a sequence of {describe(typing.get_args(member)[0])}"
        for member in members_of(hint)
        if member not in (Expr, RuntimeList)
    ]
    return " or ".join(names).replace("NoneType", "None")


def _number(value: Value, members: tuple[object, ...]) -> Number:
    exact = _python_type(value.dtype if isinstance(value, Tensor) else natural_dtype(value))
    kind = next((kind for kind in _CONVERTS_TO[exact] if kind in members), None)
    if kind is None:
        raise Mismatch
    if isinstance(value, Tensor):
        if not (same(value.count, 1) or likely(value.count == 1)):
            raise Mismatch
        value = item(value.at([0] * value.rank))
    if isinstance(value, Expr) and Expr in members:
        return value if kind is exact else plain(cast(value, natural_dtype(kind())))
    return kind(exact(value))


def convert(value: object, hint: object) -> Any:
    """`value` as a parameter with the annotation `hint` gets it, which is also the type of the result."""
    members = members_of(hint)
    if isinstance(value, dtypes.NumpyDType) and (DType in members or object in members):
        return dtypes.element_type(value)
    if isinstance(value, Conjugate) and Conjugate not in members:
        value = value.resolved()
    if object in members or (type(value) in members and not isinstance(value, Expr)):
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
