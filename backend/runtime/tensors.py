"""Making tensors, and views of them."""

from __future__ import annotations

from tensorscript.backend.native.language import NULL, Array, Bytes, Value, reinterpret, size_of
from tensorscript.backend.runtime import gradients, memory, values
from tensorscript.backend.runtime.structs import Tensor
from tensorscript.dialects.abi import ALIGNMENT, DTYPE_SHIFT, FLAVOR_SHIFT, RANK_SHIFT, Kind
from tensorscript.dialects.dtypes import TENSOR_DTYPES, UINT8

ITEM_SIZES = sum(dtype.itemsize << 4 * code for code, dtype in enumerate(TENSOR_DTYPES))
"""Four bits for each dtype."""
LARGEST = float(1 << 47)
BYTE, ARENA_HEADER = UINT8.code, 2 * ALIGNMENT


def item_size(dtype: int) -> int:
    return ITEM_SIZES >> 4 * dtype & 15


def tagged(tensor: Tensor, flavor: int) -> Value:
    fields = tensor.dtype << DTYPE_SHIFT | tensor.rank << RANK_SHIFT | flavor << FLAVOR_SHIFT
    return values.tagged(Kind.TENSOR | fields, tensor)


def count_of(tensor: Tensor) -> int:
    count = 1
    for dimension in range(tensor.rank):
        count *= tensor.layout[dimension]
    return count


def owner_of(tensor: Tensor) -> Tensor:
    """The tensor whose memory this one has or views."""
    while tensor.base:
        tensor = reinterpret(Tensor, tensor.base)
    return tensor


def header(dtype: int, rank: int, data_size: int) -> Tensor:
    """A tensor whose sizes and strides are still to be set, with room for so many bytes of elements."""
    header_size = size_of(Tensor) + 16 * rank
    size = memory.rounded(header_size + (data_size + ALIGNMENT if data_size else 0))
    tensor = reinterpret(Tensor, memory.allocate(size))
    if not tensor:
        return NULL
    tensor.references, tensor.kind, tensor.dtype, tensor.rank = 1, Kind.TENSOR, dtype, rank
    tensor.base, tensor.origin, tensor.block_size, tensor.history = NULL, NULL, size, 0
    tensor.name = 0
    tensor.data = reinterpret(Bytes, (reinterpret(int, tensor) + header_size + ALIGNMENT - 1) & -ALIGNMENT)
    return tensor


def new(description: Array[int]) -> Tensor:
    """From the dtype, the rank, the sizes, and the dimensions from outermost to innermost."""
    dtype, rank, sizes = description[0], description[1], description + 2
    size = float(item_size(dtype))
    for dimension in range(rank):
        size *= sizes[dimension]
    if size > LARGEST:
        return NULL
    tensor = header(dtype, rank, int(size))
    if not tensor:
        return NULL
    stride = 1
    for position in range(rank - 1, -1, -1):
        dimension = sizes[rank + position]
        tensor.layout[dimension], tensor.layout[rank + dimension] = sizes[dimension], stride
        stride *= max(sizes[dimension], 1)
    return tensor


def arena(sizes: Array[int], room: Bytes) -> Tensor:
    """From a count, the bytes for each, and the bytes in `room`. It lies there, uncounted, if they are enough."""
    if float(sizes[0]) * sizes[1] > LARGEST:
        return NULL
    size = sizes[0] * sizes[1]
    if size + ARENA_HEADER <= sizes[2]:
        tensor = reinterpret(Tensor, room)
        tensor.references, tensor.dtype, tensor.rank, tensor.data = -1, BYTE, 1, room + ARENA_HEADER
        tensor.base, tensor.history = NULL, 0
    else:
        tensor = header(BYTE, 1, size)
    if tensor:
        tensor.layout[0], tensor.layout[1] = size, 1
    return tensor


def view(source: Tensor, description: Array[int]) -> Tensor:
    """From the rank, the offset, the sizes and the strides."""
    rank = description[0]
    tensor = header(source.dtype, rank, 0)
    if not tensor:
        return NULL
    tensor.data = source.data + description[1] * item_size(source.dtype)
    for position in range(2 * rank):
        tensor.layout[position] = description[2 + position]
    tensor.base = gradients.root_of(source)
    values.retain(tensor.base)
    return tensor
