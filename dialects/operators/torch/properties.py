"""What a tensor says about itself. `property.<name>` is read as an attribute."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorscript.dialects.formula import Size, all_of, as_size, plain
from tensorscript.dialects.operators.core import (
    Argument,
    Number,
    Result,
    Tensor,
    item,
    operator,
    record,
    require,
    same_shape,
    stage,
    wrap_dim,
)
from tensorscript.dialects.operators.core.layout import channels_last, dense_strides
from tensorscript.dialects.terms import Builtin, Record, Token

SIZE = Builtin("torch.Size")
CPU = Token("device", "cpu")
_RANK_OF_FORMAT = {"channels_last": 4, "channels_last_3d": 5}


def torch_size(shape: Sequence[Size]) -> Record:
    return record(SIZE, *shape)


def _property(name: str, value: Callable[[Tensor], Result] | Token | bool) -> None:
    @operator(f"property.{name}")
    def body(input: Tensor) -> Result:
        return value(input) if callable(value) else value


def _of_dimension(numbers: Sequence[Size], dim: int) -> Size:
    require(len(numbers) > 0, f"Dimension specified as {dim} but tensor has no dimensions", "IndexError")
    return numbers[wrap_dim(dim, len(numbers))]


@operator()
def size(input: Tensor, dim: int | None = None) -> Record | Size:
    return torch_size(input.shape) if dim is None else _of_dimension(input.shape, dim)


@operator()
def stride(input: Tensor, dim: int | None = None) -> tuple[Size, ...] | Size:
    return input.strides if dim is None else _of_dimension(input.strides, dim)


@operator("dim", "ndimension", "property.ndim")
def dim(input: Tensor) -> int:
    return input.rank


@operator("numel", "nelement")
def numel(input: Tensor) -> Size:
    return as_size(input.count)


@operator("element_size", "property.itemsize")
def element_size(input: Tensor) -> int:
    return input.dtype.itemsize


@operator()
def is_floating_point(input: Tensor) -> bool:
    return input.dtype.is_floating_point


@operator("is_complex", "is_conj", "is_neg")
def is_complex(input: Tensor) -> bool:
    return False


@operator()
def is_tensor(obj: Argument) -> bool:
    return isinstance(obj, Tensor) and obj.flavor == "torch"


@operator()
def is_signed(input: Tensor) -> bool:
    return input.dtype.is_signed


@operator()
def is_same_size(input: Tensor, other: Tensor) -> Number:
    return same_shape(input.shape, other.shape)


@operator()
def is_nonzero(input: Tensor) -> Number:
    return item_(input.ne(0))


@operator()
def get_device(input: Tensor) -> int:
    return -1


@operator("tensor.__len__")
def length(input: Tensor) -> Size:
    require(input.rank > 0, "len() of a 0-d tensor", "TypeError")
    return input.shape[0]


def order_of(memory_format: Token | None, rank: int) -> tuple[int, ...]:
    if memory_format is None or not memory_format.name.startswith("channels_last"):
        return tuple(range(rank))
    wanted = 5 if memory_format.name.endswith("3d") else 4
    require(rank == wanted, f"required rank {wanted} tensor to use {memory_format.name} format")
    return channels_last(rank)


@operator()
def is_contiguous(input: Tensor, *, memory_format: Token | None = None) -> Number:
    if memory_format is not None and input.rank != _RANK_OF_FORMAT.get(memory_format.name, input.rank):
        return False
    wanted = dense_strides(input.shape, order_of(memory_format, input.rank))
    dense = all_of((size == 1) | (a == b) for size, a, b in zip(input.shape, input.strides, wanted))
    return plain(dense | (input.count == 0))


@operator("item")
def item_(input: Tensor) -> Number:
    require(input.count == 1, f"a Tensor with {input.count} elements cannot be converted to Scalar")
    return item(input.at([0] * input.rank))


@operator()
def tolist(input: Tensor) -> Result:
    def rows(index: list[Size]) -> Result:
        if len(index) == input.rank:
            return item(input.at(index))
        return stage().collect(input.shape[len(index)], lambda i: rows([*index, i]), "list")

    return rows([])


_property("shape", size)
_property("dtype", lambda input: input.dtype)
_property("device", CPU)
_property("layout", Token("layout", "strided"))
_property("T", lambda input: input.permute(list(reversed(range(input.rank)))))
_property("nbytes", lambda input: input.count * input.dtype.itemsize)
_property("is_cpu", True)
for _name in ("cuda", "mps", "xpu", "meta", "nested", "quantized", "sparse", "sparse_csr", "mkldnn"):
    _property(f"is_{_name}", False)
_property("volatile", False)
