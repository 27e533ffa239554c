"""The tables in which gradients wait, by the names of their tensors. `passes.autodiff.shadows` says what for.

A handle is a tensor of ints: the fields of `Handle`, the sizes and strides of the tensor, and those of its root.
The table of results holds `WANTED` for a gradient that is asked for and not complete, and None for one that is
complete and has not been reached.
"""

from __future__ import annotations

from typing import Annotated

from tensorscript.backend.native.language import NULL, Array, Struct, Value, reinterpret, size_of
from tensorscript.backend.runtime import dicts, gradients, libc, lists, tensors, values
from tensorscript.backend.runtime.structs import Sequence, Table, Tensor
from tensorscript.dialects.abi import CUT, History, Kind
from tensorscript.dialects.dtypes import INT64

WANTED = Value(Kind.BOOL, 1)
AMBIGUOUS = Value(Kind.INT, 0)
"""A key that is no name. It is set once a gradient has reached a view that does not tell which elements it shows."""
ROOT, UNPLACED = -1, -2
HANDLE_DTYPE = INT64.code


class Handle(Struct):
    name: int
    """0 for a tensor that has no history."""
    dtype: int
    offset: int
    """In bytes, from the first element of the root; or `ROOT`; or `UNPLACED`, if the root overlaps itself."""
    rank: int
    root_rank: int
    layouts: Annotated[Array[int], 0]


def name_of(tensor: Tensor) -> int:
    return gradients.root_of(tensor).name


def _overlaps_itself(tensor: Tensor) -> bool:
    """Whether several indices may name one element: some stride does not exceed the span of the lesser ones."""
    sizes, strides = tensor.layout, tensor.layout + tensor.rank
    for dimension in range(tensor.rank):
        span = 0
        for other in range(tensor.rank):
            if other != dimension and strides[other] <= strides[dimension]:
                span += (sizes[other] - 1) * strides[other]
        if sizes[dimension] > 1 and strides[dimension] <= span:
            return _bytes_spanned(tensor.dtype, tensor.rank, tensor.layout) > 0
    return False


def _make_contiguous(rank: int, layout: Array[int]) -> None:
    stride = 1
    for dimension in range(rank - 1, -1, -1):
        layout[rank + dimension] = stride
        stride *= layout[dimension]


def describe(tensor: Tensor) -> Tensor:
    root = gradients.root_of(tensor)
    size = size_of(Handle) + 2 * (tensor.rank + root.rank) * size_of(int)
    result = tensors.header(HANDLE_DTYPE, 1, size)
    if not result:
        return NULL
    result.layout[0], result.layout[1] = size // size_of(int), 1
    handle = reinterpret(Handle, result.data)
    handle.name, handle.dtype, handle.rank, handle.root_rank = root.name, tensor.dtype, tensor.rank, root.rank
    handle.offset = ROOT if root is tensor else reinterpret(int, tensor.data) - reinterpret(int, root.data)
    libc.memmove(handle.layouts, tensor.layout, 2 * tensor.rank * size_of(int))
    libc.memmove(handle.layouts + 2 * tensor.rank, root.layout, 2 * root.rank * size_of(int))
    if _overlaps_itself(root):
        # Each index of an expanded input has a gradient of its own.
        _make_contiguous(root.rank, handle.layouts + 2 * tensor.rank)
        handle.offset = ROOT if root is tensor else UNPLACED
    return result


def _key(handle: Tensor) -> Value:
    return Value(Kind.INT, reinterpret(Handle, handle.data).name)


def _at(table: Table, key: Value) -> Value:
    """Borrowed."""
    entry = dicts.find(table, key)
    return table.entries[2 * entry + 1] if entry >= 0 else values.UNDEFINED


def _bytes_spanned(dtype: int, rank: int, layout: Array[int]) -> int:
    last = 0
    for dimension in range(rank):
        if not layout[dimension]:
            return 0
        last += (layout[dimension] - 1) * layout[rank + dimension]
    return (last + 1) * tensors.item_size(dtype)


def _like(dtype: int, rank: int, layout: Array[int]) -> Tensor:
    result = tensors.header(dtype, rank, _bytes_spanned(dtype, rank, layout))
    if result:
        libc.memmove(result.layout, layout, 2 * rank * size_of(int))
    return result


def _zeros(dtype: int, rank: int, layout: Array[int]) -> Tensor:
    result = _like(dtype, rank, layout)
    if result:
        libc.memset(result.data, 0, _bytes_spanned(dtype, rank, layout))
    return result


def _part_of(root: Tensor, handle: Handle) -> Tensor:
    """Takes over the caller's reference to the root."""
    if not root or handle.offset == ROOT:
        return root
    result = tensors.header(handle.dtype, handle.rank, 0)
    if not result:
        values.release(root)
        return NULL
    result.data, result.base = root.data + handle.offset, root
    libc.memmove(result.layout, handle.layouts, 2 * handle.rank * size_of(int))
    return result


def has(table: Table, handle: Tensor) -> bool:
    return values.kind_of(_at(table, _key(handle))) == Kind.TENSOR


def view(table: Table, handle: Tensor, is_reached: bool) -> Tensor:
    found, described = _at(table, _key(handle)), reinterpret(Handle, handle.data)
    if described.offset == UNPLACED:
        if is_reached and described.name and not dicts.set(table, AMBIGUOUS, values.NONE):
            return NULL
        return _zeros(described.dtype, described.rank, described.layouts)
    if values.kind_of(found) == Kind.TENSOR:
        return _part_of(reinterpret(Tensor, values.kept(found).bits), described)
    root = _zeros(described.dtype, described.root_rank, described.layouts + 2 * described.rank)
    if root and is_reached and described.name and not dicts.set(table, _key(handle), tensors.tagged(root, 0)):
        values.release(root)
        return NULL
    return _part_of(root, described)


def is_ambiguous(table: Table) -> bool:
    return dicts.find(table, AMBIGUOUS) >= 0


def discard(table: Table, handle: Tensor) -> bool:
    return dicts.discard(table, _key(handle))


def keep(table: Table, results: Table, handle: Tensor, is_complete: bool) -> bool:
    """Move a shadow to the results, unless a later version of the tensor has its gradient there."""
    if not is_complete:
        return True
    found, kept = _at(table, _key(handle)), _at(results, _key(handle))
    if kept.tag == Kind.UNDEFINED or kept.tag == WANTED.tag:
        if not dicts.set(results, _key(handle), values.NONE if found.tag == Kind.UNDEFINED else found):
            return False
    return discard(table, handle)


def is_wanted(results: Table, handle: Tensor) -> bool:
    return _at(results, _key(handle)).tag == WANTED.tag


def is_cut(table: Table, handle: Tensor) -> bool:
    name = reinterpret(Handle, handle.data).name
    return name > 0 and dicts.find(table, Value(Kind.INT, name | CUT)) >= 0


def want(results: Table, handle: Tensor) -> bool:
    return dicts.set(results, _key(handle), WANTED)


def is_any_wanted(results: Table) -> bool:
    for entry in range(results.used):
        if results.entries[2 * entry + 1].tag == WANTED.tag:
            return True
    return False


def take(table: Table, results: Table, handle: Tensor) -> Tensor:
    result = view(table, handle, False)
    if not keep(table, results, handle, is_wanted(results, handle)):
        values.release(result)
        return NULL
    discard(table, handle)
    return result


def give(results: Table, name: int, gradient: Tensor, is_reached: bool) -> bool:
    key = Value(Kind.INT, name)
    if not is_reached or dicts.find(results, key) >= 0:
        return True
    return dicts.set(results, key, tensors.tagged(gradient, 0))


def copy_of(tensor: Tensor) -> Tensor:
    """It has the layout of the tensor, and its name and history, so a derivative takes the two for one."""
    copy = _like(tensor.dtype, tensor.rank, tensor.layout)
    if copy:
        libc.memmove(copy.data, tensor.data, _bytes_spanned(tensor.dtype, tensor.rank, tensor.layout))
        copy.name, copy.history = tensor.name, tensor.history
    return copy


def _copy_of_seed(seed: Tensor) -> Tensor:
    copy = copy_of(seed)
    if copy:
        copy.history |= History.COMPUTED
    return copy


def start(seeds: Table, are_written: bool) -> Table:
    """A table that begins with the caller's gradients, and leaves the caller's own table and tensors as they are."""
    table = dicts.new()
    for entry in range(seeds.used if table else 0):
        seed = reinterpret(Tensor, seeds.entries[2 * entry + 1].bits)
        own = (
            _copy_of_seed(seed) if are_written else reinterpret(Tensor, values.kept(seeds.entries[2 * entry + 1]).bits)
        )
        is_set = bool(own) and dicts.set(table, seeds.entries[2 * entry], tensors.tagged(own, 0))
        values.release(own)
        if not is_set:
            values.release(table)
            return NULL
    return table


def finish(table: Table, results: Table) -> Sequence:
    """The names and the gradients in turn. What is left for the caller's tensors, of negative names, is complete."""
    for entry in range(table.used):
        key = table.entries[2 * entry]
        if key.tag == Kind.INT and key.bits < 0:
            if not give(results, key.bits, reinterpret(Tensor, table.entries[2 * entry + 1].bits), True):
                return NULL
    found = lists.new()
    dicts.compact(results)
    for position in range(2 * results.used if found else 0):
        if not lists.append(found, results.entries[position]):
            values.release(found)
            return NULL
    return found
