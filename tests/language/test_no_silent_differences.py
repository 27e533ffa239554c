"""Corners of Python and torch where compiled code must agree with them or refuse, and could easily do neither."""

import abc
import copy
import dataclasses
import io
import itertools
import math
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence

import pytest
import torch
from exact import cases, same
from oracle import assert_close
from torch import nn

import tensorscript as ts


def refused(function, *arguments, match):
    with pytest.raises(ts.CompileError, match=match) as caught:
        function(*arguments)
    assert "test_no_silent_differences.py" in str(caught.value)


class Aliased:
    aliases = {"width": "size", "twice": "doubled"}  # noqa: RUF012

    def __init__(self, size):
        self.size = size

    def __getattribute__(self, name):
        if name != "aliases" and name in super().__getattribute__("aliases"):
            name = super().__getattribute__("aliases")[name]
        return (lambda: "replaced") if name == "method" else object.__getattribute__(self, name)

    @property
    def doubled(self):
        return 2 * self.width

    def method(self):
        return "original"

    def __repr__(self):
        return f"Aliased({self.size})"


class Forgiving(Aliased):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return f"no {name}"


@cases((Aliased(3), 1), (Forgiving(4), 2), (Forgiving(5), 3))
def test_getattribute(given, n):
    made = Aliased(n)
    assert "size" in object.__getattribute__(given, "__dict__")
    return given.width, made.twice, given.method(), getattr(given, "other", None), hasattr(made, "other")


def test_a_module_with_getattribute_is_refused():
    class Odd(nn.Identity):
        def __getattribute__(self, name):
            return super().__getattribute__(name)

        def forward(self, x):
            return x * self.training

    refused(ts.script(Odd()), torch.ones(1), match="own __getattribute__")


class Base:
    def __add__(self, other):
        return "add"

    def __radd__(self, other):
        return "radd"

    def __lt__(self, other):
        return "lt"

    def __gt__(self, other):
        return "gt"


class Inheriting(Base):
    pass


class Overriding(Base):
    def __radd__(self, other):
        return "own radd"


@cases(())
def test_a_subclass_on_the_right_goes_first():
    return [(a + b, a < b) for a in (Base(), Overriding()) for b in (Base(), Inheriting(), Overriding())]


class Shape(abc.ABC):  # noqa: B024
    pass


@Shape.register
@Sequence.register
class Registered:
    pass


def test_registered_classes():
    same(lambda: (isinstance(Registered(), Sequence), isinstance(Registered(), Mapping)), ())
    same(lambda: isinstance(Registered(), (Shape, Registered)), ())
    refused(ts.script(lambda: isinstance(Registered(), Shape)), match="cannot test for Shape")


@cases(0, 2, 30)
def test_ordered_dict(n):
    table = OrderedDict((i, i) for i in range(n))
    backwards = OrderedDict(reversed(table.items()))
    tests = isinstance(table, OrderedDict), isinstance(table, dict), table == backwards, table == dict(backwards)
    made = table.copy(), {} | table, type(table)(a=1), copy.deepcopy(table), OrderedDict.fromkeys(table)
    return table, made, repr(table), tests


@cases(0, 1, 5)
def test_frozenset(n):
    members = first = frozenset(range(n))
    members |= {7}
    tests = isinstance(first, frozenset), isinstance(first, set), hasattr(first, "add"), first == set(first)
    return first, members - {0}, {7} & members, repr(first), first.copy(), tests


@cases(1)
def test_a_frozenset_cannot_be_changed(n):
    frozenset([0]).add(n)


class Ordered(OrderedDict):
    pass


def test_an_ordered_dict_from_python():
    def program(a, b):
        tests = a == b, a != b, isinstance(a, OrderedDict), type(a) is dict, hasattr(a, "move_to_end")
        return tests, repr(a), a.copy(), {} | b

    # The long ones are inputs, whose keys are not compiled in.
    for keys in (range(2), range(70)):
        forward, backward = dict.fromkeys(keys, 0), dict.fromkeys(keys[::-1], 0)
        same(program, *[(a(forward), b(backward)) for a in (dict, OrderedDict) for b in (OrderedDict, dict)])
    same(lambda a, b: (a == b, b == a), *[(Ordered(a=1, b=2), b(b=2, a=1)) for b in (dict, OrderedDict, Ordered)])


@cases(frozenset([8, 0]), {8, 0}, frozenset())
def test_a_frozenset_from_python(members):
    tests = isinstance(members, frozenset), isinstance(members, set), type(members) is set, hasattr(members, "add")
    same_object = members
    members |= {1}
    return tests, repr(same_object), same_object.copy(), members


def test_a_subclass_of_a_number_is_refused():
    class Degrees(float):
        def __add__(self, other):
            return (float(self) + other) % 360

    compiled = ts.script(lambda angle: angle + 20)
    assert (compiled(1.0), compiled(2.0)) == (21, 22)
    refused(compiled, Degrees(350), match="angle is a Degrees")
    for program in (lambda x: x == 3, lambda x: x in (1, 3), lambda x: x in {1: 2, 3: 4}, lambda x: type(x) is float):
        refused(ts.script(program), Degrees(3), match="x is a Degrees")
    refused(ts.script(lambda table: 3 in table), {Degrees(3): 1}, match="is a Degrees")


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x in [1.0, x],
        lambda x: [x] == [x],
        lambda x: (x, "a").count(x),
        lambda x: {x: 1}[x],
        lambda x: sorted([2.0, x, 1.0]),
        lambda x: sorted([(2.0, 0), (x, 1)]),
    ],
)
def test_what_depends_on_the_identity_of_a_nan_is_refused(program):
    refused(ts.script(program), math.nan, match="NaN")
    refused(same(program, (1.5,), (2.5,)), math.nan, match="NaN")


def test_the_program_cannot_catch_a_refusal():
    def root(x):
        try:
            return x**0.5
        except Exception:
            return 0.0

    refused(same(root, (4.0,), (9.0,)), -1.0, match="complex")


class Squares:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return 1

    def __getitem__(self, position):
        return range(self.count)[position] ** 2


@cases(0, 3, 40)
def test_getitem_is_called_until_it_raises(n):
    return list(Squares(n)), 4 in Squares(n)


@cases(3)
def test_groupby_reads_no_further_than_it_must(n):
    groups = itertools.groupby(source := iter(range(4 * n)), lambda i: i // n)
    (_, passed), (_, members) = next(groups), next(groups)
    return next(members), list(passed), next(source), [(key, list(group)) for key, group in groups]


@cases((torch.zeros(1), 0), (torch.zeros(1), 3), (torch.zeros(1), 30))
def test_each_item_of_a_generator_is_used_before_the_next_is_made(x, n):
    order = []
    total, more = sum(x.add_(1) for _ in range(n)), sum((x.add_(1) for _ in range(n)), 5)
    max((order.append(i) or i for i in range(n)), key=lambda i: order.append(-i) or i, default=0)
    return total, more, order, max(x.neg_() if i % 2 else x * 0 for i in range(n)), min(i % 7 - i for i in range(n))


@cases(1, 2, 3)
def test_stop_iteration_does_not_leave_a_generator(n):
    def pairs(source):
        for first in source:
            yield first, next(source)

    source = iter(range(n))
    try:
        return list(pairs(iter(range(n))))
    except RuntimeError:
        return list(next(source) for _ in range(2))


@dataclasses.dataclass(frozen=True)
class Point:
    x: int


@cases(1)
def test_a_frozen_dataclass(n):
    point = Point(n)
    assert isinstance(vars(point), dict) and repr(vars(point)) == f"{{'x': {n}}}"
    point.x = 2


def test_an_object_with_a_finalizer_is_not_made():
    class Resource:
        def __del__(self):
            pass

    refused(ts.script(lambda: Resource() is None), match="__del__")


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result.mul(2) if func is torch.relu else result


class Labelled(nn.Parameter):
    pass


def test_a_tensor_with_its_own_rules_is_refused_by_code_that_exists_too():
    compiled, x = ts.script(lambda items: torch.relu(items[-1])), torch.ones(2)
    for items in ([x], [x, x], [x, x, Labelled(x, requires_grad=False)]):
        assert_close(compiled(items), x)
        refused(compiled, [*items[1:], x.as_subclass(Doubling)], match="is a Doubling")


def test_torchs_settings_are_checked_in_each_call():
    compiled, x = ts.script(lambda x: x @ torch.ones(2)), torch.ones(2)
    compiled(x)
    with torch.autocast("cpu"), warnings.catch_warnings(action="ignore"):
        assert compiled(x[None]).dtype == (x[None] @ torch.ones(2)).dtype == torch.bfloat16
    assert compiled(x) == 2


LAYERS = []


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(1.0)
        LAYERS[:] = [self.drop]

    def forward(self, x):
        return LAYERS[0](x), LAYERS[0] is self.drop


def test_a_module_that_a_global_holds_is_its_twin():
    model, x = Listed(), torch.ones(2)
    compiled = ts.script(model)
    assert_close(compiled(x), (x * 0, True))
    loaded = ts.load(io.BytesIO(compiled.eval().save_to_buffer()))
    for form in (compiled, ts.freeze(compiled), loaded):
        assert_close(form(x), (x, True))
    LAYERS[0] = nn.ReLU()
    assert_close(compiled(-x), (x * 0, False))


class ClassProperty(property):
    def __get__(self, instance, owner):
        return self.fget(owner)


class Settings:
    @ClassProperty
    def owners(cls):
        return [cls]


def test_a_property_with_its_own_rule_is_refused_only_where_it_is_read():
    compiled = ts.script(lambda settings, reads: settings.owners if reads else 0)
    assert compiled(Settings(), False) == 0
    refused(compiled, Settings(), True, match="subclass of property")
