"""Freeing containers that refer to each other, which counting alone never does.

The compiler knows from the types which stores could close a cycle, and only those call `watch`. So every cycle has a
member among the `suspects` of the call, a table by address that holds a reference to each.
"""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Value, reinterpret
from tensorscript.backend.runtime import dicts, lists, memory, values
from tensorscript.backend.runtime.structs import Call, Counted, Sequence, Table
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import Kind

FEWEST_WATCHES = 256
"""Between two collections; or as many as the last one left items in use, so that the total time is linear."""
FEWEST_BYTES = 1 << 25
"""A collection also comes when the memory of large tensors has doubled and grown by this much."""
REACHABLE = -1


def _key(container: Value) -> Value:
    return Value(Kind.INT, container.bits)


def _items(container: Counted) -> Array[Value]:
    is_list = container.kind == Kind.LIST
    return reinterpret(Sequence, container).items if is_list else reinterpret(Table, container).entries


def _item_count(container: Counted) -> int:
    is_list = container.kind == Kind.LIST
    return reinterpret(Sequence, container).length if is_list else 2 * reinterpret(Table, container).used


def _empty(container: Counted) -> None:
    if container.kind == Kind.LIST:
        lists.clear(reinterpret(Sequence, container))
    else:
        dicts.clear(reinterpret(Table, container))


def _container_at(table: Table, entry: int) -> Counted:
    return reinterpret(Counted, table.entries[2 * entry].bits)


def _count(graph: Table, item: Value) -> bool:
    """Count one more reference to an item, if it is a container."""
    if kind_of(item) < Kind.LIST:
        return True
    entry = dicts.find(graph, _key(item))
    return dicts.set(graph, _key(item), Value(Kind.INT, graph.entries[2 * entry + 1].bits + 1 if entry >= 0 else 1))


def _count_inner_references(graph: Table, suspects: Table) -> bool:
    """Enter all that the suspects reach, with how often it is referred to from there."""
    for entry in range(suspects.used):
        if not _count(graph, suspects.entries[2 * entry + 1]):
            return False
    entry = 0
    while entry < graph.used:
        container = _container_at(graph, entry)
        for position in range(_item_count(container)):
            if not _count(graph, _items(container)[position]):
                return False
        entry += 1
    return True


def _mark(graph: Table, entry: int, pending: Sequence) -> bool:
    if graph.entries[2 * entry + 1].bits == REACHABLE:
        return True
    graph.entries[2 * entry + 1] = Value(Kind.INT, REACHABLE)
    return lists.append(pending, graph.entries[2 * entry])


def _mark_reachable(graph: Table, pending: Sequence) -> int:
    """What has more references than the graph accounts for is in use, and so is all that it holds.

    Gives how many items those containers have, or -1 without memory.
    """
    work = 0
    for entry in range(graph.used):
        is_held = _container_at(graph, entry).references != graph.entries[2 * entry + 1].bits
        if is_held and not _mark(graph, entry, pending):
            return -1
    while pending.length:
        pending.length -= 1
        container = reinterpret(Counted, pending.items[pending.length].bits)
        work += _item_count(container)
        for position in range(_item_count(container)):
            item = _items(container)[position]
            if kind_of(item) >= Kind.LIST and not _mark(graph, dicts.find(graph, _key(item)), pending):
                return -1
    return work


def collect(suspects: Table) -> int:
    """Free what only the suspects keep alive. Gives the number of items in the rest. Without memory it does nothing."""
    graph, pending = dicts.new(), lists.new()
    work = _mark_reachable(graph, pending) if graph and pending and _count_inner_references(graph, suspects) else -1
    if work >= 0:
        # Every cycle has a suspect, so emptying those leaves the rest to counting.
        for entry in range(suspects.used):
            suspect = suspects.entries[2 * entry + 1]
            if kind_of(suspect) >= Kind.LIST:
                if graph.entries[2 * dicts.find(graph, _key(suspect)) + 1].bits != REACHABLE:
                    _empty(values.object_of(suspect))
                    dicts.discard(suspects, _key(suspect))
    values.release(graph)
    values.release(pending)
    return work


def watch(call: Call, item: Value) -> bool:
    """The item is being stored into a container that it may itself reach."""
    if kind_of(item) < Kind.LIST:
        return True
    if not call.suspects:
        call.suspects = dicts.new()
    if not call.suspects:
        return False
    call.watches_left -= 1
    if call.watches_left < 0 or memory.spare.in_use > call.bytes_allowed:
        call.watches_left = max(collect(call.suspects), FEWEST_WATCHES)
        call.bytes_allowed = 2 * memory.spare.in_use + FEWEST_BYTES
    return dicts.set(call.suspects, _key(item), item)


def break_all(call: Call) -> None:
    """For the end of a call whose containers will not be read again."""
    for entry in range(call.suspects.used):
        if kind_of(call.suspects.entries[2 * entry + 1]) >= Kind.LIST:
            _empty(values.object_of(call.suspects.entries[2 * entry + 1]))
    values.release(call.suspects)
    call.suspects = NULL
