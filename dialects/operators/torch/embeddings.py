"""Tables of vectors, looked up one at a time or in bags."""

from __future__ import annotations

from collections.abc import Callable

from tensorscript.dialects.dtypes import BOOL, FLOAT64, INDEX, INT64
from tensorscript.dialects.formula import Expr, Op, Operand, Size, cast, maximum, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Raise,
    Tensor,
    Unsupported,
    call,
    compute,
    fold,
    item,
    likely,
    operator,
    require,
    stage,
    with_derivative,
    write,
)
from tensorscript.dialects.operators.torch.indexing import require_in_range
from tensorscript.dialects.operators.torch.products import require_same_dtype


def _prepare(input: Tensor, weight: Tensor, padding_idx: int | None, max_norm: Number | None, p: float) -> None:
    """Check the look-up, and shorten in place the rows that it uses to `max_norm`."""
    require(weight.rank == 2, "'weight' must be 2-D")
    rows = weight.shape[0]
    if padding_idx:
        require((padding_idx >= -rows) & (padding_idx < rows), "padding_idx must be within the table", "AssertionError")
    require_in_range(input, rows, "IndexError")
    if max_norm is not None:
        used = compute([rows], BOOL, lambda _: False)
        write(used, input.shape, lambda _: True, lambda index: [input.at(index)])
        weight = weight.detached()
        norms = call("linalg_vector_norm", weight, p, 1)
        write(
            weight,
            weight.shape,
            lambda index: weight.at(index) * (max_norm / (norms.at(index[:1]) + 1e-7)),
            mask=lambda index: used.at(index[:1]) & (norms.at(index[:1]) > max_norm),
        )


def _gradient_shares(input: Tensor, weight: Tensor, padding_idx: int | None, by_frequency: bool) -> Tensor | None:
    """For each row, how much of its gradient it gets. None if all get all."""
    if not stage().is_recording() or (padding_idx is None and not by_frequency):
        return None
    rows, dtype = weight.shape[0], weight.dtype.computed_as
    shares = compute([rows], dtype, lambda index: padding_idx is None or index[0] != padding_idx % rows)
    if not by_frequency:
        return shares
    counts = compute([rows], dtype, lambda _: 0)
    write(counts, input.shape, lambda _: 1, lambda index: [input.at(index)], combine=Op.ADD)
    return shares / counts.clamp_min(1)


@operator("functional.embedding")
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: Number | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    _prepare(input, weight, padding_idx, max_norm, norm_type)
    shares = _gradient_shares(input, weight, padding_idx, scale_grad_by_freq)

    def element(index: Index) -> Expr:
        value = weight.at([row := input.at(index[:-1]), index[-1]])
        return value if shares is None else with_derivative(value, (value, shares.at([row])))

    return compute([*input.shape, weight.shape[1]], weight.dtype, element)


def _bounds(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> Tensor:
    """Where each bag starts in the flattened input, and then where the last one ends."""
    if input.rank == 2:
        require(offsets is None, "if input is 2D, then offsets has to be None", "ValueError")
        return compute([input.shape[0] + 1], INT64, lambda index: index[0] * input.shape[1])
    if input.rank != 1 or offsets is None or offsets.rank != 1:
        raise Raise("ValueError", "input has to be 2D, or 1D with 1D offsets")
    (given,), (count,) = offsets.shape, input.shape
    require(given >= include_last_offset, "include_last_offset: number of offsets should be at least 1")
    require_in_range(offsets, count + 1, "RuntimeError")
    require(item(offsets.at([0], given > 0)) == 0, "offsets[0] has to be 0")

    def element(index: Index) -> Expr:
        return select(index[0] < given, cast(offsets.at(index, index[0] < given), INDEX), count)

    bounds = compute([given if include_last_offset else given + 1], INT64, element)
    require(bounds[1:].ge(bounds[:-1]).all().item(), "offsets must not decrease")
    return bounds


@operator("functional.embedding_bag")
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: Number | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    if input.dtype.is_floating_point and weight.dtype.name == "int64":
        # The order of these two was once the reverse, and eager still accepts it.
        input, weight = weight, input
    require(mode in ("sum", "mean", "max"), "mode has to be one of sum, mean or max", "ValueError")
    bounds, labels, scales = _bounds(input, offsets, include_last_offset), input.reshape([-1]), None
    require(weight.dtype.is_floating_point, f"expected a weight of floats, but got {weight.dtype}")
    require(mode != "max" or not sparse, "max mode does not support sparse weights", "ValueError")
    if per_sample_weights is not None:
        require(mode == "sum", "per_sample_weights is only supported for mode='sum'", "NotImplementedError")
        fits = per_sample_weights.rank == input.rank and per_sample_weights.count == input.count
        require(fits, "per_sample_weights must have the same shape as the input", "ValueError")
        require_same_dtype(weight, per_sample_weights)
        scales = per_sample_weights.reshape([-1])
    # Only eager's plain sum leaves out what lies after the last offset. Its other kernels each have their own way.
    if include_last_offset and (mode != "sum" or weight.dtype is FLOAT64 or padding_idx is not None):
        if not likely(bounds[-1].item() == input.count):
            raise Unsupported("with include_last_offset, the last offset must be the number of indices")
    if scale_grad_by_freq and stage().is_recording():
        raise Unsupported("embedding_bag has no gradient with scale_grad_by_freq: call it under torch.no_grad()")
    _prepare(input, weight, padding_idx, max_norm, norm_type)
    skipped: Size = -1
    if padding_idx is not None:
        skipped = padding_idx + weight.shape[0] if padding_idx < 0 else padding_idx

    def over_bag(index: Index, kind: Op, term: Callable[[Expr, Expr], Operand], neutral: Operand) -> Expr:
        """`term(element, position)`, combined over the members of a bag."""
        start, end = (cast(bounds.at([index[0] + side]), INDEX) for side in (0, 1))

        def member(k: Index) -> Expr:
            position = start + k[0]
            value = weight.at([labels.at([position]), index[1]])
            value = value if scales is None else value * scales.at([position])
            return select(cast(labels.at([position]), INDEX) != skipped, term(value, position), neutral)

        return fold(kind, [maximum(end - start, 0)], member)

    def element(index: Index) -> Expr:
        real = weight.dtype.computed_as
        kind, neutral = (Op.MAXIMUM, real.lowest) if mode == "max" else (Op.ADD, 0)
        combined = over_bag(index, kind, lambda value, _: value, neutral)
        if mode == "sum":
            return combined
        members = over_bag(index, Op.ADD, lambda *_: cast(1, real), 0)
        return select(members == 0, 0, combined if mode == "max" else combined / members)

    result = compute([bounds.shape[0] - 1, weight.shape[1]], weight.dtype, element)
    if mode != "max" or not stage().is_recording():
        return result

    # Of equal maxima, only the first gets a gradient.
    def first_position(index: Index) -> Expr:
        def candidate(value: Expr, position: Expr) -> Expr:
            return select((value == result.at(index)) | (value != value), position, labels.count)

        return over_bag(index, Op.MINIMUM, candidate, labels.count)

    def first_maximum(index: Index) -> Expr:
        exists = positions.at(index) < labels.count
        return weight.at([labels.at([positions.at(index)], exists), index[1]], exists)

    positions = compute(result.shape, INT64, first_position)
    return compute(result.shape, weight.dtype, first_maximum)
