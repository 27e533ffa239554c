"""`Expr`, the table that keeps one object for each distinct node, and the leaves of formulas."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Protocol, TypeAlias, TypeVar, overload
from weakref import ref

from tensorscript.dialects.dtypes import BOOL, FLOAT32, INDEX, DType
from tensorscript.dialects.formula.ops import Op
from tensorscript.dialects.formula.tree import INT_RANGE, MAX_SIZE, SIZE_RANGE, Bounds, Node, Source
from tensorscript.dialects.formula.writer import describe

__all__ = [
    "FALSE",
    "INT_RANGE",
    "MAX_SIZE",
    "OPERATORS",
    "ORACLE",
    "SIZE_RANGE",
    "TRUE",
    "Expr",
    "Operand",
    "Oracle",
    "Size",
    "const",
    "is_constant",
    "node",
    "plain",
    "symbol",
    "tensor_symbol",
    "variable",
]

T = TypeVar("T")
# A global is read faster than a member of an enum, and building formulas is the hottest code of a compile.
_CONST, _SYMBOL, _TENSOR, _VARIABLE, _REDUCE = Op.CONST, Op.SYMBOL, Op.TENSOR, Op.VARIABLE, Op.REDUCE


class Oracle(Protocol):
    """Answers, during specialisation, the questions that Python asks of a run-time value."""

    def decide(self, condition: Expr) -> bool: ...

    def constant(self, value: Expr) -> bool | int | float: ...

    def mention(self, value: Expr) -> str: ...


ORACLE: ContextVar[Oracle] = ContextVar("oracle")
OPERATORS: dict[Op, Callable[..., Expr]] = {}
"""What Python's operators build. `build` registers its simplifying constructors here."""


def _operator(name: Op, reflected: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(self: Expr, other: Expr | float) -> Expr:
        if not isinstance(other, (Expr, int, float)):
            return NotImplemented
        return OPERATORS[name](other, self) if reflected else OPERATORS[name](self, other)

    return method


class Expr(Node):
    """A node that Python's operators work on. `==` builds a comparison; `is` tells whether two nodes are the same."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return describe(self)

    def __reduce__(self) -> tuple[Callable[..., Expr], tuple[object, ...]]:
        """Unlike its text, this gives the very same node in another process, with nothing simplified again."""
        return node, (self.op, self.dtype, self.args, self.data, (self.low, self.high), self.tiebreak)

    def __format__(self, spec: str) -> str:
        """In the message of an error, a run-time value is filled in when the error happens."""
        oracle = ORACLE.get(None)
        return repr(self) if oracle is None or self.op is _CONST else oracle.mention(self)

    def __bool__(self) -> bool:
        if self.op is _CONST:
            return bool(self.data)
        return ORACLE.get().decide(self if self.dtype is BOOL else self != 0)

    def __index__(self) -> int:
        return int(self.data if self.op is _CONST else ORACLE.get().constant(self))

    def __float__(self) -> float:
        return float(self.data if self.op is _CONST else ORACLE.get().constant(self))

    def __neg__(self) -> Expr:
        return OPERATORS[Op.NEG](self)

    def __invert__(self) -> Expr:
        return OPERATORS[Op.NOT](self)

    def __abs__(self) -> Expr:
        return OPERATORS[Op.ABS](self)

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, True)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _operator(Op.DIV, True)
    __floordiv__, __rfloordiv__ = _operator(Op.FLOORDIV), _operator(Op.FLOORDIV, True)
    __mod__, __rmod__ = _operator(Op.MOD), _operator(Op.MOD, True)
    __and__, __rand__ = _operator(Op.AND), _operator(Op.AND, True)
    __or__, __ror__ = _operator(Op.OR), _operator(Op.OR, True)
    __xor__, __rxor__ = _operator(Op.XOR), _operator(Op.XOR, True)
    __lshift__, __rlshift__ = _operator(Op.SHL), _operator(Op.SHL, True)
    __rshift__, __rrshift__ = _operator(Op.SHR), _operator(Op.SHR, True)
    __lt__, __gt__ = _operator(Op.LT), _operator(Op.LT, True)
    __le__, __ge__ = _operator(Op.LE), _operator(Op.LE, True)
    __eq__ = _operator(Op.EQ)  # type: ignore[assignment]
    __ne__ = _operator(Op.NE)  # type: ignore[assignment]


Size: TypeAlias = int | Expr
"""An integer that may be known only at run time."""
Operand: TypeAlias = Expr | bool | int | float

_interned: dict[Hashable, ref[Expr]] = {}
"""A `WeakValueDictionary` would run Python code for each node that is made, found or freed."""
_FEWEST_SWEPT = 1 << 14
_sweep_at = _FEWEST_SWEPT
"""The size of the table at which the entries of freed nodes are next removed."""
_indices: dict[int, Expr] = {}
_KEPT_INDICES = 1 << 12
"""So many constant indices are kept at hand. They are the most frequent nodes."""
_SERIAL = "_formula_serial"
_counter = itertools.count(1 << 20)
"""Numbers fresh variables and SSA values, above any number that a closed formula uses."""
_NOTHING: frozenset[Expr] = frozenset()


def node(
    op: Op,
    dtype: DType,
    args: tuple[Expr, ...] = (),
    data: Hashable = None,
    bounds: Bounds = INT_RANGE,
    rank: Hashable = 0,
) -> Expr:
    """The one node with these parts, unsimplified. `rank` orders nodes that differ in `data` alone."""
    mark: Hashable
    if op is _SYMBOL or op is _TENSOR:
        # The key must not hold an SSA value, whose operation holds the node: neither would ever be freed.
        mark = (rank, bounds)
    elif type(data) is float:
        # Python holds 0.0 and -0.0 equal, and NaN unequal to itself.
        mark = data.hex()
    else:
        mark = data
    key = (op, dtype, mark, *map(id, args))
    entry = _interned.get(key)
    if entry is not None and (found := entry()) is not None:
        return found
    assert type(op) is Op, "nodes are told apart by the identity of their kind"
    new = Expr()
    new.op, new.dtype, new.args, new.data = op, dtype, args, data
    new.low, new.high = bounds
    free, depth = _NOTHING, 0
    for arg in args:
        theirs = arg.free
        if not theirs <= free:
            free = theirs if free <= theirs else free | theirs
        if arg.depth > depth:
            depth = arg.depth
    if op is _REDUCE:
        free = free.difference(args[1:])
    elif op is _VARIABLE or op is _SYMBOL or op is _TENSOR:
        free = free | {new}
    new.free, new.depth, new.tiebreak, new.known_order = free, depth + 1, rank, None
    _interned[key] = ref(new)
    if len(_interned) > _sweep_at:
        _sweep()
    return new


def _sweep() -> None:
    """Remove the entries of the nodes that have been freed."""
    global _sweep_at
    for key, entry in _interned.copy().items():
        if entry() is None and _interned.get(key) is entry:
            del _interned[key]
    _sweep_at = max(_FEWEST_SWEPT, 3 * len(_interned))


def const(value: float, dtype: DType = INDEX) -> Expr:
    """A constant, rounded or wrapped as `dtype` would hold it."""
    if dtype is INDEX:
        if (found := _indices.get(value := int(value))) is None:
            if len(_indices) > _KEPT_INDICES:
                _indices.clear()
            found = _indices[value] = node(_CONST, dtype, (), value, (value, value), value)
        return found
    if dtype.kind == "float":
        value = _round_to_float32(value) if dtype is FLOAT32 else float(value)
    elif dtype is BOOL:
        value = bool(value)
    else:
        value = (int(value) - dtype.lowest) % (1 << dtype.bits) + dtype.lowest
    return node(_CONST, dtype, (), value, rank=0 if math.isnan(value) else value)


def _round_to_float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def _serial(source: Source) -> int:
    if isinstance(source, int):
        return source
    # On the value itself, since a table of weak references is slow.
    serial: int = vars(source).get(_SERIAL) or vars(source).setdefault(_SERIAL, next(_counter))
    return serial


def symbol(source: Source, dtype: DType = INDEX, bounds: Bounds = INT_RANGE) -> Expr:
    """A scalar from outside the formula: an SSA value, or the position of an operand."""
    return node(_SYMBOL, dtype, (), (source, bounds), bounds, _serial(source))


def tensor_symbol(source: Source, dtype: DType) -> Expr:
    """A tensor from outside the formula, for `load` to read."""
    return node(_TENSOR, dtype, (), (source, None), rank=_serial(source))


def variable(extent: Size, number: int | None = None) -> Expr:
    """A loop index that runs from 0 up to `extent`; a fresh one unless `number` is given."""
    size = extent if isinstance(extent, Expr) else const(extent)
    number = next(_counter) if number is None else number
    return node(_VARIABLE, INDEX, (size,), number, (0, max(min(size.high, MAX_SIZE) - 1, 0)), number)


def is_constant(value: object) -> bool:
    return not isinstance(value, Expr) or value.op is _CONST


@overload
def plain(value: Size) -> Size: ...
@overload
def plain(value: Operand) -> Operand: ...
@overload
def plain(value: T) -> T: ...
def plain(value: object) -> object:
    """A constant node as a Python number; anything else as it is."""
    return value.data if isinstance(value, Expr) and value.op is _CONST else value
