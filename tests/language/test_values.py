import collections
import copy
import dataclasses
import enum
import math
import operator
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import torch
from exact import cases

import tensorscript as ts

LISTS = [[3, 1], [4, -1, 0, 7], [], [2], [5, 5, 6]]


class Kind(enum.Enum):
    A = 0
    B = 1


class Pair(NamedTuple):
    left: int
    right: Any = "r"


@dataclasses.dataclass(order=True)
class Box:
    size: int
    items: list = dataclasses.field(default_factory=list)

    @property
    def double(self):
        return 2 * self.size

    def __add__(self, other):
        return Box(self.size + other.size, self.items + other.items)


def pick(n):
    if n < 3:
        return None if n == 0 else True if n == 1 else "text"
    if n < 6:
        return [n, 2, 3] if n == 3 else Pair(n) if n == 4 else {"k": n, "j": 0}
    return Box(n % 2) if n < 8 else Kind.B if n == 8 else n


@cases(*range(12))
def test_match(n):
    match pick(n):
        case None | True:
            return "constant"
        case "text" as word:
            return word
        case Pair(left, right="r"):
            return left
        case [first, *rest, 3]:
            return first, rest
        case {"k": value, **others}:
            return value, others
        case Box(0):
            return "empty"
        case Box(double=size):
            return size
        case Kind.B:
            return "b"
        case int(k) if k > 9:
            return -k
    return "nothing"


@cases(*LISTS)
def test_a_failed_pattern_binds_nothing(xs):
    a, total = "unset", 0
    for _ in range(3):
        match xs:
            case [a, 1] | [_, _, a]:
                total += a
                continue
            case []:
                break
            case _:
                total -= 1
    return a, total


@cases(([1], [2]), ([1, 2, 3], [3, 4]), ([], []), ([1, 2], [2, 1]), ([5], [5, 6]))
def test_sets(xs, ys):
    a, b = set(xs), set(ys)
    made = [sorted(s) for s in (a | b, a & b, a - b, a ^ b, a.union(ys, [9]), dict(zip(xs, xs)).keys() & b)]
    tests = a <= b, a < b, a > b, a == b, a.isdisjoint(ys), a.issuperset(ys)
    alias = a
    a ^= b
    a |= {7}
    return made, tests, sorted(alias), {len(xs)}.pop()


@cases(*range(6))
def test_generic_isinstance(n):
    value = [1, n] if n == 0 else [n, "a"] if n == 1 else {"a": [n]} if n == 2 else (n, None) if n == 3 else (n, n, n)
    tests = ts.isinstance(value, List[int]), torch.jit.isinstance(value, Dict[str, List[int]])
    return tests, ts.isinstance(value, Tuple[int, Optional[str]]), ts.isinstance(value, (tuple[int, ...], None))


@cases(*LISTS)
def test_copies(xs):
    original = {"a": xs, "b": xs, "box": Box(1, [2]), "t": torch.zeros(1)}
    shallow, deep, box = copy.copy(original), copy.deepcopy(original), copy.copy(original["box"])
    deep["a"].append(9)
    deep["t"].add_(1)
    shallow["box"].items.append(3)
    box.size = 5
    return original, shallow, deep, box


@cases(
    *[(-2.5, 3), (-0.0, 0), (8.0, -1), (8 - 2**-50, 1), (5e-324, 2097), (1.7e308, -2097), (1.5, -1074), (1.0, 1024)],
    *[(math.inf, 1), (math.nan, 1), (-3.0, -(2**62)), (7, 2)],
)
def test_parts_of_a_float(x, exponent):
    return math.modf(x), math.frexp(x), math.ldexp(x, exponent)


@cases((4, 6), (0, 0), (-9, 3), (20, 10), (17, 18), (1, -1))
def test_integer_functions(a, b):
    found = math.gcd(a, b), math.lcm(a, b), math.isclose(a, b + 1e-12), operator.and_(a, b), divmod(a, b or 1)
    return (
        found,
        math.isqrt(a),
        math.comb(a, b),
        math.factorial(a),
        sorted([(a, 1), (b, 0)], key=operator.itemgetter(1)),
    )


@cases((7, 2), (-7, 2), (7, -2), (0, 0), (2.5, -2), (-7.5, 2.0), (True, 3), (3, 0.0))
def test_arithmetic(a, b):
    return a + b, a * b, -a, abs(a), a < b, min(a, b), max(a, b), round(a), int(a), a / b, a // b, a % b, a**2


@cases(0, 1, 2, 3, 4, 7)
def test_a_variable_changes_type_round_a_loop(n):
    x = None
    for i in range(n):
        x = i if x is None else [x] if isinstance(x, int) else (x, 1.5) if isinstance(x, list) else str(len(x))
    return x


@cases(0, 1, 2, 5)
def test_rank_changes_at_run_time(n):
    x = torch.ones(2)
    for _ in range(n):
        x = x.unsqueeze(0) if x.dim() < 4 else x.sum(0).long()
    return x


@cases(0, 1, 2, 3, 4)
def test_try_and_finally(n):
    log = []
    for i in range(3):
        try:
            try:
                if i == n:
                    continue
                if i + 2 == n:
                    raise KeyError(i)
                log.append([1, 2][n])
            except IndexError:
                log.append("index")
                if i:
                    break
            else:
                log.append("else")
            finally:
                log.append("finally")
        except LookupError as error:
            return log, error.args
    else:
        log.append("done")
    return log


class Failure(ValueError):
    def __init__(self, code):
        super().__init__("failed")
        self.code = code


class Recorder:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        return self.log

    def __exit__(self, kind, error, trace):
        self.log.append(kind is None)
        return isinstance(error, Failure) and error.code == 1


@cases((0, [0]), (1, [1]), (2, [2, 3]), (3, []))
def test_with_and_changes_before_an_error(n, log):
    with Recorder(log) as inner:
        inner.append(n)
        if n:
            raise Failure(n)
    return len(log)


def ackermann(m, n):
    return n + 1 if m == 0 else ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))


def down(n):
    return [] if n == 0 else down(n - 1) + [n]


@cases(1, 3, 0, -1)
def test_recursion(n):
    return down(n), ackermann(2, n)


@cases(0, 1, 4)
def test_closures(n):
    total = 0

    def add(k, *rest, scale=n, **named):
        nonlocal total
        total += k * scale + len(rest) + len(named)

    late, early = [lambda: i for i in range(n)], [lambda i=i: i for i in range(n)]
    for function in late + early:
        add(function(), 1, 2, other=3)
    return total


class Halved(collections.namedtuple("Halved", "left right")):
    def __new__(cls, left, right):
        return super().__new__(cls, left // 2, right)


@cases(4, 6)
def test_make_goes_round_a_subclass_constructor(n):
    return Halved(n, 1).left, Halved._make([n, 1]).left


@cases(0, 1, 2, 3)
def test_records(n):
    boxes = sorted([Box(n), Box(1, [n])], key=lambda box: box.size)
    pair = Pair(n)._replace(right=boxes[0] + boxes[1])
    return (
        pair,
        Pair._make([n, 2]),
        pair._asdict(),
        boxes[0] == boxes[1],
        boxes[0] < boxes[1],
        Kind(n).name,
        [k.value for k in Kind],
    )


@cases(0, 1, 2, 3)
def test_aliases_across_branches_and_loops(n):
    a, b = [0], [1]
    chosen, rows = a if n % 2 else b, [a] * 2
    for i in range(n):
        chosen.append(i)
        a, b = b, a
        rows.append(a)
        a += [n]
    return a, b, rows, chosen is a, rows[-1] is rows[0]


@cases(
    ([1], {"a": 1}, Box(1)), ([2, 3], {"b": 2, "a": 5}, Box(2, [1])), ([], {}, Box(3)), ([4, 0, 1], {"a": 0}, Box(4))
)
def test_changes_reach_the_caller(xs, table, box):
    box.size += len(xs)
    box.items.append(xs)
    xs.sort(reverse=True)
    table["n"] = table.pop("a", -1)
    xs[1:] = xs[::-1]
    return xs.pop() // table["n"]


@cases(*LISTS)
def test_list_methods(xs):
    ys = xs * 2
    ys.insert(-1, 8)
    del ys[::3]
    first, *middle, last = ys
    return first, middle, last, ys.count(5), ys.index(8, 1), min(xs), sum(xs, 0.5), list(enumerate(reversed(xs), 1))


@cases(*LISTS)
def test_dict_methods(xs):
    groups = {}
    for x in xs:
        groups.setdefault(x % 2, []).append(x)
    merged = {**groups, "n": len(groups)} | {(1, "a"): None}
    return (
        merged,
        groups.get(1.0),
        list(groups.values()),
        groups == {0: [2]},
        groups.popitem(),
        range(len(xs), 1) == range(0),
    )


@cases(0, 1, 2)
def test_unbound_variable(n):
    for i in range(n):
        last = i
    return last


@cases(1, 2, 0)
def test_a_dict_must_not_grow_while_it_is_iterated(n):
    table = {i: i for i in range(n)}
    for key in table:
        table[key + 1] = 0
    return table


@cases(0, 1, 2, 3)
def test_views_in_containers(n):
    x = torch.zeros(3, 2)
    rows = [x[i] for i in range(n)]
    for i, row in enumerate(rows):
        row += i + 1
    return x, torch.stack(rows).t() if rows else rows
