"""Lists, tuples, dicts, sets and objects alike, as arrays of their items."""

from __future__ import annotations

from tensorscript.backend.native.language import Array, Value, reinterpret
from tensorscript.backend.runtime import dicts, lists, sets, values
from tensorscript.backend.runtime.structs import Sequence, Table
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import Kind


def is_table(container: Value) -> bool:
    return values.object_of(container).kind == Kind.DICT


def new(tag: int) -> Value:
    kind = kind_of(Value(tag, 0))
    return values.tagged(tag, dicts.new()) if kind == Kind.DICT or kind == Kind.SET else values.tagged(tag, lists.new())


def item_count(container: Value) -> int:
    return reinterpret(Sequence, container.bits).length * (2 if is_table(container) else 1)


def items_of(container: Value) -> Array[Value]:
    """Those of a dict or set are its keys and values alternately."""
    if not is_table(container):
        return reinterpret(Sequence, container.bits).items
    table = reinterpret(Table, container.bits)
    if table.used != table.length:
        dicts.compact(table)
    return table.entries


def extend(container: Value, items: Array[Value], count: int) -> bool:
    for position in range(count):
        if not is_table(container):
            if not lists.append(reinterpret(Sequence, container.bits), items[position]):
                return False
        elif position % 2 and not dicts.set(reinterpret(Table, container.bits), items[position - 1], items[position]):
            return False
    # Threads may share a set that is made here, so its slots cannot be left to whichever reads it first.
    return kind_of(container) != Kind.SET or sets.arrange(reinterpret(Table, container.bits))
