"""Derivatives of formulas without loops: the chain rule over the nodes, with a table of rules for the functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce as fold

from tensorscript.dialects.formula import (
    TRUE,
    Expr,
    Op,
    apply,
    cast,
    derivative_pairs,
    fma,
    nodes,
    select,
)
from tensorscript.dialects.formula.ops import ARITHMETIC, MATH_FUNCTIONS
from tensorscript.dialects.formula.rewrite import with_part

Rule = Callable[..., Expr]
"""From the change `t` of one operand, the result `y` and all the operands, to the change of the result."""


class NoDerivative(Exception):
    """The message names what has none."""


def sign_of(x: Expr) -> Expr:
    return select(x > 0, cast(1, x.dtype), select(x < 0, cast(-1, x.dtype), cast(0, x.dtype)))


def _sqrt(x: Expr) -> Expr:
    return apply(Op.SQRT, x)


def _gaussian(x: Expr) -> Expr:
    return apply(Op.EXP, -(x * x)) * (2 / math.sqrt(math.pi))


def _shared(t: Expr, is_tie: Expr, has_lost: Expr) -> Expr:
    """Equal operands of `maximum` get half each, as in eager."""
    return select(has_lost, 0, select(is_tie, t * 0.5, t))


_RULES: dict[Op, Sequence[Rule | None]] = {
    Op.NEG: [lambda t, y, a: -t],
    Op.ABS: [lambda t, y, a: t * sign_of(a)],
    Op.ADD: [lambda t, y, a, b: t, lambda t, y, a, b: t],
    Op.SUB: [lambda t, y, a, b: t, lambda t, y, a, b: -t],
    Op.MUL: [lambda t, y, a, b: t * b, lambda t, y, a, b: t * a],
    Op.FMA: [lambda t, y, a, b, c: t * b, lambda t, y, a, b, c: t * a, lambda t, y, a, b, c: t],
    Op.DIV: [lambda t, y, a, b: t / b, lambda t, y, a, b: -t * (y / b)],
    Op.REM: [lambda t, y, a, b: t, lambda t, y, a, b: -t * apply(Op.TRUNC, a / b)],
    Op.MAXIMUM: [lambda t, y, a, b: _shared(t, a == b, a < b), lambda t, y, a, b: _shared(t, a == b, b < a)],
    Op.MINIMUM: [lambda t, y, a, b: _shared(t, a == b, a > b), lambda t, y, a, b: _shared(t, a == b, b > a)],
    Op.SQRT: [lambda t, y, a: t / (y * 2)],
    Op.CBRT: [lambda t, y, a: t / (y * y * 3)],
    Op.EXP: [lambda t, y, a: t * y],
    Op.EXP2: [lambda t, y, a: t * y * math.log(2)],
    Op.EXPM1: [lambda t, y, a: t * (y + 1)],
    Op.LOG: [lambda t, y, a: t / a],
    Op.LOG2: [lambda t, y, a: t / (a * math.log(2))],
    Op.LOG10: [lambda t, y, a: t / (a * math.log(10))],
    Op.LOG1P: [lambda t, y, a: t / (a + 1)],
    Op.ERF: [lambda t, y, a: t * _gaussian(a)],
    Op.ERFC: [lambda t, y, a: -t * _gaussian(a)],
    Op.SIN: [lambda t, y, a: t * apply(Op.COS, a)],
    Op.COS: [lambda t, y, a: -t * apply(Op.SIN, a)],
    Op.TAN: [lambda t, y, a: t * fma(y, y, 1)],
    Op.ASIN: [lambda t, y, a: t / _sqrt(1 - a * a)],
    Op.ACOS: [lambda t, y, a: -t / _sqrt(1 - a * a)],
    Op.ATAN: [lambda t, y, a: t / fma(a, a, 1)],
    Op.SINH: [lambda t, y, a: t * apply(Op.COSH, a)],
    Op.COSH: [lambda t, y, a: t * apply(Op.SINH, a)],
    Op.TANH: [lambda t, y, a: t * fma(-y, y, 1)],
    Op.ASINH: [lambda t, y, a: t / _sqrt(fma(a, a, 1))],
    Op.ACOSH: [lambda t, y, a: t / _sqrt(a * a - 1)],
    Op.ATANH: [lambda t, y, a: t / (1 - a * a)],
    Op.POW: [
        lambda t, y, a, b: select(b == 0, 0, t * b * apply(Op.POW, a, b - 1)),
        lambda t, y, a, b: t * select((a == 0) & (b >= 0), 0, y * apply(Op.LOG, a)),
    ],
    Op.ATAN2: [
        lambda t, y, a, b: select((a == 0) & (b == 0), 0, t * b / fma(a, a, b * b)),
        lambda t, y, a, b: select((a == 0) & (b == 0), 0, -t * a / fma(a, a, b * b)),
    ],
    Op.HYPOT: [lambda t, y, a, b: t * (a / y), lambda t, y, a, b: t * (b / y)],
    Op.COPYSIGN: [lambda t, y, a, b: t * sign_of(a) * apply(Op.COPYSIGN, 1.0, b), None],
    Op.NEXTAFTER: [lambda t, y, a, b: select(a == b, 0, t), None],
    **{op: [None] for op in (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUNDEVEN)},
}
"""One rule for each operand. None stands for a derivative of zero."""
USES_RESULT = (Op.SQRT, Op.EXP, Op.EXP2, Op.EXPM1, Op.TAN, Op.TANH, Op.HYPOT, Op.DERIVED, Op.REDUCE)
"""Their derivatives read the result where it is stored, as eager's do, and do not compute it again."""


def _parts(node: Expr) -> Sequence[Expr]:
    """The operands that a change can come from."""
    match node.op:
        case Op.LOAD:
            parts: Sequence[Expr] = () if node.mask is TRUE else (node.other,)
        case Op.DERIVED:
            parts = [operand for operand, _ in derivative_pairs(node)]
        case Op.REDUCE | Op.BITCAST:
            parts = ()
        case _:
            parts = node.args
    return [part for part in parts if part.dtype.is_floating_point]


def leaves_of(formula: Expr) -> list[Expr]:
    """The loads and the reductions that a formula can be differentiated by."""
    found, pending = dict[Expr, None](), [formula] if formula.dtype.is_floating_point else []
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += reversed(_parts(node))
    return [node for node in found if node.op in (Op.LOAD, Op.REDUCE)]


def _times(change: Expr, factor: Expr) -> Expr:
    """A factor that is zero by choice stops an infinity too, as eager's masks do."""
    if factor.op is Op.SELECT:
        test, *sides = factor.args
        if any(side.op is Op.CONST and side.value == 0 for side in sides):
            return select(
                test, *[side if side.op is Op.CONST and side.value == 0 else _times(change, side) for side in sides]
            )
    return change * factor


def _with_rule(node: Expr, partial: Expr) -> Expr:
    """A partial derivative that uses the value of its own node must keep that node's rule, for the next order."""
    value = node.args[0]
    if not value.args or value.op is Op.LOAD or all(part is not value for part in nodes(partial)):
        return partial
    return with_part(partial, value, node)


def _total(changes: Sequence[Expr | None]) -> Expr | None:
    present = [change for change in changes if change is not None]
    return fold(lambda a, b: a + b, present) if present else None


def tangent(formula: Expr, leaf: Expr, seed: Expr) -> Expr | None:
    """`seed` times the derivative of `formula` by one of its leaves. None if that is zero everywhere.

    The seed travels from the leaf to the root, so a `select` on the way drops it together with any NaN that the side
    not taken has made of it. For `select(x > 0, x, exp(x))` that gives `select(x > 0, seed, seed * exp(x))`.
    """
    done: dict[Expr, Expr | None] = {leaf: cast(seed, leaf.dtype.computed_as)}

    def visit(node: Expr) -> Expr | None:
        if node not in done:
            can_change = node.dtype.is_floating_point and leaf.free <= node.free
            done[node] = change_of(node) if can_change else None
        return done[node]

    def choice(test: Expr, chosen: Expr | None, otherwise: Expr | None) -> Expr | None:
        if chosen is None and otherwise is None:
            return None
        return select(test, 0 if chosen is None else chosen, 0 if otherwise is None else otherwise)

    def change_of(node: Expr) -> Expr | None:
        match node.op:
            case Op.LOAD:
                return choice(node.mask, None, visit(node.other))
            case Op.SELECT:
                return choice(node.args[0], visit(node.args[1]), visit(node.args[2]))
            case Op.CAST:
                change = visit(node.args[0])
                return None if change is None else cast(change, node.dtype.computed_as)
            case Op.DERIVED:
                pairs = [(visit(operand), partial) for operand, partial in derivative_pairs(node)]
                return _total([_times(t, _with_rule(node, partial)) for t, partial in pairs if t is not None])
        if node.op not in ARITHMETIC and node.op not in MATH_FUNCTIONS:
            return None
        changes = [visit(operand) for operand in node.args]
        if all(change is None for change in changes):
            return None
        if node.op not in _RULES:
            raise NoDerivative(f"the function {node.op}")
        rules = zip(changes, _RULES[node.op], strict=True)
        return _total([rule(t, node, *node.args) for t, rule in rules if t is not None and rule is not None])

    result = visit(formula)
    return None if result is None else cast(result, leaf.dtype.computed_as)
