"""Abstract values.

| Python value | Known now | Known at run time |
|---|---|---|
| number | itself | `Expr` |
| str | itself | `Text` |
| None, dtype, function, class | its term | |
| tensor | | `Tensor` |
| tuple, NamedTuple, slice, closure | a tuple or `Record` of values | `Heap`, if the length varies |
| list, dict, set, object | `Object` | `Heap` |
| one of several types | | `Tagged` |
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from xdsl.ir import Operation, SSAValue

from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Expr, Operand, Size
from tensorscript.dialects.operators.core import Tensor
from tensorscript.dialects.operators.core.complex import COMPLEX_NUMBER, COMPLEX_TENSOR
from tensorscript.dialects.operators.core.sparse import SPARSE_MATRIX
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Ref, Token
from tensorscript.passes.specialize.abstract.types import Class, Named, StaticType, Summary, Type

if TYPE_CHECKING:
    from typing_extensions import TypeIs

SLICE, RANGE, METHOD = Builtin("slice"), Builtin("range"), Builtin("method")
CLOSURE, PARTIAL, CELL = Builtin("closure"), Builtin("functools.partial"), Builtin("cell")
ORDERED_DICT, FROZENSET = Builtin("collections.OrderedDict"), Builtin("frozenset")
"""The classes of a dict and a set that compiled code has made as such."""
VIEW = Builtin("dict_view")
GRAD_CELL = Builtin("grad_cell")
"""The class of what holds the `grad` of one tensor. The program never gets to see such an object."""
NOT_IMPLEMENTED = Token("constant", "NotImplemented")
TENSOR_RECORDS = (COMPLEX_TENSOR.name, SPARSE_MATRIX.name)
"""The kinds of record that the program sees as a `Tensor`."""
_OPAQUE_RECORDS = {"slice", "range", "method", "closure", "functools.partial", "dict_view", "complex", *TENSOR_RECORDS}


@dataclass(frozen=True, eq=False)
class Text:
    """A string that only the run knows."""

    ssa: SSAValue
    free: frozenset[Expr] | None = None
    """The numbers that it was made from, if it was made from numbers and constants alone."""


@dataclass(frozen=True)
class Record:
    """An immutable value of a class: a NamedTuple, `torch.Size`, a slice, a range, a bound method or a closure."""

    cls: Class
    items: tuple[Value, ...]


@dataclass(eq=False)
class Object:
    """A mutable object that exists only in the compiler, until it has to enter the runtime.

    Its `Contents` depend on the path, so the machine holds them.
    """

    kind: str
    """One of "list", "dict", "set" or "object"."""
    initial: Contents
    born: int
    """The time on the clock of the lattice at which it was made."""
    cls: Class | None = None
    external: str | None = None
    """Its name, if it is the caller's. An instance's contents are only the fields assigned since."""
    changed: int = 0
    """The time at which some path last changed it. It holds no object that was born later, unless from the start."""

    @property
    def is_instance(self) -> bool:
        return self.kind == "object" and self.external is not None


@dataclass(frozen=True, eq=False)
class Heap:
    """A container or object of the runtime."""

    ssa: SSAValue
    summary: Summary
    started_as: Contents | None = field(default=None, repr=False)
    """Its contents when it was made, which hold for as long as nothing like it is changed."""

    @property
    def kind(self) -> str:
        return self.summary.kind

    @property
    def cls(self) -> Class | None:
        return self.summary.cls


@dataclass(frozen=True, eq=False)
class Tagged:
    """A value of one of several types. `tag` says at run time which."""

    ssa: SSAValue
    type: Type
    tag: Expr
    sources: dict[int, Operation | None] = field(default_factory=dict, repr=False)
    """By tag, where in the program a value of that type came from."""


String: TypeAlias = str | Text
Mutable: TypeAlias = Object | Heap
"""A container or an object. Only a `Heap` of the kind "tuple" cannot in fact be changed."""
Value: TypeAlias = Named | Operand | String | Tensor | tuple["Value", ...] | Record | Mutable | Tagged

Items: TypeAlias = tuple[Value, ...]
Entries: TypeAlias = dict[Hashable, tuple[Value, Value]]
"""The `(key, value)` pairs of a dict or set, by `key_of(key)`."""
Fields: TypeAlias = dict[str, Value]
Contents: TypeAlias = Items | Entries | Fields
Keywords: TypeAlias = Mapping[str, Value]


def is_static(value: Value) -> bool:
    """Whether the value has no run-time part, and is told from all others by its identity or name."""
    if isinstance(value, Object):
        return value.is_instance
    return (
        value is None or value is ... or value is UNDEFINED or isinstance(value, DType | Token | Builtin | Ref | Opaque)
    )


def is_plain(value: Value) -> bool:
    """Whether Python itself can compute with the value."""
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def is_number(value: Value) -> TypeIs[Operand]:
    return isinstance(value, bool | int | float | Expr)


def is_integer(value: Value) -> TypeGuard[Size]:
    return isinstance(value, int) or (isinstance(value, Expr) and not value.dtype.is_floating_point)


def is_complex(value: Value) -> TypeGuard[Record]:
    return isinstance(value, Record) and value.cls in (COMPLEX_NUMBER, COMPLEX_TENSOR)


def is_sparse(value: Value) -> TypeGuard[Record]:
    return is_record(value, SPARSE_MATRIX)


def is_composite(value: Value) -> TypeGuard[Record]:
    """Whether it is a tensor or number that is held as several, and has operators of its own."""
    return is_complex(value) or is_sparse(value)


def is_string(value: Value) -> TypeIs[String]:
    return isinstance(value, str | Text)


def is_mutable(value: Value, *kinds: str) -> TypeGuard[Mutable]:
    return isinstance(value, Object | Heap) and value.kind in kinds


def is_record(value: Value, cls: Class) -> TypeGuard[Record]:
    return isinstance(value, Record) and value.cls == cls


def is_numpy_scalar(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.flavor == "numpy_scalar"


def declared_class(value: Value) -> Class | None:
    """The class of an object or a record. A plain list, dict or set has none."""
    return value.cls if isinstance(value, Object | Heap | Record) else None


def symbols_of(value: Value) -> frozenset[Expr] | None:
    """The run-time numbers from which a number or a string is computed, if it is computed from nothing else."""
    return value.free if isinstance(value, Expr | Text) else None


def tuple_items(value: Value) -> tuple[Value, ...] | None:
    """The items of a tuple of known length, be it a named one."""
    if isinstance(value, Record) and not (isinstance(value.cls, Builtin) and value.cls.name in _OPAQUE_RECORDS):
        return value.items
    return value if isinstance(value, tuple) else None


def is_same(a: object, b: object) -> bool:
    """Whether two abstract values are interchangeable."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, Record) and isinstance(b, Record):
        return a.cls == b.cls and is_same(a.items, b.items)
    if isinstance(a, float) and isinstance(b, float):
        return a.hex() == b.hex()
    return isinstance(a, bool | int | str | Token | Builtin | Ref | Opaque) and a == b


class DynamicKey(Exception):
    """The value of a key is not known yet."""


def key_of(value: Value) -> Hashable:
    """What a dict that exists only in the compiler files a key under."""
    if (items := tuple_items(value)) is not None:
        return tuple([key_of(item) for item in items])
    if is_plain(value) or is_static(value):
        return value
    raise DynamicKey


def kind_of(value: Value) -> str:
    """The name of the builtin type, or "object"."""
    match value:
        case Expr() if value.dtype is BOOL:
            return "bool"
        case Expr():
            return "float" if value.dtype.is_floating_point else "int"
        case Text():
            return "str"
        case Tensor():
            return "Tensor" if value.flavor == "torch" else "ndarray"
        case Object() | Heap():
            return value.kind
        case Record(Builtin(name)) if name in _OPAQUE_RECORDS:
            return name
        case Record():
            return "tuple"
        case Token():
            return value.kind
        case DType():
            return "dtype"
        case Ref() | Builtin():
            return "function"
    return type(value).__name__


def static_value(type_: StaticType) -> Value:
    """The one value of a type."""
    assert isinstance(type_.value, Named | Object)
    return type_.value


def static_type(value: Value) -> StaticType:
    assert isinstance(value, Named | Object)
    return StaticType(value)


# The functions below state what the evaluator itself has arranged, as when it reads the position of an iterator back
# from a field. They are not for what the program passes: a builtin tests that, and raises TypeError.


def expect_number(value: Value) -> Operand:
    assert is_number(value), value
    return value


def expect_size(value: Value) -> Size:
    assert isinstance(value, int | Expr), value
    return value


def expect_string(value: Value) -> String:
    assert is_string(value), value
    return value


def expect_tuple(value: Value) -> Items:
    assert isinstance(value, tuple), value
    return value


def expect_mutable(value: Value) -> Mutable:
    assert isinstance(value, Object | Heap), value
    return value


def expect_object(value: Value) -> Object:
    assert isinstance(value, Object), value
    return value
