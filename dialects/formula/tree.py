"""What a formula is made of: the parts of a node, and a walk over the nodes.

Nothing here builds a node. `Expr` adds that, and is the class that the rest of the compiler sees.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Self, TypeAlias, TypeVar

from xdsl.ir import SSAValue

from tensorscript.dialects.dtypes import DType
from tensorscript.dialects.formula.ops import Op

Bounds: TypeAlias = tuple[int, int]
"""The lowest and the highest value of an index."""
Source: TypeAlias = SSAValue | int
"""What a symbol or a tensor stands for: an SSA value or, in a closed formula, the number of an input."""

MAX_SIZE = 1 << 48
"""No tensor has more elements, as no machine has the address space."""
INT_RANGE: Bounds = (-(1 << 63), (1 << 63) - 1)
SIZE_RANGE: Bounds = (0, MAX_SIZE)

# A global is read faster than a member of an enum, and building formulas is the hottest code of a compile.
_VARIABLE, _SYMBOL, _TENSOR = Op.VARIABLE, Op.SYMBOL, Op.TENSOR
_LEAVES = {Op.VARIABLE: 0, Op.SYMBOL: 1, Op.TENSOR: 2, Op.CONST: 3}
"""Where each kind of leaf sorts among operands. All other nodes come after them."""


class Node:
    """An immutable node. Each kind has its own named parts:

    | `op` | Parts among `args` | Parts in `data` |
    |---|---|---|
    | `CONST` | | `value`, which is also the `integer` of an index |
    | `SYMBOL`, `TENSOR` | | `source`, or `input_number` in a closed formula |
    | `VARIABLE` | `extent` | `number` |
    | `TERMS` | the monomials | `coefficients`, `constant_term` |
    | `OPAQUE` | an index that algebra must not look into | `promised` |
    | `LOAD` | `tensor`, `mask`, `other`, `position` | |
    | `REDUCE` | `body`, `taps` | `combiner` |
    | any other | the operands | |
    """

    __slots__ = (
        "__weakref__",
        "args",
        "data",
        "depth",
        "dtype",
        "free",
        "high",
        "known_order",
        "low",
        "op",
        "tiebreak",
    )

    op: Op
    dtype: DType
    args: tuple[Self, ...]
    data: Any
    """Its type depends on `op`. Read it through the named parts."""
    free: frozenset[Self]
    """The variables, symbols and tensors that the value depends on."""
    low: int
    high: int
    """Inclusive bounds of an index."""
    depth: int
    tiebreak: Hashable
    """Orders nodes that differ in `data` alone."""
    known_order: tuple[object, ...] | None

    @property
    def order(self) -> tuple[object, ...]:
        """Sorts operands the same way in every run."""
        if self.known_order is None:
            if (leaf := _LEAVES.get(self.op)) is not None:
                self.known_order = (leaf, self.tiebreak)
            else:
                self.known_order = (len(_LEAVES), self.op, tuple([arg.order for arg in self.args]), self.tiebreak)
        return self.known_order

    @property
    def value(self) -> bool | int | float:
        """The number that a constant is."""
        value: float = self.data
        return value

    @property
    def integer(self) -> int:
        """The number that a constant of an integer type is."""
        integer: int = self.data
        return integer

    @property
    def source(self) -> SSAValue:
        """The SSA value that a symbol or a tensor of an open formula stands for."""
        source: SSAValue = self.data[0]
        return source

    @property
    def input_number(self) -> int:
        """Which input of a closed formula a symbol or a tensor is."""
        number: int = self.data[0]
        return number

    @property
    def number(self) -> int:
        """What tells a variable from others of the same extent."""
        number: int = self.data
        return number

    @property
    def constant_term(self) -> int:
        """The 5 in `2 * i + 5`."""
        constant: int = self.data[0]
        return constant

    @property
    def coefficients(self) -> tuple[int, ...]:
        """One for each monomial of a sum."""
        coefficients: tuple[int, ...] = self.data[1]
        return coefficients

    @property
    def promised(self) -> Bounds:
        """The range that an opaque index was promised to lie in."""
        bounds: Bounds = self.data
        return bounds

    @property
    def extent(self) -> Self:
        """How many values a variable takes."""
        return self.args[0]

    @property
    def tensor(self) -> Self:
        """What a load reads."""
        return self.args[0]

    @property
    def mask(self) -> Self:
        """Where a load reads."""
        return self.args[1]

    @property
    def other(self) -> Self:
        """What a load gives elsewhere."""
        return self.args[2]

    @property
    def position(self) -> tuple[Self, ...]:
        """The indices of a load."""
        return self.args[3:]

    @property
    def address(self) -> Self:
        """The one index of a load from flat memory."""
        return self.args[3]

    @property
    def combiner(self) -> Op:
        """What a reduction combines its terms by."""
        combiner: Op = self.data
        return combiner

    @property
    def body(self) -> Self:
        """The term of a reduction."""
        return self.args[0]

    @property
    def taps(self) -> tuple[Self, ...]:
        """The variables that a reduction runs over."""
        return self.args[1:]

    @property
    def variables(self) -> frozenset[Self]:
        return frozenset(leaf for leaf in self.free if leaf.op is _VARIABLE)

    @property
    def reads_memory(self) -> bool:
        return any(leaf.op is _TENSOR for leaf in self.free)

    @property
    def is_uniform(self) -> bool:
        """Whether this is one number for a whole kernel, known before it starts."""
        return all(leaf.op is _SYMBOL for leaf in self.free)


N = TypeVar("N", bound=Node)


def nodes(*roots: N, enter: Callable[[N], bool] | None = None) -> list[N]:
    """Each distinct node once, left to right, users before their operands."""
    seen: dict[N, None] = {}
    stack = list(roots[::-1])
    while stack:
        current = stack.pop()
        if current not in seen:
            seen[current] = None
            if current.args and (enter is None or enter(current)):
                stack += current.args[::-1]
    return list(seen)
