"""Attention: two matrix products around a softmax."""

from __future__ import annotations

import math

from tensorscript.dialects.dtypes import BOOL, FLOAT32, FLOAT64
from tensorscript.dialects.formula import Expr, Op, apply, cast, select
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
)
from tensorscript.dialects.operators.torch.activations import along, peak_along
from tensorscript.dialects.operators.torch.dropout import drop
from tensorscript.dialects.operators.torch.products import matmul, require_same_dtype


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Keys or values, each head of which serves several consecutive heads of the query."""
    require(min(shared.rank, query.rank) > 2, "grouped query attention needs a dimension of heads", "IndexError")
    *batch, groups, length, width = shared.shape
    heads = query.shape[-3]
    require(groups > 0, "key and value must have at least one head")
    require(heads % groups == 0, "Number of heads in key and value must divide the number of heads in query")
    return shared.unsqueeze(-3).expand([*batch, groups, heads // groups, length, width]).flatten(-4, -3)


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
    dtype = query.dtype.computed_as
    products = matmul(query.to(dtype), key.to(dtype).transpose(-2, -1))
    width = query.shape[-1]
    if scale is None:
        scale = 1 / (math.sqrt(max(width, 1)) if isinstance(width, int) else apply(Op.SQRT, cast(width, FLOAT64)))
    factor = cast(scale, dtype)
    if attn_mask is not None:
        require(attn_mask.dtype in (BOOL, FLOAT32, query.dtype), "Expected attn_mask dtype to be bool or float")
        attn_mask = broadcast_to(attn_mask, products.shape)

    def score(index: Index) -> Expr:
        result = products.at(index) * factor
        if attn_mask is not None:
            given = attn_mask.at(index)
            result = result + (select(given, cast(0, dtype), -math.inf) if given.dtype is BOOL else cast(given, dtype))
        return select(index[-1] <= index[-2], result, -math.inf) if is_causal else result

    scores, last = compute(products.shape, dtype, score), products.rank - 1
    # A row that is all minus infinity gives zeros.
    weights = (scores - pointwise(lambda x: select(x == -math.inf, 0, x), peak_along(scores, last))).exp()
    share = pointwise(lambda total: select(total == 0, 0, 1 / total), along(weights, last, Op.ADD))
    # Scaling the result spares a pass over the weights, which are many more.
    return (matmul(drop(weights, dropout_p, True), value.to(dtype)) * share).to(query.dtype)
