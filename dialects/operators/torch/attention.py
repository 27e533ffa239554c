"""Attention: two matrix products around a softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64
from tensorscript.dialects.formula import Expr, Op, apply, cast, same, select
from tensorscript.dialects.operators.core import (
    Index,
    Number,
    Tensor,
    broadcast_to,
    compute,
    floating,
    operator,
    pointwise,
    require,
    stage,
    with_gradient,
)
from tensorscript.dialects.operators.torch.activations import along, peak_along
from tensorscript.dialects.operators.torch.dropout import dropout_factors
from tensorscript.dialects.operators.torch.products import mixed_product, require_same_dtype

SHORTEST_RECOMPUTED = 256
"""With fewer queries or keys, the weights take little more memory than they do, and are kept."""
Place: TypeAlias = Callable[[Index], Index]
"""From the position in a matrix or its transpose to that in the matrix."""


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Keys or values, each head of which serves several consecutive heads of the query."""
    require(min(shared.rank, query.rank) > 2, "grouped query attention needs a dimension of heads", "IndexError")
    *batch, groups, length, width = shared.shape
    heads = query.shape[-3]
    require(groups > 0, "key and value must have at least one head")
    require(heads % groups == 0, "Number of heads in key and value must divide the number of heads in query")
    return shared.unsqueeze(-3).expand([*batch, groups, heads // groups, length, width]).flatten(-4, -3)


def _swapped(index: Index) -> Index:
    return [*index[:-2], index[-1], index[-2]]


class _Attention:
    """The scores and their statistics. Positions are those of the matrix with a row for each query."""

    def __init__(
        self, sources: Sequence[Tensor], mask: Tensor | None, dropout_p: Number, is_causal: bool, factor: Expr
    ) -> None:
        self.query, self.key, self.value = sources
        products = mixed_product(self.query, self.key.transpose(-2, -1))
        self.shape, self.dtype, self.is_causal, self.factor = products.shape, products.dtype, is_causal, factor
        self.mask = None if mask is None else broadcast_to(mask, self.shape)
        scores, last = compute(self.shape, self.dtype, lambda i: self._score(products.at(i), i)), products.rank - 1
        # A row that is all minus infinity gives zeros.
        self.peak = pointwise(lambda x: select(x == -math.inf, 0, x), peak_along(scores, last))
        self.weights = (scores - self.peak).exp()
        self.share = pointwise(lambda total: select(total == 0, 0, 1 / total), along(self.weights, last, Op.ADD))
        self.kept = dropout_factors(self.shape, dropout_p, self.dtype)

    def _score(self, product: Expr, index: Index) -> Expr:
        score = product * self.factor
        if self.mask is not None:
            given = self.mask.at(index)
            score = score + cast(select(given, 0.0, -math.inf) if given.dtype is BOOL else given, self.dtype)
        return select(index[-1] <= index[-2], score, -math.inf) if self.is_causal else score

    def result(self) -> Tensor:
        weights = self.weights
        if (kept := self.kept) is not None:
            weights = compute(self.shape, self.dtype, lambda index: self.weights.at(index) * kept(index))
        # Scaling the result spares a pass over the weights, which are many more.
        return mixed_product(weights, self.value) * self.share

    @property
    def is_large(self) -> bool:
        """Whether to compute the weights again for the gradients. That of a mask has the full size anyway."""
        if not stage().is_recording():
            return False
        has_learnt_mask = self.mask is not None and stage().requires_grad(self.mask) is not False
        may_be_long = all(not isinstance(size, int) or size >= SHORTEST_RECOMPUTED for size in self.shape[-2:])
        batches = zip(reversed(self.value.shape[:-2]), reversed(self.shape[:-2]))
        has_more_values = any(same(scores, 1) and not same(values, 1) for values, scores in batches)
        is_broadcast = self.value.rank > len(self.shape) or has_more_values
        return may_be_long and not is_broadcast and not has_learnt_mask

    def _softmax(self, rows: Tensor, columns: Tensor, place: Place) -> Tensor:
        products = mixed_product(rows, columns.transpose(-2, -1))

        def element(index: Index) -> Expr:
            row = [*place(index)[:-1], 0]
            return apply(Op.EXP, self._score(products.at(index), place(index)) - self.peak.at(row)) * self.share.at(row)

        return compute(products.shape, self.dtype, element)

    def _dropped(self, value: Expr, index: Index) -> Expr:
        return value if self.kept is None else value * self.kept(index)

    def gradients(self, gradient: Tensor, result: Tensor) -> list[Tensor]:
        """Each is a chain of its own whose matrices have the rows of its result, so that it can run band by band."""
        mean = (gradient * result).sum(-1, True)

        def through_scores(rows: Tensor, columns: Tensor, changes: Tensor, place: Place) -> Tensor:
            weights = self._softmax(rows, columns, place)

            def element(index: Index) -> Expr:
                change = self._dropped(changes.at(index), place(index)) - mean.at([*place(index)[:-1], 0])
                return weights.at(index) * change * self.factor

            return mixed_product(compute(weights.shape, self.dtype, element), columns).sum_to_size(rows.shape)

        of_query = through_scores(self.query, self.key, mixed_product(gradient, self.value.transpose(-2, -1)), list)
        of_key = through_scores(self.key, self.query, mixed_product(self.value, gradient.transpose(-2, -1)), _swapped)
        weights = self._softmax(self.key, self.query, _swapped)
        used = compute(weights.shape, self.dtype, lambda index: self._dropped(weights.at(index), _swapped(index)))
        return [of_query, of_key, mixed_product(used, gradient).sum_to_size(self.value.shape)]


@operator()
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: Number = 0.0,
    is_causal: bool = False,
    *,
    scale: Number | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require_same_dtype(floating(query, "scaled_dot_product_attention"), key, value)
    require(min(query.rank, key.rank, value.rank) > 1, "Expected query, key, and value to be at least 2 dimensional")
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    dtype, width = query.dtype.computed_as, query.shape[-1]
    if scale is None:
        scale = 1 / (math.sqrt(max(width, 1)) if isinstance(width, int) else apply(Op.SQRT, cast(width, FLOAT64)))
    if attn_mask is not None:
        require(attn_mask.dtype in (BOOL, FLOAT32, query.dtype), "Expected attn_mask dtype to be bool or float")
    sources = [query.to(dtype), key, value]
    attention = _Attention(sources, attn_mask, dropout_p, is_causal, cast(scale, dtype))
    result = with_gradient(attention.result, sources, attention.gradients) if attention.is_large else attention.result()
    return result.to(query.dtype)
