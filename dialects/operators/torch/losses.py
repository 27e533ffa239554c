"""Loss functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorscript.dialects.dtypes import INDEX, INT64, UINT8
from tensorscript.dialects.formula import Expr, Op, Operand, apply, cast, maximum, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    Value,
    as_float,
    call_for_tuple,
    compute,
    floating,
    fold,
    operator,
    pointwise,
    require,
    require_implemented,
    result_type,
    show,
    sum_over,
    with_derivative,
)
from tensorscript.dialects.operators.core.checks import require_castable
from tensorscript.dialects.operators.torch.activations import log_logistic, log_softmax, rectified
from tensorscript.dialects.operators.torch.arithmetic import any_element
from tensorscript.dialects.operators.torch.distances import pairwise_distance
from tensorscript.dialects.operators.torch.elementwise import times_logarithm
from tensorscript.dialects.operators.torch.indexing import require_in_range
from tensorscript.dialects.operators.torch.products import require_same_dtype
from tensorscript.dialects.operators.torch.reductions import mean, sum_

NONE, MEAN, SUM = range(3)
"""Reductions, as torch numbers them."""


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == MEAN:
        return mean(losses)
    return sum_(losses) if reduction == SUM else losses


def _loss(function: Callable[..., Operand], reduction: int, *operands: Value) -> Tensor:
    return reduced(pointwise(function, *operands, dtype=as_float(result_type(*operands))), reduction)


def _require_same_shape(input: Tensor, other: Tensor, exception: str = "RuntimeError") -> None:
    message = f"the size {show(other.shape)} must be the same as the input size {show(input.shape)}"
    require(input.rank == other.rank, message, exception)
    for ours, theirs in zip(input.shape, other.shape):
        require(ours == theirs, message, exception)


def _paired(input: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """Eager broadcasts first, so that a 0-d tensor counts in full for the dtype of the result."""
    return call_for_tuple("broadcast_tensors", input, target)


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str) -> int:
    if size_average is not None or reduce is not None:
        if reduce is False:
            return NONE
        return SUM if size_average is False else MEAN
    names = {"none": NONE, "mean": MEAN, "elementwise_mean": MEAN, "sum": SUM}
    require(reduction in names, f"{reduction} is not a valid value for reduction", "ValueError")
    return names[reduction]


def _regression(name: str, errors_of: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(f"functional.{name}")
    def body(
        input: Tensor,
        target: Tensor,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
    ) -> Tensor:
        how = reduction_of(size_average, reduce, reduction)
        errors = errors_of(*_paired(input, target))
        if weight is None:
            return reduced(errors, how)
        _require_same_shape(input, weight, "ValueError")
        return sum_(errors * weight) / sum_(weight) if how == MEAN else reduced(errors * weight, how)


def _squared_errors(input: Tensor, target: Tensor) -> Tensor:
    return floating(pointwise(lambda x, y: (x - y) * (x - y), input, target), "mse_loss")


_regression("mse_loss", _squared_errors)
_regression("l1_loss", lambda input, target: (input - target).abs())


@operator("functional.smooth_l1_loss")
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: Number = 1.0,
) -> Tensor:
    require(beta >= 0, "smooth_l1_loss does not support negative values for beta.")

    def element(x: Expr, y: Expr) -> Expr:
        error = abs(x - y)
        return select(error < beta, 0.5 * (x - y) * (x - y) / beta, error - 0.5 * beta)

    how, pair = reduction_of(size_average, reduce, reduction), _paired(input, target)
    require_implemented(result_type(*pair).is_floating_point, "smooth_l1_loss", result_type(*pair))
    return _loss(element, how, *pair)


@operator("functional.huber_loss")
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: Number = 1.0, weight: Tensor | None = None
) -> Tensor:
    require(delta > 0, "huber_loss does not support non-positive values for delta.")

    def element(x: Expr, y: Expr) -> Expr:
        error = abs(x - y)
        return select(error < delta, 0.5 * (x - y) * (x - y), delta * (error - 0.5 * delta))

    if weight is not None:
        _require_same_shape(input, weight, "ValueError")
    pair = _paired(input, target)
    require_castable(result_type(*pair), input.dtype)
    losses = pointwise(element, *pair, result=floating(input, "huber_loss").dtype)
    return reduced(losses if weight is None else losses * weight, reduction_of(None, None, reduction))


@operator("functional.soft_margin_loss")
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    losses = pointwise(lambda x, y: apply(Op.EXP, -x * y), input, target, dtype=input.dtype).log1p()
    _require_same_shape(input, losses)
    return reduced(losses, reduction_of(size_average, reduce, reduction))


@operator("functional.binary_cross_entropy")
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _require_same_shape(input, target, "ValueError")
    require_same_dtype(floating(input, "binary_cross_entropy"), target)
    for name, tensor in (("input", input), ("target", target)):
        strays = any_element(tensor, lambda x: ~((x >= 0) & (x <= 1)))
        require(strays == 0, f"all elements of {name} should be between 0 and 1")

    def element(x: Expr, y: Expr, scale: Expr) -> Expr:
        of_yes, of_no = apply(Op.LOG, x), apply(Op.LOG1P, -x)
        loss = (y - 1) * maximum(of_no, -100) - y * maximum(of_yes, -100)
        # A prediction that is sure and wrong has a steep slope, though its loss is clipped.
        return with_derivative(loss, (x, (x - y) / maximum((1 - x) * x, 1e-12)), (y, of_no - of_yes)) * scale

    losses = pointwise(element, input, target, 1 if weight is None else weight, dtype=input.dtype)
    _require_same_shape(input, losses)
    return reduced(losses, reduction_of(size_average, reduce, reduction))


@operator("functional.binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _require_same_shape(input, target, "ValueError")

    def element(x: Expr, y: Expr, scale: Expr, positive: Expr) -> Expr:
        return ((1 - y) * x - ((positive - 1) * y + 1) * log_logistic(x)) * scale

    scales = [1 if scale is None else scale for scale in (weight, pos_weight)]
    losses = pointwise(element, input, target, *scales, result=floating(target, "binary_cross_entropy").dtype)
    _require_same_shape(input, losses)
    return reduced(losses, reduction_of(size_average, reduce, reduction))


@operator("functional.kl_div")
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    def element(x: Expr, y: Expr) -> Expr:
        return apply(Op.EXP, y) * (y - x) if log_target else times_logarithm(y, y) - y * x

    how = reduction_of(size_average, reduce, "sum" if reduction == "batchmean" else reduction)
    require(input.dtype.is_floating_point and target.dtype.is_floating_point, "kl_div takes no integral inputs")
    result = _loss(element, how, input, target)
    return result / input.shape[0] if reduction == "batchmean" and input.rank else result


@operator("functional.poisson_nll_loss")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: Number = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    def element(x: Expr, y: Expr) -> Expr:
        loss = apply(Op.EXP, x) - y * x if log_input else x - y * apply(Op.LOG, x + eps)
        stirling = y * apply(Op.LOG, y) - y + 0.5 * apply(Op.LOG, y * math.tau)
        return loss + select(y <= 1, 0, stirling) if full else loss

    return _loss(element, reduction_of(size_average, reduce, reduction), input, target)


@operator("functional.hinge_embedding_loss")
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: Number = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    def element(x: Expr, y: Expr) -> Expr:
        return select(y != 1, rectified(margin - x), 0) + select(y != -1, x, 0)

    losses = pointwise(element, input, target.detached(), result=input.dtype)
    return reduced(losses, reduction_of(size_average, reduce, reduction))


@operator("functional.margin_ranking_loss")
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: Number = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    require(input1.rank == input2.rank == target.rank, "margin_ranking_loss: all tensors should have the same rank")
    how = reduction_of(size_average, reduce, reduction)
    # Integers wrap in their own dtype before the margin makes floats of them.
    return _loss(lambda gap: rectified(gap + margin), how, -target * (input1 - input2))


@operator("functional.cosine_embedding_loss")
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: Number = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    require(target.rank < 2, "0D or 1D target tensor expected, multi-target not supported")
    require(input1.rank == input2.rank == target.rank + 1, f"expected inputs of {target.rank + 1} dimensions")
    first, second = (sum_(side * side, -1) + 1e-12 for side in (input1, input2))
    cosine = sum_(input1 * input2, -1) / (first * second).sqrt()

    def element(c: Expr, y: Expr) -> Expr:
        return select(y == 1, 1 - c, select(y == -1, rectified(c - margin), 0))

    losses = pointwise(element, cosine, target.detached(), result=cosine.dtype)
    return reduced(losses, reduction_of(size_average, reduce, reduction))


@operator("functional.triplet_margin_loss")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Number = 1.0,
    p: float = 2,
    eps: Number = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    require(margin > 0, f"margin must be greater than 0, got {margin}", "ValueError")
    require(anchor.rank == positive.rank == negative.rank, "anchor, positive and negative must have the same rank")
    near, far = (pairwise_distance(anchor, other, p, eps) for other in (positive, negative))
    far = far.minimum(pairwise_distance(positive, negative, p, eps)) if swap else far
    return _loss(lambda a, b: rectified(margin + a - b), reduction_of(size_average, reduce, reduction), near, far)


def _class_weights(input: Tensor, weight: Tensor | None) -> Callable[[Expr], Operand]:
    if weight is None:
        return lambda _: 1
    classes = input.shape[min(input.rank - 1, 1)] if input.rank else 1
    require_same_dtype(input, weight)
    require(weight.rank < 2 and weight.count == classes, f"weight tensor should be defined for all {classes} classes")
    return lambda label: weight.at([label][: weight.rank])


def _labelled_losses(
    scores: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: Number, smoothing: float
) -> Tensor:
    """The negative of the score of each label, mixed with that of all classes by `smoothing`."""
    require(scores.rank > 0, "Expected 1 or more dimensions (got 0)", "ValueError")
    require(target.dtype in (INT64, UINT8), f"expected a target of dtype int64, but found {target.dtype}")
    if scores.rank == 1:
        require(target.rank < 2 and target.count == 1, "For 1D input, the target must have one element", "ValueError")
        losses = _labelled_losses(scores[None], target.reshape([1]), weight, reduction, ignore_index, smoothing)
        return losses[0] if losses.rank else losses
    batch, classes, *rest = scores.shape
    require(target.rank > 0 and target.shape[0] == batch, f"Expected a target of batch_size {batch}", "ValueError")
    message = f"Expected target size {show([batch, *rest])}, got {show(target.shape)}"
    require(target.rank == scores.rank - 1, message)
    for ours, theirs in zip(rest, target.shape[1:]):
        require(ours == theirs, message)
    labels = pointwise(lambda label: select(label == ignore_index, 0, label), target, dtype=INT64)
    require_in_range(labels, classes, "IndexError")
    weight_of, real = _class_weights(floating(scores, "nll_loss"), weight), scores.dtype.computed_as

    def loss(index: Index) -> Expr:
        def term(label: Expr) -> Expr:
            return -scores.at([index[0], label, *index[1:]]) * weight_of(label)

        result = term(cast(labels.at(index), INDEX))
        if smoothing != 0:
            result = result * (1 - smoothing) + sum_over([classes], lambda k: term(k[0])) * smoothing / classes
        return select(cast(target.at(index), INT64) == ignore_index, 0, result)

    def share(index: Index) -> Expr:
        return select(cast(target.at(index), INT64) == ignore_index, 0, weight_of(cast(labels.at(index), INDEX)))

    losses = compute(target.shape, real, loss)
    result = (
        sum_(losses) / sum_(compute(target.shape, real, share)) if reduction == MEAN else reduced(losses, reduction)
    )
    return pointwise(lambda x: x, result, result=scores.dtype)


@operator("functional.nll_loss_nd")
def nll_loss(input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: Number) -> Tensor:
    return _labelled_losses(input, target, weight, reduction, ignore_index, 0)


@operator("functional.cross_entropy_loss")
def cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: Number, label_smoothing: float
) -> Tensor:
    require(label_smoothing <= 1, f"label_smoothing must be between 0.0 and 1.0. Got: {label_smoothing}")
    axis, smoothing = int(input.rank > 1), max(label_smoothing, 0)
    scores = log_softmax(input, axis)
    if not target.dtype.is_floating_point:
        return _labelled_losses(scores, target, weight, reduction, ignore_index, smoothing)
    _require_same_shape(input, target)
    require(ignore_index < 0, "ignore_index is not supported for floating point target")
    terms = -scores * (target * (1 - smoothing) + smoothing / maximum(input.shape[axis], 1))
    if weight is not None:
        require(weight.rank == 1 and weight.count == input.shape[axis], "weight should be defined for all classes")
        terms = terms * weight.view([weight.count] + [1] * (input.rank - 2))
    return reduced(sum_(terms, axis), reduction)


@operator("functional.multi_margin_loss")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: Number = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    require(p in (1, 2), "only p == 1 and p == 2 supported", "ValueError")
    require(weight is None or weight.rank == 1, "weight must be one-dimensional", "ValueError")
    require(target.dtype is INT64, f"expected a target of dtype int64, but found {target.dtype}")
    scores, labels = _as_rows(floating(input, "multi_margin_loss")), target.reshape([-1])
    rows, classes = scores.shape
    require(target.rank < 2 and labels.shape[0] == rows, f"inconsistent target size, expected {rows}")
    require_in_range(labels, classes, "RuntimeError")
    weight_of = _class_weights(scores, weight)

    def loss(index: Index) -> Expr:
        label = cast(labels.at(index), INDEX)

        def term(k: Index) -> Expr:
            excess = margin - scores.at([*index, label]) + scores.at([*index, *k])
            return select((excess > 0) & (k[0] != label), excess if p == 1 else excess * excess, 0)

        return sum_over([classes], term) * weight_of(label) / classes

    losses = compute([rows], input.dtype, loss)
    return reduced(losses if target.rank else losses[0], reduction_of(size_average, reduce, reduction))


def _as_rows(input: Tensor) -> Tensor:
    message = f"Expected non-empty vector or matrix with optional 0-dim batch size, but got: {show(input.shape)}"
    require(input.rank < 3 and (not input.rank or input.shape[-1] > 0), message)
    return input[(None,) * (2 - input.rank)]


@operator("functional.multilabel_margin_loss")
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    scores, labels = _as_rows(floating(input, "multilabel_margin_loss")), _as_rows(target)
    require(target.dtype is INT64, f"expected a target of dtype int64, but found {target.dtype}")
    _require_same_shape(scores, labels)
    rows, classes = scores.shape
    require_in_range(labels + 1, classes + 1, "RuntimeError")

    def label_count(index: Index) -> Expr:
        return fold(Op.MINIMUM, [classes], lambda k: select(labels.at([*index, *k]) < 0, k[0], classes))

    counts = compute([rows], INT64, label_count)

    def is_label(index: Index) -> Expr:
        row, candidate = index
        return fold(Op.MAXIMUM, [classes], lambda k: (k[0] < counts.at([row])) & (labels.at([row, *k]) == candidate))

    chosen = compute([rows, classes], UINT8, is_label)

    def loss(index: Index) -> Expr:
        def term(k: Index) -> Expr:
            counted = k[0] < counts.at(index)
            excess = 1 - scores.at([*index, labels.at([*index, k[0]])], counted) + scores.at([*index, k[1]])
            return select(counted & (chosen.at([*index, k[1]]) == 0) & (excess > 0), excess, 0)

        return sum_over([classes, classes], term) / classes

    losses = compute([rows], input.dtype, loss)
    return reduced(losses if input.rank == 2 else losses[0], reduction_of(size_average, reduce, reduction))
