"""Iterators, and the builtins that consume them.

An iterator is an object like any other, so its position becomes a run-time value just when its loop is rolled.
`has_next` looks for an item, and `advance` takes it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

from tensorscript.dialects.formula import Operand, any_of, plain
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.dialects.operators.torch.properties import SIZE
from tensorscript.dialects.terms import UNDEFINED, Builtin, Opaque, Record
from tensorscript.passes.specialize import boxing, calls, exceptions, loops, objects
from tensorscript.passes.specialize.builtins import general, numbers, sequences
from tensorscript.passes.specialize.builtins.general import has_method, truth
from tensorscript.passes.specialize.builtins.table import builtin, call_builtin, is_builtin
from tensorscript.passes.specialize.machine import Machine
from tensorscript.passes.specialize.values import NOT_IMPLEMENTED, Heap, Object, Value, kind_of

_SIMPLE_ITERATORS = ("sequence_", "dict_", "set_")


def new_iterator(m: Machine, kind: str, **fields: Value) -> Object:
    """An iterator whose methods are the builtins `<kind>.has_next` and `<kind>.advance`."""
    return m.allocate("object", fields, Builtin(kind))


def fields_of(m: Machine, iterator: Value, *names: str) -> list[Value]:
    return [boxing.narrow(m, objects.get_field(m, iterator, name)) for name in names]


def _is_iterator(value: Value) -> bool:
    cls = getattr(value, "cls", None)
    return isinstance(value, Object | Heap) and isinstance(cls, Builtin) and is_builtin(f"{cls.name}.advance")


@builtin("iter")
def iterate(m: Machine, value: Value) -> Value:
    value = boxing.narrow(m, value)
    if has_method(m, value, "__iter__"):
        found = calls.call_method(m, value, "__iter__")
        return m.attempt(lambda: _wrap(m, boxing.narrow(m, found)))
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
        found = boxing.narrow(m, iterator)
        return call_builtin(m, f"{found.cls.name}.{method}", [found], {})

    return m.attempt(narrowed)


@builtin("has_next")
def has_next(m: Machine, iterator: Value) -> Operand:
    return _dispatch(m, iterator, "has_next")  # type: ignore[no-any-return]


@builtin("advance")
def advance(m: Machine, iterator: Value) -> Value:
    return _dispatch(m, iterator, "advance")


def _item(m: Machine, items: Value, position: Value) -> Value:
    if kind_of(items) in ("list", "tuple", "range") and not has_method(m, items, "__getitem__"):
        return sequences.item_at(m, items, position)
    return sequences.getitem(m, items, position)


def _report(m: Machine, items: Value, left: Value) -> None:
    known = sequences.known_items(m, items)
    loops.report_turns(
        m, plain(left), known is not None and (len(known) <= sequences.SHORT or sequences.is_varied(known))
    )


def _unless_ended(m: Machine, iterator: Value, items: Value, has_item: Operand) -> Operand:
    """An iterator that has ended stays so, though its list may grow.

    `advance` sets the field to False again, so it is a constant at the head of a loop and costs nothing there.
    """
    if kind_of(items) != "list":
        return has_item
    (had_ended,) = fields_of(m, iterator, "has_ended")
    has_ended = plain(any_of([had_ended, general.negate(has_item)]))
    objects.set_field(m, iterator, "has_ended", has_ended)
    return has_item if had_ended is False else general.negate(has_ended)


@builtin("sequence_iterator.has_next")
def _sequence_has_next(m: Machine, iterator: Value) -> Operand:
    items, position = fields_of(m, iterator, "items", "position")
    size = sequences.length(m, items)
    _report(m, items, size - position)
    return _unless_ended(m, iterator, items, plain(position < size))


@builtin("sequence_iterator.advance")
def _sequence_advance(m: Machine, iterator: Value) -> Value:
    items, position = fields_of(m, iterator, "items", "position")
    item = m.attempt(lambda: _item(m, items, position))
    objects.set_field(m, iterator, "position", loops.successor(position))
    objects.set_field(m, iterator, "has_ended", False)
    return item


@builtin("reversed")
def reversed_(m: Machine, sequence: Value) -> Value:
    sequence = boxing.narrow(m, sequence)
    if has_method(m, sequence, "__reversed__"):
        return calls.call_method(m, sequence, "__reversed__")
    if kind_of(sequence) in ("dict", "dict_view"):
        sequence = to_list(m, sequence)
    require(kind_of(sequence) != "set", "'set' object is not reversible", "TypeError")
    return new_iterator(m, "reversed", items=sequence, left=sequences.length(m, sequence), has_ended=False)


@builtin("reversed.has_next")
def _reversed_has_next(m: Machine, iterator: Value) -> Operand:
    items, left = fields_of(m, iterator, "items", "left")
    _report(m, items, left)
    return _unless_ended(m, iterator, items, plain((left > 0) & (left <= sequences.length(m, items))))


@builtin("reversed.advance")
def _reversed_advance(m: Machine, iterator: Value) -> Value:
    items, left = fields_of(m, iterator, "items", "left")
    position = loops.successor(left - 2)
    item = m.attempt(lambda: _item(m, items, position))
    objects.set_field(m, iterator, "left", position)
    objects.set_field(m, iterator, "has_ended", False)
    return item


@builtin("enumerate")
def enumerate_(m: Machine, iterable: Value, start: Value = 0) -> Value:
    return new_iterator(m, "enumerate", start=numbers.index(m, start), source=iterate(m, iterable), position=0)


@builtin("enumerate.has_next")
def _enumerate_has_next(m: Machine, iterator: Value) -> Operand:
    return has_next(m, *fields_of(m, iterator, "source"))


@builtin("enumerate.advance")
def _enumerate_advance(m: Machine, iterator: Value) -> Value:
    source, start, position = fields_of(m, iterator, "source", "start", "position")
    objects.set_field(m, iterator, "position", loops.successor(position))
    return numbers.arithmetic("add", start, position), advance(m, source)


def _is_private(iterator: Value, iterable: Value) -> bool:
    """Whether an iterator was made for this iterable just now, and asking it for an item has no effect."""
    is_simple = isinstance(iterator, Object) and getattr(iterator.cls, "name", "").startswith(_SIMPLE_ITERATORS)
    return is_simple and kind_of(iterable) != "Tagged" and iterator is not iterable


@builtin("zip")
def zip_(m: Machine, *iterables: Value, strict: Value = False) -> Value:
    sources = tuple(m.attempt(lambda each=each: iterate(m, each)) for each in iterables)  # type: ignore[misc]
    are_shared = len(sources) > 1 and not all(_is_private(source, given) for source, given in zip(sources, iterables))
    return new_iterator(m, "lazy_zip" if are_shared else "zip", sources=sources, strict=strict, function=None)


@builtin("map")
def map_(m: Machine, function: Value, *iterables: Value, strict: Value = UNDEFINED) -> Value:
    require(strict is UNDEFINED or sys.version_info >= (3, 14), "map() takes no keyword arguments", "TypeError")
    iterator = zip_(m, *iterables, strict=False if strict is UNDEFINED else strict)
    objects.set_field(m, iterator, "function", function)
    return iterator


@builtin("zip.has_next")
def _zip_has_next(m: Machine, iterator: Value) -> Operand:
    sources, strict = fields_of(m, iterator, "sources", "strict")
    is_strict = m.decide(truth(m, strict))
    found = [has_next(m, source) for source in sources]
    result: Operand = bool(found)
    for other in found:
        require(not is_strict or other == found[0], "zip() arguments have different lengths", "ValueError")
        result = plain(result & other)  # type: ignore[operator]
    return result


@builtin("zip.advance")
def _zip_advance(m: Machine, iterator: Value) -> Value:
    sources, function = fields_of(m, iterator, "sources", "function")
    items = tuple([advance(m, source) for source in sources])
    return items if function is None else m.attempt(lambda: calls.call(m, function, items, {}))


@builtin("lazy_zip.has_next")
def _lazy_zip_has_next(m: Machine, iterator: Value) -> Operand:
    """Takes from each source in turn, and from none after one that has ended: others may share these iterators."""
    sources, strict = fields_of(m, iterator, "sources", "strict")
    is_strict = m.decide(truth(m, strict))

    def ended(position: int) -> Value:
        for source in sources[1:] if is_strict else ():
            is_even = position == 0 and general.negate(has_next(m, source))
            require(is_even, "zip() arguments have different lengths", "ValueError")
        return UNDEFINED

    def take(*items: Value) -> Value:
        if len(items) == len(sources):
            return items
        source = sources[len(items)]
        return m.branch(has_next(m, source), lambda: take(*items, advance(m, source)), lambda: ended(len(items)))

    return _hold(m, iterator, take())


@builtin("lazy_zip.advance")
def _lazy_zip_advance(m: Machine, iterator: Value) -> Value:
    (function,), items = fields_of(m, iterator, "function"), _held(m, iterator)
    return items if function is None else m.attempt(lambda: calls.call(m, function, boxing.narrow(m, items), {}))


def _hold(m: Machine, iterator: Value, item: Value) -> Operand:
    """Keep an item for `advance`, and tell whether there is one."""
    objects.set_field(m, iterator, "item", item)
    return general.negate(general.is_(m, item, UNDEFINED))


@builtin("generator.advance")
def _held(m: Machine, iterator: Value) -> Value:
    item = objects.get_field(m, iterator, "item")
    objects.set_field(m, iterator, "item", UNDEFINED)
    return m.branch(general.is_(m, item, UNDEFINED), lambda: boxing.unreachable(m), lambda: boxing.current(m, item))


@builtin("make_generator")
def make_generator(m: Machine, step: Value) -> Value:
    """Each call of `step` gives the next item, or UNDEFINED at the end."""
    return new_iterator(m, "generator", step=step, item=UNDEFINED, has_started=False)


@builtin("generator.has_next")
def _generator_has_next(m: Machine, iterator: Value) -> Operand:
    (step,), consumer = fields_of(m, iterator, "step"), m.loops[-1]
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
def _object_has_next(m: Machine, iterator: Value) -> Operand:
    (source,) = fields_of(m, iterator, "source")

    def fetch() -> bool:
        objects.set_field(m, iterator, "item", m.attempt(lambda: calls.call_method(m, source, "__next__")))
        return True

    return exceptions.catch(m, fetch, "StopIteration", lambda: False)  # type: ignore[no-any-return]


@builtin("indexed_iterator.has_next")
def _indexed_has_next(m: Machine, iterator: Value) -> Operand:
    """For an object with `__getitem__` alone. IndexError ends it, whatever its `__len__` says."""
    items, position = fields_of(m, iterator, "items", "position")

    def fetch() -> bool:
        objects.set_field(m, iterator, "item", m.attempt(lambda: sequences.getitem(m, items, position)))
        objects.set_field(m, iterator, "position", loops.successor(position))
        return True

    return exceptions.catch(m, fetch, "IndexError", lambda: False)  # type: ignore[no-any-return]


@builtin("object_iterator.advance", "indexed_iterator.advance")
def _object_advance(m: Machine, iterator: Value) -> Value:
    return objects.get_field(m, iterator, "item")


def _ask_once(m: Machine, iterator: Value) -> Operand:
    """`has_next`, where the loop around, if there is one, is not a loop over this iterator."""
    m.loops.append(loops.Loop(m))
    try:
        return has_next(m, iterator)
    finally:
        m.loops.pop()


@builtin("next")
def next_(m: Machine, iterator: Value, default: Value = UNDEFINED) -> Value:
    source = boxing.narrow(m, iterator)
    if not _is_iterator(source) and not has_method(m, source, "__next__"):
        raise Raise("TypeError", f"'{objects.type_name(m, source)}' object is not an iterator")
    source = _wrap(m, source)
    found = _ask_once(m, source)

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

    def turn(loop: loops.Loop, values: Sequence[Value]) -> None:
        m.branch(has_next(m, iterator), lambda: None, lambda: loop.leave(*exhausted(*values)))
        item = advance(m, iterator)
        loop.proceed(*m.attempt(lambda: tuple(step(loop, item, *values))))

    return loops.run_loop(m, turn, carried)


@builtin("list")
def to_list(m: Machine, iterable: Value = ()) -> Object:
    return sequences.joined(m, iterable)


@builtin("tuple")
def to_tuple(m: Machine, iterable: Value = ()) -> Value:
    return sequences.as_tuple(m, to_list(m, iterable))


def spread(m: Machine, kind: str, parts: Sequence[tuple[str, Value]]) -> Value:
    """A list or tuple display with starred items."""
    items = sequences.joined(m, *[value if label else (value,) for label, value in parts])
    return items if kind == "list" else sequences.as_tuple(m, items)


def _is_indexable(value: Value) -> bool:
    return kind_of(value) in ("list", "tuple", "range") or (isinstance(value, Tensor) and value.rank > 0)


def _indexable(m: Machine, iterable: Value) -> Value:
    value = boxing.narrow(m, iterable)
    return value if _is_indexable(value) else to_list(m, value)


def static_items(m: Machine, iterable: Value) -> list[Value]:
    """The items, where the code must know how many there are."""
    items = _indexable(m, iterable)
    return [_item(m, items, position) for position in range(boxing.observe(m, sequences.length(m, items)))]


@builtin("torch.Size")
def make_size(m: Machine, sizes: Value = ()) -> Record:
    return Record(SIZE, tuple(numbers.index(m, size) for size in static_items(m, sizes)))


def _take_exactly(m: Machine, iterable: Value, count: int) -> tuple[Value, ...]:
    """As in Python, it asks for one item too many and no more."""
    iterator, items = m.attempt(lambda: iterate(m, iterable)), list[Value]()
    for _ in range(count):
        message = f"not enough values to unpack (expected {count}, got {len(items)})"
        require(_ask_once(m, iterator), message, "ValueError")
        items.append(advance(m, iterator))

    def too_many() -> None:
        advance(m, iterator)
        require(False, f"too many values to unpack (expected {count})", "ValueError")

    m.branch(_ask_once(m, iterator), too_many, lambda: None)
    return tuple(items)


@builtin("unpack")
def unpack(m: Machine, iterable: Value, before: int, after: int | None = None) -> tuple[Value, ...]:
    if after is None and not _is_indexable(iterable := boxing.narrow(m, iterable)):
        return _take_exactly(m, iterable, before)
    items = _indexable(m, iterable)
    size, wanted = sequences.length(m, items), before + (after or 0)
    require(size >= wanted, f"not enough values to unpack (expected {wanted}, got {size})", "ValueError")
    require(after is not None or size == wanted, f"too many values to unpack (expected {wanted})", "ValueError")
    head = [_item(m, items, position) for position in range(before)]
    if after is None:
        return tuple(head)
    middle = sequences.getitem(m, items, sequences.make_slice(m, before, plain(size - after)))
    return (*head, to_list(m, middle), *[_item(m, items, plain(size - after + i)) for i in range(after)])


def _quantifier(name: str, decisive: bool) -> None:
    @builtin(name)
    def function(m: Machine, iterable: Value) -> Value:
        def step(loop: loops.Loop, item: Value) -> tuple[()]:
            found = truth(m, item)
            m.branch(found if decisive else general.negate(found), lambda: loop.leave(decisive), lambda: None)
            return ()

        return for_each(m, iterable, step, exhausted=lambda: [not decisive])[0]


@builtin("functools.reduce")
def reduce(m: Machine, function: Value, iterable: Value, initial: Value = UNDEFINED) -> Value:
    iterator = iterate(m, iterable)
    if initial is UNDEFINED:
        initial = next_(m, iterator, NOT_IMPLEMENTED)
        is_empty = general.is_(m, initial, NOT_IMPLEMENTED)
        require(general.negate(is_empty), "reduce() of empty iterable with no initial value", "TypeError")
    return for_each(m, iterator, lambda _, item, total: [calls.call(m, function, [total, item], {})], initial)[0]


_quantifier("any", True)
_quantifier("all", False)
