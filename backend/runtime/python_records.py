"""What outlives a call from Python so that its gradients can be asked for: the *record*, which a capsule owns."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Struct, Value, reinterpret, size_of
from tensorscript.backend.runtime import containers, dicts, gradients, libc, lists, shadows, torch_memory, values
from tensorscript.backend.runtime import cpython as py
from tensorscript.backend.runtime.cpython import Object
from tensorscript.backend.runtime.python import Border, Origin, Service, api, owned, pair, serve
from tensorscript.backend.runtime.structs import Sequence, Table, Tensor
from tensorscript.backend.runtime.values import kind_of
from tensorscript.dialects.abi import MAX_DEPTH, History, Kind

NO_SLOT = -1
"""For an input that is only tested, since the code does not read it."""


class Record(Struct):
    inputs: Sequence
    """In the order in which the guards took them."""
    originals: Sequence
    """The same for a replay, which needs the state as it was before the call."""
    saved: Value
    """The list that `@main` left for `@backward`, if it did."""
    seed: int
    lender_count: int
    lenders: Array[Origin]
    """They keep alive the memory of the tensors that the call borrowed."""


def _origin(border: Border, position: int) -> Origin:
    return reinterpret(Origin, reinterpret(Tensor, border.borrowed.items[position].bits).origin)


def _is_container(value: Value) -> bool:
    kind = kind_of(value)
    return kind == Kind.LIST or kind == Kind.TUPLE or kind == Kind.DICT or kind == Kind.OBJECT


def gather_tensors(value: Value, seen: Table, found: Sequence, depth: int) -> bool:
    """Add the tensors in a value to a list."""
    if kind_of(value) == Kind.TENSOR:
        return lists.append(found, value)
    if not _is_container(value) or depth > MAX_DEPTH or dicts.find(seen, Value(Kind.INT, value.bits)) >= 0:
        return True
    if not dicts.set(seen, Value(Kind.INT, value.bits), values.NONE):
        return False
    items = containers.items_of(value)
    for position in range(containers.item_count(value)):
        if not gather_tensors(items[position], seen, found, depth + 1):
            return False
    return True


def _mark_needed(border: Border, saved: Value, positions: Array[int]) -> bool:
    """Mark the tensors of Python whose memory `@backward` reads: through `saved`, or as the inputs at `positions`."""
    seen, found = dicts.new(), lists.new()
    is_done = bool(seen) and bool(found) and gather_tensors(saved, seen, found, 0)
    for entry in range(positions[0]):
        is_done = is_done and gather_tensors(border.inputs.items[positions[1 + entry]], seen, found, 0)
    for position in range(found.length if is_done else 0):
        tensor = reinterpret(Tensor, found.items[position].bits)
        while tensor.base and not tensor.origin:
            tensor = reinterpret(Tensor, tensor.base)
        if tensor.origin:
            reinterpret(Origin, tensor.origin).is_needed = True
    values.release(seen)
    values.release(found)
    return is_done


def _delete(capsule: Object) -> None:
    record = reinterpret(Record, py.PyCapsule_GetPointer(capsule, NULL))
    values.release(record.inputs)
    values.release(record.originals)
    values.drop(record.saved)
    for position in range(record.lender_count):
        lender = record.lenders[position]
        if lender.pin:
            torch_memory.unpin(lender.memory, lender.pin)
        py.Py_DecRef(lender.storage)
        py.Py_DecRef(lender.item)
        libc.free(lender)
    libc.free(record)


def _hold(record: Record, origin: Origin) -> bool:
    lender = reinterpret(Origin, libc.calloc(1, size_of(Origin)))
    if not lender:
        return False
    # A tensor of torch may come to depend on this call, and must then not be kept alive by it.
    if origin.storage:
        lender.storage, lender.memory, lender.pin = owned(origin.storage), origin.memory, origin.pin
        torch_memory.share(origin.pin)
    else:
        lender.item = owned(origin.item)
    record.lenders[record.lender_count] = lender
    record.lender_count += 1
    return True


def _capsule_for(border: Border, saved: Value, seed: int) -> Object:
    count = border.borrowed.length if border.borrowed else 0
    record = reinterpret(Record, libc.malloc(size_of(Record) + count * size_of(int)))
    capsule: Object = py.PyCapsule_New(record, NULL, _delete) if record else NULL
    if not capsule:
        libc.free(record)
        return py.PyErr_NoMemory()
    values.retain(border.inputs)
    values.retain(border.originals)
    record.originals = border.originals
    record.inputs, record.saved, record.seed, record.lender_count = border.inputs, values.kept(saved), seed, 0
    record.lenders = reinterpret(Array[Origin], reinterpret(int, record) + size_of(Record))
    for position in range(count):
        if not _origin(border, position).is_lent and not _hold(record, _origin(border, position)):
            py.Py_DecRef(capsule)
            return py.PyErr_NoMemory()
    return capsule


def _watched(border: Border, is_needed: bool) -> Object:
    """A list of the tensors that `@backward` reads, or of the other inputs, which only a replay does."""
    found = py.PyList_New(0)
    for position in range(border.borrowed.length if border.borrowed and found else 0):
        origin = _origin(border, position)
        is_listed = (
            bool(origin.is_needed) if is_needed else not (origin.is_needed or origin.is_lent or origin.is_copied)
        )
        if is_listed and origin.storage and py.PyList_Append(found, origin.item):
            py.Py_DecRef(found)
            return NULL
    return found


def _put_copies(inputs: Sequence, positions: Array[int]) -> bool:
    for entry in range(positions[0]):
        value = inputs.items[positions[1 + entry]]
        tensor = reinterpret(Tensor, value.bits)
        copy = shadows.copy_of(tensor)
        if not copy:
            return False
        if tensor.origin:
            reinterpret(Origin, tensor.origin).is_copied = True
        values.assign(inputs.items + positions[1 + entry], values.tagged(value.tag, copy))
        values.release(copy)
    return True


def keep_originals(border: Border, copied_inputs: Array[int]) -> bool:
    """Before the call runs. False if memory has run out."""
    inputs = values.tagged(Kind.LIST, border.inputs)
    originals = _copy_of(inputs) if copied_inputs[0] else values.kept(inputs)
    border.originals = reinterpret(Sequence, originals.bits)
    return bool(border.originals) and _put_copies(border.originals, copied_inputs)


def seal(border: Border, saved: Value, needed_inputs: Array[int], copied_inputs: Array[int], seed: int) -> bool:
    """Hand the call's `Recording` its record. False with an exception set."""
    # The next call may change the state again before this one's reverse sweep reads it.
    if not _put_copies(border.inputs, copied_inputs) or not _mark_needed(border, saved, needed_inputs):
        py.PyErr_NoMemory()
        return False
    capsule = _capsule_for(border, saved, seed)
    subject = pair(owned(border.recording), owned(capsule))
    drops_tape = serve(border, Service.SEAL, subject, pair(_watched(border, True), _watched(border, False)))
    if drops_tape is api.true:
        record = reinterpret(Record, py.PyCapsule_GetPointer(capsule, NULL))
        values.drop(record.saved)
        record.saved = values.UNDEFINED
    py.Py_DecRef(drops_tape)
    py.Py_DecRef(capsule)
    return bool(drops_tape)


def _copy_of(saved: Value) -> Value:
    copy = containers.new(Kind.LIST)
    if copy.bits and not containers.extend(copy, containers.items_of(saved), containers.item_count(saved)):
        values.drop(copy)
        return values.UNDEFINED
    return copy if copy.bits else values.UNDEFINED


def resume(border: Border, capsule: Object, keeps: Object, slots: Array[Value], places: Array[int]) -> bool:
    """Fill slots from a record. `places` has the slot of the saved list, and then that of each input."""
    record = reinterpret(Record, py.PyCapsule_GetPointer(capsule, NULL))
    border.seed = record.seed
    if places[0] != NO_SLOT:
        # `@backward` empties the list as it goes.
        slots[places[0]] = _copy_of(record.saved) if keeps is api.true else values.kept(record.saved)
        if slots[places[0]].tag == Kind.UNDEFINED:
            py.PyErr_NoMemory()
            return False
    inputs = record.originals if places[0] == NO_SLOT else record.inputs
    for position in range(inputs.length):
        value = inputs.items[position]
        if places[1 + position] != NO_SLOT:
            values.assign(slots + places[1 + position], value)
        if border.inputs and not lists.append(border.inputs, value):
            py.PyErr_NoMemory()
            return False
    return True


def is_new_leaf(tensor: Tensor) -> bool:
    """Whether the call has made a tensor require grad, and Python has yet to learn that."""
    flags = tensor.history & (History.CHANGED | History.REQUIRES_GRAD | History.COMPUTED)
    return flags == History.CHANGED | History.REQUIRES_GRAD


def has_new_history(tensor: Tensor) -> bool:
    """Whether the call has computed a tensor from some that require grad, and Python has yet to learn that."""
    flags = History.CHANGED | History.COMPUTED
    return gradients.root_of(tensor).history & flags == flags
