"""Counting references."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Bytes, Value, atomic_add, atomic_load, reinterpret
from tensorscript.backend.runtime import libc, memory
from tensorscript.backend.runtime.structs import Call, Container, Counted, Sequence, Table, Tensor
from tensorscript.dialects.abi import COUNTED_BIT, Kind, Status

UNDEFINED, NONE = Value(Kind.UNDEFINED, 0), Value(Kind.NONE, 0)


def kind_of(value: Value) -> int:
    return value.tag & 255


def object_of(value: Value) -> Counted:
    return reinterpret(Counted, value.bits if value.tag & COUNTED_BIT else 0)


def tagged(tag: int, item: Counted) -> Value:
    return Value(tag, reinterpret(int, item))


def retain(item: Counted) -> None:
    if item and item.references > 0:
        atomic_add(item.references, 1)


def kept(value: Value) -> Value:
    retain(object_of(value))
    return value


def drop(value: Value) -> None:
    release(object_of(value))


def drop_all(values: Array[Value], count: int) -> None:
    for position in range(count):
        drop(values[position])


def _is_last(item: Counted) -> bool:
    """Drop a reference, and tell whether there is no other."""
    references = atomic_load(item.references) if item else 0
    return references == 1 or (references > 1 and atomic_add(item.references, -1) == 1)


def _destroy_containers(container: Container) -> None:
    """Those that it held wait in a chain through `origin`, so that no depth of nesting overflows the stack."""
    container.origin = NULL
    while container:
        waiting = reinterpret(Container, container.origin)
        sequence, table, is_list = (
            reinterpret(Sequence, container),
            reinterpret(Table, container),
            container.kind == Kind.LIST,
        )
        held = sequence.items if is_list else table.entries
        for position in range(sequence.length if is_list else 2 * table.used):
            inner = reinterpret(Container, object_of(held[position]))
            if kind_of(held[position]) < Kind.LIST:
                release(inner)
            elif _is_last(inner):
                inner.origin, waiting = reinterpret(Bytes, waiting), inner
        if not is_list:
            libc.free(table.index)
            libc.free(table.slots)
        libc.free(held + -sequence.front if is_list else held)
        libc.free(container)
        memory.count_objects(-1)
        container = waiting


def _destroy(item: Counted) -> None:
    if item.kind == Kind.TENSOR:
        tensor = reinterpret(Tensor, item)
        release(tensor.base)
        memory.give_back(reinterpret(Bytes, item), tensor.block_size)
    elif item.kind == Kind.LIST or item.kind == Kind.DICT:
        _destroy_containers(reinterpret(Container, item))
    else:
        libc.free(item)
        memory.count_objects(-1)


def release(item: Counted) -> None:
    if _is_last(item):
        _destroy(item)


def assign(place: Array[Value], value: Value) -> None:
    old = place[0]
    place[0] = kept(value)
    drop(old)


def identical(first: Value, second: Value) -> bool:
    return first.bits == second.bits


def unwind(call: Call, held: Array[Counted], count: int) -> None:
    """Leave a function early. If nothing has said why, an allocation failed."""
    if call.status == Status.OK:
        call.status = Status.OUT_OF_MEMORY
    for position in range(count):
        release(held[position])


def new_object(kind: int, size: int) -> Counted:
    item = reinterpret(Counted, libc.calloc(1, size))
    if not item:
        return NULL
    memory.count_objects(1)
    item.references, item.kind = 1, kind
    return item
