"""The protocol of iterators, and loops over them.

An iterator is an object like any other, so its position becomes a run-time value just when its loop is rolled.
`has_next` looks for an item, and `advance` takes it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeGuard

from tensorscript.dialects.formula import Operand, Size
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque
from tensorscript.passes.specialize import calls, prelude
from tensorscript.passes.specialize.abstract.values import (
    Heap,
    Mutable,
    Object,
    Value,
    declared_class,
    expect_number,
    expect_size,
    expect_tuple,
    kind_of,
)
from tensorscript.passes.specialize.builtins.general import has_method, truth
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core.machine import Loop, Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin, is_builtin
from tensorscript.passes.specialize.language import exceptions, loops, objects


def new_iterator(m: Machine, kind: str, **fields: Value) -> Object:
    """An iterator whose methods are the builtins `<kind>.has_next` and `<kind>.advance`."""
    return m.allocate("object", fields, Builtin(kind))


def field_of(m: Machine, iterator: Mutable, name: str) -> Value:
    return narrow(m, objects.get_field(m, iterator, name))


def position_of(m: Machine, iterator: Mutable, name: str = "position") -> Size:
    return expect_size(field_of(m, iterator, name))


def _is_iterator(value: Value) -> TypeGuard[Mutable]:
    cls = declared_class(value)
    return isinstance(value, Object | Heap) and isinstance(cls, Builtin) and is_builtin(f"{cls.name}.advance")


@builtin("iter")
def iterate(m: Machine, value: Value) -> Value:
    value = narrow(m, value)
    if has_method(m, value, "__iter__"):
        found = calls.call_method(m, value, "__iter__")
        return m.attempt(lambda: _wrap(m, narrow(m, found)))
    if _is_iterator(value) or has_method(m, value, "__next__"):
        return _wrap(m, value)
    if (info := m.program.class_info(value)) and info.is_enum:
        value = tuple(objects.enum_members(m, info))
    if is_builtin(implementation := f"{kind_of(value)}.__iter__"):
        return call_builtin(m, implementation, [value], {})
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    is_sequence = kind_of(value) in ("list", "tuple", "range", "str") or (isinstance(value, Tensor) and value.rank)
    if not is_sequence and not has_method(m, value, "__getitem__"):
        raise Raise("TypeError", f"'{objects.type_name(m, value)}' object is not iterable")
    if is_sequence:
        return new_iterator(m, "sequence_iterator", items=value, position=0, has_ended=False)
    return new_iterator(m, "indexed_iterator", items=value, position=0, item=None)


def _wrap(m: Machine, iterator: Value) -> Value:
    return iterator if _is_iterator(iterator) else new_iterator(m, "object_iterator", source=iterator, item=None)


def _dispatch(m: Machine, iterator: Value, method: str) -> Value:
    def narrowed() -> Value:
        found = narrow(m, iterator)
        cls = declared_class(found)
        assert isinstance(cls, Builtin)
        return call_builtin(m, f"{cls.name}.{method}", [found], {})

    return m.attempt(narrowed)


@builtin("has_next")
def has_next(m: Machine, iterator: Value) -> Operand:
    return expect_number(_dispatch(m, iterator, "has_next"))


@builtin("advance")
def advance(m: Machine, iterator: Value) -> Value:
    return _dispatch(m, iterator, "advance")


def ask_once(m: Machine, iterator: Value) -> Operand:
    """`has_next`, where the loop around, if there is one, is not a loop over this iterator."""
    m.loops.append(Loop(m))
    try:
        return has_next(m, iterator)
    finally:
        m.loops.pop()


@builtin("next")
def next_(m: Machine, iterator: Value, default: Value = UNDEFINED) -> Value:
    source = narrow(m, iterator)
    if not _is_iterator(source) and not has_method(m, source, "__next__"):
        raise Raise("TypeError", f"'{objects.type_name(m, source)}' object is not an iterator")
    source = _wrap(m, source)
    found = ask_once(m, source)

    def exhausted() -> Value:
        return exceptions.throw(m, exceptions.new_exception(m, "StopIteration")) if default is UNDEFINED else default

    return m.branch(found, lambda: advance(m, source), exhausted)


def for_each(
    m: Machine,
    iterable: Value,
    step: Callable[..., Sequence[Value]],
    *carried: Value,
    exhausted: Callable[..., Sequence[Value]] = lambda *values: values,
) -> tuple[Value, ...]:
    """`for item in iterable: carried = step(loop, item, *carried)`, and then `exhausted(*carried)`."""
    iterator = m.attempt(lambda: iterate(m, iterable))

    def body(loop: Loop, values: Sequence[Value]) -> None:
        m.unless(has_next(m, iterator), lambda: loop.leave(*exhausted(*values)))
        item = advance(m, iterator)
        loop.proceed(*expect_tuple(m.attempt(lambda: tuple(step(loop, item, *values)))))

    return loops.run_loop(m, body, carried)


def visit(m: Machine, iterable: Value, action: Callable[[Value], object]) -> None:
    """`for item in iterable: action(item)`."""

    def step(_: Loop, item: Value) -> tuple[()]:
        action(item)
        return ()

    for_each(m, iterable, step)


def holds_for_all(m: Machine, iterable: Value, test: Callable[[Value], Operand]) -> Operand:
    """`all(test(item) for item in iterable)`."""

    def step(loop: Loop, item: Value) -> tuple[()]:
        loop.leave_unless(test(item), False)
        return ()

    return expect_number(for_each(m, iterable, step, exhausted=lambda: [True])[0])


@builtin("all")
def all_(m: Machine, iterable: Value, /) -> Operand:
    return holds_for_all(m, iterable, lambda item: truth(m, item))


@builtin("any")
def any_(m: Machine, iterable: Value, /) -> Value:
    def step(loop: Loop, item: Value) -> tuple[()]:
        loop.leave_if(truth(m, item), True)
        return ()

    return for_each(m, iterable, step, exhausted=lambda: [False])[0]


@builtin("functools.reduce")
def reduce(m: Machine, function: Value, iterable: Value, initial: Value = UNDEFINED) -> Value:
    return prelude.call(m, "reduce", function, iterable, () if initial is UNDEFINED else (initial,))
