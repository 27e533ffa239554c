"""A set is gone through in CPython's order, whether it exists in the compiler or in the runtime."""

import copy
import enum
import marshal
import math
import random

import pytest
from exact import cases, same

import tensorscript as ts

STEPS = 17


def step(a, b, kind, items):
    if kind == 0:
        a.update(items)
    elif kind == 1:
        for item in items:
            a.discard(item)
    elif kind == 2:
        a, b = b, a
    elif kind == 3:
        a = a | b
    elif kind == 4:
        a = a & b
    elif kind == 5:
        a = a - b
    elif kind == 6:
        a = a ^ b
    elif kind == 7:
        a |= b
    elif kind == 8:
        a &= b
    elif kind == 9:
        a -= b
    elif kind == 10:
        a ^= b
    elif kind == 11:
        a = a.copy()
    elif kind == 12:
        a.update(dict.fromkeys(items))
    elif kind == 13:
        a.difference_update(items)
    elif kind == 14:
        a = a.intersection(items)
    elif kind == 15:
        b = a if len(items) == 1 else set(items)
    elif a:
        b.add(a.pop())
    return a, b


def play(script):
    a, b, log = set(), set(), []
    for kind, items in script:
        a, b = step(a, b, kind, items)
        log.append((list(a), list(b)))
    return log


def drawn(seed, length, longest):
    draw = random.Random(seed)
    pool = [draw.choice((draw.randrange(-9, 70), 8 * draw.randrange(40), draw.getrandbits(62))) for _ in range(60)]
    kinds = [draw.choice((0, draw.randrange(STEPS), draw.randrange(STEPS))) for _ in range(length)]
    return [(kind, draw.sample(pool, draw.randrange(1, longest))) for kind in kinds]


def test_every_operation_at_run_time():
    same(play, *[(drawn(seed, 100, 3 + seed),) for seed in range(40)])


@pytest.mark.parametrize("seed", range(3))
def test_every_operation_in_the_compiler_and_then_at_run_time(seed):
    script = tuple((kind, tuple(items)) for kind, items in drawn(seed, 60, 4 + 5 * seed))

    def program(later):
        a, b, log = set(), set(), []
        for kind, items in script:
            a, b = step(a, b, kind, items)
            log.append((tuple(a), tuple(b)))
        a.update(later)
        return log, list(a), a.pop()

    same(program, (list(range(0, 280, 4)),))


FLOATS = [0.5, -1.0, 1e300, -2.5e-310, math.inf, -math.inf, 0.1, 3.0, 2.0**61, -0.0, 1 / 3]


@cases((FLOATS * 7, [-1, -2, 2**61 - 1, -(2**63), 2**63 - 1, 5] * 11))
def test_floats_and_tuples(floats, ints):
    pairs = {(a, (b, True)) for a in floats for b in ints}
    return list(set(floats)), list(set(ints)), list(pairs), list(copy.deepcopy(pairs))


@cases(0, 8, 3)
def test_displays(n):
    first = {n, 16, 1}
    return list({3, 1, 17, -2, 2**5}), [size for size in {8, 16, 32, 64, 5}], list({9, *first, *[24, n]}), repr(first)


@cases(([3, 1, 17, 2, 1, 8] * 11, list(range(0, 130, 2))))
def test_views_of_a_dict(first, second):
    a, b, members = dict.fromkeys(first, 0), dict.fromkeys(second, 0), set(second)
    found = a.keys() | b.keys(), a.keys() & b.keys(), members & a.keys(), members - a.keys(), a.items() ^ b.items()
    return [list(each) for each in found]


@cases((4, (1,)), (5, (0, 4)))
def test_the_dimensions_that_are_left(rank, dims):
    return tuple(set(range(rank)) - set(dims))


class Level(enum.IntEnum):
    LOW = 8
    HIGH = 1


def test_uses_that_do_not_depend_on_the_order():
    def program(words):
        names, levels = set(words), {Level.LOW, Level.HIGH}
        names.remove(words[0])
        first = next(iter(names))
        return first == names.pop(), len(names), sorted(levels | {Level.LOW}), max(levels), levels == set(levels)

    same(program, ([str(i) for i in range(70)],), (["a", "b", "c"],))
    with pytest.raises(ts.CompileError, match="order of a set that holds an IntEnum"):
        ts.script(lambda: list({Level.LOW, Level.HIGH}))()


def carry_on(a, b, kind, items):
    a, b = step(a, b, kind, items)
    return a, b, list(a)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_is_kept_from_one_call_to_the_next(seed, compiled=ts.script(carry_on)):  # noqa: B008
    ours, theirs = [({*range(70)}, {*range(0, 700, 10)}) for _ in range(2)]
    for kind, items in drawn(seed, 300, 5 + 10 * seed):
        *ours, got = compiled(*ours, kind, items)
        *theirs, want = carry_on(*theirs, kind, items)
        assert (got, list(map(list, ours))) == (want, list(map(list, theirs)))
        if not all(theirs):
            for members in (*ours, *theirs):
                members.add(kind)


def test_equal_sets_with_different_pasts():
    def grown(members):
        members = members | {4}
        return list(members)

    def add(members):
        members.add(9)
        return list(members), members.pop()

    def pasts():
        large = set(range(100))
        for number in {*range(100)} - {1, 2}:
            large.discard(number)
        return {1, 2}, large

    for program in (grown, add):
        compiled = ts.script(program)
        assert [compiled(members) for members in pasts()] == [program(members) for members in pasts()]


def test_a_display_that_was_read_from_bytecode():
    def program():
        return [size for size in {64, 8, 32, 0}]

    program.__code__ = marshal.loads(marshal.dumps(program.__code__))
    same(program, ())
