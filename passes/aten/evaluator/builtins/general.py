"""Builtins that take a value of any type."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.dialects import aten, operators
from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Expr, Operand, any_of, plain, symbol
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.dialects.terms import Builtin, Opaque, Record, Ref, Token
from tensorscript.passes.aten.evaluator import boxing, calls, objects, tensors
from tensorscript.passes.aten.evaluator.builtins.table import builtin, call_builtin
from tensorscript.passes.aten.evaluator.machine import Machine
from tensorscript.passes.aten.evaluator.types import Anything, Single, StaticType
from tensorscript.passes.aten.evaluator.values import (
    PARTIAL,
    Class,
    Heap,
    Object,
    Tagged,
    Value,
    is_complex,
    is_number,
    is_same,
    is_static,
    is_string,
    kind_of,
)

_SIZED = ("str", "tuple", "list", "dict", "set", "range", "dict_view")
CLASS_NAMES = {"Tensor": "torch.Tensor", "ndarray": "numpy.ndarray", "dtype": "torch.dtype", "device": "torch.device"}


def negate(condition: Operand) -> Operand:
    return plain(~condition) if isinstance(condition, Expr) else not condition


def has_method(m: Machine, value: Value, name: str) -> bool:
    """Whether the value's class defines a method such as `__len__`."""
    info = objects.class_of(m, value)
    return info is not None and name in info.methods


def _truth(m: Machine, value: Value) -> Operand:
    value = boxing.narrow(m, value)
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


@builtin("is", "operator.is_")
def is_(m: Machine, a: Value, b: Value) -> Operand:
    a, b = boxing.current(m, a), boxing.current(m, b)
    if isinstance(b, Tagged):
        a, b = b, a
    if isinstance(a, Tagged) and is_static(b) and not m.program.class_info(b):
        tag = StaticType(b).tag
        return a.tag == tag if isinstance(a.type, Anything) else tag_test(m, a, lambda member: member.tag == tag)
    if a is b:
        return True
    a, b = boxing.narrow(m, a), boxing.narrow(m, b)
    if isinstance(a, Ref | Builtin) and isinstance(b, Ref | Builtin):
        return a == b or (isinstance(a, Ref) == isinstance(b, Ref) and python_name(m, a) == python_name(m, b))
    if kind_of(a) != kind_of(b) or is_static(a) or is_static(b):
        return is_same(a, b)
    if is_number(a) or is_string(a) or isinstance(a, tuple | Record):
        return is_same(a, b) or (not isinstance(a, tuple | Record) and call_builtin(m, "eq", [a, b], {}))
    if isinstance(a, Tensor):
        names = m.inputs.names
        if a in names and b in names:
            m.inputs.boundary.distinct[names[a], names[b]] = None
            return False
        arrivals = [tensor.locate is None and not _is_computed(tensor) and tensor not in names for tensor in (a, b)]
        if not any(arrivals) or a.locate is not None or b.locate is not None:
            return False
    elif not all(isinstance(v, Heap) or isinstance(m.stored(v), Heap) for v in (a, b)):
        return a is b
    return symbol(m.runtime("values.identical", (boxing.box(m, a), boxing.box(m, b)), BOOL.ir_type), BOOL)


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
    value = boxing.narrow(m, value)
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    return value.dtype if isinstance(value, Tensor) and value.flavor == "numpy_scalar" else class_of(value)


def attribute_name(m: Machine, name: Value) -> str:
    if not isinstance(found := boxing.observe(m, name), str):
        raise Raise("TypeError", "attribute name must be string")
    return found


@builtin("functools.partial")
def partial(m: Machine, function: Value, /, *arguments: Value, **keywords: Value) -> Record:
    return Record(PARTIAL, (function, arguments, tuple(keywords.items())))


@builtin("object.is_made_here")
def is_made_here(m: Machine, value: Value) -> bool:
    """Whether compiled code has made an object."""
    return not is_static(boxing.narrow(m, value))


@builtin("operator_named")
def operator_named(m: Machine, prefix: str, name: Value) -> Builtin:
    """`getattr(torch, name)`, or with a prefix the like of another namespace."""
    if (found := operators.find(prefix + (short := attribute_name(m, name)))) is None:
        raise Unsupported(f"the operator {short} is not supported, or not by a name that is computed")
    return Builtin(f"aten.{found.name}")


@builtin("refuse")
def refuse(m: Machine, reason: str) -> None:
    """For a stand-in that meets what it cannot stand in for."""
    raise Unsupported(reason)


@builtin("nothing")
def nothing(m: Machine, /, *arguments: Value, **keywords: Value) -> None:
    """Stands for functions that only log or warn."""


@builtin("function:__name__")
def name_of(m: Machine, value: Ref | Builtin) -> str:
    return value.name.rsplit(".", 1)[-1] if isinstance(value, Builtin) else value.symbol.split(".")[0]


@builtin("torch.device")
def device(m: Machine, name: Value, index: Value = None) -> Token:
    name = boxing.observe(m, name)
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
