"""`einsum`, and the other products that multiply along some dimensions and add along others."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import TypeAlias

from tensorscript.dialects.dtypes import BOOL
from tensorscript.dialects.formula import Expr, Size, all_of, same
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    broadcast_shapes,
    broadcast_to,
    compute,
    likely,
    operator,
    promote_types,
    require,
    require_factor,
    sum_over,
    wrap_dim,
    wrap_dims,
)
from tensorscript.dialects.operators.core.layout import result_order
from tensorscript.dialects.operators.torch.products import (
    add_scaled,
    require_batches,
    require_same_dtype,
    unrounded_product,
)
from tensorscript.dialects.operators.torch.views import unpacked

Label: TypeAlias = str | int
"""A letter, or the place of a dimension in an ellipsis, counted from its end."""
Factor: TypeAlias = tuple[Tensor, list[Label]]


def _labels(subscripts: str, covered: int) -> list[Label]:
    before, dots, after = subscripts.partition("...")
    require(
        all(letter in string.ascii_letters for letter in before + after), f"einsum(): invalid subscript '{subscripts}'"
    )
    return [*before, *range(-covered, 0), *after] if dots else [*before]


def _contract(
    factors: Sequence[Factor], kept: Sequence[Label], sizes: dict[Label, Size], order: Sequence[int] | None = None
) -> Tensor:
    summed = list(dict.fromkeys(label for _, labels in factors for label in labels if label not in kept))

    def element(index: Index) -> Expr:
        def term(inner: Index) -> Expr:
            place = dict(zip([*kept, *summed], [*index, *inner]))
            first, *others = (tensor.at([place[label] for label in labels]) for tensor, labels in factors)
            return first * others[0] if others else first

        return sum_over([sizes[label] for label in summed], term)

    return compute([sizes[label] for label in kept], factors[0][0].dtype, element, order)


def _summed_before_broadcast(factors: Sequence[Factor], label: Label) -> list[Factor]:
    """Eager adds up a factor by itself if the others have the size 1 there. That shows in what an infinity gives."""
    sizes = {
        place: tensor.shape[labels.index(label)] for place, (tensor, labels) in enumerate(factors) if label in labels
    }
    found = list(factors)
    if not likely(all_of(a == b for a, b in pairwise(sizes.values()))):
        long = [place for place, size in sizes.items() if size != 1]
        if len(long) == 1 and factors[long[0]][1].count(label) == 1:
            tensor, labels = factors[long[0]]
            found[long[0]] = tensor.sum(labels.index(label), True), labels
    return found


def contract(factors: Sequence[Factor], result: Sequence[Label], order: Sequence[int] | None = None) -> Tensor:
    """Two factors at a time, so that each step has the form of a matrix product."""
    for label in dict.fromkeys(label for _, labels in factors for label in labels if label not in result):
        factors = _summed_before_broadcast(factors, label)
    sizes: dict[Label, Size] = {}
    for tensor, labels in factors:
        for label, size in zip(labels, tensor.shape):
            (sizes[label],) = broadcast_shapes([sizes.get(label, 1)], [size])
    dtype = reduce(promote_types, [tensor.dtype for tensor, _ in factors])
    pending = [(broadcast_to(tensor.to(dtype), [sizes[n] for n in labels]), labels) for tensor, labels in factors]
    while len(pending) > 2:
        partner = max(range(1, len(pending)), key=lambda i: len({*pending[0][1]} & {*pending[i][1]}))
        pair = [pending[0], pending.pop(partner)]
        needed = {*result, *(label for _, labels in pending[1:] for label in labels)}
        kept = [label for label in dict.fromkeys(pair[0][1] + pair[1][1]) if label in needed]
        pending[0] = _contract(pair, kept, sizes), kept
    return _contract(pending, result, sizes, order)


@operator()
def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    tensors = unpacked(operands)
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    require(len(inputs.split(",")) == len(tensors), "einsum(): the equation and the operands differ in number")
    factors = []
    for subscripts, tensor in zip(inputs.split(","), tensors):
        labels = _labels(subscripts, tensor.rank - len(subscripts.replace("...", "")))
        require(len(labels) == tensor.rank, f"einsum(): '{subscripts}' does not match {tensor.rank} dimensions")
        for label, size in zip(labels, tensor.shape):
            require(size == tensor.shape[labels.index(label)], f"einsum(): the sizes of subscript {label} differ")
        factors.append((tensor, labels))
    seen = [label for _, labels in factors for label in labels]
    if not arrow:
        output = "..." + "".join(sorted(n for n in seen if isinstance(n, str) and seen.count(n) == 1))
    result = _labels(output, len({label for label in seen if isinstance(label, int)}))
    require(len({*result} & {*seen}) == len(result), "einsum(): an output subscript is repeated, or is in no operand")
    if len(factors) == 1:
        return _summed(factors[0], result)
    for place, (_, labels) in enumerate(factors):
        needed = {*result, *(label for other, (_, theirs) in enumerate(factors) if other != place for label in theirs)}
        if not needed.issuperset(labels):
            kept = [label for label in dict.fromkeys([*result, *labels]) if label in needed and label in labels]
            factors[place] = _summed(factors[place], kept), kept
    return contract(factors, result, _einsum_order(factors, result))


def _einsum_order(factors: Sequence[Factor], result: Sequence[Label]) -> tuple[int, ...]:
    """The layout that eager's last step leaves: that of a `bmm` of permuted operands, or of an elementwise product."""
    spans = [{n for n, size in zip(labels, tensor.shape) if not same(size, 1)} for tensor, labels in factors]
    left, right = set[Label]().union(*spans[:-1]), spans[-1]
    if (left & right).issubset(result):
        shape = [2 if label in left | right else 1 for label in result]
        strides = [
            [sum(s for s, n in zip(tensor.strides, labels) if n == label and n in span) for label in result]
            for (tensor, labels), span in zip(factors, spans)
            if tensor.has_known_strides
        ]
        return result_order(shape, strides)
    batch = [d for d, label in enumerate(result) if label in left and label in right]
    rows = [d for d, label in enumerate(result) if label in left and label not in right]
    columns = [d for d, label in enumerate(result) if label not in left]
    if rows and columns and columns[-1] < rows[0]:
        rows, columns = columns, rows
    return (*batch, *rows, *columns)


def _summed(factor: Factor, result: Sequence[Label]) -> Tensor:
    """Eager adds along the dimensions of a single operand by `sum`, which widens integers."""
    summed = [label for label in dict.fromkeys(factor[1]) if label not in result]
    view = _rearranged(factor, [*result, *summed])
    return view.sum(list(range(-len(summed), 0))) if summed else view


def _rearranged(factor: Factor, result: Sequence[Label]) -> Tensor:
    """With nothing to add up, the result is a view."""
    tensor, labels = factor
    shape = [tensor.shape[labels.index(label)] for label in result]
    strides = [sum(s for s, other in zip(tensor.strides, labels) if other == label) for label in result]
    return tensor.remap(shape, strides, lambda index: [index[result.index(label)] for label in labels])


@operator()
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    require_same_dtype(a, b)
    if isinstance(dims, int):
        require(
            0 <= dims <= min(a.rank, b.rank), f"tensordot expects 0 <= dims <= the operands' dimensions, not {dims}"
        )
        dims = [range(-dims, 0), range(dims)]
    require(len(dims) == 2 and len(dims[0]) == len(dims[1]), "both dimension lists should have same length")
    pairs = dict(zip(wrap_dims(dims[1], b.rank), wrap_dims(dims[0], a.rank)))
    left: list[Label] = [*range(a.rank)]
    right: list[Label] = [pairs.get(d, a.rank + d) for d in range(b.rank)]
    kept = [label for label in left + right if label not in pairs.values()]
    return contract([(a, left), (b, right)], kept).to(a.dtype)


@operator("outer", "ger")
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    require(input.rank == vec2.rank == 1, "outer: Expected 1-D arguments")
    return input.unsqueeze(1) * vec2


@operator()
def inner(input: Tensor, other: Tensor) -> Tensor:
    if not input.rank or not other.rank:
        return input * other
    require(input.shape[-1] == other.shape[-1], "inner() the last dimension must match on both input tensors")
    return tensordot(input, other, [[-1], [-1]])


@operator()
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    require(input.rank == tensor.rank == 1, f"1D tensors expected, but got {input.rank}D and {tensor.rank}D tensors")
    return input @ tensor


@operator()
def vdot(input: Tensor, other: Tensor) -> Tensor:
    return dot(input, other)


@operator()
def mv(input: Tensor, vec: Tensor) -> Tensor:
    require(input.rank == 2 and vec.rank == 1, "mv expects a matrix and a vector")
    return input @ vec


@operator(in_place=True)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    require(mat.rank == 2 and vec.rank == 1, "addmv expects a matrix and a vector")
    require_same_dtype(input, mat)
    return add_scaled(input, unrounded_product(mat, vec), beta, alpha)


@operator(in_place=True)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    product = outer(vec1, vec2)
    dtype = promote_types(input.dtype, product.dtype)
    require_factor(beta, "beta", dtype)
    require_factor(alpha, "alpha", dtype)
    if dtype is BOOL:
        return (broadcast_to(input, product.shape) & (beta != 0)) | (product & (alpha != 0))
    return add_scaled(input.to(dtype), product.to(dtype), beta, alpha, follows_blas=False)


@operator(in_place=True)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    require_batches(batch1, batch2)
    require_same_dtype(input, batch1)
    return add_scaled(input, unrounded_product(batch1, batch2).sum(0), beta, alpha)


@operator()
def linalg_vecdot(input: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    require(input.dtype.is_floating_point, f"linalg.vecdot: Expected a floating point tensor, got {input.dtype}")
    require_same_dtype(input, y)
    return (input * y).sum(dim)


@operator()
def linalg_multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    require(len(tensors) > 1, "multi_dot(): expected at least 2 tensors")
    fits = max(tensors[0].rank, tensors[-1].rank) < 3 and all(tensor.rank == 2 for tensor in tensors[1:-1])
    require(fits, "multi_dot(): expected matrices, of which the first and the last may be vectors")
    return reduce(lambda a, b: a @ b, tensors)


@operator()
def chain_matmul(*matrices: Tensor | Sequence[Tensor]) -> Tensor:
    factors = unpacked(matrices)
    require(len(factors) > 0 and all(factor.rank == 2 for factor in factors), "chain_matmul(): Expected matrices")
    return linalg_multi_dot(factors) if len(factors) > 1 else factors[0].clone()


@operator()
def kron(input: Tensor, other: Tensor) -> Tensor:
    left, right = input[(None,) * (other.rank - input.rank)], other[(None,) * (input.rank - other.rank)]
    spread = left[(slice(None), None) * left.rank] * right[(None, slice(None)) * left.rank]
    return spread.reshape([a * b for a, b in zip(left.shape, right.shape)])


@operator()
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    require(input.rank == other.rank > 0, "linalg.cross: inputs must have the same number of dimensions.")
    require_same_dtype(input, other)
    d = wrap_dim(dim, input.rank)
    require((input.shape[d] == 3) & (other.shape[d] == 3), f"linalg.cross: inputs dimension {dim} must have length 3")
    return input.roll(-1, d) * other.roll(1, d) - input.roll(1, d) * other.roll(-1, d)


@operator()
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    first = next((d for d, size in enumerate(input.shape) if size == 3), -1) if dim is None else dim
    return linalg_cross(input, other, dim=first)
