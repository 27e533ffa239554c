"""Triangles and diagonals."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.dialects.dtypes import BOOL, INT64, DType
from tensorscript.dialects.formula import Operand, Size, all_of, cast, maximum, minimum, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    call,
    call_for_tuple,
    compute,
    copy,
    default_dtype,
    empty,
    numeric,
    operator,
    replaced,
    require,
    require_representable,
    result_type,
    wrap_dim,
    wrap_dims,
    write,
)
from tensorscript.dialects.operators.torch.sorting import at_least_1d
from tensorscript.dialects.operators.torch.views import take_range


def _triangle(name: str, keeps: Callable[[Size, Size], Operand]) -> None:
    @operator(name, in_place=True)
    def body(input: Tensor, diagonal: Size = 0) -> Tensor:
        require(input.rank >= 2, f"{name}: input tensor must have at least 2 dimensions")
        zero = cast(0, input.dtype.computed_as)
        return compute(input.shape, input.dtype, lambda i: select(keeps(i[-1] - i[-2], diagonal), input.at(i), zero))

    @operator(f"{name}_indices")
    def indices(row: Size, col: Size, offset: Size = 0, *, dtype: DType | None = None) -> Tensor:
        positions = compute([row, col], BOOL, lambda i: keeps(i[1] - i[0], offset)).nonzero().t()
        return compute(positions.shape, dtype or INT64, positions.at)


@operator()
def eye(n: Size, m: Size | None = None, *, dtype: DType | None = None) -> Tensor:
    return compute([n, n if m is None else m], dtype or default_dtype(), lambda index: index[0] == index[1])


@operator()
def diagonal(input: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    a, b = wrap_dim(dim1, input.rank), wrap_dim(dim2, input.rank)
    require(a != b, f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    rest = [d for d in range(input.rank) if d not in (a, b)]
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(input.shape[a] - row, input.shape[b] - column), 0)

    def locate(index: Index) -> Index:
        return replaced([0] * input.rank, {**dict(zip(rest, index)), a: row + index[-1], b: column + index[-1]})

    strides = [*[input.strides[d] for d in rest], input.strides[a] + input.strides[b]]
    start = row * input.strides[a] + column * input.strides[b]
    return input.remap([*[input.shape[d] for d in rest], length], strides, locate, start)


@operator()
def linalg_diagonal(input: Tensor, *, offset: Size = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal(input, offset, dim1, dim2)


@operator()
def diag_embed(input: Tensor, offset: Size = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    require(input.rank > 0, "diag_embed expects at least one dimension", "IndexError")
    dims, sizes = wrap_dims([dim1, dim2], input.rank + 1), iter(input.shape)
    shape = [input.shape[-1] + maximum(offset, -offset) if d in dims else next(sizes) for d in range(input.rank + 1)]
    result = compute(shape, input.dtype, lambda _: 0)
    copy(diagonal(result, offset, dim1, dim2), input)
    return result


@operator()
def diag(input: Tensor, diagonal: Size = 0) -> Tensor:
    require(input.rank in (1, 2), f"diag(): Supports 1D or 2D tensors. Got {input.rank}D")
    return diag_embed(input, diagonal) if input.rank == 1 else input.diagonal(diagonal).clone()


@operator()
def diagflat(input: Tensor, offset: Size = 0) -> Tensor:
    return diag_embed(input.reshape(input.count), offset)


@operator()
def trace(input: Tensor) -> Tensor:
    require(input.rank == 2, f"trace: expected a matrix, but got tensor with dim {input.rank}")
    return diagonal(numeric(input, "trace")).sum()


@operator()
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    require(input.rank >= 2, "dimensions must larger than 1")
    require_representable(fill_value, input.dtype)
    if input.rank > 2:
        require(all_of(n == input.shape[0] for n in input.shape), "all dimensions of input must be of equal length")
    if wrap and input.rank == 2:
        write(input, input.shape, lambda _: fill_value, mask=lambda i: i[0] % (input.shape[1] + 1) == i[1])
    else:
        write(input, [minimum(*input.shape[:2])], lambda _: fill_value, lambda index: [index[0]] * input.rank)
    return input


@operator()
def block_diag(*tensors: Tensor) -> Tensor:
    require(
        all(tensor.rank <= 2 for tensor in tensors), "torch.block_diag: Input tensors must have 2 or fewer dimensions"
    )
    blocks = call_for_tuple("atleast_2d", list(tensors))
    if not blocks:
        return empty([1, 0], default_dtype())
    shape = [sum(block.shape[d] for block in blocks) for d in (0, 1)]
    result = compute(shape, result_type(*blocks), lambda _: 0)
    row: Size = 0
    column: Size = 0
    for block in blocks:
        copy(take_range(take_range(result, 0, row, block.shape[0]), 1, column, block.shape[1]), block)
        row, column = row + block.shape[0], column + block.shape[1]
    return result


@operator()
def vander(input: Tensor, N: Size | None = None, increasing: bool = False) -> Tensor:
    require(input.rank == 1, "x must be a one-dimensional tensor.")
    powers = input.unsqueeze(-1) ** call("arange", input.shape[0] if N is None else N)
    return powers if increasing else powers.flip(-1)


@operator()
def linalg_vander(input: Tensor, *, N: Size | None = None) -> Tensor:
    rows = at_least_1d(input)
    count = rows.shape[-1] if N is None else N
    require(count > 1, "N must be greater than 1.")
    return (rows.unsqueeze(-1) ** call("arange", count)).contiguous()


@operator("adjoint", "property.mH", "property.mT")
def adjoint(input: Tensor) -> Tensor:
    require(input.rank != 1, "only matrices or batches of matrices can be transposed")
    return input.transpose(-2, -1) if input.rank else input


@operator("property.H")
def conjugate_transpose(input: Tensor) -> Tensor:
    require(input.rank <= 2, "tensor.H is only supported on matrices")
    return adjoint(input)


_triangle("triu", lambda distance, diagonal: distance >= diagonal)
_triangle("tril", lambda distance, diagonal: distance <= diagonal)
