"""Making the values that a library was exported with."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Bytes, Value, reinterpret
from tensorscript.backend.runtime import containers, dicts, libc, lists, tensors, values
from tensorscript.backend.runtime.exported.image import STORAGE, Recipe
from tensorscript.backend.runtime.structs import Sequence, Table, Tensor
from tensorscript.backend.runtime.values import UNDEFINED
from tensorscript.dialects.abi import COUNTED_BIT, DTYPE_SHIFT, RANK_SHIFT, Kind
from tensorscript.dialects.dtypes import UINT8

BYTE = UINT8.code
ORDERED_DICT = Kind.DICT | 1 << 8
"""Stands in a recipe in place of the tag of a dict."""


def tensor_of(dtype: int, rank: int, data: Bytes, size: int, copies: int) -> Tensor:
    """With a copy of some memory, or borrowing it, which its `origin` then tells. Its layout is still to be set."""
    tensor = tensors.header(dtype, rank, size if copies else 0)
    if tensor and copies:
        libc.memmove(tensor.data, data, size)
    elif tensor and data:
        tensor.data, tensor.origin = data, data
    return tensor


def _view(node: Array[int], storage: Tensor) -> Value:
    rank = node[0] >> RANK_SHIFT & 255
    tensor = tensors.header(node[0] >> DTYPE_SHIFT & 255, rank, 0)
    if tensor:
        values.retain(storage)
        tensor.base, tensor.data = storage, storage.data + node[2]
        libc.memmove(tensor.layout, node + 3, 16 * rank)
    return values.tagged(node[0], tensor)


def _container(node: Array[int], made: Array[Value]) -> Value:
    container, items = containers.new(Kind.DICT if node[0] == ORDERED_DICT else node[0]), lists.new()
    is_whole = bool(container.bits) and bool(items)
    if is_whole and node[0] == ORDERED_DICT:
        dicts.mark_ordered_dict(reinterpret(Table, container.bits))
    for position in range(node[1]):
        is_whole = is_whole and lists.append(items, made[node[2 + position]])
    if not (is_whole and containers.extend(container, items.items, items.length)):
        values.drop(container)
        container = Value(node[0], 0)
    values.release(items)
    return container


def _node(node: Array[int], made: Array[Value], copies: int) -> Value:
    if node[0] == STORAGE:
        return values.tagged(Kind.TENSOR, tensor_of(BYTE, 0, reinterpret(Bytes, node[1]), node[2], copies))
    if node[0] & 255 == Kind.TENSOR:
        return _view(node, reinterpret(Tensor, made[node[1]].bits))
    return _container(node, made) if node[0] & 255 >= Kind.LIST else Value(node[0], node[1])


def follow(recipe: Recipe, copies: int) -> Sequence:
    """Unless it `copies`, tensors view the library's own read-only memory."""
    made, value = lists.new(), UNDEFINED
    for position in range(recipe.count if made else 0):
        values.drop(value)
        value = _node(recipe.nodes[position], made.items, copies)
        if (value.tag & COUNTED_BIT and not value.bits) or not lists.append(made, value):
            values.drop(value)
            values.release(made)
            return NULL
    values.release(made)
    return reinterpret(Sequence, value.bits)
