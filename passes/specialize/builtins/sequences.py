"""Lists, tuples, ranges and slices, and subscripts in general."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Size, as_size, maximum, minimum, plain, select, symbol
from tensorscript.dialects.formula.expr import SIZE_RANGE
from tensorscript.dialects.operators.core import Raise, Tensor, Unsupported, require
from tensorscript.dialects.operators.torch.properties import SIZE
from tensorscript.dialects.operators.torch.views import wrap_position
from tensorscript.dialects.routines import Routine
from tensorscript.dialects.terms import Opaque
from tensorscript.passes.specialize import calls, tensors
from tensorscript.passes.specialize.abstract.values import (
    NOT_IMPLEMENTED,
    RANGE,
    SLICE,
    Heap,
    Object,
    Record,
    Value,
    is_complex,
    is_integer,
    is_number,
    is_static,
    kind_of,
    tuple_items,
)
from tensorscript.passes.specialize.builtins import iteration, numbers
from tensorscript.passes.specialize.builtins.general import has_method
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import MOST_FORCED_ITERATIONS, Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe
from tensorscript.passes.specialize.core.registry import builtin, is_builtin
from tensorscript.passes.specialize.language import loops, objects

SHORT = 64
"""A loop over a sequence of up to so many known items is unrolled."""
LONGEST_KNOWN = 4096
LONGEST_LIST = 1 << 34
"""A list grows item by item, so the system would end the process before an allocation failed."""


def known_items(m: Machine, value: Value) -> tuple[Value, ...] | None:
    if isinstance(value, Object | Heap):
        return m.contents(value) if value.kind in ("list", "tuple") else None
    return tuple_items(value)


def runtime_size(m: Machine, function: Routine, holder: Value) -> Expr:
    return symbol(m.runtime(function, (boxing.lower(m, holder),)), INDEX, SIZE_RANGE)


def is_varied(items: Sequence[Value]) -> bool:
    """Whether code that handles these items had better be compiled for each."""
    return any((is_static(item) and item is not None) or is_varied(tuple_items(item) or ()) for item in items)


@builtin("len")
def length(m: Machine, value: Value) -> Size:
    value = narrow(m, value)
    if has_method(m, value, "__len__"):
        return calls.call_method(m, value, "__len__")  # type: ignore[no-any-return]
    if (items := known_items(m, value)) is not None:
        return len(items)
    if kind_of(value) in ("list", "tuple"):
        heap = boxing.materialize(m, value)
        fixed = heap.summary.root.length
        return runtime_size(m, Routine.LISTS_LENGTH, heap) if fixed is None else fixed
    if is_complex(value):
        return length(m, value.items[0])
    if isinstance(value, Tensor):
        require(value.rank > 0, "len() of a 0-d tensor", "TypeError")
        return value.shape[0]
    if (info := m.program.class_info(value)) and info.is_enum:
        return len(objects.enum_members(m, info))
    return _special(m, value, "__len__", "has no len()")  # type: ignore[no-any-return]


def _special(m: Machine, value: Value, name: str, complaint: str, *arguments: Value) -> Value:
    if has_method(m, value, name):
        return calls.call_method(m, value, name, arguments)
    if isinstance(value, Tensor):
        prefix = "" if value.flavor == "torch" else "numpy.operator."
        return tensors.call_operator(m, prefix + name.strip("_"), [value, *arguments], {})
    if is_complex(value):
        return tensors.call_operator(m, name.strip("_"), [value, *arguments], {})
    if isinstance(value, Opaque):
        raise Unsupported(value.description)
    value = objects.enum_value(m, value)
    if not is_builtin(implementation := f"{kind_of(value)}.{name}"):
        raise Raise("TypeError", f"'{objects.type_name(m, value)}' object {complaint}")
    return call_builtin(m, implementation, [value, *arguments], {})


@builtin("getitem", "operator.getitem")
def getitem(m: Machine, container: Value, key: Value) -> Value:
    container = narrow(m, container)
    if (info := m.program.class_info(container)) and info.is_enum:
        name = observe(m, key)
        is_member = isinstance(name, str) and not name.startswith("_") and name in info.attributes
        require(is_member, f"{info.name} has no member of that name", "KeyError")
        return call_builtin(m, "getattr", [container, name], {})
    return _special(m, container, "__getitem__", "is not subscriptable", key)


@builtin("setitem", "operator.setitem")
def setitem(m: Machine, container: Value, key: Value, value: Value) -> None:
    _special(m, narrow(m, container), "__setitem__", "does not support item assignment", key, value)


@builtin("delitem", "operator.delitem")
def delitem(m: Machine, container: Value, key: Value) -> None:
    _special(m, narrow(m, container), "__delitem__", "does not support item deletion", key)


@builtin("make_tuple")
def make_tuple(m: Machine, *items: Value) -> tuple[Value, ...]:
    return items


@builtin("make_list")
def make_list(m: Machine, *items: Value) -> Object:
    return m.allocate("list", items)


@builtin("slice")
def make_slice(m: Machine, first: Value, /, *rest: Value) -> Record:
    return Record(SLICE, (first, *rest, None)[:3] if rest else (None, first, None))


@builtin("range")
def make_range(m: Machine, first: Value, /, *rest: Value) -> Record:
    start, stop, step = (numbers.index(m, part) for part in ((first, *rest, 1)[:3] if rest else (0, first, 1)))
    require(step != 0, "range() arg 3 must not be zero", "ValueError")
    return Record(RANGE, (start, stop, step))


@builtin("range.__len__")
def range_length(m: Machine, value: Record) -> Size:
    start, stop, step = value.items
    if all(isinstance(part, int) for part in value.items):
        return max(-((start - stop) // step), 0)
    span = plain(select(step > 0, stop - start, start - stop))
    return plain(maximum((span - 1) // abs(step) + 1, 0))  # type: ignore[no-any-return]


def slice_range(m: Machine, key: Record, size: Size) -> Record:
    """The positions that a slice selects from a sequence of that size."""
    start, stop, step = (None if (part := narrow(m, p)) is None else numbers.index(m, part) for p in key.items)
    step = 1 if step is None else step
    require(step != 0, "slice step cannot be zero", "ValueError")
    is_backward = not m.decide(step > 0)
    low, high = (-1, size - 1) if is_backward else (0, size)

    def bound(position: Size | None, default: Size) -> Size:
        return plain(default if position is None else minimum(maximum(wrap_position(position, size), low), high))  # type: ignore[no-any-return]

    return Record(RANGE, (bound(start, high if is_backward else low), bound(stop, low if is_backward else high), step))


def checked_position(m: Machine, key: Value, size: Size, what: str) -> Size:
    position = numbers.index(m, key)
    require((-size <= position) & (position < size), f"{what} index out of range", "IndexError")
    return as_size(wrap_position(position, size))


def item_at(m: Machine, sequence: Value, position: Size) -> Value:
    """An item whose position is known to be in bounds."""
    if kind_of(sequence) == "range":
        return plain(sequence.items[0] + position * sequence.items[2])
    items = known_items(m, sequence)
    if items is not None:
        if isinstance(position, int):
            # The test that guards a position may have been made at run time, on a path that no run takes.
            return items[position] if position < len(items) else boxing.unreachable(m)
        m.needs_constant(position.free, MOST_FORCED_ITERATIONS if is_varied(items) else SHORT)
        if len(items) <= 8 and all(is_number(item) and kind_of(item) == kind_of(items[0]) for item in items):
            chosen = items[-1] if items else boxing.unreachable(m)
            for candidate in reversed(range(len(items) - 1)):
                chosen = select(position == candidate, items[candidate], chosen)
            return plain(chosen)
        sequence = sequence if isinstance(sequence, Object | Heap) else m.allocate("list", items)
    return boxing.fetch(m, Routine.LISTS_GET, boxing.materialize(m, sequence), position, "item")


def like(m: Machine, model: Value, items: Object) -> Value:
    """A new list as a sequence of the same type as `model`."""
    if kind_of(model) == "list":
        return items
    result = boxing.as_tuple(m, items)
    return Record(SIZE, result) if getattr(model, "cls", None) == SIZE and isinstance(result, tuple) else result


@builtin("list.__getitem__", "tuple.__getitem__", "range.__getitem__")
def subscript(m: Machine, sequence: Value, key: Value) -> Value:
    key, size = narrow(m, key), length(m, sequence)
    if kind_of(key) != "slice":
        return item_at(m, sequence, checked_position(m, key, size, kind_of(sequence)))
    positions = slice_range(m, key, size)
    if kind_of(sequence) == "range":
        start, _, step = sequence.items
        first, last, stride = positions.items
        return Record(RANGE, (plain(start + first * step), plain(start + last * step), plain(stride * step)))
    known = known_items(m, sequence)
    if known is not None and all(isinstance(part, int) for part in positions.items):
        return like(m, sequence, m.allocate("list", tuple(known[i] for i in range(*positions.items))))
    for part in positions.items:
        m.needs_constant(getattr(part, "free", None), SHORT * (known is not None))
    result = m.allocate("list", ())

    def step_(turn: Size) -> tuple[()]:
        append(m, result, item_at(m, sequence, as_size(item_at(m, positions, turn))))
        return ()

    loops.repeat(m, range_length(m, positions), step_)
    return like(m, sequence, result)


def editable(m: Machine, container: Value) -> Value:
    """The contents of a container that may be changed in the compiler; else None."""
    if not isinstance(container, Object) or container.external is not None:
        return None
    contents = m.stored(container)
    return None if isinstance(contents, Heap) or len(contents) >= LONGEST_KNOWN else contents


def mutable(m: Machine, container: Object | Heap, resized: bool = True) -> Heap:
    """The runtime's container, which is about to be changed."""
    heap = boxing.materialize(m, container)
    m.lattice.mark_changed(heap.summary, resized=resized)
    return heap


@builtin("list.append")
def append(m: Machine, items: Value, item: Value) -> None:
    if (known := editable(m, items)) is not None:
        m.store(items, (*known, item))
    else:
        heap = mutable(m, items)
        m.runtime(Routine.LISTS_APPEND, (heap.ssa, boxing.put(m, heap.summary, "item", item)))


@builtin("list.clear")
def clear(m: Machine, items: Value) -> None:
    if editable(m, items) is not None:
        m.store(items, ())
    else:
        m.runtime(Routine.LISTS_CLEAR, (mutable(m, items).ssa,))


def replace_items(m: Machine, items: Value, replacement: Sequence[Value]) -> None:
    clear(m, items)
    for item in replacement:
        append(m, items, item)


@builtin("list.extend", "list.__init__")
def extend(m: Machine, items: Value, iterable: Value) -> None:

    iterable = narrow(m, iterable)
    if (added := known_items(m, iterable)) is not None and (known := editable(m, items)) is not None:
        m.store(items, known + added)
    elif kind_of(iterable) in ("list", "tuple"):
        loops.repeat(m, length(m, iterable), lambda i: append(m, items, item_at(m, iterable, i)) or ())
    else:
        iteration.for_each(m, iterable, lambda _, item: append(m, items, item) or ())


@builtin("list.__iadd__")
def add_in_place(m: Machine, items: Value, iterable: Value) -> Value:
    extend(m, items, iterable)
    return items


@builtin("list.insert")
def insert(m: Machine, items: Value, key: Value, item: Value) -> None:
    size = length(m, items)
    position = plain(minimum(maximum(wrap_position(numbers.index(m, key), size), 0), size))
    if isinstance(position, int) and (known := editable(m, items)) is not None:
        m.store(items, (*known[:position], item, *known[position:]))
    else:
        heap = mutable(m, items)
        operands = (heap.ssa, *m.numbers(position), boxing.put(m, heap.summary, "item", item))
        m.runtime(Routine.LISTS_INSERT, operands)


@builtin("list.pop")
def pop(m: Machine, items: Value, key: Value = -1) -> Value:
    position = checked_position(m, key, length(m, items), "pop")
    item = item_at(m, items, position)
    if isinstance(position, int) and (known := editable(m, items)) is not None:
        m.store(items, known[:position] + known[position + 1 :])
    else:
        m.runtime(Routine.LISTS_DELETE, (mutable(m, items).ssa, *m.numbers(position)))
    return item


def _assign_slice(m: Machine, items: Value, key: Record, iterable: Value | None) -> None:
    """`items[key] = iterable`, or `del items[key]`."""
    positions = slice_range(m, key, length(m, items))
    start, _, step = positions.items
    count, is_run = range_length(m, positions), m.decide(step == 1)
    new = None if iterable is None else joined(m, iterable)
    if new is not None and not is_run:
        require(
            length(m, new) == count, "attempt to assign a sequence of another size to an extended slice", "ValueError"
        )
        loops.repeat(m, count, lambda i: assign(m, items, plain(start + i * step), item_at(m, new, i)) or ())
        return
    lowest = plain(select(step > 0, start, start + (count - 1) * step))
    loops.repeat(m, count, lambda i: (pop(m, items, plain(lowest + i * (abs(step) - 1))),)[:0])
    if new is not None:
        loops.repeat(m, length(m, new), lambda i: insert(m, items, plain(start + i), item_at(m, new, i)) or ())


@builtin("list.__setitem__")
def assign(m: Machine, items: Value, key: Value, item: Value) -> None:
    if kind_of(key := narrow(m, key)) == "slice":
        return _assign_slice(m, items, key, item)
    position = checked_position(m, key, length(m, items), "list assignment")
    if (known := editable(m, items)) is not None:
        if isinstance(position, int):
            return m.store(items, (*known[:position], item, *known[position + 1 :]))
        m.needs_constant(position.free, SHORT)
    heap = mutable(m, items, resized=False)
    operands = (heap.ssa, *m.numbers(position), boxing.put(m, heap.summary, "item", item))
    return m.runtime(Routine.LISTS_SET_FIELD, operands)  # type: ignore[no-any-return]


@builtin("list.__delitem__")
def delete(m: Machine, items: Value, key: Value) -> None:
    if kind_of(key := narrow(m, key)) == "slice":
        _assign_slice(m, items, key, None)
    else:
        pop(m, items, key)


@builtin("list.reverse")
def reverse(m: Machine, items: Value) -> None:
    if (known := editable(m, items)) is not None:
        m.store(items, known[::-1])
    else:
        m.runtime(Routine.LISTS_REVERSE, (mutable(m, items, resized=False).ssa,))


def joined(m: Machine, *parts: Value) -> Object:
    result = m.allocate("list", ())
    for part in parts:
        m.attempt(lambda part=part: extend(m, result, part))  # type: ignore[misc]
    return result


builtin("list.copy")(joined)


@builtin("list.__add__", "tuple.__add__")
def add(m: Machine, a: Value, b: Value) -> Value:
    if kind_of(a) != kind_of(b):
        return NOT_IMPLEMENTED
    return like(m, b if getattr(b, "cls", None) == SIZE else a, joined(m, a, b))


@builtin("list.__mul__", "tuple.__mul__", "list.__rmul__", "tuple.__rmul__")
def multiply(m: Machine, sequence: Value, count: Value) -> Value:
    if not is_integer(count):
        return NOT_IMPLEMENTED
    known = known_items(m, sequence)
    if known is not None and isinstance(count, int) and len(known) * count <= LONGEST_KNOWN:
        return like(m, sequence, m.allocate("list", known * count))
    result, count = m.allocate("list", ()), numbers.index(m, count)
    require(count <= LONGEST_LIST // maximum(length(m, sequence), 1), "the list is too long", "MemoryError")
    loops.repeat(m, count, lambda _: extend(m, result, sequence) or ())
    return like(m, sequence, result)


@builtin("list.__imul__")
def multiply_in_place(m: Machine, items: Value, count: Value) -> Value:
    if (repeated := multiply(m, items, count)) is NOT_IMPLEMENTED:
        return repeated
    clear(m, items)
    return m.attempt(lambda: add_in_place(m, items, repeated))


@builtin("tuple.numel")
def numel(m: Machine, sizes: Record) -> Value:
    return call_builtin(m, "math.prod", [sizes], {})


@builtin("tuple._replace")
def replace_fields(m: Machine, record: Record, **changes: Value) -> Record:
    fields = objects.record_fields(m, record)
    error = "TypeError" if sys.version_info >= (3, 13) else "ValueError"
    require(set(changes) <= set(fields), f"Got unexpected field names: {sorted(set(changes) - set(fields))}", error)
    return Record(record.cls, tuple(changes.get(name, item) for name, item in zip(fields, record.items)))


@builtin("tuple._asdict")
def as_dict(m: Machine, record: Record) -> Object:
    return m.allocate(
        "dict", {name: (name, item) for name, item in zip(objects.record_fields(m, record), record.items)}
    )


def iterated_item(m: Machine, items: Value, position: Value) -> Value:
    if kind_of(items) in ("list", "tuple", "range") and not has_method(m, items, "__getitem__"):
        return item_at(m, items, position)
    return getitem(m, items, position)
