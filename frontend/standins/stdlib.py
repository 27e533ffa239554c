"""Functions of the standard library that are written in C."""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    MutableSequence,
    Sequence,
)
from typing import Any

from tensorscript.frontend.standins.protocols import (
    Function,
    Indexable,
    K,
    OrderedT,
    R,
    T,
)

_MIN_EXPONENT, _MAX_EXPONENT = -1022, 1023
"""The powers of two that are normal floats."""
_STEP_DOWN = _MIN_EXPONENT + 53
"""A step that leaves room for the 53 bits of a float's precision."""
_SATURATING_EXPONENT = 2200
"""Scaling by more than this takes every float to infinity or to zero."""


def better(choose: Callable[[T, T], T], best: T, item: T) -> T:
    """A step of `min` or `max`. Before the first, `best` is NotImplemented."""
    return item if best is NotImplemented else choose(best, item)


def filter_(function: Callable[[T], object] | None, iterable: Iterable[T], /) -> Iterator[T]:
    return (item for item in iterable if (item if function is None else function(item)))


def filterfalse(function: Callable[[T], object] | None, iterable: Iterable[T], /) -> Iterator[T]:
    return (item for item in iterable if not (item if function is None else function(item)))


def from_iterable(iterables: Iterable[Iterable[T]], /) -> Iterator[T]:
    return (item for iterable in iterables for item in iterable)


def chain(*iterables: Iterable[T]) -> Iterator[T]:
    return from_iterable(iterables)


def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def repeat(object: T, times: int | None = None) -> Iterator[T]:
    return (object for _ in (count() if times is None else range(times)))


def cycle(iterable: Iterable[T], /) -> Iterator[T]:
    seen = []
    for item in iterable:
        seen.append(item)
        yield item
    while seen:
        yield from seen


def _window(source: Iterator[T], start: int, stop: int | None, step: int) -> Iterator[T]:
    for position, item in zip(count() if stop is None else range(max(start, stop)), source):
        if position >= start and (position - start) % step == 0:
            yield item


def islice(iterable: Iterable[T], /, *bounds: int | None) -> Iterator[T]:
    wanted = slice(*bounds)
    start, step = wanted.start or 0, 1 if wanted.step is None else wanted.step
    if start < 0 or step < 1 or (wanted.stop is not None and wanted.stop < 0):
        raise ValueError("the bounds of islice() must not be negative, and its step must be positive")
    return _window(iter(iterable), start, wanted.stop, step)


def takewhile(predicate: Callable[[T], object], iterable: Iterable[T], /) -> Iterator[T]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


def dropwhile(predicate: Callable[[T], object], iterable: Iterable[T], /) -> Iterator[T]:
    has_begun = False
    for item in iterable:
        if has_begun or not predicate(item):
            has_begun = True
            yield item


def starmap(function: Callable[..., R], iterable: Iterable[Iterable[object]], /) -> Iterator[R]:
    return (function(*arguments) for arguments in iterable)


def compress(data: Iterable[T], selectors: Iterable[object]) -> Iterator[T]:
    return (item for item, is_chosen in zip(data, selectors) if is_chosen)


def accumulate(iterable: Iterable[T], func: Callable[[T, T], T] | None = None, *, initial: Any = None) -> Iterator[T]:
    total, has_begun = initial, initial is not None
    if has_begun:
        yield total
    for item in iterable:
        if not has_begun:
            total = item
        elif func is None:
            total = total + item
        else:
            total = func(total, item)
        has_begun = True
        yield total


def pairwise(iterable: Iterable[T], /) -> Iterator[tuple[T, T]]:
    previous: tuple[T, ...] = ()
    for item in iterable:
        if previous:
            yield previous[0], item
        previous = (item,)


def zip_longest(*iterables: Iterable[T], fillvalue: T | None = None) -> Iterator[tuple[T | None, ...]]:
    sources = [((item,) for item in iterable) for iterable in iterables]
    while True:
        row = [next(source, ()) for source in sources]
        if not any(row):
            return
        yield tuple([found[0] if found else fillvalue for found in row])


def _rows(pools: tuple[Sequence[T], ...]) -> Iterator[tuple[T, ...]]:
    """The digits of a row's number index the pools: for pools of 2 and 3 items, row 5 takes the items 1 and 2."""
    for number in range(math.prod([len(pool) for pool in pools])):
        row: tuple[T, ...] = ()
        for pool in pools[::-1]:
            row, number = (pool[number % len(pool)], *row), number // len(pool)
        yield row


def product(*iterables: Iterable[T], repeat: int = 1) -> Iterator[tuple[T, ...]]:
    if repeat < 0:
        raise ValueError("repeat argument cannot be negative")
    return _rows(tuple([list(iterable) for iterable in iterables]) * repeat)


def _arrangements(pool: list[T], size: int, allows: Callable[[tuple[int, ...], int], bool]) -> Iterator[tuple[T, ...]]:
    if size < 0:
        raise ValueError("r must be non-negative")
    rows: list[tuple[int, ...]] = [()]
    for _ in range(size):
        rows = [(*row, position) for row in rows for position in range(len(pool)) if allows(row, position)]
    return iter([tuple([pool[position] for position in row]) for row in rows])


def combinations(iterable: Iterable[T], r: int) -> Iterator[tuple[T, ...]]:
    return _arrangements(list(iterable), r, lambda row, position: not row or position > row[-1])


def permutations(iterable: Iterable[T], r: int | None = None) -> Iterator[tuple[T, ...]]:
    pool = list(iterable)
    return _arrangements(pool, len(pool) if r is None else r, lambda row, position: position not in row)


def groupby(iterable: Iterable[T], key: Callable[[T], object] | None = None) -> Iterator[tuple[object, Iterator[T]]]:
    source = ((item if key is None else key(item), item) for item in iterable)
    # The entry that has been read and not yet given out, and the number of the group that may still read.
    ahead: list[tuple[object, T]] = []
    current = 0

    def has_more() -> bool:
        if not ahead and (entry := next(source, None)) is not None:
            ahead.append(entry)
        return len(ahead) > 0

    def members(label: object, number: int) -> Iterator[T]:
        while number == current and has_more() and ahead[0][0] == label:
            yield ahead.pop()[1]

    while has_more():
        label = ahead[0][0]
        yield label, members(label, current)
        current += 1
        while has_more() and ahead[0][0] == label:
            ahead.pop()


def _rise(heap: list[OrderedT], item: OrderedT, position: int, top: int) -> None:
    """Put an item into the hole at `position`, or as far above it as it belongs."""
    while position > top and item < heap[(position - 1) // 2]:
        heap[position], position = heap[(position - 1) // 2], (position - 1) // 2
    heap[position] = item


def _sink(heap: list[OrderedT], item: OrderedT, top: int) -> None:
    """The hole goes all the way down first, as in Python, so that the list ends up in the same order."""
    position = top
    while (child := 2 * position + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[position], position = heap[child], child
    _rise(heap, item, position, top)


def heappush(heap: list[OrderedT], item: OrderedT, /) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def heapreplace(heap: list[OrderedT], item: OrderedT, /) -> OrderedT:
    least = heap[0]
    _sink(heap, item, 0)
    return least


def heappop(heap: list[OrderedT], /) -> OrderedT:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: list[OrderedT], item: OrderedT, /) -> OrderedT:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[OrderedT], /) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, heap[top], top)


def nsmallest(n: int, iterable: Iterable[T], key: Any = None) -> list[T]:
    return sorted(iterable, key=key)[: max(n, 0)]


def nlargest(n: int, iterable: Iterable[T], key: Any = None) -> list[T]:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def _first_where(
    a: Sequence[object], low: int, high: int | None, key: Callable[[Any], object] | None, holds: Callable[[Any], object]
) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(a) if high is None else high
    while low < high:
        middle = (low + high) // 2
        if holds(a[middle] if key is None else key(a[middle])):
            high = middle
        else:
            low = middle + 1
    return low


def bisect_left(
    a: Sequence[object], x: Any, lo: int = 0, hi: int | None = None, *, key: Callable[[Any], object] | None = None
) -> int:
    return _first_where(a, lo, hi, key, lambda item: not item < x)


def bisect_right(
    a: Sequence[object], x: Any, lo: int = 0, hi: int | None = None, *, key: Callable[[Any], object] | None = None
) -> int:
    return _first_where(a, lo, hi, key, lambda item: x < item)


def insort_left(
    a: MutableSequence[T], x: T, lo: int = 0, hi: int | None = None, *, key: Callable[[T], object] | None = None
) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(
    a: MutableSequence[T], x: T, lo: int = 0, hi: int | None = None, *, key: Callable[[T], object] | None = None
) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


class _Compared:
    def __init__(self, compare: Callable[[T, T], float], obj: T) -> None:
        self.compare, self.obj = compare, obj

    def __lt__(self, other: _Compared) -> object:
        return self.compare(self.obj, other.obj) < 0


def cmp_to_key(mycmp: Callable[[T, T], float]) -> Callable[[T], _Compared]:
    return lambda obj: _Compared(mycmp, obj)


def wraps(wrapped: object) -> Callable[[T], T]:
    """A closure of compiled code has no attributes to copy."""
    return lambda wrapper: wrapper


def itemgetter(key: K, /, *more: K) -> Callable[[Indexable[K, T]], T | tuple[T, ...]]:
    return lambda holder: tuple([holder[each] for each in (key, *more)]) if more else holder[key]


def attrgetter(path: str, /, *more: str) -> Callable[[object], object]:
    def follow(holder: object, dotted: str) -> object:
        for name in dotted.split("."):
            holder = getattr(holder, name)
        return holder

    return lambda holder: tuple([follow(holder, each) for each in (path, *more)]) if more else follow(holder, path)


def is_not(a: object, b: object, /) -> bool:
    return a is not b


def fromkeys(iterable: Iterable[K], value: T | None = None, /) -> dict[K, T | None]:
    return {key: value for key in iterable}


def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if operator.index(exp) < 0 or not operator.index(mod):
        raise ValueError("pow() with a modulus needs one that is not 0 and, in compiled code, no negative exponent")
    result, base = 1 % mod, operator.index(base) % mod
    while exp:
        result, base, exp = result * base % mod if exp & 1 else result, base * base % mod, exp >> 1
    return result


def gcd(*integers: int) -> int:
    result = 0
    for number in integers:
        other = abs(operator.index(number))
        while other:
            result, other = other, result % other
    return result


def lcm(*integers: int) -> int:
    result = 1
    for number in integers:
        divisor = gcd(result, number)
        result = abs(result // divisor * number) if divisor else 0
    return result


def isqrt(n: int, /) -> int:
    if operator.index(n) < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - 1 if root and root > n // root else root


def perm(n: int, k: int | None = None, /) -> int:
    count = n if k is None else k
    if n < 0 or count < 0:
        raise ValueError("the arguments must not be negative")
    return 0 if count > n else math.prod(range(n - count + 1, n + 1))


def factorial(n: int, /) -> int:
    return perm(n)


def comb(n: int, k: int, /) -> int:
    if operator.index(n) < 0 or operator.index(k) < 0:
        raise ValueError("the arguments must not be negative")
    result = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        shared = gcd(result, taken)
        result = result // shared * ((n - taken + 1) // (taken // shared))
    return result


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    x, y = a * 1.0, b * 1.0
    if math.isinf(x) or math.isinf(y):
        return x == y
    return bool(abs(x - y) <= max(rel_tol * max(abs(x), abs(y)), abs_tol))


def modf(x: float, /) -> tuple[float, float]:
    fraction = 0.0 if math.isinf(x) else math.fmod(x, 1.0)
    return math.copysign(fraction, x), math.copysign(x - fraction, x)


def scaled(x: float, exponent: int, /) -> float:
    """`x * 2**exponent`, rounded once. The steps are such that only the last can round to anything but 0."""
    result, rest = x * 1.0, max(min(operator.index(exponent), _SATURATING_EXPONENT), -_SATURATING_EXPONENT)
    while not _MIN_EXPONENT <= rest <= _MAX_EXPONENT:
        step = _MAX_EXPONENT if rest > 0 else _STEP_DOWN
        result, rest = result * 2.0**step, rest - step
    return result * 2.0**rest


def ldexp(x: float, i: int, /) -> float:
    result = scaled(x, i)
    if math.isinf(result) and not math.isinf(x):
        raise OverflowError("math range error")
    return result


def frexp(x: float, /) -> tuple[float, int]:
    if x == 0 or not math.isfinite(x):
        return x * 1.0, 0
    # The logarithm of a number next to a power of two may be rounded across it.
    exponent = math.floor(math.log2(abs(x)))
    exponent += int(abs(scaled(x, -exponent)) >= 1)
    return scaled(x, -exponent), exponent


_ITERTOOLS = (
    *(accumulate, chain, combinations, compress, count, cycle, dropwhile, filterfalse, islice, pairwise),
    *(groupby, permutations, product, repeat, starmap, takewhile, zip_longest),
)
_MATH = (comb, factorial, frexp, gcd, isclose, isqrt, lcm, ldexp, modf, perm)
FUNCTIONS: dict[str, Function] = {
    "builtins.filter": filter_,
    "builtins.pow": power,
    "dict.fromkeys": fromkeys,
    "OrderedDict.fromkeys": lambda iterable, value=None: collections.OrderedDict(fromkeys(iterable, value)),
    "functools.wraps": wraps,
    "_operator.is_not": is_not,
    "_functools.cmp_to_key": cmp_to_key,
    **{f"_heapq.{function.__name__}": function for function in (heapify, heappop, heappush, heappushpop, heapreplace)},
    **{f"heapq.{function.__name__}": function for function in (nlargest, nsmallest)},
    **{f"_bisect.{function.__name__}": function for function in (bisect_left, bisect_right, insort_left, insort_right)},
    "chain.from_iterable": from_iterable,
    **{f"itertools.{function.__name__}": function for function in _ITERTOOLS},
    **{f"operator.{function.__name__}": function for function in (attrgetter, itemgetter)},
    # From Python 3.15 on, the functions on integers are defined in `math.integer`.
    **{f"{getattr(math, function.__name__).__module__}.{function.__name__}": function for function in _MATH},
}
