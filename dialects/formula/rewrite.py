"""Walking and rebuilding formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from operator import is_

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import build, index
from tensorscript.dialects.formula.expr import MAX_SIZE, Expr, variable
from tensorscript.dialects.formula.ops import Op


def nodes(*roots: Expr, enter: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node once, left to right, users before their operands."""
    seen: set[Expr] = set()
    stack = list(reversed(roots))
    while stack:
        current = stack.pop()
        if current not in seen:
            seen.add(current)
            yield current
            if enter is None or enter(current):
                stack.extend(reversed(current.args))


def rebuild(old: Expr, args: Sequence[Expr]) -> Expr:
    """`old` with other operands, simplified again."""
    if all(map(is_, args, old.args)):
        return old
    match old.op:
        case Op.TERMS:
            constant, coefficients = old.data
            return index.weighted_sum([*zip(args, coefficients), (index.ONE, constant)])
        case Op.PRODUCT:
            return index.as_index(index.product(args))
        case Op.LOAD:
            return build.load(args[0], args[3:], args[1], args[2])
        case Op.VARIABLE:
            return variable(args[0], old.data)
        case Op.OPAQUE:
            is_size = old.data == (0, MAX_SIZE)
            return index.as_index(index.as_size(args[0])) if is_size else index.opaque(args[0], old.data)
        case Op.REDUCE:
            return build.reduce(old.data, args[0], args[1:])
        case Op.CAST:
            return build.cast(args[0], old.dtype)
        case Op.BITCAST:
            return build.bitcast(args[0], old.dtype)
        case Op.SELECT:
            return build.select(*args)
    return build.apply(old.op, *args)


class Substitution:
    """Replaces leaves in any number of formulas, which keep sharing what they shared."""

    def __init__(self, replacements: Mapping[Expr, Expr]) -> None:
        self._replaced = frozenset(old for old, new in replacements.items() if old is not new)
        self._done = dict(replacements)

    def __call__(self, formula: Expr) -> Expr:
        result = self._done.get(formula)
        if result is None:
            if self._replaced.isdisjoint(formula.free):
                return formula
            result = self._done[formula] = rebuild(formula, [self(arg) for arg in formula.args])
        return result


def substitute(formula: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return Substitution(replacements)(formula)


def transform(
    rule: Callable[[Expr], Expr], within: Expr | None = None, kept: frozenset[Expr] = frozenset()
) -> Callable[[Expr], Expr]:
    """A function that applies `rule` to every node (that depends on the leaf `within`) not `kept`, operands first."""
    done = {node: node for node in kept}

    def visit(formula: Expr) -> Expr:
        if within is not None and within not in formula.free:
            return formula
        result = done.get(formula)
        if result is None:
            result = done[formula] = rule(rebuild(formula, [visit(arg) for arg in formula.args]))
        return result

    return visit


def conjuncts(condition: Expr) -> list[Expr]:
    return [part for arg in condition.args for part in conjuncts(arg)] if condition.op is Op.AND else [condition]


def masked(formula: Expr, mask: Expr, within: Set[Expr] | None = None) -> Expr:
    """`formula`, made safe to evaluate where `mask` is false: at any index, or at any value of those variables."""
    if mask.op is Op.CONST:
        return formula

    def guard(part: Expr) -> Expr:
        if part.op is Op.LOAD and any(i.free if within is None else i.free & within for i in part.position):
            return build.load(part.args[0], part.position, part.args[1] & mask, part.args[2])
        return part

    # A variable that is bound outside would become another one if a load in its extent changed.
    return transform(guard, kept=formula.variables)(formula)


@index.remembered
def slope(position: Expr, along: Expr) -> Expr | None:
    """How much an index grows with each step of a variable, or None if that is not the same each time."""
    assert position.dtype is INDEX
    if along not in position.free:
        return index.ZERO
    step, rest = index.split_multiples(position, along)
    return None if along in step.free or along in rest.free else step
