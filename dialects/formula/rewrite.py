"""Rebuilding formulas with some of their nodes replaced."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from operator import is_

from tensorscript.dialects.dtypes import INDEX, INT64
from tensorscript.dialects.formula import build, index
from tensorscript.dialects.formula.expr import SIZE_RANGE, TRUE, Expr, node, variable
from tensorscript.dialects.formula.ops import ARITHMETIC, COMBINERS, MATH_FUNCTIONS, Op

# A global is read faster than a member of an enum, and `rebuild` runs for every node that a pass changes.
_CONST, _TERMS, _PRODUCT, _LOAD, _VARIABLE = Op.CONST, Op.TERMS, Op.PRODUCT, Op.LOAD, Op.VARIABLE
_ON_TWO_FLOATS = frozenset([Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM, Op.MINIMUM])
_APPLIED = frozenset(ARITHMETIC | MATH_FUNCTIONS)


def reduce(kind: Op, body: Expr, variables: Sequence[Expr]) -> Expr:
    """Combine `body` over all values of `variables`, in no fixed order.

    This constructor is not in `build`, because it substitutes 0 for a variable that takes one value.
    """
    assert type(kind) is Op and kind in COMBINERS
    if body.dtype is INDEX:
        # Partial results are held in tensors, whose elements cannot be indices.
        return build.cast(reduce(kind, build.cast(body, INT64), variables), INDEX)
    if any(v.extent is index.ZERO for v in variables):
        return build.identity_of(kind, body.dtype)
    single = {v: index.ZERO for v in variables if v.extent is index.ONE}
    if kind in (Op.MAXIMUM, Op.MINIMUM):
        # Repeating a term changes no extreme.
        used = body.free.union(*(v.extent.free for v in variables))
        single |= {v: index.ZERO for v in variables if v not in used and v.extent.low > 0}
    loops = tuple(v for v in variables if v not in single)
    if single:
        body = substitute(body, single)
    return node(Op.REDUCE, body.dtype, (body, *loops), kind) if loops else body


def rebuild(old: Expr, args: Sequence[Expr]) -> Expr:
    """`old` with other operands, simplified again."""
    if all(map(is_, args, old.args)):
        return old
    op = old.op
    if op is _TERMS:
        return index.weighted_sum([*zip(args, old.coefficients), (index.ONE, old.constant_term)])
    if op is _LOAD:
        tensor, mask, other, *position = args
        if mask is TRUE is old.args[1] and tensor.dtype is old.dtype and all([i.dtype is INDEX for i in position]):
            return node(_LOAD, old.dtype, tuple(args))
        return build.load(tensor, position, mask, other)
    if op is _PRODUCT:
        return index.as_index(index.product(args))
    if op in _ON_TWO_FLOATS and old.dtype.kind == "float":
        left, right = args
        # Nothing simplifies without a constant.
        if left.dtype is right.dtype is old.dtype and left.op is not _CONST and right.op is not _CONST:
            return node(op, old.dtype, (left, right))
    if op in _APPLIED:
        return build.apply(op, *args)
    if op is _VARIABLE:
        return variable(args[0], old.number)
    match op:
        case Op.OPAQUE if old.promised == SIZE_RANGE:
            return index.as_index(index.as_size(args[0]))
        case Op.OPAQUE:
            return index.opaque(args[0], old.promised)
        case Op.REDUCE:
            return reduce(old.combiner, args[0], args[1:])
        case Op.CAST:
            return build.cast(args[0], old.dtype)
        case Op.BITCAST:
            return build.bitcast(args[0], old.dtype)
        case Op.DERIVED:
            return build.derived(args[0], *zip(args[1::2], args[2::2]))
        case Op.SELECT:
            return build.select(*args)
    return build.apply(op, *args)


class Substitution:
    """Replaces leaves in any number of formulas, which keep sharing what they shared."""

    def __init__(self, replacements: Mapping[Expr, Expr]) -> None:
        self._replaced = frozenset(old for old, new in replacements.items() if old is not new)
        self._done = dict(replacements)

    def __call__(self, formula: Expr) -> Expr:
        if (result := self._done.get(formula)) is not None:
            return result
        return formula if self._replaced.isdisjoint(formula.free) else self._rebuilt(formula)

    def _rebuilt(self, formula: Expr) -> Expr:
        done, is_apart, args = self._done, self._replaced.isdisjoint, []
        for arg in formula.args:
            if (new := done.get(arg)) is None:
                new = arg if is_apart(arg.free) else self._rebuilt(arg)
            args.append(new)
        result = done[formula] = rebuild(formula, args)
        return result


def substitute(formula: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    return Substitution(replacements)(formula)


class _Transform:
    """A recursive closure would be a cycle, and keep all its nodes until the next garbage collection."""

    def __init__(self, rule: Callable[[Expr], Expr], within: Expr | None, done: dict[Expr, Expr]) -> None:
        self._rule, self._within, self._done = rule, within, done

    def visit(self, formula: Expr) -> Expr:
        if self._within is not None and self._within not in formula.free:
            return formula
        result = self._done.get(formula)
        if result is None:
            rebuilt = rebuild(formula, list(map(self.visit, formula.args))) if formula.args else formula
            result = self._done[formula] = self._rule(rebuilt)
        return result


def transform(
    rule: Callable[[Expr], Expr], within: Expr | None = None, kept: frozenset[Expr] = frozenset()
) -> Callable[[Expr], Expr]:
    """A function that applies `rule` to every node (that depends on the leaf `within`) not `kept`, operands first."""
    return _Transform(rule, within, {part: part for part in kept}).visit


def with_part(formula: Expr, old: Expr, new: Expr) -> Expr:
    """`formula` with `new` in place of the node `old`, over the same variables."""
    return transform(lambda part: new if part is old else part, kept=formula.variables)(formula)


def conjuncts(condition: Expr) -> list[Expr]:
    """`[a, b, c]` for `a & b & c`."""
    return [part for arg in condition.args for part in conjuncts(arg)] if condition.op is Op.AND else [condition]


def masked(formula: Expr, mask: Expr, within: Set[Expr] | None = None) -> Expr:
    """`formula`, made safe to evaluate where `mask` is false: at any index, or at any value of those variables."""
    if mask.op is Op.CONST:
        return formula

    def guard(part: Expr) -> Expr:
        if part.op is Op.LOAD and any(i.free if within is None else i.free & within for i in part.position):
            return build.load(part.tensor, part.position, part.mask & mask, part.other)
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
