"""Constructors of formulas. Each simplifies what it can without changing any result, NaN included."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, DType
from tensorscript.dialects.formula import index
from tensorscript.dialects.formula.expr import (
    FALSE,
    INT_RANGE,
    OPERATORS,
    TRUE,
    Expr,
    Operand,
    Size,
    const,
    node,
    variable,
)
from tensorscript.dialects.formula.ops import ARITHMETIC, MATH_FUNCTIONS, Op

# A global is read faster than a member of an enum, and building formulas is the hottest code of a compile.
_CONST, _CAST, _LOAD, _NOT, _NE, _LE = Op.CONST, Op.CAST, Op.LOAD, Op.NOT, Op.NE, Op.LE
_MUL, _DIV, _MAXIMUM = Op.MUL, Op.DIV, Op.MAXIMUM
_ON_FLOATS_ONLY = {Op.DIV, *MATH_FUNCTIONS} - {Op.POW}

_PREDICATES = {Op.LT, Op.LE, Op.EQ, Op.ADD_OVERFLOWS, Op.SUB_OVERFLOWS, Op.MUL_OVERFLOWS}
_ON_BOOLS = {Op.ADD: Op.OR, Op.MUL: Op.AND, Op.MAXIMUM: Op.OR, Op.MINIMUM: Op.AND, Op.SUB: Op.XOR}
_FOLDS: dict[Op, Callable[..., float]] = {
    **{op: getattr(operator, op) for op in (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.LT, Op.LE, Op.EQ)},
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
}
_ON_INDICES: dict[Op, Callable[..., Expr]] = {
    Op.ADD: index.add,
    Op.SUB: index.subtract,
    Op.MUL: index.multiply,
    Op.FLOORDIV: index.floordiv,
    Op.MOD: index.mod,
    Op.MAXIMUM: partial(index.extreme, Op.MAXIMUM),
    Op.MINIMUM: partial(index.extreme, Op.MINIMUM),
    Op.LT: index.less,
    Op.EQ: index.equal,
    Op.NEG: lambda a: index.subtract(index.ZERO, a),
    Op.ABS: lambda a: index.extreme(Op.MAXIMUM, a, -a),
    Op.NOT: lambda a: -1 - a,
}


def natural_dtype(value: Operand) -> DType:
    """Python's ints are indices, and its floats have 64 bits."""
    if isinstance(value, Expr):
        return value.dtype
    if isinstance(value, bool):
        return BOOL
    return INDEX if isinstance(value, int) else FLOAT64


def as_expr(value: Operand, dtype: DType | None = None) -> Expr:
    if dtype is None and type(value) is Expr:
        return value
    return cast(value, dtype or natural_dtype(value))


def _common_dtype(operands: Sequence[Operand]) -> DType:
    """A higher kind wins. Within a kind, Python's numbers (even at run time) yield to elements."""

    def strength(operand: Operand) -> tuple[int, bool, int]:
        dtype = natural_dtype(operand)
        is_python = dtype is INDEX or (dtype is FLOAT64 and (not isinstance(operand, Expr) or operand.is_uniform))
        return (2 if dtype.kind == "float" else dtype is not BOOL), not is_python, dtype.bits

    return natural_dtype(max(operands, key=strength))


def _unify(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    """The operands as nodes of one dtype."""
    first, last = operands[0], operands[-1]
    if len(operands) < 3 and type(first) is Expr and type(last) is Expr and first.dtype is last.dtype:
        return (first, last) if len(operands) == 2 else (first,)
    if len(operands) == 2 and type(first) is Expr and first.dtype is INDEX and type(last) is int:
        return first, const(last)
    if len(operands) == 2 and type(last) is Expr and last.dtype is INDEX and type(first) is int:
        return const(first), last
    dtype = natural_dtype(operands[0])
    if any(natural_dtype(operand) is not dtype for operand in operands):
        dtype = _common_dtype(operands)
    return tuple([cast(operand, dtype) for operand in operands])


def apply(op: Op, *operands: Operand) -> Expr:
    """One of `ARITHMETIC` or `MATH_FUNCTIONS`."""
    args = _unify(operands)
    dtype = args[0].dtype
    if dtype is INDEX and (on_indices := _ON_INDICES.get(op)) is not None:
        return on_indices(*args)
    if op is _NE:
        return ~apply(Op.EQ, *args)
    if op is _LE and dtype.kind != "float":
        return ~apply(Op.LT, args[1], args[0])
    if op in _ON_FLOATS_ONLY and dtype.kind != "float":
        return apply(op, *[cast(arg, FLOAT64) for arg in args])
    if dtype is BOOL:
        return _logic(_ON_BOOLS.get(op, op), args)
    result = BOOL if op in _PREDICATES else dtype
    if args[0].op is _CONST and op in _FOLDS and all(arg.op is _CONST for arg in args):
        return const(_FOLDS[op](*[arg.value for arg in args]), result)
    if (op is _MUL or op is _DIV) and args[1].op is _CONST and args[1].value == 1:
        return args[0]
    if op is _MUL and args[0].op is _CONST and args[0].value == 1:
        return args[1]
    if op is _MAXIMUM and args[1].op is _CONST and _is_at_least(args[0], args[1].value):
        return args[0]
    return node(op, result, args)


def _is_at_least(value: Expr, bound: float) -> bool:
    """Whether an earlier clamp keeps `value` at or above `bound`, unless it is NaN."""
    if value.op in (Op.MAXIMUM, Op.MINIMUM) and value.args[1].op is _CONST:
        holds = value.args[1].value >= bound
        return holds if value.op is Op.MAXIMUM else holds and _is_at_least(value.args[0], bound)
    return False


def _logic(op: Op, args: tuple[Expr, ...]) -> Expr:
    """An operation on bools, in terms of `NOT`, `AND`, `OR` and `XOR`."""
    a, b = args[0], args[-1]
    if op is _NOT:
        if a.op is _CONST:
            return FALSE if a.value else TRUE
        return a.args[0] if a.op is _NOT else node(op, BOOL, args)
    if op is Op.ABS:
        return a
    if op is Op.POW:
        return a | ~b
    if op is Op.LT:
        return ~a & b
    if op is Op.EQ:
        return ~(a ^ b)
    if a.op is _CONST:
        a, b = b, a
    if op is Op.XOR and b.op is _CONST:
        return ~a if b.value else a
    if op in (Op.AND, Op.OR) and (b.op is _CONST or a is b):
        absorbing = FALSE if op is Op.AND else TRUE
        return b if b is absorbing else a
    return node(op, BOOL, (a, b))


def _is_widened(value: Expr) -> bool:
    return value.op is _CAST and value.dtype is FLOAT64 and value.args[0].dtype is FLOAT32


def cast(value: Operand, dtype: DType) -> Expr:
    """Convert as C does; a float that no integer of `dtype` can hold gives an arbitrary one."""
    if not isinstance(value, Expr):
        if dtype.computed_as is not dtype:
            return node(Op.CAST, dtype, (const(value, dtype.computed_as),))
        return const(value if dtype.kind in ("float", "bool") or math.isfinite(value) else 0, dtype)
    source = value.dtype
    if source is dtype:
        return value
    if value.op is _CONST:
        return cast(value.value, dtype)
    for half in (source, dtype):
        if half.computed_as not in (half, source, dtype):
            return cast(cast(value, half.computed_as), dtype)
    if dtype is BOOL:
        return value != 0
    if value.op is _CAST and value.args[0].dtype is dtype:
        is_same_kind = (source.is_integer and dtype.is_integer) or source.kind == dtype.kind == "float"
        if is_same_kind and source.bits >= dtype.bits:
            return value.args[0]
    if value.op is _MUL and dtype is FLOAT32 and all(_is_widened(factor) for factor in value.args):
        # The wide product is exact, so both round once.
        return apply(_MUL, *[factor.args[0] for factor in value.args])
    if dtype is INDEX and source.kind != "float" and source.bits < 64:
        return node(Op.CAST, dtype, (value,), None, (int(source.lowest), int(source.highest)))
    return node(Op.CAST, dtype, (value,))


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits as another type of the same width."""
    if value.op is Op.BITCAST:
        value = value.args[0]
    return value if value.dtype is dtype else node(Op.BITCAST, dtype, (value,))


def derived(value: Expr, *pairs: tuple[Expr, Operand]) -> Expr:
    """`value`, whose derivative is not that of its formula: each pair is an operand and the derivative by that.

    `derived(maximum(x, 0), (x, x > 0))` is a ReLU whose slope at 0 is 0. Without pairs the value counts as a constant.
    """
    if not value.dtype.is_floating_point or value.op is Op.CONST:
        return value
    parts = [(operand, as_expr(partial)) for operand, partial in pairs if operand.reads_memory]
    factors = [(x, select(d, cast(1, x.dtype), 0) if d.dtype is BOOL else cast(d, x.dtype)) for x, d in parts]
    return node(Op.DERIVED, value.dtype, (value, *(part for pair in factors for part in pair)))


def derivative_pairs(node: Expr) -> list[tuple[Expr, Expr]]:
    return list(zip(node.args[1::2], node.args[2::2]))


def select(condition: Operand, chosen: Operand, otherwise: Operand) -> Expr:
    """Both sides are evaluated, so a load that may be out of bounds needs a mask of its own."""
    test = cast(condition, BOOL)
    a, b = _unify((chosen, otherwise))
    if test.op is _CONST or a is b:
        return b if test is FALSE else a
    if test.op is Op.NOT:
        test, a, b = test.args[0], b, a
    if a.dtype is BOOL and (a.op is _CONST or b.op is _CONST):
        return (test & a) | (~test & b)
    bounds = (min(a.low, b.low), max(a.high, b.high)) if a.dtype is INDEX else INT_RANGE
    return node(Op.SELECT, a.dtype, (test, a, b), None, bounds)


ABSENT = const(-0.0, FLOAT32)
"""What a convolution reads in its padding. A sum may leave out its products with this, as eager's often does."""


def load(tensor: Expr, position: Sequence[Size], mask: Operand = True, other: Operand = 0) -> Expr:
    """An element of a tensor, or `other` where `mask` is false, in which case nothing is read."""
    valid = cast(mask, BOOL)
    fill = cast(0 if valid is TRUE else other, tensor.dtype)
    if valid is FALSE:
        return fill
    return node(_LOAD, tensor.dtype, (tensor, valid, fill, *[cast(i, INDEX) for i in position]))


def identity_of(kind: Op, dtype: DType) -> Expr:
    """What a reduction over nothing gives."""
    lowest, highest = (False, True) if dtype is BOOL else (dtype.lowest, dtype.highest)
    return const({Op.ADD: 0, Op.MUL: 1, Op.MAXIMUM: lowest, Op.MINIMUM: highest}[kind], dtype)


def only_if(condition: Expr) -> Expr:
    """A variable that takes one value where `condition` holds, and none elsewhere.

    A reduction that runs over it first is skipped where it does not hold, which is taken to be nearly everywhere. As
    with `select`, the terms must be safe to evaluate there all the same: one lane of a vector runs them for all.
    """
    return variable(cast(condition, INDEX))


def condition_of(loop: Expr) -> Expr | None:
    """The condition of a variable that `only_if` made; None for any other."""
    extent = loop.extent
    return extent.args[0] if extent.op is Op.CAST and extent.args[0].dtype is BOOL else None


def maximum(a: Operand, b: Operand) -> Expr:
    """NaN if either is."""
    return apply(Op.MAXIMUM, a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply(Op.MINIMUM, a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """`a * b + c`, rounded once. Nothing else is ever contracted: `x * s - max(x * s)` must reach 0."""
    x, y, z = _unify((a, b, c))
    return apply(Op.FMA, x, y, z) if x.dtype.kind == "float" else x * y + z


def all_of(conditions: Iterable[Operand]) -> Expr:
    result = TRUE
    for condition in conditions:
        result = result & cast(condition, BOOL)
    return result


def any_of(conditions: Iterable[Operand]) -> Expr:
    result = FALSE
    for condition in conditions:
        result = result | cast(condition, BOOL)
    return result


OPERATORS.update({op: partial(apply, op) for op in ARITHMETIC})
