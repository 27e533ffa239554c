"""Puts the loops of a nest in the order of the destination's memory, and merges those that are one run of memory.

`a0[8 * i + j] = -a1[8 * i + j]` for `i < 4, j < 8` becomes `a0[k] = -a1[k]` for `k < 32`, which fills wider vectors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import replace

from tensorscript.dialects.formula import Expr, Op, nodes, reduce, substitute, transform, variable
from tensorscript.dialects.formula.index import ZERO
from tensorscript.dialects.formula.rewrite import slope
from tensorscript.passes.analysis.nests import Nest, guess, loads_in


def _variables_in_arithmetic(*formulas: Expr) -> list[Expr]:
    parts = nodes(*formulas, enter=lambda part: part.op not in (Op.LOAD, Op.REDUCE))
    return [part for part in parts if part.op is Op.VARIABLE]


def _runs_on(address: Expr, outer: Expr, inner: Expr) -> bool:
    """Whether a step of the outer loop takes an address to where one more step of the inner would."""
    far, near = slope(address, outer), slope(address, inner)
    return far is not None and near is not None and far is near * inner.extent


def _can_merge(outer: Expr, inner: Expr, formulas: Sequence[Expr]) -> bool:
    """Whether the address of every load runs on, and nothing else uses the two loops."""
    accesses = loads_in(*formulas)
    if not all(_runs_on(access.address, outer, inner) for access in accesses):
        return False
    elsewhere = _variables_in_arithmetic(*formulas)
    elsewhere += [part for access in accesses for part in (access.mask, access.other)]
    for reduction in (part for part in nodes(*formulas) if part.op is Op.REDUCE):
        if (outer in reduction.free) != (inner in reduction.free):
            return False
        elsewhere += _variables_in_arithmetic(reduction.body) + [tap.extent for tap in reduction.taps]
    return not any(outer in part.free or inner in part.free for part in elsewhere)


def _merge_taps(part: Expr) -> Expr:
    if part.op is not Op.REDUCE:
        return part
    body, taps = part.body, list(part.taps)
    for position in reversed(range(1, len(taps))):
        outer, inner = taps[position - 1 : position + 1]
        # A loop with a negative extent does not run, but the product of two such extents would be positive.
        may_be_negative = outer.extent.low < 0 and inner.extent.low < 0
        if may_be_negative or any(outer in tap.extent.free or inner in tap.extent.free for tap in taps):
            continue
        if _can_merge(outer, inner, [body]):
            both = variable(outer.extent * inner.extent)
            body = substitute(body, {outer: ZERO, inner: both})
            taps[position - 1 : position + 1] = [both]
    return reduce(part.combiner, body, taps)


def merge_loops(nest: Nest, independent: Set[Expr]) -> tuple[Nest, tuple[int, ...]]:
    """The new nest, and the positions of its independent loops."""
    if any(part.op is Op.REDUCE and len(part.taps) > 1 for part in nodes(*nest.formulas)):
        nest = nest.mapped(transform(_merge_taps))
    loops, free = list(nest.loops), set(independent)

    def stride(loop: Expr) -> float:
        step = slope(nest.position[0], loop)
        return math.inf if step is None else guess(step)

    if len(free) == len(loops):
        loops.sort(key=stride, reverse=True)
    for position in reversed(range(1, len(loops))):
        outer, inner = loops[position - 1 : position + 1]
        if not {outer, inner} <= free or not _runs_on(nest.position[0], outer, inner):
            continue
        if _can_merge(outer, inner, (nest.value, nest.mask, *loads_in(*nest.position))):
            both = variable(outer.extent * inner.extent)
            loops[position - 1 : position + 1] = [both]
            nest = nest.reindexed(loops, {outer: ZERO, inner: both})
            free.add(both)
    return replace(nest, loops=tuple(loops)), tuple(position for position, loop in enumerate(loops) if loop in free)
