"""What the branches and checks on a path have shown.

| Key | Value |
|---|---|
| a condition | its truth |
| a symbol, or a `Text` | the constant that it equals |
| a `Tagged` value | the value of one type that it has been narrowed to |
| a tensor | the tensor that it has been rebound to, as by `unsqueeze_` |
| `("origins", symbol)` | the `Origins` of a number that paths merged |
| `GRAD_MODE`, `NARROWED` | see below |
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr, Op, const, substitute
from tensorscript.passes.specialize.abstract.values import Value, is_same

GRAD_MODE = "grad mode"
"""The fact that says whether grad is enabled. Paths that disagree on it drop it, like any other."""
NARROWED = "narrowed"
"""The fact that the path has picked one of several types or values, and so may be one that no run takes."""


@dataclass(frozen=True, eq=False)
class Origin:
    """A path that may have brought a number to a merge."""

    constant: Expr | None
    """What it brought, if that is a constant."""
    conditions: dict[Expr, bool]
    """What held on it alone."""


@dataclass(frozen=True)
class Origins:
    paths: tuple[Origin, ...]


Facts: TypeAlias = dict[Hashable, Value | Origins]


def agree(a: Value | Origins, b: Value | Origins) -> bool:
    return a is b or (a == b if isinstance(a, Origins) else is_same(a, b))


def assume(facts: Facts, condition: Expr, truth: bool) -> Facts:
    learnt = dict(facts)
    _learn(learnt, condition, truth)
    for leaf in condition.free:
        if isinstance(origins := facts.get(("origins", leaf)), Origins):
            _learn_from_origins(learnt, leaf, origins, condition, truth)
    return learnt


def _learn(facts: Facts, condition: Expr, holds: bool) -> None:
    if condition.op is Op.NOT:
        _learn(facts, condition.args[0], not holds)
        return
    facts[condition] = holds
    if condition.op == (Op.AND if holds else Op.OR):
        for operand in condition.args:
            _learn(facts, operand, holds)
    elif condition.op is Op.EQ and holds:
        left, right = condition.args
        if left.op is Op.SYMBOL and right.op is Op.CONST and not left.dtype.is_floating_point:
            facts[left] = right


def _learn_from_origins(facts: Facts, number: Expr, origins: Origins, condition: Expr, truth: bool) -> None:
    """A test of a merged number can tell which path was taken, and so what held there.

    After `n = 0 if flag else len(x)`, a path on which `n != 0` also knows that `flag` is false.
    """
    refuted = const(not truth, BOOL)
    left = [
        origin
        for origin in origins.paths
        if origin.constant is None or substitute(condition, {number: origin.constant}) is not refuted
    ]
    if left and len(left) < len(origins.paths):
        facts["origins", number] = Origins(tuple(left))
        for part, holds in left[0].conditions.items():
            if all(origin.conditions.get(part) is holds for origin in left):
                _learn(facts, part, holds)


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
        if decisive in parts:
            return decisive
        return None if None in parts else not decisive
    pinned = {
        leaf: value for leaf in condition.free if leaf.dtype is not BOOL and isinstance(value := facts.get(leaf), Expr)
    }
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
