"""A loop nest that stores one formula: the form in which passes see `aten.compute`, `aten.write` and kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    Size,
    Substitution,
    as_expr,
    condition_of,
    load,
    nodes,
    select,
    substitute,
    transform,
)
from tensorscript.dialects.formula.build import ABSENT, identity_of
from tensorscript.dialects.formula.index import ONE, factors_of, remembered, terms_of
from tensorscript.dialects.formula.ops import DOTS
from tensorscript.dialects.formula.rewrite import conjuncts, masked, slope

TYPICAL_SIZE = 64
"""What heuristics take a size to be that is not known yet."""
TYPICAL_BATCH = 3
"""The same for the size of a batch, which in inference is mostly small."""
MOST_CHOICES = 36
"""How many formulas the loops of a nest may choose among and still be unrolled: the 6x6 of a Winograd tile."""
FEWEST_TERMS_TO_SKIP = 1 << 16
"""On small inputs eager multiplies the padding too."""
_FUNCTION_COST = 16
"""In instructions, for a function such as `exp` that becomes a polynomial."""
_COSTS = {Op.DIV: 6, Op.SQRT: 6, Op.FLOORDIV: 4, Op.MOD: 4, Op.REM: 20, Op.TRUNCDIV: 20}
"""In instructions, for the operations that take several."""
_PLAIN = {
    *(Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.FMA, Op.MAXIMUM, Op.MINIMUM, Op.SELECT, Op.CAST, Op.BITCAST),
    *(Op.LT, Op.LE, Op.EQ, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SHL, Op.SHR, Op.SHL_HALVES, Op.SHR_HALVES, Op.DOT2),
    *(Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUNDEVEN, Op.COPYSIGN, Op.TERMS, Op.PRODUCT),
}
"""The operations that take one instruction."""

_LOAD, _REDUCE = Op.LOAD, Op.REDUCE


def divided_up(count: int, size: int) -> int:
    """How many parts of `size` it takes to hold `count`."""
    return -(-count // size)


def guess(size: Size, typical: int = TYPICAL_SIZE) -> int:
    """A size, or a typical value for it."""
    if isinstance(size, int):
        return size
    if size.low == size.high:
        return abs(size.low)
    total = 0
    for monomial, coefficient in terms_of(size).items():
        total += coefficient * math.prod(min(typical, max(factor.high, 1)) for factor in factors_of(monomial))
    return abs(total)


def points(variables: Iterable[Expr]) -> int:
    """About how many combinations of values some variables have."""
    return math.prod(guess(variable.extent) for variable in variables)


def points_in_batch(variables: Iterable[Expr]) -> int:
    """The same, where a size that is not known yet is that of a batch."""
    return math.prod(guess(variable.extent, TYPICAL_BATCH) for variable in variables)


@remembered
def loads_in(*formulas: Expr) -> Sequence[Expr]:
    return [part for part in nodes(*formulas) if part.op is _LOAD]


@remembered
def reductions_in(*formulas: Expr) -> Sequence[Expr]:
    """The outermost ones."""
    return [part for part in nodes(*formulas, enter=lambda part: part.op is not _REDUCE) if part.op is _REDUCE]


def is_indirect(access: Expr) -> bool:
    """Whether it depends on the elements of a tensor where or whether a load reads, or what it gives instead."""
    return any(part.reads_memory for part in (access.mask, access.other, *access.position))


def is_window(access: Expr, reduction: Expr) -> bool:
    """Whether a load slides over its tensor, as `x[i + k]` does in a sum over `k`."""
    taps = frozenset(reduction.taps)
    return any(index.variables & taps and index.variables - taps for index in access.position)


def is_rare(reduction: Expr) -> bool:
    """Whether it runs only under a condition that seldom holds, so that no schedule should be made for it."""
    return condition_of(reduction.taps[0]) is not None


def arithmetic_cost(formula: Expr) -> int:
    """About how many instructions one evaluation takes, apart from addresses and reductions."""
    parts = nodes(formula, enter=lambda part: part.op not in (Op.LOAD, Op.REDUCE, Op.VARIABLE))
    leaves = (Op.CONST, Op.SYMBOL, Op.TENSOR, Op.VARIABLE, Op.LOAD, Op.REDUCE, Op.OPAQUE)
    return sum(
        1 if part.op in _PLAIN else _COSTS.get(part.op, _FUNCTION_COST) for part in parts if part.op not in leaves
    )


class Access(NamedTuple):
    load: Expr
    within: tuple[Expr, ...]
    """The reductions that the load stands in, outermost first."""


@dataclass(frozen=True)
class Nest:
    """`target[position] = value` where `mask`, for all values of `loops`."""

    target: Expr
    loops: tuple[Expr, ...]
    value: Expr
    position: tuple[Expr, ...]
    mask: Expr = TRUE
    combine: Op | None = None

    __hash__ = None  # type: ignore[assignment]

    @property
    def formulas(self) -> tuple[Expr, ...]:
        return (self.value, self.mask, *self.position)

    @property
    def long_loops(self) -> list[Expr]:
        """Those that may have more than one iteration."""
        return [loop for loop in self.loops if loop.extent is not ONE]

    def mapped(self, change: Callable[[Expr], Expr]) -> Nest:
        value, mask, position = change(self.value), change(self.mask), tuple(map(change, self.position))
        return Nest(self.target, self.loops, value, position, mask, self.combine)

    def replacing(self, old: Expr, new: Expr) -> Nest:
        """With `new` wherever it had `old`, which is a load or a sum."""
        tensor = next((leaf for leaf in old.free if leaf.op is Op.TENSOR), None)
        return self.mapped(transform(lambda part: new if part is old else part, within=tensor))

    def reindexed(self, loops: Sequence[Expr], old: Mapping[Expr, Size]) -> Nest:
        """The same stores over other loops, in terms of which `old` gives the present ones."""
        moved = self.mapped(Substitution({loop: as_expr(index) for loop, index in old.items()}))
        return Nest(self.target, tuple(loops), moved.value, moved.position, moved.mask, self.combine)

    def usual(self) -> Nest:
        """Without its rare reductions: what it costs nearly everywhere."""

        def skipped(part: Expr) -> Expr:
            return identity_of(part.combiner, part.dtype) if part.op is Op.REDUCE and is_rare(part) else part

        return self.mapped(transform(skipped)) if any(map(is_rare, reductions_in(*self.formulas))) else self

    def accesses(self) -> Iterator[Access]:
        """Each load, with the reductions that it stands in."""

        def walk(formulas: Sequence[Expr], within: tuple[Expr, ...]) -> Iterator[Access]:
            for part in nodes(*formulas, enter=lambda part: part.op is not Op.REDUCE):
                if part.op is Op.LOAD:
                    yield Access(part, within)
                elif part.op is Op.REDUCE:
                    yield from walk(part.args, (*within, part))

        return walk(self.formulas, ())

    @property
    def reads_target(self) -> bool:
        return self.combine is not None or any(self.target in formula.free for formula in self.formulas)

    def choosing_loops(self) -> list[Expr]:
        """Short loops that pick among formulas. Unrolled, the choice vanishes and the formulas share their parts."""
        tests = {part.args[0].free for part in nodes(self.value) if part.op is Op.SELECT}
        found = [loop for loop in self.loops if frozenset([loop]) in tests and loop.extent.op is Op.CONST]
        return found if points(found) <= MOST_CHOICES and not self.reads_target else []

    def independent_loops(self) -> list[Expr]:
        """The loops whose iterations store to different elements, and so may run in any order or at once."""
        if self.combine is None and not any(index.reads_memory for index in self.position):
            used = frozenset().union(*(index.free for index in self.position))
            return [loop for loop in self.loops if loop in used]

        def owns(loop: Expr, index: Expr) -> bool:
            step = slope(index, loop) if index.variables == {loop} else None
            return step is not None and step.low > 0

        return [loop for loop in self.loops if any(owns(loop, index) for index in self.position)]


@dataclass(frozen=True)
class Contraction:
    """A sum of products of two loads. For `dot4` and `dot2`, each is a word of several numbers."""

    total: Expr
    left: Expr
    right: Expr
    """The loads. In a convolution or a linear layer, the right one is the weight."""
    zero: Expr | None = None
    """If the sum leaves out the terms in which the left side is some number: that number."""

    __hash__ = None  # type: ignore[assignment]

    @staticmethod
    def of(reduction: Expr) -> Contraction | None:
        body = reduction.body
        if reduction.combiner is not Op.ADD or body.op not in (Op.MUL, *DOTS):
            return None
        sides = []
        for side in body.args:
            while side.op is Op.CAST:
                side = side.args[0]
            sides.append(side)
        is_direct = all(side.op is Op.LOAD and not is_indirect(side) for side in sides)
        is_regular = all(tap.extent.is_uniform for tap in reduction.taps)
        return Contraction(reduction, *sides) if is_direct and is_regular and sides[0] is not sides[1] else None

    @staticmethod
    def of_groups(reduction: Expr) -> Contraction | None:
        """A sum, each term of which scales a sum of `dot2`. `multiply-codes` makes these in their final form."""
        inner = reductions_in(reduction.body)
        if reduction.combiner is not Op.ADD or len(inner) != 1 or inner[0].body.op is not Op.DOT2:
            return None
        left, right = (loads_in(side) for side in inner[0].body.args)
        return Contraction(reduction, *left, *right) if len(left) == len(right) == 1 else None

    @staticmethod
    def of_sparse(reduction: Expr) -> Contraction | None:
        """A sum of `select(left == zero, 0, left * right)`. `skip-zeros` makes these in their final form."""
        if reduction.combiner is not Op.ADD or reduction.body.op is not Op.SELECT:
            return None
        test, nothing, term = reduction.body.args
        is_zero = nothing.op is Op.CONST and nothing.value == 0
        if test.op is not Op.EQ or not is_zero or term.op is not Op.MUL or test.args[0] is not term.args[0]:
            return None
        is_direct = all(side.op is Op.LOAD and not is_indirect(side) for side in term.args)
        is_fixed = test.args[1].free.isdisjoint(reduction.taps)
        return Contraction(reduction, term.args[0], term.args[1], test.args[1]) if is_direct and is_fixed else None

    @staticmethod
    def to_schedule(nest: Nest) -> Contraction | None:
        """As `within`, but also one of groups or a sparse one, which gets a tile and is not otherwise to be changed."""
        found = reductions_in(*nest.formulas)
        if len(found) != 1:
            return None
        return Contraction.of(found[0]) or Contraction.of_groups(found[0]) or Contraction.of_sparse(found[0])

    @staticmethod
    def within(nest: Nest) -> Contraction | None:
        """The contraction of a nest that has one and no other reduction."""
        found = reductions_in(*nest.formulas)
        return Contraction.of(found[0]) if len(found) == 1 else None

    @property
    def taps(self) -> tuple[Expr, ...]:
        inner = (tap for group in reductions_in(self.total.body) for tap in group.taps if tap in self.right.free)
        return (*self.total.taps, *inner)

    @property
    def padding(self) -> list[Expr]:
        """The conditions without which a term lies in the padding of a convolution, and may be left out."""
        return conjuncts(self.left.mask) if self.left.other is ABSENT else []

    @property
    def has_groups(self) -> bool:
        return bool(reductions_in(self.total.body))

    @property
    def depth(self) -> Expr:
        """The innermost variable of the sum. In a convolution it runs over the input channels."""
        return self.taps[-1]

    def own_loops(self, side: Expr, loops: Sequence[Expr]) -> list[Expr]:
        """The loops along which only this side changes."""
        other = self.right if side is self.left else self.left
        return [loop for loop in loops if loop in side.free and loop not in other.free]


def is_worth_skipping(nest: Nest) -> bool:
    """Whether a nest is a product with enough terms to leave out those in the padding."""
    product = Contraction.within(nest)
    return product is not None and points({*nest.loops, *product.taps}) >= FEWEST_TERMS_TO_SKIP


def inlined(producer: Nest, consumer: Nest) -> Nest:
    """The consumer, with the formula of the producer in place of each load of its result."""

    def expand(part: Expr) -> Expr:
        if part.op is not Op.LOAD or part.tensor is not producer.target:
            return part
        value = substitute(producer.value, dict(zip(producer.loops, part.position)))
        if value.op is Op.LOAD and value.mask is TRUE and not is_indirect(value):
            return load(value.tensor, value.position, part.mask, part.other)
        return value if part.mask is TRUE else select(part.mask, masked(value, part.mask), part.other)

    return consumer.mapped(transform(expand, within=producer.target))
