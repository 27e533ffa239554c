import itertools
import operator

import pytest
import torch
from exact import cases, same
from oracle import agrees

import tensorscript as ts

LISTS = [[3, 1], [4, -1, 0, 7], [], [2], [5, 5, 6]]


def squares(n, log):
    for i in range(n):
        log.append(i)
        if i % 3 == 1:
            continue
        yield i * i
        if i > 4:
            return
    else:
        yield "end"


@cases(2, 0, 4, 9)
def test_a_generator_runs_between_the_turns_of_its_consumer(n):
    log = []
    for item in squares(n, log):
        log.append(("got", item))
    return log


def fibonacci():
    a, b = 0, 1
    while True:
        yield a
        a, b = b, a + b


@cases(3, 0, 50)
def test_an_endless_generator(n):
    numbers = fibonacci()
    return [x for _, x in zip(range(n), numbers)], next(numbers), next(x for x in numbers if x > n)


@cases(*LISTS)
def test_next_stops_early(xs):
    return next((12 // x for x in xs if x != 3), None)


@cases(*LISTS)
def test_a_generator_expression_reads_late(xs):
    k, seen = 1, []
    scaled = (x * k for x in xs)
    k = 10
    seen.extend(x for x in xs if x not in seen)
    return list(scaled), list(scaled), seen


def flatten(tree):
    if isinstance(tree, list):
        for child in tree:
            yield from flatten(child)
    else:
        yield tree


@cases([1, [2, 3]], [[], [4, 5], 6])
def test_a_recursive_generator(tree):
    return list(flatten(tree))


def inverses(xs):
    for x in xs:
        try:
            yield 1 / x
        except ZeroDivisionError:
            yield_nothing = True
            assert not yield_nothing


@cases(*LISTS)
def test_a_generator_that_raised_has_ended(xs):
    source, found = inverses(xs), []
    try:
        for x in source:
            found.append(x)
    except AssertionError:
        found.append(next(source, "ended"))
    return found


@cases(*LISTS)
def test_zip_shares_an_iterator(xs):
    source = iter(xs)
    return list(zip(source, source)), list(map(operator.add, filter(None, xs), xs))


@cases(*LISTS)
def test_strict_zip(xs):
    return list(zip(iter(xs), (1, 2), strict=True))


@cases(*LISTS)
def test_itertools_in_a_row(xs):
    joined = list(itertools.chain(xs, "ab")), list(itertools.chain.from_iterable([xs, xs[:1]]))
    return joined, list(itertools.accumulate(xs)), list(itertools.pairwise(xs)), list(itertools.repeat(1, len(xs)))


@cases(*LISTS)
def test_itertools_that_stop(xs):
    small = list(itertools.takewhile(lambda x: x < len(xs), itertools.count()))
    return (
        small,
        list(itertools.islice(xs, 1, 6, 2)),
        list(zip(xs, itertools.cycle("ab"))),
        list(itertools.zip_longest(xs, "ab")),
    )


@cases(*LISTS[:3])
def test_combinatorics(xs):
    return list(itertools.product(xs, "ab")), list(itertools.combinations(xs, 2)), list(itertools.permutations(xs, 2))


def test_a_generator_of_modules_is_unrolled():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = torch.nn.ModuleList([torch.nn.Linear(2, 3), torch.nn.ReLU()]), torch.nn.Linear(3, 1)

        def steps(self):
            yield from self.a
            yield self.b

        def forward(self, x):
            for step in itertools.chain(self.steps(), [torch.tanh]):
                x = step(x)
            return x

    x = torch.randn(4, 2)
    assert "cond_br" not in str(ts.lower(agrees(Net(), (x,)), x, stage="aten"))


def sends(n):
    def echo():
        n = yield 1
        yield n

    return list(echo())


def cleans_up(n):
    def items():
        try:
            yield 1
        finally:
            print(n)

    return list(items())


@pytest.mark.parametrize("program", [sends, cleans_up])
def test_refused_generators(program):
    with pytest.raises(ts.CompileError, match="not supported|generator"):
        ts.script(program)(1)


def test_stacked_generators_stay_out_of_the_heap_and_compile_once():
    def odd(numbers):
        for number in numbers:
            if number % 2:
                yield number // 2

    def total(n):
        return sum(number * 0.5 for number in odd(odd(i * 3 for i in range(n))))

    compiled = same(total, (5,), (40,), (0,), (77,))
    assert compiled._tensorscript_call.compiles == 2
    assert "lists.set_field" not in str(ts.lower(ts.script(lambda x: total(x.item())), torch.tensor(9), stage="aten"))
