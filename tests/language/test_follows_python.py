"""What CPython decides in its own way, or differently from version to version. The one that runs is the oracle."""

import collections
import dataclasses
import enum
import functools
import io
import itertools
import json
import math
import random
from collections import Counter, OrderedDict, deque, namedtuple

import pytest
import torch
from exact import cases, same

import tensorscript as ts

EDGES = [0, 1, -3, 2**53, 2**53 + 1, -(2**53) - 1, 2**62 + 1, 2**63 - 1, -(2**63), 2**63 - 513, 10**18 + 7]


def refused(function, *arguments, match):
    with pytest.raises(ts.CompileError, match=match) as caught:
        ts.script(function)(*arguments)
    assert "test_follows_python.py" in str(caught.value)


@cases(([*EDGES] * 7, [*map(float, EDGES), 0.5, math.inf, -math.inf] * 5))
def test_an_int_is_not_rounded_to_be_compared_with_a_float(ints, floats):
    ints, floats = ints[:11], floats[:14]
    found = [(a < b, a == b, b <= a, a != b) for a in ints for b in [*floats, math.nan]]
    constants = [(a > 2.0**53, a < 2.0**63) for a in ints], [(b < 2**53 + 1, b == 2**64 + 1) for b in floats]
    return found, constants, sorted(ints + floats), len({*ints, *floats})


def test_large_ints_are_divided_with_one_rounding():
    draw = random.Random(0)
    numbers = EDGES + [draw.getrandbits(draw.randrange(50, 64)) * draw.choice((1, -1)) for _ in range(60)]
    same(lambda numbers: [a / b for a in numbers for b in numbers if b], (numbers,))


def test_identity_of_numbers_strings_and_tuples():
    same(lambda a, b: a is b, (3, 3), (3, 4), (256, 256), (1000, 1001), (1, True), (1.5, 2.5), ("a", "b"), ((1,), (2,)))
    same(lambda pair: [pair][0] is pair, ((1, 2),))
    for value in (1000, math.nan, "some text"):
        refused(lambda a, b: a is b, value, value, match="one object: use `==`")
    refused(lambda a: (a, 1) is tuple([a, 1]), 5, match="one object")  # noqa: F632


@cases(0, 2, 100)
def test_an_iterator_that_has_ended_stays_so(n):
    items = list(range(n))
    forward, numbered, backward = iter(items), enumerate(items), reversed(items)
    seen = list(forward), [pair for pair in numbered]
    items.clear()
    first = next(backward, None)
    items.extend(range(n + 3))
    return seen, first, list(forward), next(numbered, None), list(backward)


def test_nan_inside_a_sort_key_is_refused():
    refused(lambda x: sorted([[1.0], [x], [0.0]]), math.nan, match="NaN")
    refused(lambda x: sorted([((1.0,),), ((x,),), ((0.0,),)]), math.nan, match="NaN")
    same(lambda x: sorted([[2, x], [1, x]]), (math.nan,))


@cases(0, 1, 2, 5)
def test_a_generator_is_not_run_further_than_python_runs_it(n):
    log, source = [], iter(range(n))
    try:
        a, b = (log.append(i) or i for i in range(n))
        log.append((a, b))
    except ValueError:
        log.append("unpack")
    try:
        (a,) = source
    except ValueError:
        log.append(list(source))
    try:
        a, b = itertools.count()
    except ValueError:
        log.append("endless")
    for build in (
        lambda: set(log.append(i) or [i] for i in range(n)),
        lambda: dict(([i], log.append(i)) for i in range(n)),
    ):  # noqa: C401, C402
        try:
            build()
        except TypeError:
            log.append("unhashable")
    return log


@cases(0, 3, 1000)
def test_both_ends_of_a_deque(n):
    queue, log = deque(), []
    for i in range(n):
        (queue.appendleft if i % 7 < 4 else queue.append)(str(i))
        if i % 3 == 2:
            log.append(queue.popleft() if i % 2 else queue.pop())
        queue.rotate(i % 5 - 2)
    items = list(queue)
    while len(items) > n // 4:
        items.append(items.pop(0))
        del items[0]
    items.sort()
    items.insert(0, "first")
    return queue, log, items


def chained(table, key, how):
    try:
        return table[key]
    except KeyError as error:
        if how == 0:
            raise ValueError("cause") from error
        if how == 1:
            raise ValueError("no cause") from None
        if how == 2:
            raise
        return 1 // (how - 3)
    finally:
        if how == 4:
            raise IndexError("cleanup") from TypeError


def links(error):
    return (
        type(error.__cause__) is KeyError,
        error.__cause__ is None,
        error.__context__ is None,
        error.__suppress_context__,
    )


def test_cause_and_context():
    def caught(how):
        try:
            return chained({}, "key", how)
        except Exception as error:
            return links(error)

    same(caught, *[(how,) for how in range(5)])
    compiled = ts.script(chained)
    for how in range(5):
        with pytest.raises((ValueError, LookupError, ZeroDivisionError)) as raised:
            compiled({}, "key", how)
        assert links(raised.value) == caught(how)


@cases([1e100, 1.0, -1e100], [0.1] * 100, [1, 2, 1e100, 3, 0.5, -1e100], [math.inf, 1.0], [-0.0], [], [1, True] * 40)
def test_sum_of_floats(items):
    return sum(items), sum(item for item in items), sum(items, -0.0)


class Level(enum.Enum):
    LOW = 1
    HIGH = "high"


class Other(enum.Enum):
    LOW = 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@cases(Level.LOW, Other.LOW, 1, 2, "high", "LOW")
def test_in_on_an_enum(value):
    return value in Level


@dataclasses.dataclass
class Reading:
    value: float
    unit: str = dataclasses.field(default="m", init=False)


@cases((1.0, 1.0), (1.0, 2.0), (math.nan, 1.0))
def test_equality_of_dataclasses(a, b):
    first = Reading(a)
    return first == Reading(b), first != Reading(b), first == a


def listed(*arguments):
    return len(arguments)


class Holder:
    count = functools.partial(listed, 1)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "program",
    [
        lambda n: (Holder().count(n), Holder.count(n)),
        lambda n: bool([NotImplemented, 0][n - 6]),
        lambda n: (math.gcd(n, 4), math.lcm(n, 4), math.comb(n, 2), math.perm(n), math.isqrt(n), math.factorial(n)),
        lambda n: repr(OrderedDict(a=n)),
        lambda n: list(map(max, [1, n], [2, 3], strict=True)),
        lambda n: Counter(a=n, b=1) ^ Counter(a=1, b=3),
        lambda n: Pair(1, 2)._replace(third=n),
        lambda n: dataclasses.replace(Reading(n), unit="s"),
    ],
)
def test_what_changed_between_versions(program):
    same(program, (6,))


Pair = namedtuple("Pair", "first second")


@pytest.mark.skipif(not hasattr(functools, "Placeholder"), reason="new in Python 3.14")
def test_a_placeholder_is_not_passed_as_an_argument():
    refused(lambda n: functools.partial(listed, functools.Placeholder, 3)(n), 1, match="Placeholder")


DEFAULT = "default"


def test_a_string_serves_as_a_sentinel():
    same(lambda mode=DEFAULT: mode is DEFAULT, (), ("other",), (), (DEFAULT,), ("third",))
    same(lambda a, b: a is b, ("text", "text"))
    refused(lambda mode: mode.lower() is DEFAULT, "DEFAULT", match="one object")


def copied(text):
    return json.loads(json.dumps(text))


def test_a_copy_of_a_sentinel_is_refused():
    compiled = ts.script(lambda mode: mode is DEFAULT)
    for mode in (DEFAULT, copied("other"), DEFAULT):  # After the first, the code takes any string.
        assert compiled(mode) == (mode is DEFAULT)
        with pytest.raises(ts.CompileError, match=r"(?s)not interned.*test_follows_python.py"):
            compiled(copied(DEFAULT))
    by_key = same(lambda table: [key is DEFAULT for key in table], ({DEFAULT: 1},))
    with pytest.raises(ts.CompileError, match="not interned"):
        by_key(copied({DEFAULT: 1}))
    copy = copied(DEFAULT)
    refused(lambda mode=copy: mode is DEFAULT, match="not interned")
    refused(lambda: copy is DEFAULT, match="not interned")
    same(lambda mode: mode == DEFAULT, (DEFAULT,), (copy,))


class Switch(torch.nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.mode = mode

    def forward(self, mode=DEFAULT):
        return self.mode is DEFAULT, mode is DEFAULT


def test_a_sentinel_in_a_module():
    compiled = ts.script(Switch(DEFAULT).eval())
    for each in (compiled, ts.freeze(compiled), ts.load(io.BytesIO(compiled.save_to_buffer()))):
        assert (each(), each("other"), each(DEFAULT)) == ((True, True), (True, False), (True, True))
    compiled.mode = copied(DEFAULT)
    for each in (compiled, ts.freeze(compiled)):
        with pytest.raises(ts.CompileError, match="not interned"):
            each()


def change_deque(queue, how):
    if how == 0:
        queue.rotate(0)
    elif how == 1:
        queue.append(7)
    elif how == 2:
        queue.appendleft(queue.pop())
    elif how == 3:
        queue.reverse()
    elif how == 4:
        queue.clear()
    elif how == 5:
        del queue[0]
    elif how == 6:
        queue.remove(0)
    else:
        queue[-1] = 9


@cases(([(how, size, at) for how in range(8) for size in (1, 2, 3) for at in range(3)],))
def test_a_deque_must_not_change_while_it_is_iterated_over(trials):
    log = []
    for how, size, at in trials:
        for is_reversed in (False, True):
            queue = deque(range(size), maxlen=size)
            try:
                for item in reversed(queue) if is_reversed else iter(queue):
                    log.append(item)
                    if item == at:
                        change_deque(queue, how)
            except RuntimeError:
                log.append(-1)
    return log


@cases((deque([1, 2, 3], 3), 0), (deque([1, 2, 3], 3), 2))
def test_a_deque_of_the_caller_must_not_change_either(queue, at):
    for item in queue:
        if item == at:
            queue.rotate()
    queue.append(4)
    return queue


@cases(0, 2)
def test_a_deque_is_extended_item_by_item(n):
    queue = deque(range(n))
    queue.extend(queue)
    queue.extendleft(len(queue) for _ in range(n))
    try:
        queue.extend(item for item in queue)
    except RuntimeError:
        queue.append(-1)
    return queue


class Miswritten:
    def __init__(self, result):
        self.result = result

    def __repr__(self):
        return self.result

    def __str__(self):
        return self.result

    def __format__(self, spec):
        return self.result

    def __len__(self):
        return self.result


@pytest.mark.parametrize(
    ("use", "wrong", "message"),
    [
        (repr, 1, "__repr__ returned non-string"),
        (str, None, "__str__ returned non-string"),
        (format, 1, "__format__"),
        (len, 1.5, "integer"),
        (len, "2", "integer"),
    ],
)
def test_a_special_method_that_returns_the_wrong_type(use, wrong, message):
    def program(result):
        return use(Miswritten(result))

    for function in (program, ts.script(program)):
        with pytest.raises(TypeError, match=message):
            function(wrong)


@cases(0, 2, 9)
def test_a_deque_must_keep_its_length_while_it_is_iterated_over(limit):
    queue = collections.deque([1, 2, 3])
    for item in queue:
        if item == limit:
            queue.append(0)
    return list(queue)
