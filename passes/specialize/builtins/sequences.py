"""Lists, tuples, ranges and slices, and subscripts in general."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial

from tensorscript.dialects.dtypes import INDEX
from tensorscript.dialects.formula import Expr, Operand, Size, as_expr, as_size, maximum, minimum, plain, select, symbol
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
    Items,
    Mutable,
    Object,
    Record,
    Value,
    declared_class,
    expect_mutable,
    expect_object,
    expect_size,
    is_complex,
    is_composite,
    is_integer,
    is_mutable,
    is_number,
    is_record,
    is_sparse,
    is_static,
    kind_of,
    symbols_of,
    tuple_items,
)
from tensorscript.passes.specialize.builtins import iteration, numbers
from tensorscript.passes.specialize.builtins.general import has_method
from tensorscript.passes.specialize.calls import call_builtin
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import MOST_FORCED_ITERATIONS, Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe
from tensorscript.passes.specialize.core.registry import builtin, is_builtin
from tensorscript.passes.specialize.core.tables import Table
from tensorscript.passes.specialize.language import loops, objects

SHORT = 64
"""A loop over a sequence of up to so many known items is unrolled."""
LONGEST_KNOWN = 4096
"""A longer container goes into the runtime, since the compiler copies its contents at each change."""
MOST_SELECTED = 8
"""Among so few numbers, a run-time position chooses by comparisons, and no list is made."""
LONGEST_LIST = 1 << 34
"""A list grows item by item, so the system would end the process before an allocation failed."""


def known_items(m: Machine, value: Value) -> tuple[Value, ...] | None:
    if isinstance(value, Object | Heap):
        return m.items(value) if value.kind in ("list", "tuple") else None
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
        size = calls.call_method(m, value, "__len__")
        return expect_size(m.attempt(lambda: numbers.index(m, size)))
    if (items := known_items(m, value)) is not None:
        return len(items)
    if is_mutable(value, "list", "tuple"):
        heap = boxing.materialize(m, value)
        fixed = heap.summary.root.length
        return runtime_size(m, Routine.LISTS_LENGTH, heap) if fixed is None else fixed
    if is_complex(value):
        return length(m, value.items[0])
    if is_sparse(value):
        return expect_size(tensors.call_operator(m, "size", [value, 0], {}))
    if isinstance(value, Tensor):
        require(value.rank > 0, "len() of a 0-d tensor", "TypeError")
        return value.shape[0]
    if (info := m.program.class_info(value)) and info.is_enum:
        return len(objects.enum_members(m, info))
    return expect_size(_special(m, value, "__len__", "has no len()"))


def _special(m: Machine, value: Value, name: str, complaint: str, *arguments: Value) -> Value:
    if has_method(m, value, name):
        return calls.call_method(m, value, name, arguments)
    if isinstance(value, Tensor):
        prefix = "" if value.flavor == "torch" else "numpy.operator."
        return tensors.call_operator(m, prefix + name.strip("_"), [value, *arguments], {})
    if is_composite(value):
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


def range_parts(m: Machine, positions: Record) -> list[Size]:
    """Its start, stop and step."""
    return [expect_size(narrow(m, part)) for part in positions.items]


def known_range(positions: Record) -> range | None:
    parts = [part for part in positions.items if isinstance(part, int)]
    return range(*parts) if len(parts) == len(positions.items) else None


@builtin("range.__len__")
def range_length(m: Machine, value: Record) -> Size:
    start, stop, step = range_parts(m, value)
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        return max(-((start - stop) // step), 0)
    span = plain(select(step > 0, stop - start, start - stop))
    return plain(maximum((span - 1) // abs(as_expr(step)) + 1, 0))


def slice_range(m: Machine, key: Record, size: Size) -> Record:
    """The positions that a slice selects from a sequence of that size."""
    start, stop, step = (None if (part := narrow(m, p)) is None else numbers.index(m, part) for p in key.items)
    step = 1 if step is None else step
    require(step != 0, "slice step cannot be zero", "ValueError")
    is_backward = not m.decide(step > 0)
    low, high = (-1, size - 1) if is_backward else (0, size)

    def bound(position: Size | None, default: Size) -> Size:
        return plain(default if position is None else minimum(maximum(wrap_position(position, size), low), high))

    return Record(RANGE, (bound(start, high if is_backward else low), bound(stop, low if is_backward else high), step))


def checked_position(m: Machine, key: Value, size: Size, what: str) -> Size:
    position = numbers.index(m, key)
    require((-size <= position) & (position < size), f"{what} index out of range", "IndexError")
    return as_size(wrap_position(position, size))


def item_at(m: Machine, sequence: Value, position: Size) -> Value:
    """An item whose position is known to be in bounds."""
    if is_record(sequence, RANGE):
        start, _, step = range_parts(m, sequence)
        return plain(start + position * step)
    items = known_items(m, sequence)
    if items is not None:
        if isinstance(position, int):
            # The test that guards a position may have been made at run time, on a path that no run takes.
            return items[position] if position < len(items) else boxing.unreachable(m)
        m.needs_constant(position.free, MOST_FORCED_ITERATIONS if is_varied(items) else SHORT)
        if isinstance(sequence, tuple) and (table := Table.of(m, items)) is not None:
            table.append_to(single := m.runtime(Routine.LISTS_NEW, ()), position, 1)
            return boxing.adopt(m, m.runtime(Routine.LISTS_GET, (single, *m.numbers(0))), table.item_type)
        alike = [item for item in items if is_number(item) and kind_of(item) == kind_of(items[0])]
        if len(alike) == len(items) <= MOST_SELECTED:
            return _select_number(alike, position) if alike else boxing.unreachable(m)
        sequence = sequence if isinstance(sequence, Object | Heap) else m.allocate("list", items)
    return boxing.fetch(m, Routine.LISTS_GET, boxing.materialize(m, expect_mutable(sequence)), position, "item")


def _select_number(options: Sequence[Operand], position: Expr) -> Operand:
    chosen = options[-1]
    for candidate in reversed(range(len(options) - 1)):
        chosen = select(position == candidate, options[candidate], chosen)
    return plain(chosen)


def like(m: Machine, model: Value, items: Object) -> Value:
    """A new list as a sequence of the same type as `model`."""
    if kind_of(model) == "list":
        return items
    result = boxing.as_tuple(m, items)
    return Record(SIZE, result) if declared_class(model) == SIZE and isinstance(result, tuple) else result


@builtin("list.__getitem__", "tuple.__getitem__", "range.__getitem__")
def subscript(m: Machine, sequence: Value, key: Value) -> Value:
    key, size = narrow(m, key), length(m, sequence)
    if not is_record(key, SLICE):
        return item_at(m, sequence, checked_position(m, key, size, kind_of(sequence)))
    positions = slice_range(m, key, size)
    first, last, stride = range_parts(m, positions)
    if is_record(sequence, RANGE):
        start, _, step = range_parts(m, sequence)
        return Record(RANGE, (plain(start + first * step), plain(start + last * step), plain(stride * step)))
    known = known_items(m, sequence)
    if known is not None and (chosen := known_range(positions)) is not None:
        return like(m, sequence, m.allocate("list", tuple(known[i] for i in chosen)))
    for part in positions.items:
        m.needs_constant(symbols_of(part), 0 if known is None else SHORT)
    result = m.allocate("list", ())

    def take(number: Size) -> None:
        append(m, result, item_at(m, sequence, as_size(plain(first + number * stride))))

    loops.for_range(m, range_length(m, positions), take)
    return like(m, sequence, result)


def is_editable(m: Machine, container: Mutable) -> bool:
    """Whether a container may be changed in the compiler."""
    if not isinstance(container, Object) or container.external is not None:
        return False
    contents = m.stored(container)
    return not isinstance(contents, Heap) and len(contents) < LONGEST_KNOWN


def _items(m: Machine, items: Mutable) -> Items:
    known = m.items(items)
    assert known is not None
    return known


def mutable(m: Machine, container: Mutable, resized: bool = True) -> Heap:
    """The runtime's container, which is about to be changed."""
    heap = boxing.materialize(m, container)
    m.lattice.mark_changed(heap.summary, resized=resized)
    return heap


@builtin("list.append")
def append(m: Machine, items: Mutable, item: Value) -> None:
    if is_editable(m, items):
        known = _items(m, items)
        m.store(expect_object(items), (*known, item))
    else:
        heap = mutable(m, items)
        m.perform(Routine.LISTS_APPEND, (heap.ssa, boxing.put(m, heap.summary, "item", item)))


@builtin("list.clear")
def clear(m: Machine, items: Mutable) -> None:
    if is_editable(m, items):
        m.store(expect_object(items), ())
    else:
        m.perform(Routine.LISTS_CLEAR, (mutable(m, items).ssa,))


def replace_items(m: Machine, items: Mutable, replacement: Sequence[Value]) -> None:
    clear(m, items)
    for item in replacement:
        append(m, items, item)


@builtin("list.extend", "list.__init__")
def extend(m: Machine, items: Mutable, iterable: Value) -> None:

    iterable = narrow(m, iterable)
    if (added := known_items(m, iterable)) is not None and is_editable(m, items):
        known = _items(m, items)
        m.store(expect_object(items), known + added)
    elif kind_of(iterable) in ("list", "tuple"):
        loops.for_range(m, length(m, iterable), lambda i: append(m, items, item_at(m, iterable, i)))
    else:
        iteration.visit(m, iterable, lambda item: append(m, items, item))


@builtin("list.__iadd__")
def add_in_place(m: Machine, items: Mutable, iterable: Value) -> Value:
    extend(m, items, iterable)
    return items


@builtin("list.insert")
def insert(m: Machine, items: Mutable, key: Value, item: Value) -> None:
    size = length(m, items)
    position = plain(minimum(maximum(wrap_position(numbers.index(m, key), size), 0), size))
    if isinstance(position, int) and is_editable(m, items):
        known = _items(m, items)
        m.store(expect_object(items), (*known[:position], item, *known[position:]))
    else:
        heap = mutable(m, items)
        operands = (heap.ssa, *m.numbers(position), boxing.put(m, heap.summary, "item", item))
        m.perform(Routine.LISTS_INSERT, operands)


@builtin("list.pop")
def pop(m: Machine, items: Mutable, key: Value = -1) -> Value:
    position = checked_position(m, key, length(m, items), "pop")
    item = item_at(m, items, position)
    if isinstance(position, int) and is_editable(m, items):
        known = _items(m, items)
        m.store(expect_object(items), known[:position] + known[position + 1 :])
    else:
        m.perform(Routine.LISTS_DELETE, (mutable(m, items).ssa, *m.numbers(position)))
    return item


def _assign_slice(m: Machine, items: Mutable, key: Record, iterable: Value) -> None:
    """`items[key] = iterable`."""
    positions = slice_range(m, key, length(m, items))
    start, _, step = range_parts(m, positions)
    count, is_run = range_length(m, positions), m.decide(step == 1)
    new = joined(m, iterable)
    if is_run:
        _delete_range(m, items, positions)
        loops.for_range(m, length(m, new), lambda i: insert(m, items, plain(start + i), item_at(m, new, i)))
    else:
        message = "attempt to assign a sequence of another size to an extended slice"
        require(length(m, new) == count, message, "ValueError")
        loops.for_range(m, count, lambda i: assign(m, items, plain(start + i * step), item_at(m, new, i)))


def _delete_range(m: Machine, items: Mutable, positions: Record) -> None:
    start, _, step = range_parts(m, positions)
    count = range_length(m, positions)
    lowest = plain(select(step > 0, start, start + (count - 1) * step))
    # Each deletion moves the later items down by one.
    loops.for_range(m, count, lambda i: pop(m, items, plain(lowest + i * (abs(step) - 1))))


@builtin("list.__setitem__")
def assign(m: Machine, items: Mutable, key: Value, item: Value) -> None:
    key = narrow(m, key)
    if is_record(key, SLICE):
        _assign_slice(m, items, key, item)
        return
    position = checked_position(m, key, length(m, items), "list assignment")
    if is_editable(m, items):
        known = _items(m, items)
        if isinstance(position, int):
            m.store(expect_object(items), (*known[:position], item, *known[position + 1 :]))
            return
        m.needs_constant(position.free, SHORT)
    heap = mutable(m, items, resized=False)
    operands = (heap.ssa, *m.numbers(position), boxing.put(m, heap.summary, "item", item))
    m.perform(Routine.LISTS_SET_FIELD, operands)


@builtin("list.__delitem__")
def delete(m: Machine, items: Mutable, key: Value) -> None:
    key = narrow(m, key)
    if is_record(key, SLICE):
        _delete_range(m, items, slice_range(m, key, length(m, items)))
    else:
        pop(m, items, key)


@builtin("list.reverse")
def reverse(m: Machine, items: Mutable) -> None:
    if is_editable(m, items):
        known = _items(m, items)
        m.store(expect_object(items), known[::-1])
    else:
        m.perform(Routine.LISTS_REVERSE, (mutable(m, items, resized=False).ssa,))


def joined(m: Machine, *parts: Value) -> Object:
    result = m.allocate("list", ())
    for part in parts:
        m.attempt(partial(extend, m, result, part))
    return result


builtin("list.copy")(joined)


@builtin("list.__add__", "tuple.__add__")
def add(m: Machine, a: Value, b: Value) -> Value:
    if kind_of(a) != kind_of(b):
        return NOT_IMPLEMENTED
    return like(m, b if declared_class(b) == SIZE else a, joined(m, a, b))


@builtin("list.__mul__", "tuple.__mul__", "list.__rmul__", "tuple.__rmul__")
def multiply(m: Machine, sequence: Value, count: Value) -> Value:
    if not is_integer(count):
        return NOT_IMPLEMENTED
    known = known_items(m, sequence)
    if known is not None and isinstance(count, int) and len(known) * count <= LONGEST_KNOWN:
        return like(m, sequence, m.allocate("list", known * count))
    result, count = m.allocate("list", ()), numbers.index(m, count)
    require(count <= LONGEST_LIST // maximum(length(m, sequence), 1), "the list is too long", "MemoryError")
    loops.for_range(m, count, lambda _: extend(m, result, sequence))
    return like(m, sequence, result)


@builtin("list.__imul__")
def multiply_in_place(m: Machine, items: Mutable, count: Value) -> Value:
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
    return m.new_dict(zip(objects.record_fields(m, record), record.items))


def iterated_item(m: Machine, items: Value, position: Size) -> Value:
    if kind_of(items) in ("list", "tuple", "range") and not has_method(m, items, "__getitem__"):
        return item_at(m, items, position)
    return getitem(m, items, position)
