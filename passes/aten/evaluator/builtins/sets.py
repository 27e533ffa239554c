"""The algebra of sets."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.dialects.formula import Operand, plain
from tensorscript.dialects.operators.core import require
from tensorscript.passes.aten.evaluator import boxing, loops
from tensorscript.passes.aten.evaluator.builtins import dicts, iteration
from tensorscript.passes.aten.evaluator.builtins.general import negate
from tensorscript.passes.aten.evaluator.builtins.table import builtin
from tensorscript.passes.aten.evaluator.machine import Machine
from tensorscript.passes.aten.evaluator.values import FROZENSET, NOT_IMPLEMENTED, Object, Value, kind_of


def _as_set(m: Machine, iterable: Value) -> Value:
    iterable = boxing.narrow(m, iterable)
    return iterable if kind_of(iterable) == "set" else dicts.to_set(m, iterable)


def _holds(m: Machine, members: Value, item: Value, wanted: bool) -> Operand:
    found = dicts.contains(m, members, item)
    return found if wanted else negate(found)


def _selected(m: Machine, items: Value, members: Value, inside: bool) -> Object:
    result = m.allocate("set", {})

    def step(_: loops.Loop, item: Value) -> tuple[()]:
        m.branch(_holds(m, members, item, inside), lambda: dicts.assign(m, result, item), lambda: None)
        return ()

    iteration.for_each(m, items, step)
    return result


def _all(m: Machine, items: Value, members: Value, inside: bool) -> Value:
    def step(loop: loops.Loop, item: Value) -> tuple[()]:
        m.branch(_holds(m, members, item, inside), lambda: None, lambda: loop.leave(False))
        return ()

    return iteration.for_each(m, items, step, exhausted=lambda: (True,))[0]


def _union(m: Machine, a: Value, b: Value) -> Object:
    result = dicts.to_set(m, a)
    dicts.add_all(m, result, b)
    return result


def _symmetric_difference(m: Machine, a: Value, b: Value) -> Object:
    return _union(m, _selected(m, a, b, False), _selected(m, b, a, False))


def _define(method: str, operator: str, combine: Callable[[Machine, Value, Value], Object]) -> None:
    @builtin(f"set.{method}")
    def new(m: Machine, members: Value, /, *others: Value) -> Value:
        result = members
        for other in others:
            result = combine(m, result, _as_set(m, other))
        return result if others and members.cls is None else dicts.to_set(m, result, members.cls)

    @builtin(f"set.{method}_update")
    def in_place(m: Machine, members: Value, /, *others: Value) -> None:
        result = new(m, members, *others)
        dicts.clear(m, members)
        dicts.add_all(m, members, result)

    @builtin(f"set.__{operator}__", f"dict_view.__{operator}__")
    def binary(m: Machine, a: Value, b: Value) -> Value:
        if kind_of(a) == "dict_view":
            return new(m, dicts.view_as_set(m, a), b)
        return new(m, a, b) if kind_of(b) in ("set", "dict_view") else NOT_IMPLEMENTED

    @builtin(f"set.__i{operator}__")
    def augmented(m: Machine, a: Value, b: Value) -> Value:
        if kind_of(b) != "set" or a.cls == FROZENSET:
            return NOT_IMPLEMENTED
        (dicts.add_all if method == "union" else in_place)(m, a, b)
        return a


@builtin("set.issubset", "set.__le__")
def is_subset(m: Machine, a: Value, b: Value) -> Value:
    return _all(m, a, _as_set(m, b), True)


@builtin("set.issuperset", "set.__ge__")
def is_superset(m: Machine, a: Value, b: Value) -> Value:
    return _all(m, b, a, True)


@builtin("set.__lt__")
def is_proper_subset(m: Machine, a: Value, b: Value) -> Value:
    return m.branch(dicts.length(m, a) < dicts.length(m, b), lambda: is_subset(m, a, b), lambda: False)


@builtin("set.__gt__")
def is_proper_superset(m: Machine, a: Value, b: Value) -> Value:
    return is_proper_subset(m, b, a)


@builtin("set.isdisjoint")
def is_disjoint(m: Machine, a: Value, b: Value) -> Value:
    return _all(m, b, a, False)


@builtin("set.pop")
def pop(m: Machine, members: Value) -> Value:
    require(plain(dicts.length(m, members) > 0), "pop from an empty set", "KeyError")
    return dicts.popitem(m, members)[0]


_define("union", "or", _union)
_define("intersection", "and", lambda m, a, b: _selected(m, a, b, True))
_define("difference", "sub", lambda m, a, b: _selected(m, a, b, False))
_define("symmetric_difference", "xor", _symmetric_difference)
