"""Making sets, and their algebra. Each operation takes the steps that CPython does, since those decide the order."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeGuard

from tensorscript.dialects.formula import Operand, plain
from tensorscript.dialects.operators.core import Unsupported
from tensorscript.passes.specialize.abstract.types import Class
from tensorscript.passes.specialize.abstract.values import (
    FROZENSET,
    NOT_IMPLEMENTED,
    VIEW,
    Mutable,
    Object,
    Record,
    Value,
    declared_class,
    expect_mutable,
    expect_number,
    is_mutable,
    is_record,
    kind_of,
)
from tensorscript.passes.specialize.builtins import dicts, iteration, sequences, set_order
from tensorscript.passes.specialize.builtins.comparison import contains
from tensorscript.passes.specialize.builtins.general import negate
from tensorscript.passes.specialize.builtins.identity import is_
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin

SetOperation = Callable[[Machine, Mutable, Value], Value]


def _is_plain_dict(value: Value) -> TypeGuard[Mutable]:
    return is_mutable(value, "dict") and value.cls is None


def _update(m: Machine, members: Mutable, iterable: Value) -> None:
    if is_mutable(iterable, "set"):
        set_order.merge(m, members, iterable)
        return
    if _is_plain_dict(iterable):
        set_order.reserve(m, members, dicts.length(m, iterable))
    set_order.add_each(m, members, iterable)


def _apply(m: Machine, operation: SetOperation, members: Value, other: Value) -> Value:
    return m.attempt(lambda: operation(m, expect_mutable(narrow(m, members)), narrow(m, other)))


def _made_of(m: Machine, iterable: Value, cls: Class | None = None) -> Object:
    _apply(m, _update, members := set_order.new(m, cls), iterable)
    return members


@builtin("set")
def to_set(m: Machine, iterable: Value = (), /) -> Object:
    return _made_of(m, iterable)


@builtin(FROZENSET.name)
def to_frozenset(m: Machine, iterable: Value = (), /) -> Value:
    iterable = narrow(m, iterable)
    return iterable if declared_class(iterable) == FROZENSET else _made_of(m, iterable, FROZENSET)


@builtin("set.copy")
def copy(m: Machine, members: Mutable) -> Value:
    return members if members.cls == FROZENSET else _made_of(m, members)


@builtin("make_set")
def make_set(m: Machine, *items: Value) -> Object:
    return _made_of(m, items)


def _part_viewed(m: Machine, view: Record) -> str:
    if (part := dicts.viewed_part(m, view)) == "values":
        raise Unsupported("the values of a dict are no set; make a list or a set of them")
    return part


@builtin("dict_view.as_set")
def view_as_set(m: Machine, view: Record) -> Object:
    return _made_of(m, view.items[0] if _part_viewed(m, view) == "keys" else view)


def _as_set(m: Machine, iterable: Value) -> Value:
    iterable = narrow(m, iterable)
    return iterable if is_mutable(iterable, "set") else _made_of(m, iterable)


def _holds(m: Machine, container: Value, item: Value, wanted: bool) -> Operand:
    found = expect_number(m.attempt(lambda: contains(m, container, item)))
    return found if wanted else negate(found)


def _select(m: Machine, result: Mutable, items: Value, container: Value, inside: bool) -> None:
    """Add to `result` the items that are inside the container, or those that are not."""

    def consider(item: Value) -> None:
        m.when(_holds(m, container, item, inside), lambda: dicts.assign(m, result, item))

    iteration.visit(m, set_order.members_of(m, items), consider)


def _all(m: Machine, items: Value, container: Value, inside: bool) -> Operand:
    return iteration.holds_for_all(m, set_order.in_any_order(m, items), lambda item: _holds(m, container, item, inside))


def _union(m: Machine, a: Mutable, b: Value) -> Object:
    result = _made_of(m, a, a.cls)
    m.unless(is_(m, a, b), lambda: _apply(m, _update, result, b))
    return result


def _intersection(m: Machine, a: Mutable, b: Value) -> Object:
    result = set_order.new(m, a.cls)

    def from_smaller() -> None:
        is_b_larger = is_mutable(b, "set") and plain(dicts.length(m, b) > dicts.length(m, a))
        m.branch(is_b_larger, lambda: _select(m, result, a, b, True), lambda: _select(m, result, b, a, True))

    m.branch(is_(m, a, b), lambda: set_order.merge(m, result, a), from_smaller)
    return result


def _intersect(m: Machine, members: Mutable, other: Value) -> None:
    set_order.take_over(m, members, _intersection(m, members, other))


def _subtract(m: Machine, members: Mutable, other: Value) -> None:
    def remove_each() -> None:
        iteration.visit(m, set_order.members_of(m, other), lambda item: dicts.discard(m, members, item))
        set_order.purge(m, members)

    m.branch(is_(m, members, other), lambda: dicts.clear(m, members), remove_each)


def _difference(m: Machine, a: Mutable, b: Value) -> Object:
    result = set_order.new(m, a.cls)

    def from_copy() -> None:
        set_order.merge(m, result, a)
        _apply(m, _subtract, result, b)

    is_searchable = is_mutable(b, "set") or _is_plain_dict(b)
    removes_few = not is_searchable or plain(dicts.length(m, a) // 4 > sequences.length(m, b))
    m.branch(removes_few, from_copy, lambda: _select(m, result, a, b, False))
    return result


def _toggle(m: Machine, members: Mutable, other: Value) -> None:
    def toggle(item: Value) -> None:
        is_held = dicts.contains(m, members, item)
        m.branch(is_held, lambda: dicts.discard(m, members, item), lambda: dicts.assign(m, members, item))

    def toggle_each() -> None:
        iteration.visit(m, other if _is_plain_dict(other) else set_order.members_of(m, _as_set(m, other)), toggle)

    m.branch(is_(m, members, other), lambda: dicts.clear(m, members), toggle_each)


def _symmetric_difference(m: Machine, a: Mutable, b: Value) -> Object:
    _apply(m, _toggle, result := _made_of(m, b, a.cls), a)
    return result


def _view_intersection(m: Machine, a: Value, b: Value) -> Value:
    view, other = (a, b) if is_record(a, VIEW) else (b, a)
    result, size = set_order.new(m), sequences.length(m, view)
    follows_view: Operand = False
    if is_record(other, VIEW):
        follows_view = plain(sequences.length(m, other) > size)
    elif is_mutable(other, "set") and other.cls is None:
        follows_view = plain(dicts.length(m, other) >= size)

    def select(items: Value, holder: Value) -> None:
        _select(m, result, items, view_as_set(m, holder) if is_record(holder, VIEW) else holder, True)

    m.branch(follows_view, lambda: select(view, other), lambda: select(other, view))
    return result


def _on_view(m: Machine, in_place: SetOperation, a: Value, b: Value) -> Value:
    """An operator of which one side, or both, is the keys or the items of a dict."""
    parts = [_part_viewed(m, side) for side in (a, b) if is_record(side, VIEW)]
    if in_place is _intersect:
        return _view_intersection(m, a, b)
    if in_place is _toggle and parts == ["items", "items"]:
        result = set_order.new(m)
        _select(m, result, b, a, False)
        _select(m, result, a, b, False)
        return result
    _apply(m, in_place, result := view_as_set(m, a) if is_record(a, VIEW) else _made_of(m, a), b)
    return result


def _define(method: str, update: str, operator: str, combine: SetOperation, in_place: SetOperation) -> None:
    @builtin(f"set.{method}")
    def new(m: Machine, members: Mutable, /, *others: Value) -> Value:
        result = _apply(m, combine, members, others[0]) if others else _made_of(m, members, members.cls)
        for other in others[1:]:
            _apply(m, in_place, result, other)
        return result

    @builtin(f"set.{update}")
    def change(m: Machine, members: Mutable, /, *others: Value) -> None:
        if in_place is _intersect and not others:
            set_order.take_over(m, members, _made_of(m, members))
        for other in others:
            _apply(m, in_place, members, other)

    @builtin(f"set.__{operator}__", f"dict_view.__{operator}__")
    def binary(m: Machine, a: Value, b: Value) -> Value:
        if "dict_view" in (kind_of(a), kind_of(b)):
            return _on_view(m, in_place, a, b)
        return new(m, expect_mutable(a), b) if is_mutable(b, "set") else NOT_IMPLEMENTED

    @builtin(f"set.__i{operator}__")
    def augmented(m: Machine, a: Mutable, b: Value) -> Value:
        if kind_of(b) != "set" or a.cls == FROZENSET:
            return NOT_IMPLEMENTED
        change(m, a, b)
        return a


@builtin("make_starred_set")
def make_starred_set(m: Machine, *parts: Value) -> Object:
    """A display with starred items. Those that are not starred come in tuples."""
    members = set_order.new(m)
    for part in parts:
        _apply(m, _update, members, part)
    return members


@builtin("set.issubset", "set.__le__")
def is_subset(m: Machine, a: Value, b: Value) -> Value:
    return _all(m, a, _as_set(m, b), True)


@builtin("set.issuperset", "set.__ge__")
def is_superset(m: Machine, a: Value, b: Value) -> Value:
    return _all(m, b, a, True)


@builtin("set.__lt__")
def is_proper_subset(m: Machine, a: Mutable, b: Mutable) -> Value:
    return m.branch(dicts.length(m, a) < dicts.length(m, b), lambda: is_subset(m, a, b), lambda: False)


@builtin("set.__gt__")
def is_proper_superset(m: Machine, a: Mutable, b: Mutable) -> Value:
    return is_proper_subset(m, b, a)


@builtin("set.isdisjoint")
def is_disjoint(m: Machine, a: Value, b: Value) -> Value:
    return _all(m, b, a, False)


_define("union", "update", "or", _union, _update)
_define("intersection", "intersection_update", "and", _intersection, _intersect)
_define("difference", "difference_update", "sub", _difference, _subtract)
_define("symmetric_difference", "symmetric_difference_update", "xor", _symmetric_difference, _toggle)
