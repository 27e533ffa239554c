"""What the branches and checks on a path have shown.

Keys are conditions, with their truth; symbols, with the constant that they equal; and tagged values or
tensors, with what they have been narrowed or rebound to. `("origins", symbol)` is for a number that paths merged.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr, Op, const, substitute

Facts: TypeAlias = dict[Any, Any]
Origins: TypeAlias = tuple[tuple[Expr | None, Facts], ...]
"""For each path that may have brought a number: the constant, if it brought one, and the conditions that held there."""


def assume(facts: Facts, condition: Expr, truth: bool) -> Facts:
    learnt = dict(facts)

    def note(part: Expr, holds: bool) -> None:
        if part.op is Op.NOT:
            return note(part.args[0], not holds)
        learnt[part] = holds
        if part.op == (Op.AND if holds else Op.OR):
            for operand in part.args:
                note(operand, holds)
        elif part.op is Op.EQ and holds and part.args[0].op is Op.SYMBOL and part.args[1].op is Op.CONST:
            if not part.args[0].dtype.is_floating_point:
                learnt[part.args[0]] = part.args[1]
        return None

    note(condition, truth)
    for leaf in condition.free:
        # A test of a merged number can tell which path was taken, and so what held there.
        origins: Origins = facts.get(("origins", leaf), ())
        outcomes = [value if value is None else substitute(condition, {leaf: value}) for value, _ in origins]
        left = [origin for origin, outcome in zip(origins, outcomes) if outcome is not const(not truth, BOOL)]
        if left and len(left) < len(origins):
            learnt["origins", leaf] = tuple(left)
            for part, holds in left[0][1].items():
                if all(held.get(part) is holds for _, held in left):
                    note(part, holds)
    return learnt


def known(facts: Facts, condition: Expr) -> bool | None:
    if condition.op is Op.CONST:
        return bool(condition.data)
    if (truth := facts.get(condition)) is not None:
        return bool(truth)
    if condition.op is Op.NOT:
        truth = known(facts, condition.args[0])
        return None if truth is None else not truth
    if condition.op in (Op.AND, Op.OR):
        decisive = condition.op is Op.OR
        parts = [known(facts, operand) for operand in condition.args]
        return decisive if decisive in parts else None if None in parts else not decisive
    pinned = {leaf: facts[leaf] for leaf in condition.free if leaf.dtype is not BOOL and leaf in facts}
    if pinned and (settled := substitute(condition, pinned)).op is Op.CONST:
        return bool(settled.data)
    return None


def may_equal(facts: Facts, symbol: Expr, value: int) -> bool:
    """Whether the facts allow a symbol to have this value."""
    binding = {symbol: const(value)}
    for condition, truth in facts.items():
        if isinstance(condition, Expr) and condition.dtype is BOOL and symbol in condition.free:
            settled = substitute(condition, binding)
            if settled.op is Op.CONST and settled.data != truth:
                return False
    return True


GRAD_MODE = "grad mode"
"""The fact that says whether grad is enabled. Paths that disagree on it drop it, like any other."""
