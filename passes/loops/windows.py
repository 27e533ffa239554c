"""What a register tile can spare in sums over windows: the terms in the padding, and loads that its windows share."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from tensorscript.dialects.formula import TRUE, Expr, Substitution, all_of, any_of
from tensorscript.passes.analysis.nests import Contraction


class Skip(NamedTuple):
    """Of some sums, at one level of their loops."""

    is_needed: Expr
    """False if each sum has only zeros left to add."""
    known: dict[Expr, Expr]
    """The parts of their masks that hold wherever `is_needed` does."""


def skip_of(sums: Sequence[Expr], bound: dict[Expr, Expr], unknown: Set[Expr]) -> Skip | None:
    """`bound` has the values of the outer taps. The inner ones and the lanes are `unknown`."""
    at, decided = Substitution(bound), []
    for total in sums:
        product = Contraction.of(total)
        parts = [part for part in (product.padding if product else ()) if unknown.isdisjoint(part.free)]
        if not (parts := [part for part in parts if at(part) is not TRUE]):
            return None
        decided.append(parts)
    shared = set(decided[0]).intersection(*decided)
    if shared:
        return Skip(at(all_of(part for part in decided[0] if part in shared)), dict.fromkeys(shared, TRUE))
    # Neighbouring rows of a tile are all in the padding only along the outermost dimension.
    is_outermost = sum(tap in bound for tap in sums[0].taps) <= 1
    return Skip(any_of(at(all_of(parts)) for parts in decided), {}) if is_outermost else None


def by_input(terms: Sequence[Sequence[Expr]]) -> list[tuple[int, Expr]]:
    """The products of each sum with its number, in an order that is done with one input before it loads the next.

    Only the weights and the sums then stay in registers. Each sum keeps the order of its own terms.
    """
    readers: dict[Expr, list[tuple[int, Expr]]] = {}
    for number, products in enumerate(terms):
        for term in products:
            readers.setdefault(term.args[0], []).append((number, term))
    return [step for steps in readers.values() for step in steps]
