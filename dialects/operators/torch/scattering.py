"""Operators that store at positions which a tensor gives, and the gathers that mirror them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64, INDEX, INT64
from tensorscript.dialects.formula import Op, Size, all_of, cast, maximum, same, select, unravel
from tensorscript.dialects.formula.build import identity_of
from tensorscript.dialects.operators.core import (
    Argument,
    Number,
    Raise,
    Tensor,
    Value,
    broadcast_shapes,
    broadcast_to,
    call,
    call_for_tuple,
    compute,
    copy,
    depend_on,
    fold,
    item,
    likely,
    operator,
    pointwise,
    replaced,
    require,
    require_representable,
    same_shape,
    show,
    stage,
    with_gradient,
    wrap_dim,
    write,
)
from tensorscript.dialects.operators.core.checks import require_filler
from tensorscript.dialects.operators.core.layout import dense_strides
from tensorscript.dialects.operators.core.overlap import require_apart
from tensorscript.dialects.operators.torch.indexing import (
    is_unused,
    put,
    require_in_range,
    require_operands_apart,
    subscript,
)
from tensorscript.dialects.operators.torch.sorting import at_least_1d

_SCATTER_COMBINATIONS = {None: None, "add": Op.ADD, "multiply": Op.MUL}
_COMBINATIONS = {"sum": Op.ADD, "mean": Op.ADD, "prod": Op.MUL, "amax": Op.MAXIMUM, "amin": Op.MINIMUM}


def storing(
    name: str, keeps_layout: bool = False, checks_overlap: bool = True
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Define `<name>_`, which changes its first argument, and `<name>`, which changes a copy."""

    def define(body: Callable[..., None]) -> Callable[..., None]:
        @wraps(body)
        def in_place(input: Tensor, *arguments: Argument, **keywords: Argument) -> Tensor:
            if checks_overlap:
                for operand in (*arguments, *keywords.values()):
                    require_apart(input, operand)
            body(input, *arguments, **keywords)
            return input

        @wraps(body)
        def on_copy(input: Tensor, *arguments: Argument, **keywords: Argument) -> Tensor:
            fresh = input.clone() if keeps_layout else compute(input.shape, input.dtype, input.at)
            return in_place(fresh, *arguments, **keywords)

        operator(f"{name}_")(in_place)
        operator(name)(on_copy)
        return body

    return define


def _require_source_dtype(input: Tensor, source: Value) -> None:
    if isinstance(source, Tensor):
        require(source.dtype is input.dtype, f"expected a source of dtype {input.dtype}, but got {source.dtype}")


def _require_int64(index: Tensor, name: str, exception: str = "RuntimeError") -> None:
    require(index.dtype is INT64, f"{name}(): expected an index of dtype int64, but got {index.dtype}", exception)


def _scatter(input: Tensor, dim: int, index: Tensor, src: Value, combine: Op | None) -> None:
    d, target, positions = wrap_dim(dim, input.rank), at_least_1d(input), at_least_1d(index)
    _require_source_dtype(input, src)
    source = at_least_1d(src) if isinstance(src, Tensor) else positions
    if is_unused(index, target.rank == positions.rank == source.rank):
        depend_on(input, src)
        return
    require(target.rank == positions.rank == source.rank, "Index tensor must have as many dimensions as self and src")
    fits = all_of((n <= source.shape[a]) & (a == d or n <= target.shape[a]) for a, n in enumerate(positions.shape))
    message = f"Expected index {show(index.shape)} to be no larger than self {show(input.shape)} and than src"
    require(fits | (index.count == 0), message)
    require_in_range(positions, target.shape[d], "RuntimeError")
    element = (lambda _: src) if not isinstance(src, Tensor) else source.at
    write(target, positions.shape, element, lambda i: replaced(i, {d: positions.at(i)}), combine=combine)


@storing("scatter")
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Value | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> None:
    require(reduce in _SCATTER_COMBINATIONS, "reduce argument must be either add or multiply.")
    source = value if src is None else src
    if source is None:
        raise Raise("TypeError", "scatter() needs a src or a value")
    require_representable(source, input.dtype)
    _scatter(input, dim, index, source, _SCATTER_COMBINATIONS[reduce])


@storing("scatter_add")
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> None:
    _scatter(input, dim, index, src, Op.ADD)


def _shares_of_extremes(
    start: Tensor, dim: int, index: Tensor, terms: Tensor, gradient: Tensor, result: Tensor
) -> list[Tensor]:
    """Equal extremes share the gradient. As in eager, an equal element of `start` counts even if it is left out."""
    is_start, is_term = start.eq(result), terms.eq(result.gather(dim, index))
    share = gradient / is_start.long().scatter_add(dim, index, is_term.long())
    return [is_start * share, is_term * share.gather(dim, index)]


def _shares_of_products(start: Tensor, dim: int, index: Tensor, terms: Tensor, gradient: Tensor) -> list[Tensor]:
    """Each factor gets the product of the others. The zeros are kept apart, so that nothing is divided by one."""
    is_zero = terms.eq(0)
    factors, zeros = terms.masked_fill(is_zero, 1), terms.where(is_zero, 0)
    products = start.new_ones(start.shape).scatter_reduce(dim, index, factors, "prod") * gradient
    counts, sums = (part.new_zeros(start.shape).scatter_add(dim, index, part) for part in (is_zero.long(), zeros))

    def product_of_zeros(count: Tensor, total: Tensor) -> Tensor:
        """That of one zero is that very element, whose slope the second derivative needs."""
        return total.where(count.eq(1), count.eq(0).to(total.dtype))

    of_others = product_of_zeros(counts.gather(dim, index) - is_zero.long(), sums.gather(dim, index) - zeros)
    return [products * product_of_zeros(counts, sums), (products * start).gather(dim, index) / factors * of_others]


def _combine_with_gradient(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> None:
    """A store that multiplies or compares has no derivative of its own."""
    start = input.clone()

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        fits = same_shape(index.shape, src.shape)
        require(fits, f"scatter_reduce has no gradient for a src of size {show(src.shape)}, unlike that of its index")
        if reduce == "prod":
            first = start if include_self else start.scatter(dim, index, 1)
            of_start, of_terms = _shares_of_products(first, dim, index, src, gradient)
        else:
            of_start, of_terms = _shares_of_extremes(start, dim, index, src, gradient, result)
        return [of_start if include_self else of_start.scatter(dim, index, 0), of_terms]

    def combined() -> Tensor:
        return start.scatter_reduce(dim, index, src, reduce, include_self=include_self)

    copy(input, with_gradient(combined, [start, src], rule))


@storing("scatter_reduce")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> None:
    require(reduce in _COMBINATIONS, f"reduce argument must be either sum, prod, mean, amax or amin, got {reduce}")
    kind = _COMBINATIONS[reduce]
    if kind is not Op.ADD and input.dtype.is_floating_point and src.dtype is input.dtype and stage().is_recording():
        _combine_with_gradient(input, dim, index, src, reduce, include_self)
        return
    if not include_self:
        _scatter(input, dim, index, identity_of(kind, input.dtype.computed_as), None)
    _scatter(input, dim, index, src, kind)
    if reduce == "mean":
        counts = compute(input.shape, INT64, lambda _: int(include_self))
        _scatter(counts, dim, index, 1, Op.ADD)
        copy(input, input.div(counts.clamp_min(1), rounding_mode=None if input.dtype.is_floating_point else "floor"))


def _indexed_shape(input: Tensor, dim: int, index: Tensor, source: Tensor | None) -> list[Size]:
    """The shape that a vector of positions along `dim` selects, and that `source` must have."""
    require(index.rank < 2, "Index is supposed to be a vector", "IndexError")
    shape = replaced(at_least_1d(input).shape, {wrap_dim(dim, input.rank): index.count})
    if source is not None:
        fits = same_shape(at_least_1d(source).shape, shape)
        require(fits, f"expected a source of shape {show(shape)}, but got {show(source.shape)}")
    return shape


def _spread_index(input: Tensor, dim: int, index: Tensor, source: Tensor | None, exception: str) -> Tensor:
    """A vector of positions along `dim`, in the form that `scatter` takes."""
    shape = _indexed_shape(input, dim, index, source)
    d, target = wrap_dim(dim, input.rank), at_least_1d(input)
    require_in_range(index, target.shape[d], exception)
    return index.reshape(replaced([1] * target.rank, {d: index.count})).expand(shape)


@storing("index_add")
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> None:
    wrap_dim(dim, input.rank)
    require(source.rank == input.rank, f"expected a source of {input.rank} dimensions, but got {show(source.shape)}")
    if input.rank > 1 and not likely((input.count != 0) | (index.count == 0)):
        # Eager then checks the shapes, but not the positions.
        _indexed_shape(input, dim, index, source)
        depend_on(input, source)
        return
    positions = _spread_index(input, dim, index, source, "IndexError" if input.rank < 2 else "RuntimeError")
    _scatter(input, dim, positions, pointwise(lambda x: x * cast(alpha, x.dtype), source), Op.ADD)


@storing("index_copy")
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    _require_int64(index, "index_copy")
    _scatter(input, dim, _spread_index(input, dim, index, source, "IndexError"), source, None)


@storing("index_fill", keeps_layout=True, checks_overlap=False)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Value) -> None:
    require_filler(value, input.dtype)
    require_apart(input, index)
    _require_int64(index, "index_fill", "IndexError")
    size = at_least_1d(input).shape[wrap_dim(dim, input.rank)]
    positions = _spread_index(input, dim, _wrapped(index, size), None, "IndexError")
    if isinstance(value, Tensor) and stage().is_recording():
        # A position that is named twice gives the value its gradient only once.
        is_filled = compute(input.shape, BOOL, lambda _: False)
        _scatter(is_filled, dim, positions, True, None)
        input.masked_fill_(is_filled, value)
        return
    source = value.to(input.dtype).expand(positions.shape) if isinstance(value, Tensor) else value
    _scatter(input, dim, positions, source, None)


@storing("index_reduce")
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> None:
    require(reduce != "sum", "index_reduce(): expected reduce to be one of prod, mean, amax or amin")
    positions = _spread_index(input, dim, index, source, "IndexError")
    scatter_reduce(input, dim, positions, source, reduce, include_self=include_self)


@storing("index_put", keeps_layout=True, checks_overlap=False)
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> None:
    key = tuple(slice(None) if index is None else index for index in indices)
    selection = subscript(input, key)
    require_operands_apart(selection, values)
    if accumulate and not selection.indices:
        selection.view.add_(values)
    else:
        put(selection, values, Op.ADD if accumulate else None)


@operator("index")
def index_(input: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return input[tuple(slice(None) if index is None else index for index in indices)]


def _wrapped(index: Tensor, size: Size) -> Tensor:
    require_in_range(index, size, "IndexError", wraps=True)
    return pointwise(lambda i: select(i < 0, i + size, i), index, dtype=INT64)


@storing("put", keeps_layout=True)
def put_flat(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> None:
    _require_source_dtype(input, source)
    _require_int64(index, "put")
    require(
        index.count == source.count,
        "put_(): Expected source and index to have the same number of elements",
        "IndexError",
    )
    positions, values = _wrapped(index, input.count).reshape(index.count), source.reshape(index.count)
    if same(input.count, 0):
        depend_on(input, source)
    else:
        combine = Op.ADD if accumulate else None
        write(
            input,
            [index.count],
            values.at,
            lambda i: unravel(cast(positions.at(i), INDEX), input.shape),
            combine=combine,
        )


@operator()
def take(input: Tensor, index: Tensor) -> Tensor:
    _require_int64(index, "take")
    positions, flat = _wrapped(index, input.count), input.reshape(input.count)
    return compute(index.shape, input.dtype, lambda i: flat.at([positions.at(i)]))


@operator()
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    _require_int64(indices, "take_along_dim")
    if dim is None:
        return input.reshape(input.count).gather(0, indices.reshape(indices.count))
    require(input.rank == indices.rank, "input and indices should have the same number of dimensions")
    d = wrap_dim(dim, input.rank)
    shape = broadcast_shapes(replaced(input.shape, {d: 1}), indices.shape)
    source = broadcast_to(input, replaced(shape, {d: input.shape[d]}))
    return source.gather(d, broadcast_to(indices, shape).remainder(maximum(input.shape[d], 1)))


@operator()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype is BOOL, "masked_select: expected BoolTensor for mask")
    source, chosen = call_for_tuple("broadcast_tensors", at_least_1d(input), mask)
    return source[chosen]


@operator(in_place=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(mask.dtype is BOOL, "masked_scatter_ only supports boolean masks")
    _require_source_dtype(input, source)
    target, chosen = call_for_tuple("broadcast_tensors", input, mask)
    require(item(chosen.sum().at([])) <= source.count, "Number of elements of source < number of ones in mask")
    ranks, flat = chosen.reshape(chosen.count).cumsum(0).view(chosen.shape), source.reshape(source.count)
    return compute(
        target.shape,
        input.dtype,
        lambda i: select(chosen.at(i), flat.at([ranks.at(i) - 1], chosen.at(i)), target.at(i)),
    )


def _embedded(input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    target = view(result)
    fits = same_shape(target.shape, src.shape)
    require(fits, f"expected src to have the size {show(target.shape)}, but got {show(src.shape)}")
    copy(target, src)
    return result


@operator()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    return _embedded(input, src, lambda whole: whole.select(dim, index))


@operator()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Tensor:
    return _embedded(input, src, lambda whole: call("slice", whole, dim, start, end, step))


@operator()
def diagonal_scatter(input: Tensor, src: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _embedded(input, src, lambda whole: whole.diagonal(offset, dim1, dim2))


@operator()
def one_hot(input: Tensor, num_classes: Size = -1) -> Tensor:
    require(input.dtype is INT64, "one_hot is only applicable to index tensor of type LongTensor.")
    count = num_classes if likely(num_classes != -1) else cast(item(input.max().at([])), INDEX) + 1
    require_in_range(input, count, "RuntimeError")
    return compute([*input.shape, count], INT64, lambda index: input.at(index[:-1]) == index[-1])


@operator()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    require(input.rank == 1 and input.dtype.is_integer, "bincount only supports 1-d non-negative integral inputs.")
    require(minlength >= 0, "minlength should be >= 0")
    positions = input.to(INT64)
    if weights is not None and not likely(input.count > 0):
        # Eager then gives counts, which are integers.
        weights = None
    greatest = compute([], INT64, lambda _: maximum(fold(Op.MAXIMUM, input.shape, positions.at), -1))
    dtype = INT64
    if weights is not None:
        dtype = FLOAT32 if weights.dtype is FLOAT32 else FLOAT64
    result = compute([maximum(item(greatest.at([])) + 1, minlength)], dtype, lambda _: 0)
    require(weights is None or weights.count == input.count, "weights should have the same length as input")
    _scatter(result, 0, positions, 1 if weights is None else weights.to(dtype), Op.ADD)
    return result


@operator()
def unravel_index(indices: Tensor, shape: Size | Sequence[Size]) -> tuple[Tensor, ...]:
    require(indices.dtype.is_integer, f"expected 'indices' to be integer dtype, but got {indices.dtype}", "TypeError")
    sizes = shape if isinstance(shape, Sequence) else [shape]
    return tuple(indices.long().floor_divide(step).remainder(size) for step, size in zip(dense_strides(sizes), sizes))


@operator()
def nonzero_static(input: Tensor, *, size: Size, fill_value: Size = -1) -> Tensor:
    found = input.nonzero()
    return compute([size, input.rank], INT64, lambda i: found.at(i, i[0] < found.shape[0], fill_value))


@operator()
def argwhere(input: Tensor) -> Tensor:
    return input.nonzero()
