"""How objects are made, objects that are containers too, and the standard library's classes."""

import argparse
import bisect
import contextlib
import dataclasses
import functools
import heapq
import io
import itertools
import types
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from typing import Generic, TypedDict, TypeVar

import pytest
import torch
from exact import cases, same
from torch import nn

import tensorscript as ts


class Box:
    def __init__(self, size=5):
        self.size = size

    def __repr__(self):
        return f"Box({vars(self)})"

    @classmethod
    def standard(cls):
        return cls()

    @functools.cached_property
    def log(self):
        return [self.size]


@cases(Box(2))
def test_the_class_of_an_argument_runs_its_init(box):
    return type(box)(box.size * 2), box.__class__(), box.standard()


@cases(Box(2))
def test_a_cached_property_is_computed_once(box):
    own = Box()
    box.log.append(1), own.log.append(2)
    return box.log, own.log


class Doubled(namedtuple("Doubled", "value label")):
    def __new__(cls, value):
        return super().__new__(cls, 2 * value, "x")


class Maybe(Box):
    def __new__(cls, size):
        if size < 0:
            return None
        made = super().__new__(cls)
        made.twice = 2 * size
        return made


@cases(1, 2, -1)
def test_new(n):
    return Doubled(n), Maybe(n)


class Stack(Box, Generic[TypeVar("T")]):
    pass


class Row(TypedDict):
    a: int


@cases((Box(), argparse.Namespace(rate=2)), (Box(), argparse.Namespace(rate=2, more=3)))
def test_the_fields_of_an_object(box, options):
    box.__dict__.update(vars(options))
    space = types.SimpleNamespace(**vars(box))
    return space, "more" in vars(space), sorted(box.__dict__), Stack[int]().size, Row(a=options.rate)


@cases(1, 5, 7)
def test_a_deque(n):
    window = deque(range(n), maxlen=3)
    window.appendleft(9), window.rotate(n), window.extend([n])
    return window.popleft(), window, str(window), window[-1], 9 in window, window == list(window), window.copy()


@cases("abab", "abca", "")
def test_a_defaultdict_and_a_counter(text):
    places, counts = defaultdict(lambda: [0]), Counter(text)
    for position, letter in enumerate(text):
        places[letter].append(position)
    counts -= Counter(a=1)
    return dict(places), counts, counts["z"], counts | Counter("cc"), counts.most_common(1), isinstance(counts, dict)


@cases(3, 4)
def test_the_order_of_an_ordered_dict(n):
    table = OrderedDict((i, i) for i in range(n))
    table.move_to_end(0), table.move_to_end(2, last=False)
    return table.popitem(last=False), list(table)


class Options(dict):
    __getattr__ = dict.get
    __setattr__ = dict.__setitem__
    __deepcopy__ = None


class Numbers(list):
    def append(self, item):
        super().append(2 * item)


@cases((Options(a=1), Numbers([1])), (Options(a=2, b=3), Numbers()))
def test_subclasses_of_dict_and_list(options, numbers):
    options.c = options.a + 1
    numbers.append(options.c)
    numbers += [0]
    return {**options}, Options(options, d=1), Numbers(numbers), torch.tensor(numbers), [1] + numbers


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.window, self.seen, self.counts = deque(maxlen=300), set(), Counter()
        self.recent, self.groups = OrderedDict(), defaultdict(list)

    def forward(self, n):
        self.window.append(n), self.seen.add(n), self.counts.update([n % 3]), self.groups[n % 2].append(n)
        self.recent[n] = n
        self.recent.move_to_end(0)
        return sum(self.window), len(self.seen), self.counts[0], list(self.recent), self.groups[0][-1]


def test_containers_are_state_and_stop_causing_compiles():
    eager, compiled = Memory(), ts.script(Memory())
    assert [compiled(n) for n in range(12)] == [eager(n) for n in range(12)]
    assert all(getattr(compiled, name) == getattr(eager, name) for name in ("window", "seen", "counts", "groups"))
    assert compiled._tensorscript_call.compiles < 7
    ts.save(compiled, file := io.BytesIO())
    loaded = ts.load(io.BytesIO(file.getvalue()))
    assert loaded.window == eager.window and loaded.window.maxlen == 300 and loaded.counts == eager.counts


@dataclasses.dataclass(frozen=True)
class Settings:
    depth: int = 1
    parts: list = dataclasses.field(default_factory=list)


@cases((Settings(), 2), (Settings(2, [Settings()]), 3))
def test_the_functions_of_dataclasses(settings, n):
    changed = dataclasses.replace(settings, depth=n)
    names = [field.name for field in dataclasses.fields(Settings)]
    return changed, dataclasses.asdict(changed), dataclasses.astuple(changed), names, dataclasses.is_dataclass(n)


@contextlib.contextmanager
def noted(log):
    log.append("in")
    try:
        yield len(log)
        log.append("done")
    except KeyError:
        log.append("caught")
    finally:
        log.append("out")


@cases(([], 2), ([], 1), ([], 0), ([], -1))
def test_contexts(log, n):
    with contextlib.suppress(IndexError), noted(log) as count:
        return {0: 1, 2: 2, -1: 0}[n] // n + [count][n + 1]
    return None


@cases([3, 1, 2, 1], [5, 4, 9, 0, 7, 4, 8])
def test_heaps_and_sorted_lists(numbers):
    ordered = sorted(numbers, key=functools.cmp_to_key(lambda a, b: a - b))
    bisect.insort(ordered, 4)
    heapq.heapify(numbers), heapq.heappush(numbers, 2)
    runs = [(key, len(list(run))) for key, run in itertools.groupby(ordered)]
    return heapq.heappop(numbers), heapq.nlargest(2, numbers), bisect.bisect_left(ordered, 4), runs


def test_a_container_that_python_changes_behind_the_code_is_refused():
    queue = deque([1])
    grow = ts.ignore(lambda: queue.append(2))
    with pytest.raises(ts.CompileError, match="in place"):
        same(lambda: (len(queue), grow(), len(queue)), ())


class Twice:
    def __get__(self, holder, owner):
        return 2 * holder.__dict__["size"]

    def __set__(self, holder, value):
        holder.__dict__["size"] = value + 1


class Once:
    def __get__(self, holder, owner):
        holder.notes = [0]
        return holder.notes


class Described(Box):
    size, notes = Twice(), Once()

    @ts.script
    def half(self):
        return self.size // 2


@cases(Described(2))
def test_descriptors(given):
    given.notes.append(1)
    return given.size, given.notes, Described(4).half()


class Shared(type):
    def __call__(cls):
        return 1


def test_a_metaclass_that_makes_the_instances_is_refused():
    class Single(metaclass=Shared):
        pass

    with pytest.raises(ts.CompileError, match="cannot be created"):
        ts.script(lambda: Single())()


def named(function):
    @functools.wraps(function)
    def wrapper(n):
        return function.__name__, function(n)

    return wrapper


@named
def doubled(n):
    return 2 * n


@cases(torch.ones(1))
def test_names_of_functions_and_a_tensor_as_a_key(x):
    return doubled(1), named(abs)(-1), {x: 1}[x], x + 0 in {x: 1}


class Shouter:
    @functools.wraps(str.upper)
    def shout(self, word):
        return word + "!"


def test_a_method_that_borrows_the_description_of_a_builtin():
    assert ts.script(lambda word: Shouter().shout(word))("go") == "go!"
