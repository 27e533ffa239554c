"""What the gradient of a statement's result adds to the gradients of the tensors that it reads.

For `y[i] = sum([k < n], x[i, k] * w[k])` and the gradient `g` of `y`, the contributions are

    for i, k:  gx[i, k] += g[i] * w[k]
    for i, k:  gw[k] += g[i] * x[i, k]

Each is a `Nest` whose target is the tensor that was read. `transposition` turns them into good loops.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import (
    FALSE,
    MAX_SIZE,
    Expr,
    Op,
    as_expr,
    cast,
    maximum,
    nodes,
    reduce,
    select,
    substitute,
    symbol,
    variable,
)
from tensorscript.dialects.formula.rewrite import masked
from tensorscript.passes.analysis.nests import Nest, points
from tensorscript.passes.analysis.statements import tensor_of
from tensorscript.passes.autodiff.emitting import Emitter, number
from tensorscript.passes.autodiff.tangents import leaves_of, tangent

MOST_TRIED_POINTS = 1024
"""Up to so many iterations, the longest of a varying extent is found when compiling."""


def _over_fresh_taps(kind: Op, body: Expr, taps: Sequence[Expr]) -> Expr:
    """A reduction that can stand in a formula in which `taps` are free."""
    fresh: dict[Expr, Expr] = {}
    for tap in taps:
        fresh[tap] = variable(substitute(tap.extent, fresh))
    return reduce(kind, substitute(body, fresh), list(fresh.values()))


def needed_reductions(formula: Expr) -> list[Expr]:
    """The outermost reductions whose values the derivatives of a formula use."""
    seed, leaves = symbol(0, formula.dtype.computed_as), leaves_of(formula)
    tangents = [found for leaf in leaves if (found := tangent(formula, leaf, seed)) is not None]
    used = [part for part in nodes(*tangents, enter=lambda part: part.op is not Op.REDUCE) if part.op is Op.REDUCE]
    return list(
        dict.fromkeys([*used, *(leaf for leaf in leaves if leaf.op is Op.REDUCE and leaf.combiner is not Op.ADD)])
    )


@dataclass(frozen=True)
class Differentiator:
    emitter: Emitter
    is_active: Callable[[SSAValue], bool]
    as_it_was: Callable[[Expr], Expr]
    """Makes a formula of the forward sweep read, in the reverse sweep, the elements that it read then."""

    def contributions(self, loops: Sequence[Expr], formula: Expr, seed: Expr, mask: Expr) -> Iterator[Nest]:
        """`seed` is the gradient of `formula` at each point of the loops where `mask` holds."""
        for leaf in leaves_of(formula):
            sources = [tensor_of(part) for part in leaf.free if part.op is Op.TENSOR]
            if not any(map(self.is_active, [tensor_of(leaf)] if leaf.op is Op.LOAD else sources)):
                continue
            if (change := tangent(formula, leaf, seed)) is None:
                continue
            if leaf.op is Op.REDUCE:
                term_seed = self._seed_of_terms(loops, leaf, self.as_it_was(change))
                yield from self.contributions([*loops, *leaf.taps], leaf.body, term_seed, mask)
            elif (valid := mask & leaf.mask) is not FALSE:
                nest = Nest(leaf.tensor, tuple(loops), change, leaf.position, valid, Op.ADD)
                yield self._rectangular(nest.mapped(self.as_it_was))

    def _kept(self, loops: Sequence[Expr], value: Expr) -> Expr:
        """A value that the terms of a reduction share. Kept in a tensor, it leaves a product a sum over two loads."""
        used = [loop for loop in loops if loop in value.free]
        is_simple = value.op in (Op.LOAD, Op.CONST) or (value.op is Op.CAST and value.args[0].op is Op.LOAD)
        return (
            value if is_simple or not all(loop.extent.is_uniform for loop in used) else self.emitter.stash(used, value)
        )

    def _seed_of_terms(self, loops: Sequence[Expr], total: Expr, seed: Expr) -> Expr:
        if total.combiner is Op.ADD:
            return self._kept(loops, seed)
        term = self.as_it_was(total.body)

        def over_terms(kind: Op, value: Expr) -> Expr:
            return self._kept(loops, _over_fresh_taps(kind, value, total.taps))

        if total.combiner is Op.MUL:
            return self._kept(loops, seed) * _product_of_others(term, over_terms)
        stored = self.as_it_was(total)
        result = over_terms(total.combiner, term) if stored.op is Op.REDUCE else stored
        # Equal extremes share the gradient evenly, as in `amax`.
        is_extreme = (term == result) | (term != term)
        count = _over_fresh_taps(Op.ADD, cast(is_extreme, seed.dtype), total.taps)
        return select(is_extreme, self._kept(loops, seed / count), 0)

    def _rectangular(self, nest: Nest) -> Nest:
        """Let a loop whose extent varies, as over an adaptive window, run to the longest and skip what is beyond."""
        while (
            position := next((i for i, loop in enumerate(nest.loops) if not loop.extent.is_uniform), None)
        ) is not None:
            old, outer = nest.loops[position], nest.loops[:position]
            extent = self.as_it_was(old.extent)
            new = variable(self._longest(extent, [loop for loop in outer if loop in extent.free]))
            inner = [substitute(loop, {old: new}) for loop in nest.loops[position + 1 :]]
            exists = new < extent
            moved = nest.reindexed([*outer, new, *inner], {old: new})
            guarded = moved.mapped(lambda formula: masked(formula, exists, within={new}))  # noqa: B023
            nest = replace(guarded, mask=guarded.mask & exists)
        return nest

    def _longest(self, extent: Expr, loops: Sequence[Expr]) -> Expr:
        is_static = all(leaf.op is Op.VARIABLE for leaf in extent.free)
        if is_static and points(loops) <= MOST_TRIED_POINTS:
            every = itertools.product(*[map(as_expr, range(loop.extent.integer)) for loop in loops])
            return as_expr(max((substitute(extent, dict(zip(loops, at))).integer for at in every), default=0))
        longest = maximum(_over_fresh_taps(Op.MAXIMUM, extent, loops), 0)
        return symbol(number(self.emitter.builder, longest), INDEX, (0, MAX_SIZE))


def _product_of_others(term: Expr, over_terms: Callable[[Op, Expr], Expr]) -> Expr:
    """The product of all terms but one, in linear time and without dividing by zero.

    The zeros are multiplied apart. Their product is spelt so that its own first two derivatives are right as well.
    """
    is_zero = term == 0
    factor, zero = select(is_zero, 1, term), select(is_zero, term, 0)
    count = over_terms(Op.ADD, cast(is_zero, term.dtype)) - cast(is_zero, term.dtype)
    total, squares = over_terms(Op.ADD, zero) - zero, over_terms(Op.ADD, zero * zero) - zero * zero
    of_several = select(count == 2, (total * total - squares) * 0.5, 0)
    return over_terms(Op.MUL, factor) / factor * select(count == 0, 1, select(count == 1, total, of_several))
