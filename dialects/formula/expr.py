"""The node of a formula, and its leaves."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

from tensorscript.dialects.dtypes import BOOL, FLOAT32, INDEX, DType
from tensorscript.dialects.formula.ops import Op

MAX_SIZE = 1 << 48
"""No tensor has more elements, as no machine has the address space."""
INT_RANGE = (-(1 << 63), (1 << 63) - 1)
SIZE_RANGE = (0, MAX_SIZE)


class Oracle(Protocol):
    """Answers, during specialisation, the questions that Python asks of a run-time value."""

    def decide(self, condition: Expr) -> bool: ...

    def constant(self, value: Expr) -> Any: ...

    def mention(self, value: Expr) -> str: ...


ORACLE: ContextVar[Oracle] = ContextVar("oracle")
OPERATORS: dict[Op, Callable[[Any, Any], Expr]] = {}
"""What Python's operators build. `build` fills it, since it needs this module first."""


def _operator(name: Op, reflected: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(self: Expr, other: Expr | float) -> Expr:
        if not isinstance(other, Expr | int | float):
            return NotImplemented
        return OPERATORS[name](other, self) if reflected else OPERATORS[name](self, other)

    return method


class Expr:
    """An immutable, interned node. `==` builds a comparison; `is` tells whether two nodes are the same.

    | op | args | data |
    |---|---|---|
    | `const` | | the value |
    | `symbol`, `tensor` | | what it stands for, and a symbol's range |
    | `variable` | the extent | a number that tells it from others |
    | `terms` | monomials | the constant and the coefficients |
    | `opaque` | an index that algebra must not look into | its range |
    | `load` | tensor, mask, value where masked, indices | |
    | `reduce` | body, variables | `add`, `mul`, `maximum` or `minimum` |
    | any other | operands | |
    """

    __slots__ = ("__weakref__", "args", "data", "depth", "dtype", "free", "high", "low", "op", "order")

    op: Op
    dtype: DType
    args: tuple[Expr, ...]
    data: Any
    free: frozenset[Expr]
    """The variables, symbols and tensors that the value depends on."""
    low: int
    high: int
    """Inclusive bounds of an index."""
    depth: int
    order: tuple[Any, ...]
    """Sorts operands the same way in every run."""

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        from tensorscript.dialects.formula.syntax import describe

        return describe(self)

    def __format__(self, spec: str) -> str:
        """In the message of an error, a run-time value is filled in when the error happens."""
        oracle = ORACLE.get(None)
        return repr(self) if oracle is None or self.op is Op.CONST else oracle.mention(self)

    def __bool__(self) -> bool:
        if self.op is Op.CONST:
            return bool(self.data)
        return ORACLE.get().decide(self if self.dtype is BOOL else self != 0)

    def __index__(self) -> int:
        return int(self.data if self.op is Op.CONST else ORACLE.get().constant(self))

    def __float__(self) -> float:
        return float(self.data if self.op is Op.CONST else ORACLE.get().constant(self))

    def __neg__(self) -> Expr:
        return OPERATORS[Op.NEG](self, None)

    def __invert__(self) -> Expr:
        return OPERATORS[Op.NOT](self, None)

    def __abs__(self) -> Expr:
        return OPERATORS[Op.ABS](self, None)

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

    @property
    def extent(self) -> Expr:
        """How many values a variable takes."""
        return self.args[0]

    @property
    def tensor(self) -> Expr:
        """What a load reads."""
        return self.args[0]

    @property
    def mask(self) -> Expr:
        """Where a load reads."""
        return self.args[1]

    @property
    def other(self) -> Expr:
        """What a load gives elsewhere."""
        return self.args[2]

    @property
    def position(self) -> tuple[Expr, ...]:
        """The indices of a load."""
        return self.args[3:]

    @property
    def address(self) -> Expr:
        """The one index of a load from flat memory."""
        return self.args[3]

    @property
    def combiner(self) -> Op:
        """What a reduction combines its terms by."""
        combiner: Op = self.data
        return combiner

    @property
    def body(self) -> Expr:
        """The term of a reduction."""
        return self.args[0]

    @property
    def taps(self) -> tuple[Expr, ...]:
        """The variables that a reduction runs over."""
        return self.args[1:]

    @property
    def variables(self) -> frozenset[Expr]:
        return frozenset(leaf for leaf in self.free if leaf.op is Op.VARIABLE)

    @property
    def reads_memory(self) -> bool:
        return any(leaf.op is Op.TENSOR for leaf in self.free)

    @property
    def is_uniform(self) -> bool:
        """Whether this is one number for a whole kernel, known before it starts."""
        return all(leaf.op is Op.SYMBOL for leaf in self.free)


Size: TypeAlias = int | Expr
"""An integer that may be known only at run time."""

_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_serials: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_counter = itertools.count(1 << 20)
_NOTHING: frozenset[Expr] = frozenset()
_LEAVES = {Op.VARIABLE: 0, Op.SYMBOL: 1, Op.TENSOR: 2, Op.CONST: 3}


def node(
    op: Op,
    dtype: DType,
    args: tuple[Expr, ...] = (),
    data: Any = None,
    bounds: tuple[int, int] = INT_RANGE,
    rank: Any = 0,
) -> Expr:
    """The one node with these parts, unsimplified. `rank` orders nodes that differ in `data` alone."""
    # The key must not hold an SSA value, whose operation holds the node: neither would ever be freed.
    mark = (rank, data[1]) if op in (Op.SYMBOL, Op.TENSOR) else data.hex() if type(data) is float else data
    key = (op, dtype, mark, *map(id, args))
    found = _interned.get(key)
    if found is not None:
        return found
    assert type(op) is Op, "nodes are told apart by the identity of their kind"
    new = Expr()
    new.op, new.dtype, new.args, new.data = op, dtype, args, data
    new.low, new.high = bounds
    free, depth = _NOTHING, 0
    for arg in args:
        if not arg.free <= free:
            free = free | arg.free if free else arg.free
        depth = max(depth, arg.depth)
    if op is Op.REDUCE:
        free = free.difference(args[1:])
    elif op in _LEAVES and op is not Op.CONST:
        free = free | {new}
    new.free, new.depth = free, depth + 1
    leaf = _LEAVES.get(op)
    new.order = (4, op, tuple([arg.order for arg in args]), rank) if leaf is None else (leaf, rank)
    _interned[key] = new
    return new


def const(value: float, dtype: DType = INDEX) -> Expr:
    """A constant, rounded or wrapped as `dtype` would hold it."""
    if dtype is INDEX:
        value = int(value)
        return node(Op.CONST, dtype, (), value, (value, value), value)
    if dtype.kind == "float":
        value = _round_to_float32(value) if dtype is FLOAT32 else float(value)
    elif dtype is BOOL:
        value = bool(value)
    else:
        value = (int(value) - dtype.lowest) % (1 << dtype.bits) + dtype.lowest
    return node(Op.CONST, dtype, (), value, rank=0 if math.isnan(value) else value)


def _round_to_float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def _serial(source: Any) -> int:
    if isinstance(source, int):
        return source
    if source not in _serials:
        _serials[source] = next(_counter)
    return _serials[source]


def symbol(source: Hashable, dtype: DType = INDEX, bounds: tuple[int, int] = INT_RANGE) -> Expr:
    """A scalar from outside the formula: an SSA value, or the position of an operand."""
    return node(Op.SYMBOL, dtype, (), (source, bounds), bounds, _serial(source))


def tensor_symbol(source: Hashable, dtype: DType) -> Expr:
    """A tensor from outside the formula, for `load` to read."""
    return node(Op.TENSOR, dtype, (), (source, None), rank=_serial(source))


def variable(extent: Size, number: int | None = None) -> Expr:
    """A loop index that runs from 0 up to `extent`; a fresh one unless `number` is given."""
    size = extent if isinstance(extent, Expr) else const(extent)
    number = next(_counter) if number is None else number
    return node(Op.VARIABLE, INDEX, (size,), number, (0, max(min(size.high, MAX_SIZE) - 1, 0)), number)


def is_constant(value: object) -> bool:
    return not isinstance(value, Expr) or value.op is Op.CONST


def plain(value: Any) -> Any:
    """A constant node as a Python number; anything else as it is."""
    return value.data if isinstance(value, Expr) and value.op is Op.CONST else value
