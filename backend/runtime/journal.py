"""What a deoptimization must put back into the caller's tensors, which are dense. See `journal-writes`.

An entry is three tensors: the target, offsets in it, and the elements that were there. Once the journal is as large as
a target, the last entry for that one is a copy of it, without offsets. So a long loop does not fill the memory.
"""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Value, reinterpret
from tensorscript.backend.runtime import libc, lists, tensors, values
from tensorscript.backend.runtime.structs import Call, Sequence, Tensor
from tensorscript.dialects.abi import NOWHERE, Kind

PARTS = 3


def _size_of(tensor: Tensor) -> int:
    return tensors.count_of(tensor) * tensors.item_size(tensor.dtype)


def _append(items: Sequence, tensor: Tensor) -> bool:
    return lists.append(items, values.tagged(Kind.TENSOR, tensor) if tensor else values.NONE)


def _add_entry(call: Call, target: Tensor, offsets: Tensor, elements: Tensor) -> bool:
    return _append(call.journal, target) and _append(call.journal, offsets) and _append(call.journal, elements)


def _add_copy(call: Call, target: Tensor) -> bool:
    copy = tensors.header(target.dtype, 0, _size_of(target))
    if not copy:
        return False
    libc.memmove(copy.data, target.data, _size_of(target))
    is_added = _add_entry(call, target, NULL, copy) and _append(call.copied_whole, target)
    values.release(copy)
    return is_added


def add(call: Call, target: Tensor, offsets: Tensor, elements: Tensor) -> bool:
    """These elements are about to be overwritten. An offset may be `NOWHERE`."""
    if not call.journal:
        call.journal, call.copied_whole = lists.new(), lists.new()
    if not call.journal or not call.copied_whole:
        return False
    for position in range(call.copied_whole.length):
        if reinterpret(Tensor, call.copied_whole.items[position].bits) is target:
            return True
    if call.journal_bytes > _size_of(target):
        return _add_copy(call, target)
    call.journal_bytes += offsets.block_size + elements.block_size
    return _add_entry(call, target, offsets, elements)


def _put_back(entry: Array[Value]) -> None:
    target, offsets = reinterpret(Tensor, entry[0].bits), reinterpret(Tensor, entry[1].bits)
    elements, size = reinterpret(Tensor, entry[2].bits), tensors.item_size(target.dtype)
    if not offsets:
        libc.memmove(target.data, elements.data, _size_of(target))
        return
    for position in range(tensors.count_of(offsets)):
        offset = reinterpret(Array[int], offsets.data)[position]
        if offset != NOWHERE:
            libc.memmove(target.data + offset * size, elements.data + position * size, size)


def undo(call: Call) -> None:
    count = call.journal.length // PARTS if call.journal else 0
    for number in range(count):
        _put_back(call.journal.items + (count - 1 - number) * PARTS)
