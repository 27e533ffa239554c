"""Places where a partial evaluator is apt to know too much."""

import collections
import dataclasses
import enum
import functools
import math

import pytest
import torch
from exact import cases
from oracle import agrees

import tensorscript as ts

COUNTS = (1, 2, 0, 3, 6)


class Node:
    def __init__(self, value, following=None):
        self.value, self.following = value, following


@cases(*COUNTS)
def test_a_linked_list(n):
    head = None
    for i in range(n):
        head = Node(i, head)
    found = []
    while head is not None:
        head.value *= 2
        found.append(head.value)
        head = head.following
    return found


@cases(*COUNTS)
def test_a_late_change_to_a_list_that_is_held_twice(n):
    inner = [1, 2]
    outer = [inner for _ in range(n)]
    before = len(inner), inner[0]
    for row in outer:
        row[0] = "x"
        row.append(None)
    return before, len(inner), inner[0], inner[-1]


@cases(*COUNTS)
def test_a_list_that_grows_while_it_is_iterated(n):
    queue = [n, 1]
    for item in queue:
        if item > 1:
            queue.append(item - 2)
    return queue


@cases(*COUNTS)
def test_a_tuple_keeps_what_a_list_held(n):
    xs = list(range(n))
    frozen = tuple(xs)
    xs.append("a")
    return frozen, frozen + (1,), frozen == (0,), {frozen: 1}.get((0, 1)), isinstance(frozen, tuple)


@cases(*COUNTS)
def test_a_closure_made_in_a_branch_shares_its_cell(n):
    x = 1

    def bump():
        nonlocal x
        x = [x]

    action = bump if n % 2 else lambda: None
    for _ in range(n):
        action()
    return x


@cases(*COUNTS)
def test_return_in_finally_wins(n):
    for i in range(3):
        try:
            return 6 // (n - i)
        finally:
            if n == i:
                continue
            if n == 3:
                return "finally"


@cases(*COUNTS)
def test_the_name_of_an_exception_ends_with_its_handler(n):
    error = "before"
    try:
        1 // n
    except ZeroDivisionError as error:
        assert error.args
    return error


@cases(*COUNTS)
def test_a_handler_sees_the_last_assignment(n):
    x, xs = 0, []
    try:
        for x in range(4):
            xs.append(x)
            xs.append(torch.ones(3)[x + n].item())
    except IndexError:
        return x, xs
    return None


@cases(*COUNTS)
def test_order_of_evaluation(n):
    log = []

    def note(x):
        log.append(x)
        return x

    table = {note("k"): note(n), note("j"): [0, 0]}
    table[note("j")][note(n % 2)] += note(5)
    xs = [1]
    both = [*xs, xs.append(2), *xs]
    return log, table, note(1) < note(n) < note(3), both, max(*xs, xs.pop())


@cases(*COUNTS)
def test_bools_ints_and_floats_stay_apart(n):
    x = True if n == 1 else 1 if n == 2 else 1.0
    return x, x + x, {1: "a"}[x], type(x) is int, isinstance(x, int), [0.0, -0.0][n % 2], x & True if n in (1, 2) else 0


class Mode(str, enum.Enum):
    FAST = "fast"
    NONE = ""


class Bits(enum.IntEnum):
    ONE = 1
    TWO = 2


@cases("fast", "", "slow")
def test_enums_with_a_type(text):
    mode = Mode(text)
    found = mode == "fast", bool(mode), mode.upper(), len(mode), mode + "!", {"fast": 1}.get(mode)
    return found, {1: "a"}.get(Bits.ONE), [5, 6, 7][Bits.TWO], Bits.ONE < Bits.TWO, Bits.TWO in (2, 3), Mode["FAST"]


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: int


@cases(1, 0)
def test_a_frozen_dataclass(n):
    item = Frozen(n)
    try:
        item.x = 2
    except AttributeError:
        return item


class Shape:
    sides = 0

    def area(self):
        raise NotImplementedError

    def __eq__(self, other):
        return isinstance(other, Shape) and self.sides == other.sides


class Square(Shape):
    sides = 4

    def area(self):
        return self.sides**2


class Cube(Square):
    def area(self):
        return 6 * super().area()


@cases(1, 2, 0, 3)
def test_methods_chosen_at_run_time(n):
    shapes = [Square() if i == 0 else Cube() if i == 1 else Shape() for i in range(n)]
    return [shape.area() for shape in shapes], Cube() in shapes, Square() != Cube()


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(function(*args, **kwargs), **kwargs)

    return wrapper


@twice
def grow(x, by=1):
    return x + by


@cases(*COUNTS)
def test_decorators_and_partials(n):
    return (
        functools.partial(grow, by=n)(1),
        functools.reduce(grow, range(n), 0) if n < 0 else 0,
        grow(*range(n)[:1], **{}),
    )


@cases((2, 5), (3, 4), (-3, 2), (0, 0), (7, -1))
def test_powers(a, b):
    return a**b, pow(a, b), round(a * 25, -1), a.bit_length(), (a / 2).is_integer(), a << abs(b), pow(a, abs(b), 5)


@cases((2.0, 3.0), (0.0, -1.0), (-8.0, 0.5), (1.0, 0.0))
def test_functions_of_floats(x, y):
    return math.hypot(x, y), math.hypot(x, y, 6.0), math.atan2(x, y), math.fmod(x, 3), math.pow(x, y)


@cases(*COUNTS)
def test_extended_ranges_and_slices(n):
    xs = list(range(n, -4, -2))
    xs[::2] = [None] * len(xs[::2])
    return xs, n in range(0, 9, 3), range(10)[n::2], len(range(n, 3)), list(range(9))[slice(None, -n or None)]


@cases(*COUNTS)
def test_keys_of_many_types(n):
    table = dict.fromkeys(range(n), 0)
    table.update({(n, "a"): 1, None: 2, 1.0: 3, n > 0: 4}, z=5)
    del table[None]
    return table, list(reversed(table)), ("z", 5) in table.items(), 3 in table.keys()


@cases(*COUNTS)
def test_unhashable_and_unordered(n):
    xs = [(1, None), (n, None), (2, {})]
    return sorted(xs[:2]), {xs[n % 3]: 1}


@cases(*COUNTS)
def test_counting(n):
    groups = collections.defaultdict(list)
    for i in range(n):
        groups[i % 2].append(i)
    counts = collections.Counter("abab"[:n])
    counts.update({"b": 2})
    counts["c"] += n
    del counts["z"]
    return dict(groups), groups.get(5), groups[7], groups.copy(), counts, counts["q"], counts.most_common(2)


@cases(*COUNTS)
def test_a_loop_variable_outlives_its_loop(n):
    i = j = "none"
    for i in range(n):
        for j in range(i):
            if j == 2:
                break
        else:
            continue
        break
    squares = [i for i in range(2)]
    while (n := n - 2) > 0:
        squares.append(n)
    return i, j, n, squares


@cases(*COUNTS)
def test_identity_of_tensors(n):
    x = torch.zeros(2)
    held = [x, x + 0]
    y = held[n % 2]
    y += 1
    return y is x, x, x.contiguous() is x, x in held[:1]


@cases(*COUNTS)
def test_a_mutable_default(n):
    def collect(x, into=[]):
        into.append(x)
        return into

    for i in range(n):
        collect(i)
    return collect(None)


@cases(1, 2, 300_000)
def test_a_long_chain_is_freed(n):
    head = None
    for i in range(n):
        head = Node(i, head)
    return head.value


@cases(1, 2, 200_000)
def test_joining_many_strings(n):
    return len(", ".join(str(i) for i in range(n)))


@cases("fast", "", "slow")
def test_enum_keys_are_found_by_value(text):
    return {Mode.FAST: 1, Mode.NONE: 2}.get(text), text in {Mode.FAST}, {text: 1}.get(Mode.FAST)


@dataclasses.dataclass
class Ranked:
    rank: int
    label: int

    def __lt__(self, other):
        return self.rank < other.rank


@cases(*COUNTS)
def test_objects_sort_stably_by_their_own_order(n):
    items = [Ranked((i * 5 + n) % 3, i) for i in range(n)]
    return sorted(items), sorted(items, reverse=True), sorted([Ranked(n, 0), Ranked(1, 1)])


@cases(*COUNTS)
def test_reduce(n):
    def row(total, i):
        return total + functools.reduce(lambda a, b: a * 2 + b + i, range(n), i)

    return (
        functools.reduce(row, range(n), 0),
        functools.reduce(lambda a, b: (a, b), (1, "a", None)),
        functools.reduce(lambda a, b: b, [NotImplemented, n]),
        functools.reduce(lambda a, b: a, range(n), None),
        functools.reduce(lambda a, b: a - b, (i * i for i in range(n))),
    )


@cases(*COUNTS)
def test_recursion_through_reduce(n):
    def count(depth):
        return functools.reduce(lambda total, i: total + count(i), range(depth), 1)

    return count(n)


@pytest.mark.parametrize(
    "program",
    [
        lambda n: functools.reduce(max, range(n)),
        lambda n: functools.reduce(n, (1, 2)),
        lambda n: sorted([Node(n), Node(1)]),
    ],
)
def test_an_error_in_the_prelude_names_the_line_of_its_caller(program):
    with pytest.raises(TypeError, match=f"test_corners.py:{program.__code__.co_firstlineno}") as raised:
        ts.script(program)(0)
    assert "prelude.py" not in str(raised.value) and "prelude.mlir" not in str(raised.value)


@cases(*COUNTS)
def test_a_builtin_that_is_hidden(n):
    log = []

    def sum(items):
        return next(items, None)

    return sum(log.append(i) for i in range(n)), log


@cases(*COUNTS)
def test_membership_of_a_range_takes_no_loop(n):
    return 2**40 + n in range(2**41), n in range(6, 0, -2), 4 in range(n, 9, n + 1), n / 2 in range(3), True in range(n)


@cases(1, 2, 200_000)
def test_deep_nesting_spares_the_stack(n):
    a = b = ()
    for _ in range(n):
        a, b = [a], [b]
    try:
        return len(sorted([a, a])), len(sorted([a, b]))
    except (RecursionError, TypeError):
        return "too deep"


@cases("1+2*(3+4)", "2*3", "((7))", "1+")
def test_closures_that_call_each_other(text):
    at = 0

    def takes(symbol):
        nonlocal at
        is_next = text[at : at + 1] == symbol
        at += is_next
        return is_next

    def atom():
        nonlocal at
        if takes("("):
            return (total(), takes(")"))[0]
        at += 1
        return int(text[at - 1])

    def product():
        return atom() * (product() if takes("*") else 1)

    def total():
        return product() + (total() if takes("+") else 0)

    return total()


@pytest.mark.parametrize("function", [math.gamma, math.lgamma])
def test_gamma_tells_a_pole_from_an_overflow(function):
    def program(x: float):
        return function(x)

    agrees(program, *[(x,) for x in (0.3, 1.5, 200.0, 1e308, 1e-320, 0.0, -2.0, -2.5, math.inf, -math.inf, math.nan)])
