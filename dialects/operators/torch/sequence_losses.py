"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from tensorscript.dialects.dtypes import INDEX, INT64
from tensorscript.dialects.formula import Expr, Op, Size, apply, cast, maximum, select
from tensorscript.dialects.operators.core import (
    Index,
    Tensor,
    compute,
    constant_tensor,
    copy,
    floating,
    item,
    operator,
    require,
    stage,
    with_derivative,
    with_gradient,
)
from tensorscript.dialects.operators.torch.indexing import require_in_range
from tensorscript.dialects.operators.torch.losses import MEAN, reduced, reduction_of


def _log_sum(terms: Sequence[Expr]) -> Expr:
    largest = reduce(maximum, terms)
    shift = select(largest == -math.inf, 0, largest)
    total = apply(Op.LOG, reduce(Expr.__add__, [apply(Op.EXP, term - shift) for term in terms])) + shift
    shares = [select(largest == -math.inf, 0, apply(Op.EXP, term - total)) for term in terms]
    return with_derivative(total, *zip(terms, shares))


def _as_if_normalized(losses: Tensor, scores: Tensor, durations: Tensor, zero_infinity: bool) -> Tensor:
    """Eager's gradient is that by the input of a `log_softmax`, which has the probabilities as one more term."""

    def rule(gradient: Tensor, result: Tensor) -> list[Tensor]:
        def element(index: Index) -> Expr:
            time, sample, _ = index
            term = apply(Op.EXP, scores.at(index)) * gradient.at([sample])
            term = select(result.at([sample]) == math.inf, 0 if zero_infinity else math.nan, term)
            return select(time < durations.at([sample]), term, 0)

        return [gradient, compute(scores.shape, scores.dtype, element)]

    return with_gradient(lambda: losses, [losses, scores], rule)


def _lengths(given: Tensor | Sequence[Size], batch: Size, limit: Size) -> Tensor:
    lengths = given.reshape([-1]) if isinstance(given, Tensor) else constant_tensor(given, INT64)
    require(lengths.shape[0] == batch, "input_lengths and target_lengths must be of size batch_size")
    require_in_range(lengths, limit + 1, "RuntimeError")
    return lengths


def _padded_labels(targets: Tensor, lengths: Tensor) -> Tensor:
    """A row of labels for each sample, filled up with zeros."""
    (batch,), longest = lengths.shape, cast(item(lengths.max().at([])), INDEX)
    if targets.rank == 2:
        require(targets.shape[0] == batch, f"Expected targets for a batch of {batch}")
        return compute([batch, longest], INT64, lambda index: targets.at(index, index[1] < lengths.at(index[:1])))
    require(item(lengths.sum().at([])) == targets.shape[0], "target_lengths must add up to the length of targets")
    starts = lengths.cumsum(0) - lengths

    def element(index: Index) -> Expr:
        return targets.at([starts.at(index[:1]) + index[1]], index[1] < lengths.at(index[:1]))

    return compute([batch, longest], INT64, element)


@operator("functional.ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[Size],
    target_lengths: Tensor | Sequence[Size],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    require(log_probs.rank in (2, 3) and targets.rank in (1, 2), "expected 2D or 3D log_probs, and 1D or 2D targets")
    require(log_probs.count > 0, "log_probs tensor must not be empty")
    scores = floating(log_probs, "ctc_loss") if log_probs.rank == 3 else log_probs[:, None]
    steps, batch, classes = scores.shape
    require((blank >= 0) & (blank < classes), "blank must be in label range")
    durations, lengths = _lengths(input_lengths, batch, steps), _lengths(target_lengths, batch, targets.shape[-1])
    labels = _padded_labels(targets, lengths)
    require_in_range(labels, classes, "RuntimeError")
    # The log-probability of each state: even ones are the blanks around the labels.
    shape, real = [batch, 2 * labels.shape[1] + 1], scores.dtype.computed_as
    paths = compute(shape, real, lambda index: select(index[1] == 0, 0.0, -math.inf))

    def label(sample: Size, state: Size) -> Expr:
        return labels.at([sample, state // 2], (state % 2 == 1) & (state > 0), blank)

    def advance(time: Size) -> tuple[()]:
        def element(index: Index) -> Expr:
            sample, state = index
            may_skip = (state > 1) & (label(sample, state) != label(sample, state - 2))
            earlier = [paths.at([sample, state - k], ok, -math.inf) for k, ok in enumerate((True, state > 0, may_skip))]
            advanced = _log_sum(earlier) + scores.at([time, sample, label(sample, state)])
            return select(time < durations.at([sample]), advanced, earlier[0])

        copy(paths, compute(shape, real, element))
        return ()

    def negative_likelihood(index: Index) -> Expr:
        length = cast(lengths.at(index), INDEX)
        return -_log_sum([paths.at([*index, 2 * length]), paths.at([*index, 2 * length - 1], length > 0, -math.inf)])

    def loss(index: Index) -> Expr:
        value = found.at(index)
        value = select(value == math.inf, 0, value) if zero_infinity else value
        return value / maximum(cast(lengths.at(index), INDEX), 1) if how == MEAN else value

    how = reduction_of(None, None, reduction)
    stage().repeat(steps, advance)
    found = _as_if_normalized(compute([batch], real, negative_likelihood), scores, durations, zero_infinity)
    losses = compute([batch], scores.dtype, loss)
    return reduced(losses if log_probs.rank == 3 else losses[0], how)
