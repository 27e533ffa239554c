"""Questions about a value, and the special methods that answer in its place."""

import collections
import dataclasses
import enum
import numbers
import types
import typing
from collections import abc

import numpy as np
import pytest
import torch
from exact import cases, same
from torch import nn

import tensorscript as ts


@cases(3)
def test_hasattr_knows_the_members_of_builtin_values(n):
    values = ([n], (n,), "a", n, {n: 1}, None, iter([n]), lambda: n, torch.ones(n))
    return [[hasattr(v, name) for name in ("__len__", "__iter__", "__call__", "to_sparse", "mro")] for v in values]


class Lenient:
    def __getattr__(self, name):
        if name == "known":
            return 1
        raise (KeyError if name == "broken" else AttributeError)(name)


@cases("known", "other", "broken")
def test_an_attribute_is_missing_where_getattr_says_so(name):
    return hasattr(Lenient(), name), getattr(Lenient(), name, 7)


class Bag:
    def __len__(self):
        return 0

    def __iter__(self):
        return iter(())

    def __contains__(self, item):
        return False


class Level(enum.Enum):
    LOW = 1


@cases(3)
def test_isinstance_of_the_standard_base_classes(n):
    values = ([n], (n,), {n: 1}, {n}, n, 0.5, iter([n]), Bag(), Level.LOW, collections.deque(), torch.ones(1))
    return [
        (
            (isinstance(v, abc.MutableSequence), isinstance(v, abc.MutableMapping), isinstance(v, abc.Set)),
            (isinstance(v, abc.Collection), isinstance(v, abc.Iterable), isinstance(v, abc.Iterator)),
            (isinstance(v, numbers.Complex), isinstance(v, enum.Enum), isinstance(v, types.FunctionType)),
        )
        for v in values
    ]


@cases(3)
def test_a_deque_matches_a_sequence_pattern_and_a_string_does_not(n):
    found = []
    for subject in (collections.deque([n]), "a"):
        match subject:
            case [item]:
                found.append(item)
    return found


@typing.runtime_checkable
class HasLength(typing.Protocol):
    def __len__(self): ...


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


RESIDUAL = Residual(nn.ReLU(), nn.ReLU())
LINE = np.poly1d([1, 2])


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lambda x: isinstance(Bag(), HasLength), "rule of its own"),
        (lambda x: isinstance(torch.relu, types.FunctionType), "kinds of function"),
        (lambda x: getattr(x, "to_sparse", None), "to_sparse is not supported"),
        (lambda x: RESIDUAL[1:](x), "its own `forward`"),
        (lambda x: LINE(x), "poly1d is not supported"),
    ],
)
def test_what_cannot_be_answered_is_refused(program, reason):
    with pytest.raises(ts.CompileError, match=reason):
        ts.script(program)(torch.ones(1))


@dataclasses.dataclass
class Raised:
    first: int

    def __setattr__(self, name, value):
        if name == "first":
            self.second = value
        super().__setattr__(name, value + 1)

    @property
    def doubled(self):
        return self._doubled

    @doubled.setter
    def doubled(self, value):
        self._doubled = 2 * value

    def __float__(self):
        return 0.5

    def __round__(self, digits=0):
        return self.first + digits


@cases(3, 4)
def test_every_assignment_goes_through_setattr(n):
    made = Raised(n)
    made.doubled = n
    return made.first, made.second, made.doubled


@cases(3)
def test_round_calls_the_method(n):
    return round(Raised(n)), round(Raised(n), 2)


@cases(2, 3)
def test_each_run_of_a_comprehension_has_its_own_variable(n):
    closures = []
    for k in range(n):
        closures += [lambda: i for i in range(k + 1)]  # noqa: B023
    return [closure() for closure in closures]


def test_an_attribute_of_a_function_is_read_in_each_call():
    def scaled(n):
        return n * scaled.scale

    scaled.scale = 2
    compiled = same(scaled, (3,))
    scaled.scale = 4
    assert compiled(3) == 12


class Meta(type):
    pass


@cases(1)
def test_a_metaclass_as_a_value(n):
    return isinstance(n, Meta)
