"""Builtins that take a value of any type."""

from __future__ import annotations

import sys
from collections.abc import Callable

from tensorscript.dialects import operators
from tensorscript.dialects.dtypes import BOOL, DType, numpy_dtype
from tensorscript.dialects.formula import Expr, Operand, any_of, plain
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.dialects.terms import Builtin, Opaque, Ref, Token
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.types import Class, Single
from tensorscript.passes.specialize.abstract.values import (
    NOT_IMPLEMENTED,
    ORDERED_DICT,
    PARTIAL,
    Heap,
    Object,
    Record,
    Tagged,
    Value,
    expect_number,
    is_complex,
    is_number,
    is_numpy_scalar,
    is_same,
    is_sparse,
    is_static,
    kind_of,
)
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe, observe_str
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import objects

_SIZED = ("str", "tuple", "list", "dict", "set", "range", "dict_view")
CLASS_NAMES = {"Tensor": "torch.Tensor", "ndarray": "numpy.ndarray", "dtype": "torch.dtype", "device": "torch.device"}


def negate(condition: Operand) -> Operand:
    return plain(~condition) if isinstance(condition, Expr) else not condition


def has_method(m: Machine, value: Value, name: str) -> bool:
    """Whether the value's class defines a method such as `__len__`."""
    info = objects.class_of(m, value)
    return info is not None and name in info.methods


def _truth(m: Machine, value: Value) -> Operand:
    value = narrow(m, value)
    if isinstance(value, Expr):
        return value if value.dtype is BOOL else plain(value != 0)
    if isinstance(value, Tensor):
        error = "RuntimeError" if value.flavor == "torch" else "ValueError"
        require(value.count == 1, f"Boolean value of Tensor with {value.count} values is ambiguous", error)
        return _truth(m, tensors.call_operator(m, "item", [value], {}))
    if is_complex(value):
        return plain(any_of([truth(m, part) for part in value.items[:2]]))
    if is_sparse(value):
        return _truth(m, tensors.call_operator(m, "to_dense", [value], {}))
    if has_method(m, value, "__bool__"):
        return truth(m, calls.call_method(m, value, "__bool__"))
    if kind_of(value) in _SIZED or has_method(m, value, "__len__"):
        return truth(m, call_builtin(m, "len", [value], {}))
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    if sys.version_info >= (3, 14) and is_same(value, NOT_IMPLEMENTED):
        raise Raise("TypeError", "NotImplemented should not be used in a boolean context")
    if (content := objects.enum_value(m, value)) is not value:
        return truth(m, content)
    return bool(value) if value is None or is_number(value) else True


@builtin("bool", "operator.truth")
def truth(m: Machine, value: Value = False) -> Operand:
    if isinstance(value, bool):
        return value
    return expect_number(m.attempt(lambda: _truth(m, value)))


@builtin("not", "operator.not_")
def not_(m: Machine, value: Value) -> Operand:
    return negate(truth(m, value))


def tag_test(m: Machine, value: Tagged, accepts: Callable[[Single], bool]) -> Operand:
    possible = boxing.possible_types(m, value)
    chosen = [member for member in possible if accepts(member)]
    return len(chosen) == len(possible) or plain(any_of(value.tag == member.tag for member in chosen))


def python_name(m: Machine, cls: Class) -> str | Class:
    """What tells a class from all others: its name in Python. A function has none, and stands for itself."""
    lineage = m.program.lineage(cls)
    return lineage[0] if lineage else cls


def class_of(value: Value) -> Class:
    if isinstance(value, Object | Heap | Record) and value.cls is not None:
        return value.cls
    return Builtin(CLASS_NAMES.get(kind_of(value), kind_of(value)))


@builtin("type", ":__class__")
def type_(m: Machine, value: Value) -> Class | DType:
    value = narrow(m, value)
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    if objects.is_ordered_dict(m, value):
        return ORDERED_DICT
    return numpy_dtype(value.dtype, is_class=True) if is_numpy_scalar(value) else class_of(value)


def attribute_name(m: Machine, name: Value) -> str:
    return observe_str(m, name, "attribute name")


@builtin("functools.partial")
def make_partial(m: Machine, function: Value, /, *arguments: Value, **keywords: Value) -> Record:
    return Record(PARTIAL, (function, arguments, tuple(keywords.items())))


@builtin("object.is_made_here")
def is_made_here(m: Machine, value: Value) -> bool:
    """Whether compiled code has made an object."""
    return not is_static(narrow(m, value))


@builtin("operator_named")
def operator_named(m: Machine, prefix: str, name: Value) -> Builtin:
    """`getattr(torch, name)`, or with a prefix the like of another namespace."""
    if (found := operators.find(prefix + (short := attribute_name(m, name)))) is None:
        raise Unsupported(f"the operator {short} is not supported, or not by a name that is computed", short)
    return Builtin(f"aten.{found.name}")


@builtin("refuse")
def refuse(m: Machine, reason: str) -> None:
    """For a stand-in that meets what it cannot stand in for."""
    raise Unsupported(reason)


@builtin("nothing")
def nothing(m: Machine, /, *arguments: Value, **keywords: Value) -> None:
    """Stands for functions that have no effect on the program."""


@builtin("function:__name__")
def name_of(m: Machine, value: Ref | Builtin) -> str:
    return value.name.rsplit(".", 1)[-1] if isinstance(value, Builtin) else value.symbol.split(".")[0]


@builtin("torch.device")
def device(m: Machine, type: Value, index: Value = None) -> Token:
    name, index = observe(m, type), observe(m, index)
    return name if isinstance(name, Token) else Token("device", f"{name}" if index is None else f"{name}:{index}")


@builtin("device:type")
def device_type(m: Machine, value: Token) -> str:
    return value.name.split(":")[0]


@builtin("device:index")
def device_index(m: Machine, value: Token) -> int | None:
    return int(value.name.split(":")[1]) if ":" in value.name else None


def _dtype_property(name: str) -> None:
    @builtin(f"dtype:{name}")
    def read(m: Machine, dtype: DType) -> Value:
        return getattr(dtype, name, False)


for _name in ("is_floating_point", "is_signed", "is_complex", "itemsize"):
    _dtype_property(_name)
