"""The builtin iterators: over sequences, `reversed`, `enumerate`, `zip`, `map`, generators, and objects."""

from __future__ import annotations

import sys
from functools import partial

from tensorscript.dialects.formula import Operand, Size, all_of, any_of, plain
from tensorscript.dialects.operators.core import require
from tensorscript.dialects.terms import UNDEFINED
from tensorscript.passes.specialize import calls
from tensorscript.passes.specialize.abstract.values import (
    Mutable,
    Object,
    Tagged,
    Value,
    expect_number,
    expect_tuple,
    kind_of,
)
from tensorscript.passes.specialize.builtins import general, iteration, numbers, sequences, unpacking
from tensorscript.passes.specialize.builtins.general import has_method, truth
from tensorscript.passes.specialize.builtins.identity import is_, is_defined
from tensorscript.passes.specialize.builtins.iteration import field_of, new_iterator, position_of
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow
from tensorscript.passes.specialize.core.registry import builtin
from tensorscript.passes.specialize.language import exceptions, loops, objects

_SIMPLE_ITERATORS = ("sequence_", "dict_", "set_")


def _report(m: Machine, items: Value, left: Size) -> None:
    known = sequences.known_items(m, items)
    loops.report_remaining(
        m, plain(left), known is not None and (len(known) <= sequences.SHORT or sequences.is_varied(known))
    )


def _unless_ended(m: Machine, iterator: Mutable, items: Value, has_item: Operand) -> Operand:
    """An iterator that has ended stays so, though its list may grow.

    `advance` sets the field to False again, so it is a constant at the head of a loop and costs nothing there.
    """
    if kind_of(items) != "list":
        return has_item
    had_ended = expect_number(field_of(m, iterator, "has_ended"))
    has_ended = plain(any_of([had_ended, general.negate(has_item)]))
    objects.set_field(m, iterator, "has_ended", has_ended)
    return has_item if had_ended is False else general.negate(has_ended)


@builtin("sequence_iterator.has_next")
def _sequence_has_next(m: Machine, iterator: Mutable) -> Operand:
    items, position = field_of(m, iterator, "items"), position_of(m, iterator)
    size = sequences.length(m, items)
    _report(m, items, size - position)
    return _unless_ended(m, iterator, items, plain(position < size))


@builtin("sequence_iterator.advance")
def _sequence_advance(m: Machine, iterator: Mutable) -> Value:
    items, position = field_of(m, iterator, "items"), position_of(m, iterator)
    item = m.attempt(lambda: sequences.iterated_item(m, items, position))
    objects.set_field(m, iterator, "position", loops.successor(position))
    objects.set_field(m, iterator, "has_ended", False)
    return item


@builtin("reversed")
def reversed_(m: Machine, sequence: Value) -> Value:
    sequence = narrow(m, sequence)
    if has_method(m, sequence, "__reversed__"):
        return calls.call_method(m, sequence, "__reversed__")
    if kind_of(sequence) in ("dict", "dict_view"):
        sequence = unpacking.to_list(m, sequence)
    require(kind_of(sequence) != "set", "'set' object is not reversible", "TypeError")
    return new_iterator(m, "reversed", items=sequence, left=sequences.length(m, sequence), has_ended=False)


@builtin("reversed.has_next")
def _reversed_has_next(m: Machine, iterator: Mutable) -> Operand:
    items, left = field_of(m, iterator, "items"), position_of(m, iterator, "left")
    _report(m, items, left)
    return _unless_ended(m, iterator, items, plain((left > 0) & (left <= sequences.length(m, items))))


@builtin("reversed.advance")
def _reversed_advance(m: Machine, iterator: Mutable) -> Value:
    items, left = field_of(m, iterator, "items"), position_of(m, iterator, "left")
    position = loops.successor(left - 2)
    item = m.attempt(lambda: sequences.iterated_item(m, items, position))
    objects.set_field(m, iterator, "left", position)
    objects.set_field(m, iterator, "has_ended", False)
    return item


@builtin("enumerate")
def enumerate_(m: Machine, iterable: Value, start: Value = 0) -> Value:
    return new_iterator(
        m, "enumerate", start=numbers.index(m, start), source=iteration.iterate(m, iterable), position=0
    )


@builtin("enumerate.has_next")
def _enumerate_has_next(m: Machine, iterator: Mutable) -> Operand:
    return iteration.has_next(m, field_of(m, iterator, "source"))


@builtin("enumerate.advance")
def _enumerate_advance(m: Machine, iterator: Mutable) -> Value:
    source, start, position = (
        field_of(m, iterator, "source"),
        position_of(m, iterator, "start"),
        position_of(m, iterator),
    )
    objects.set_field(m, iterator, "position", loops.successor(position))
    return numbers.arithmetic("add", start, position), iteration.advance(m, source)


def _is_private(iterator: Value, iterable: Value) -> bool:
    """Whether an iterator was made for this iterable just now, and asking it for an item has no effect."""
    is_simple = isinstance(iterator, Object) and getattr(iterator.cls, "name", "").startswith(_SIMPLE_ITERATORS)
    return is_simple and not isinstance(iterable, Tagged) and iterator is not iterable


@builtin("zip")
def zip_(m: Machine, *iterables: Value, strict: Value = False) -> Object:
    sources = tuple(m.attempt(partial(iteration.iterate, m, each)) for each in iterables)
    are_shared = len(sources) > 1 and not all(_is_private(source, given) for source, given in zip(sources, iterables))
    return new_iterator(m, "lazy_zip" if are_shared else "zip", sources=sources, strict=strict, function=None)


@builtin("map")
def map_(m: Machine, function: Value, *iterables: Value, strict: Value = UNDEFINED) -> Value:
    require(strict is UNDEFINED or sys.version_info >= (3, 14), "map() takes no keyword arguments", "TypeError")
    iterator = zip_(m, *iterables, strict=False if strict is UNDEFINED else strict)
    objects.set_field(m, iterator, "function", function)
    return iterator


@builtin("zip.has_next")
def _zip_has_next(m: Machine, iterator: Mutable) -> Operand:
    sources, strict = expect_tuple(field_of(m, iterator, "sources")), field_of(m, iterator, "strict")
    is_strict = m.decide(truth(m, strict))
    found = [iteration.has_next(m, source) for source in sources]
    result: Operand = bool(found)
    for other in found:
        require(not is_strict or other == found[0], "zip() arguments have different lengths", "ValueError")
        result = plain(all_of([result, other]))
    return result


@builtin("zip.advance")
def _zip_advance(m: Machine, iterator: Mutable) -> Value:
    sources, function = expect_tuple(field_of(m, iterator, "sources")), field_of(m, iterator, "function")
    items = tuple([iteration.advance(m, source) for source in sources])
    return items if function is None else m.attempt(lambda: calls.call(m, function, items, {}))


@builtin("lazy_zip.has_next")
def _lazy_zip_has_next(m: Machine, iterator: Mutable) -> Operand:
    """Takes from one source after another, and from none after one that has ended: others may share these iterators."""
    sources, strict = expect_tuple(field_of(m, iterator, "sources")), field_of(m, iterator, "strict")
    is_strict = m.decide(truth(m, strict))

    def ended(position: int) -> Value:
        if not is_strict:
            return UNDEFINED
        for source in sources[1:]:
            is_even = position == 0 and general.negate(iteration.has_next(m, source))
            require(is_even, "zip() arguments have different lengths", "ValueError")
        return UNDEFINED

    def take(*items: Value) -> Value:
        if len(items) == len(sources):
            return items
        source = sources[len(items)]
        return m.branch(
            iteration.has_next(m, source), lambda: take(*items, iteration.advance(m, source)), lambda: ended(len(items))
        )

    return _hold(m, iterator, take())


@builtin("lazy_zip.advance")
def _lazy_zip_advance(m: Machine, iterator: Mutable) -> Value:
    function, items = field_of(m, iterator, "function"), _held(m, iterator)
    return items if function is None else m.attempt(lambda: calls.call(m, function, expect_tuple(narrow(m, items)), {}))


def _hold(m: Machine, iterator: Mutable, item: Value) -> Operand:
    """Keep an item for `advance`, and tell whether there is one."""
    objects.set_field(m, iterator, "item", item)
    return is_defined(m, item)


@builtin("generator.advance")
def _held(m: Machine, iterator: Mutable) -> Value:
    item = objects.get_field(m, iterator, "item")
    objects.set_field(m, iterator, "item", UNDEFINED)
    return m.branch(is_(m, item, UNDEFINED), lambda: boxing.unreachable(m), lambda: boxing.current(m, item))


@builtin("make_generator")
def make_generator(m: Machine, step: Value) -> Value:
    """Each call of `step` gives the next item, or UNDEFINED at the end."""
    return new_iterator(m, "generator", step=step, item=UNDEFINED, has_started=False)


@builtin("generator.has_next")
def _generator_has_next(m: Machine, iterator: Mutable) -> Operand:
    step, consumer = field_of(m, iterator, "step"), m.loops[-1]
    consumer.starts_generator |= objects.get_field(m, iterator, "has_started") is False
    objects.set_field(m, iterator, "has_started", True)
    was_pulling, consumer.is_pulling = consumer.is_pulling, True
    m.generators.append(len(m.handlers))
    try:
        item = m.attempt(lambda: calls.call(m, step, (None,), {}))
    finally:
        consumer.is_pulling = was_pulling
        m.generators.pop()
    return _hold(m, iterator, item)


@builtin("object_iterator.has_next")
def _object_has_next(m: Machine, iterator: Mutable) -> Operand:
    source = field_of(m, iterator, "source")

    def fetch() -> bool:
        objects.set_field(m, iterator, "item", m.attempt(lambda: calls.call_method(m, source, "__next__")))
        return True

    return expect_number(exceptions.catch(m, fetch, "StopIteration", lambda: False))


@builtin("indexed_iterator.has_next")
def _indexed_has_next(m: Machine, iterator: Mutable) -> Operand:
    """For an object with `__getitem__` alone. IndexError ends it, whatever its `__len__` says."""
    items, position = field_of(m, iterator, "items"), position_of(m, iterator)

    def fetch() -> bool:
        objects.set_field(m, iterator, "item", m.attempt(lambda: sequences.getitem(m, items, position)))
        objects.set_field(m, iterator, "position", loops.successor(position))
        return True

    return expect_number(exceptions.catch(m, fetch, "IndexError", lambda: False))


@builtin("object_iterator.advance", "indexed_iterator.advance")
def _object_advance(m: Machine, iterator: Mutable) -> Value:
    return objects.get_field(m, iterator, "item")
