"""Algebra on indices: polynomials in normal form, with floor division and remainder.

Views compose into index arithmetic, and kernels are fast only if it collapses again:
`(8 * i + j) // 8` must become `i` when `j < 8`, also when the 8 is a size known only at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple, ParamSpec, TypeVar, cast

from tensorscript.dialects.dtypes import BOOL, INDEX
from tensorscript.dialects.formula.expr import (
    FALSE,
    INT_RANGE,
    SIZE_RANGE,
    TRUE,
    Expr,
    Size,
    const,
    node,
    plain,
)
from tensorscript.dialects.formula.ops import Op

P = ParamSpec("P")
T = TypeVar("T")
# A global is read faster than a member of an enum, and building formulas is the hottest code of a compile.
_CONST, _TERMS, _PRODUCT = Op.CONST, Op.TERMS, Op.PRODUCT
ZERO, ONE = const(0), const(1)
_ORDER = attrgetter("order")
Terms = dict[Expr, int]
"""Coefficients by monomial; the constant is the coefficient of ONE."""
_CACHED_RESULTS = 2048
"""For each function. The same questions come up within one kernel, so recent answers are the useful ones."""
_cache_clearers: list[Callable[[], None]] = []


def remembered(function: Callable[P, T]) -> Callable[P, T]:
    """Nodes are interned, so results can be looked up by identity, and kernels ask the same again and again."""
    cached = lru_cache(maxsize=_CACHED_RESULTS)(function)
    _cache_clearers.append(cached.cache_clear)
    return cast("Callable[P, T]", cached)


def forget_results() -> None:
    """A remembered formula keeps alive the whole program that its symbols come from."""
    for clear in _cache_clearers:
        clear()


def as_index(value: Size) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def terms_of(value: Expr) -> Terms:
    """`{i: 8, j: 1, ONE: 3}` for `8 * i + j + 3`."""
    # No function runs more often, so this one reads `data` without the call that a named part costs.
    if value.op is _CONST:
        return {ONE: value.data} if value.data else {}
    if value.op is not _TERMS:
        return {value: 1}
    constant, coefficients = value.data
    terms = dict(zip(value.args, coefficients))
    if constant:
        terms[ONE] = constant
    return terms


def from_terms(terms: Terms) -> Expr:
    constant = terms.get(ONE, 0)
    monomials = [m for m, c in terms.items() if c and m is not ONE]
    if len(monomials) > 1:
        monomials.sort(key=_ORDER)
    elif not monomials:
        return const(constant)
    elif not constant and terms[monomials[0]] == 1:
        return monomials[0]
    low = high = constant
    coefficients = []
    for monomial in monomials:
        coefficients.append(c := terms[monomial])
        low += c * (monomial.low if c > 0 else monomial.high)
        high += c * (monomial.high if c > 0 else monomial.low)
    data = (constant, tuple(coefficients))
    return node(_TERMS, INDEX, tuple(monomials), data, (low, high), data)


def factors_of(monomial: Expr) -> tuple[Expr, ...]:
    if monomial.op is _PRODUCT:
        return monomial.args
    return () if monomial is ONE else (monomial,)


def from_factors(factors: Sequence[Expr]) -> Expr:
    if len(factors) < 2:
        return factors[0] if factors else ONE
    low = high = 1
    for factor in factors:
        corners = (low * factor.low, low * factor.high, high * factor.low, high * factor.high)
        low, high = min(corners), max(corners)
    return node(_PRODUCT, INDEX, tuple(sorted(factors, key=_ORDER)), None, (low, high))


def weighted_sum(parts: Iterable[tuple[Expr, int]]) -> Expr:
    total: Terms = {}
    constant = 0
    for part, weight in parts:
        if part.op is _CONST:
            constant += part.data * weight
        elif part.op is _TERMS:
            constant += part.data[0] * weight
            for monomial, c in zip(part.args, part.data[1]):
                total[monomial] = total.get(monomial, 0) + c * weight
        else:
            total[part] = total.get(part, 0) + weight
    total[ONE] = constant
    return from_terms(total)


@remembered
def add(a: Expr, b: Expr) -> Expr:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    return weighted_sum([(a, 1), (b, 1)])


@remembered
def subtract(a: Expr, b: Expr) -> Expr:
    return a if b is ZERO else weighted_sum([(a, 1), (b, -1)])


@remembered
def multiply(a: Expr, b: Expr) -> Expr:
    if a is ONE or b is ONE:
        return b if a is ONE else a
    total: Terms = {}
    for m, c in terms_of(a).items():
        for n, d in terms_of(b).items():
            monomial = from_factors(factors_of(m) + factors_of(n))
            total[monomial] = total.get(monomial, 0) + c * d
    return from_terms(total)


def _without(monomial: Expr, divisor: Expr) -> Expr | None:
    """`monomial / divisor`, if that is a monomial."""
    if divisor is ONE or divisor is monomial:
        return monomial if divisor is ONE else ONE
    if monomial.op is not _PRODUCT:
        return None
    rest = list(factors_of(monomial))
    for factor in factors_of(divisor):
        position = next((i for i, other in enumerate(rest) if other is factor), None)
        if position is None:
            return None
        del rest[position]
    return from_factors(rest)


@remembered
def split_multiples(value: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with `value = q * divisor + r`, where q takes the terms that divide exactly."""
    divisor_terms = terms_of(divisor)
    if len(divisor_terms) != 1:
        return (ONE, ZERO) if value is divisor else (ZERO, value)
    ((base, scale),) = divisor_terms.items()
    if not base.free <= value.free:
        return ZERO, value
    quotient: Terms = {}
    rest: Terms = {}
    for monomial, c in terms_of(value).items():
        part = _without(monomial, base) if c % scale == 0 else None
        if part is None:
            rest[monomial] = c
        else:
            quotient[part] = c // scale
    return from_terms(quotient), from_terms(rest)


def _ceiling(atom: Expr) -> Expr:
    """An upper bound of a factor in terms of sizes."""
    if atom.op is Op.VARIABLE:
        return subtract(atom.extent, ONE)
    if atom.op is Op.MOD and atom.args[1].low >= 0:
        return subtract(atom.args[1], ONE)
    if atom.op is Op.FLOORDIV and atom.args[0].op is Op.VARIABLE and atom.args[1].low >= 0:
        quotient, rest = split_multiples(atom.args[0].extent, atom.args[1])
        if rest is ZERO:
            return subtract(quotient, ONE)
    return atom


@remembered
def never_negative(value: Expr) -> bool:
    """Whether `value >= 0` can be proved.

    Bounds cannot show it for `n - i - 1` with `i < n`. So each factor of a term that is subtracted is replaced by its
    upper bound in terms of sizes, which here gives `n - (n - 1) - 1`, or 0.
    """
    if value.low >= 0 or value.high < 0:
        return value.low >= 0
    if not any(leaf.op is Op.SYMBOL for leaf in value.free):
        return False
    parts = []
    for monomial, c in terms_of(value).items():
        factors = factors_of(monomial)
        if c < 0 and all(factor.low >= 0 for factor in factors):
            monomial = ONE
            for factor in factors:
                monomial = multiply(monomial, _ceiling(factor))
        parts.append((monomial, c))
    least = weighted_sum(parts)
    return least.low >= 0 or _bare(least).low >= 0


def _is_digit(value: Expr, base: Expr) -> bool:
    """Whether `0 <= value < base` can be proved."""
    return value.low >= 0 and never_negative(weighted_sum([(base, 1), (value, -1), (ONE, -1)]))


class _Digits(NamedTuple):
    """A dividend as `base * high + low` with `0 <= low < base`, and its divisor as `base * divisor`."""

    base: Expr
    high: Expr
    low: Expr
    divisor: Expr


def _common_base(value: Expr, divisor: Expr) -> _Digits | None:
    """With `j < 4`, `(4 * i + j) // 12` has the base 4, and so is `i // 3`."""
    for monomial, c in terms_of(value).items():
        sizes = from_factors([factor for factor in factors_of(monomial) if factor.is_uniform])
        base = from_terms({sizes: abs(c)})
        if base is ONE or base.low < 0:
            continue
        smaller, left = split_multiples(divisor, base)
        high, low = split_multiples(value, base)
        if left is ZERO and _is_digit(low, base):
            return _Digits(base, high, low, smaller)
    return None


@remembered
def floordiv(a: Expr, b: Expr) -> Expr:
    """Python's `//`. A zero divisor gives an arbitrary value: whoever cares checks first."""
    if b is ONE or b is ZERO:
        return a
    if a.op is _CONST and b.op is _CONST:
        return const(a.integer // b.integer)
    if b.low < 0:
        limit = max(abs(a.low), abs(a.high))
        return node(Op.FLOORDIV, INDEX, (a, b), None, (-limit, limit))
    quotient, rest = split_multiples(a, b)
    if rest is ZERO or _is_digit(rest, b):
        return quotient
    if b.op is _CONST and rest.low // b.integer == rest.high // b.integer:
        return add(quotient, const(rest.low // b.integer))
    if rest.low < 0 <= a.low:
        quotient, rest = ZERO, a
    elif found := _common_base(rest, b):
        return add(quotient, floordiv(found.high, found.divisor))
    if rest.op is Op.FLOORDIV and rest.args[1].low >= 0:
        return add(quotient, floordiv(rest.args[0], multiply(rest.args[1], b)))
    corners = [n // d for n in (rest.low, rest.high) for d in (max(b.low, 1), max(b.high, 1))]
    return add(quotient, node(Op.FLOORDIV, INDEX, (rest, b), None, (min(corners), max(corners))))


@remembered
def mod(a: Expr, b: Expr) -> Expr:
    """Python's `%`."""
    if b is ONE or b is ZERO:
        return ZERO
    if a.op is _CONST and b.op is _CONST:
        return const(a.integer % b.integer)
    if b.low < 0:
        return node(Op.MOD, INDEX, (a, b), None, (b.low, max(b.high, 0)))
    _, rest = split_multiples(a, b)
    if rest is ZERO or _is_digit(rest, b):
        return rest
    if b.op is _CONST and rest.low // b.integer == rest.high // b.integer:
        return subtract(rest, const(rest.low // b.integer * b.integer))
    if rest.low < 0 <= a.low:
        rest = a
    elif found := _common_base(rest, b):
        return add(multiply(found.base, mod(found.high, found.divisor)), found.low)
    if rest.op is Op.MOD and rest.args[1].low >= 0 and split_multiples(rest.args[1], b)[1] is ZERO:
        return mod(rest.args[0], b)
    return node(Op.MOD, INDEX, (rest, b), None, (0, max(b.high - 1, 0)))


def extreme(op: Op, a: Expr, b: Expr) -> Expr:
    """`maximum` or `minimum`."""
    for larger, smaller in ((a, b), (b, a)):
        if never_negative(subtract(larger, smaller)):
            return larger if op is Op.MAXIMUM else smaller
    pick = max if op is Op.MAXIMUM else min
    args = (a, b) if a.order <= b.order else (b, a)
    return node(op, INDEX, args, None, (pick(a.low, b.low), pick(a.high, b.high)))


@remembered
def less(a: Expr, b: Expr) -> Expr:
    if a.high < b.low:
        return TRUE
    if never_negative(subtract(a, b)):
        return FALSE
    if never_negative(weighted_sum([(b, 1), (a, -1), (ONE, -1)])):
        return TRUE
    return node(Op.LT, BOOL, (a, b))


def equal(a: Expr, b: Expr) -> Expr:
    if a.high < b.low or b.high < a.low:
        return FALSE
    difference = _bare(subtract(a, b))
    if difference.op is _CONST:
        return FALSE if difference.integer else TRUE
    return node(Op.EQ, BOOL, (a, b) if a.order <= b.order else (b, a))


def opaque(value: Expr, bounds: tuple[int, int] = INT_RANGE) -> Expr:
    """`value` as a single factor, with the promise that it lies within `bounds`."""
    if value.op is _CONST or (value.op is not _TERMS and bounds[0] <= value.low and value.high <= bounds[1]):
        return value
    return node(Op.OPAQUE, INDEX, (value,), bounds, (max(value.low, bounds[0]), min(value.high, bounds[1])))


def _bare(value: Expr) -> Expr:
    """`value` with the sizes in it spelled out."""
    terms = terms_of(value)
    if not any(m.op is Op.OPAQUE for m in terms):
        return value
    return weighted_sum((m.args[0] if m.op is Op.OPAQUE and m.low >= 0 else m, c) for m, c in terms.items())


def as_size(value: Size) -> Size:
    """A value that is known not to be negative, as a monomial, so that strides made of it divide."""
    if not isinstance(value, Expr):
        return value
    value = _bare(value)
    if value.op is _CONST:
        return int(value.integer)
    if len(terms_of(value)) == 1 and value.low >= 0:
        return value
    return opaque(value, SIZE_RANGE)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are provably equal."""
    if isinstance(a, Expr) or isinstance(b, Expr):
        return a is b or equal(as_index(a), as_index(b)) is TRUE
    return a == b


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return plain(total)


@remembered
def recombine(value: Expr) -> Expr:
    """Turn `d * (x // d) + x % d` back into `x`."""
    terms = terms_of(value)
    for monomial, c in terms.items():
        for factor in factors_of(monomial):
            if factor.op is not Op.MOD:
                continue
            x, d = factor.args
            others = _without(monomial, factor)
            assert others is not None
            scale = from_terms({others: c})
            whole = multiply(multiply(scale, d), floordiv(x, d))
            if all(terms.get(m) == k for m, k in terms_of(whole).items()):
                parts = [(value, 1), (monomial, -c), (whole, -1), (multiply(scale, x), 1)]
                return recombine(weighted_sum(parts))
    return value


def linear_index(index: Sequence[Size], strides: Sequence[Size]) -> Expr:
    """The offset of an element."""
    parts = [
        (as_index(i), stride) if isinstance(stride, int) else (multiply(as_index(i), stride), 1)
        for i, stride in zip(index, strides, strict=True)
    ]
    return recombine(weighted_sum(parts))


def unravel(offset: Size, shape: Sequence[Size]) -> tuple[Expr, ...]:
    """The index of the element at `offset` in row-major order."""
    index, stride = [], ONE
    for position in reversed(range(len(shape))):
        size, digit = as_index(shape[position]), floordiv(as_index(offset), stride)
        is_leading = all(same(outer, 1) for outer in shape[:position])
        index.append(digit if is_leading and size is not ONE else mod(digit, size))
        stride = multiply(stride, size)
    return tuple(reversed(index))
