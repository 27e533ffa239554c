"""Builtins that take a value of any type."""

from __future__ import annotations

import sys
from collections.abc import Callable

from tensorscript.dialects import aten, operators
from tensorscript.dialects.dtypes import BOOL, DType, numpy_dtype
from tensorscript.dialects.errors import REFUSAL
from tensorscript.dialects.formula import Expr, Op, Operand, all_of, any_of, plain, symbol
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Builtin, Opaque, Ref, Token
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.types import Anything, Class, Single, StaticType
from tensorscript.passes.specialize.abstract.values import (
    NOT_IMPLEMENTED,
    ORDERED_DICT,
    PARTIAL,
    Heap,
    Object,
    Record,
    Tagged,
    Value,
    is_complex,
    is_number,
    is_same,
    is_static,
    is_string,
    kind_of,
    tuple_items,
)
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import objects

_SIZED = ("str", "tuple", "list", "dict", "set", "range", "dict_view")
_SMALL_INTS = range(-5, 257)
"""CPython has one object for each of these."""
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
        return truth(m, value.items[0]) | truth(m, value.items[1])  # type: ignore[operator]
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
    return m.attempt(lambda: _truth(m, value))  # type: ignore[no-any-return]


@builtin("not", "operator.not_")
def not_(m: Machine, value: Value) -> Operand:
    return negate(truth(m, value))


def tag_test(m: Machine, value: Tagged, accepts: Callable[[Single], bool]) -> Operand:
    possible = boxing.possible_types(m, value)
    chosen = [member for member in possible if accepts(member)]
    return len(chosen) == len(possible) or plain(any_of(value.tag == member.tag for member in chosen))


def _may_be_shared(value: Value) -> bool:
    """Whether equal objects of the program may be one object in the compiler, as constants and formulas are."""
    return value.op is not Op.SYMBOL if isinstance(value, Expr) else isinstance(value, int | float | str)


def _are_alike(m: Machine, a: Value, b: Value) -> Operand:
    """Whether two values may be one object. It runs no code of the program."""

    def narrowed() -> Value:
        left, right = narrow(m, a), narrow(m, b)
        if kind_of(left) != kind_of(right) or class_of(left) != class_of(right):
            return False
        if is_number(left):
            return plain(any_of([left == right, (left != left) & (right != right)]))
        if is_string(left):
            return call_builtin(m, "eq", [left, right], {})
        if kind_of(left) != "tuple":
            return is_(m, left, right)
        ours, theirs = tuple_items(left), tuple_items(right)
        if ours is None or theirs is None:
            return plain(call_builtin(m, "len", [left], {}) == call_builtin(m, "len", [right], {}))
        return len(ours) == len(theirs) and plain(all_of([_are_alike(m, x, y) for x, y in zip(ours, theirs)]))

    return m.attempt(narrowed)  # type: ignore[no-any-return]


def _is_same_immutable(m: Machine, a: Value, b: Value) -> Operand:
    """Compiled code copies numbers, strings and tuples, so it knows only that different ones are not one object."""
    are_alike, kind = _are_alike(m, a, b), kind_of(a)
    if kind == "bool":
        return are_alike
    is_unique: Operand = False
    if kind == "int":
        is_unique = (a >= _SMALL_INTS[0]) & (a <= _SMALL_INTS[-1])
    elif kind != "float":
        is_unique = call_builtin(m, "len", [a], {}) == 0
    reason = f"compiled code cannot tell whether two equal values of type {kind} are one object: use `==`"
    require(plain(any_of([negate(are_alike), is_unique])), reason, REFUSAL)
    return are_alike


@builtin("is", "operator.is_")
def is_(m: Machine, a: Value, b: Value) -> Operand:
    a, b = boxing.current(m, a), boxing.current(m, b)
    if isinstance(b, Tagged):
        a, b = b, a
    if isinstance(a, Tagged) and is_static(b) and not m.program.class_info(b):
        tag = StaticType(b).tag
        return a.tag == tag if isinstance(a.type, Anything) else tag_test(m, a, lambda member: member.tag == tag)
    if a is b and not _may_be_shared(a):
        return True
    a, b = narrow(m, a), narrow(m, b)
    if isinstance(a, Ref | Builtin) and isinstance(b, Ref | Builtin):
        return a == b or (isinstance(a, Ref) == isinstance(b, Ref) and python_name(m, a) == python_name(m, b))
    if kind_of(a) != kind_of(b) or is_static(a) or is_static(b):
        return is_same(a, b)
    if is_number(a) or is_string(a) or kind_of(a) == "tuple":
        return _is_same_immutable(m, a, b)
    if isinstance(a, Record):
        return is_same(a, b)
    if isinstance(a, Tensor):
        names = m.inputs.names
        if a in names and b in names:
            m.boundary.distinct[names[a], names[b]] = None
            return False
        arrivals = [not tensor.is_view and not _is_computed(tensor) and tensor not in names for tensor in (a, b)]
        if not any(arrivals) or a.is_view or b.is_view:
            return False
    elif not all(isinstance(v, Heap) or isinstance(m.stored(v), Heap) for v in (a, b)):
        return a is b
    return symbol(m.runtime(Routine.VALUES_IDENTICAL, (boxing.box(m, a), boxing.box(m, b))), BOOL)


def _is_computed(tensor: Tensor) -> bool:
    return isinstance(tensor.base.owner, aten.NewTensorOp)


def python_name(m: Machine, cls: Class) -> object:
    return (m.program.lineage(cls) or (cls,))[0]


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
    is_scalar = isinstance(value, Tensor) and value.flavor == "numpy_scalar"
    return numpy_dtype(value.dtype, is_class=True) if is_scalar else class_of(value)


def attribute_name(m: Machine, name: Value) -> str:
    if not isinstance(found := observe(m, name), str):
        raise Raise("TypeError", "attribute name must be string")
    return found


@builtin("functools.partial")
def partial(m: Machine, function: Value, /, *arguments: Value, **keywords: Value) -> Record:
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
def device(m: Machine, name: Value, index: Value = None) -> Token:
    name = observe(m, name)
    return name if isinstance(name, Token) else Token("device", str(name))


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
