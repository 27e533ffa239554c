"""Taking all the items of an iterable: into a list, a tuple, the targets of an assignment, or a call."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscript.dialects.formula import plain
from tensorscript.dialects.operators.core import Tensor, require
from tensorscript.dialects.operators.torch.properties import SIZE
from tensorscript.passes.specialize.abstract.values import Object, Record, Value, kind_of
from tensorscript.passes.specialize.builtins import iteration, numbers, sequences
from tensorscript.passes.specialize.core import boxing
from tensorscript.passes.specialize.core.machine import Machine
from tensorscript.passes.specialize.core.narrowing import narrow, observe_int
from tensorscript.passes.specialize.core.registry import builtin


@builtin("list")
def to_list(m: Machine, iterable: Value = ()) -> Object:
    return sequences.joined(m, iterable)


@builtin("tuple")
def to_tuple(m: Machine, iterable: Value = ()) -> Value:
    return boxing.as_tuple(m, to_list(m, iterable))


def spread(m: Machine, kind: str, parts: Sequence[tuple[str, Value]]) -> Value:
    """A list or tuple display with starred items."""
    items = sequences.joined(m, *[value if label else (value,) for label, value in parts])
    return items if kind == "list" else boxing.as_tuple(m, items)


def _is_indexable(value: Value) -> bool:
    return kind_of(value) in ("list", "tuple", "range") or (isinstance(value, Tensor) and value.rank > 0)


def _indexable(m: Machine, iterable: Value) -> Value:
    value = narrow(m, iterable)
    return value if _is_indexable(value) else to_list(m, value)


def static_items(m: Machine, iterable: Value) -> list[Value]:
    """The items, where the code must know how many there are."""
    items = _indexable(m, iterable)
    return [
        sequences.iterated_item(m, items, position) for position in range(observe_int(m, sequences.length(m, items)))
    ]


@builtin("torch.Size")
def make_size(m: Machine, sizes: Value = ()) -> Record:
    return Record(SIZE, tuple(numbers.index(m, size) for size in static_items(m, sizes)))


def _take_exactly(m: Machine, iterable: Value, count: int) -> tuple[Value, ...]:
    """As in Python, it asks for one item too many and no more."""
    iterator, items = m.attempt(lambda: iteration.iterate(m, iterable)), list[Value]()
    for _ in range(count):
        message = f"not enough values to unpack (expected {count}, got {len(items)})"
        require(iteration.ask_once(m, iterator), message, "ValueError")
        items.append(iteration.advance(m, iterator))

    def too_many() -> None:
        iteration.advance(m, iterator)
        require(False, f"too many values to unpack (expected {count})", "ValueError")

    m.when(iteration.ask_once(m, iterator), too_many)
    return tuple(items)


@builtin("unpack")
def unpack(m: Machine, iterable: Value, before: int, after: int | None = None) -> tuple[Value, ...]:
    if after is None and not _is_indexable(iterable := narrow(m, iterable)):
        return _take_exactly(m, iterable, before)
    items = _indexable(m, iterable)
    size, wanted = sequences.length(m, items), before + (after or 0)
    require(size >= wanted, f"not enough values to unpack (expected {wanted}, got {size})", "ValueError")
    require(after is not None or size == wanted, f"too many values to unpack (expected {wanted})", "ValueError")
    head = [sequences.iterated_item(m, items, position) for position in range(before)]
    if after is None:
        return tuple(head)
    middle = sequences.getitem(m, items, sequences.make_slice(m, before, plain(size - after)))
    return (
        *head,
        to_list(m, middle),
        *[sequences.iterated_item(m, items, plain(size - after + i)) for i in range(after)],
    )
