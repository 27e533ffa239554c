"""Dimensions and broadcasting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from tensorscript.dialects.formula import Size, same
from tensorscript.dialects.operators.core.stage import Raise, likely, require
from tensorscript.dialects.operators.core.tensor import Tensor

T = TypeVar("T")


class DimensionOutOfRange(Raise):
    """NumPy has an exception of its own for this."""


def show(shape: Sequence[Size]) -> str:
    """A shape for the message of an error."""
    return f"[{', '.join(f'{size}' for size in shape)}]"


def wrap_dim(dim: int, rank: int) -> int:
    """A dimension counted from the front. A 0-d tensor accepts 0 and -1."""
    limit = max(rank, 1)
    message = f"Dimension out of range (expected to be in range of [{-limit}, {limit - 1}], but got {dim})"
    if not -limit <= dim < limit:
        raise DimensionOutOfRange("IndexError", message)
    return dim % limit


def wrap_dims(dims: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Distinct dimensions; all of them for None."""
    if dims is None:
        return tuple(range(rank))
    wrapped = tuple(wrap_dim(dim, rank) for dim in ([dims] if isinstance(dims, int) else dims))
    require(len(set(wrapped)) == len(wrapped), f"a dim appears multiple times in the list of dims {dims}")
    return wrapped if rank else ()


def replaced(items: Sequence[T], changes: Mapping[int, T]) -> list[T]:
    return [changes.get(position, item) for position, item in enumerate(items)]


def per_dimension(value: T | Sequence[T], count: int, name: str) -> tuple[T, ...]:
    """An option such as `stride`, which is given once or for each of `count` dimensions."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    require(len(values) in (1, count), f"expected {name} to be a single value or {count} values, got {len(values)}")
    return values if len(values) == count else values * count


def _broadcast_sizes(a: Size, b: Size, dimension: int) -> Size:
    if same(a, 1) or same(b, 1):
        return b if same(a, 1) else a
    message = f"The size of tensor a ({a}) must match the size of tensor b ({b}) at non-singleton dimension {dimension}"
    require((a == b) | (a == 1) | (b == 1), message)
    if likely(a == b):
        return b if isinstance(b, int) else a
    return b if a == 1 else a


def broadcast_shapes(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for dimension, size in enumerate(shape, rank - len(shape)):
            result[dimension] = _broadcast_sizes(result[dimension], size, dimension)
    return tuple(result)


def broadcast_to(tensor: Tensor, shape: Sequence[Size]) -> Tensor:
    added = len(shape) - tensor.rank
    if not added and all(map(same, tensor.shape, shape)):
        return tensor
    message = f"a tensor of size {show(tensor.shape)} cannot be expanded to the size {show(shape)}"
    require(added >= 0, message)
    kept = []
    for size, wanted in zip(tensor.shape, shape[added:]):
        require((size == wanted) | (size == 1), message)
        kept.append(same(size, wanted) or (not same(size, 1) and likely(size == wanted)))
    strides = [0] * added + [stride if keep else 0 for stride, keep in zip(tensor.strides, kept)]
    return tensor.remap(shape, strides, lambda index: [i if keep else 0 for i, keep in zip(index[added:], kept)])
