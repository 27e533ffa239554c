"""The state of a handle: whether a variant fits it, how a call changes it, and how a deoptimized call is undone."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Bytes, Value, reinterpret
from tensorscript.backend.runtime import containers, dicts, libc, lists, patterns, strings, tensors, values
from tensorscript.backend.runtime.exported import recipes
from tensorscript.backend.runtime.exported.image import NOWHERE, Row, Step, Variant
from tensorscript.backend.runtime.structs import Container, Sequence, String, Table, Tensor
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import LENGTH_SHIFT, MAX_DEPTH, NUMBER_SHIFT, Kind

CLASS_BITS = -1 << NUMBER_SHIFT


def _holds(row: Row, value: Value, found: Array[Value], slots: Array[Value], named: Array[int]) -> bool:
    if row.step == Step.EQUALS:
        if value.tag == Kind.STR and row.first == Kind.STR:
            return strings.equal(reinterpret(String, value.bits), reinterpret(String, row.second))
        return value.tag == row.first and value.bits == row.second
    if row.step == Step.CONTAINER:
        return kind_of(value) == row.first and reinterpret(Container, value.bits).length == row.second
    if row.step == Step.CLASS:
        return value.tag >> NUMBER_SHIFT == row.first
    if row.step == Step.INPUT:
        if row.second != NOWHERE:
            values.assign(slots + row.second, value)
        return patterns.fits(value, reinterpret(Array[int], row.first), named)
    other = found[row.first]
    return (kind_of(value) == kind_of(other) and value.bits == other.bits) == (row.step == Step.SAME_AS)


def rows_that_hold(
    variant: Variant, arguments: Sequence, cells: Sequence, slots: Array[Value], found: Array[Value], named: Array[int]
) -> int:
    """How far the guards get. They fill the slots, and leave in `found` what each row fetched."""
    for name in range(variant.name_count):
        named[name] = patterns.ANY
    for number in range(variant.row_count):
        row = variant.rows[number]
        if row.step == Step.ARGUMENT or row.step == Step.CELL:
            found[number] = (arguments if row.step == Step.ARGUMENT else cells).items[row.first]
        elif row.step == Step.ITEM:
            found[number] = containers.items_of(found[row.source])[row.first]
        elif not _holds(row, found[row.source], found, slots, named):
            return number
    return variant.row_count


def _settle(items: Array[Value], count: int, depth: int) -> bool:
    """Follow each container to the one that replaces it, and leave values in the form that patterns expect."""
    for position in range(count):
        item = items[position]
        if kind_of(item) < Kind.LIST:
            continue
        container = reinterpret(Container, item.bits)
        if container.origin:
            values.assign(items + position, Value(item.tag, reinterpret(int, container.origin)))
        elif kind_of(item) == Kind.TUPLE:
            items[position] = Value(
                item.tag & CLASS_BITS | Kind.TUPLE | (container.length + 1) << LENGTH_SHIFT, item.bits
            )
        item = items[position]
        if depth > MAX_DEPTH or not _settle(containers.items_of(item), containers.item_count(item), depth + 1):
            return False
    return True


def commit(variant: Variant, cells: Sequence, slots: Array[Value], found: Array[Value]) -> None:
    """Code works on its own copy of a container whose items it knew, and that copy takes the other's place."""
    for position in range(variant.output_count):
        output = variant.outputs[position]
        if slots[output.slot].tag != Kind.UNDEFINED and output.row != NOWHERE:
            reinterpret(Container, values.kept(found[output.row]).bits).origin = reinterpret(
                Bytes, slots[output.slot].bits
            )
    for position in range(variant.output_count):
        output = variant.outputs[position]
        if slots[output.slot].tag != Kind.UNDEFINED and output.cell != NOWHERE:
            values.assign(cells.items + output.cell, slots[output.slot])
    _settle(cells.items, cells.length, 0)
    for position in range(variant.output_count):
        output = variant.outputs[position]
        if slots[output.slot].tag != Kind.UNDEFINED and output.row != NOWHERE:
            reinterpret(Container, found[output.row].bits).origin = NULL
            values.drop(found[output.row])


def _owned_bytes(tensor: Tensor) -> int:
    return max(reinterpret(int, tensor) + tensor.block_size - reinterpret(int, tensor.data), 0)


def _log(log: Sequence, original: Value, copy: Value) -> bool:
    is_logged = bool(copy.bits) and lists.append(log, original) and lists.append(log, copy)
    values.drop(copy)
    return is_logged


def remember(log: Sequence, value: Value, is_backed_up: int) -> bool:
    """Add to the log what a call may change in place, each thing followed by a copy of its contents."""
    if kind_of(value) == Kind.TENSOR and is_backed_up:
        tensor = reinterpret(Tensor, value.bits)
        root = tensors.owner_of(tensor)
        copy = recipes.tensor_of(recipes.BYTE, 0, root.data, _owned_bytes(root), True)
        return _log(log, values.tagged(Kind.TENSOR, root), values.tagged(Kind.TENSOR, copy))
    if kind_of(value) < Kind.LIST:
        return True
    items, count, contents = containers.items_of(value), containers.item_count(value), containers.new(Kind.LIST)
    if not _log(log, value, contents) or not containers.extend(contents, items, count):
        return False
    for position in range(count):
        if not remember(log, items[position], is_backed_up):
            return False
    return True


def undo(log: Sequence) -> None:
    """Containers never give up their capacity, so this needs no memory."""
    for position in range(0, log.length, 2):
        original, copy = log.items[position], log.items[position + 1]
        if kind_of(original) == Kind.TENSOR:
            root = reinterpret(Tensor, original.bits)
            libc.memmove(root.data, reinterpret(Tensor, copy.bits).data, _owned_bytes(root))
            continue
        if containers.is_table(original):
            dicts.clear(reinterpret(Table, original.bits))
        else:
            lists.clear(reinterpret(Sequence, original.bits))
        containers.extend(original, containers.items_of(copy), containers.item_count(copy))
