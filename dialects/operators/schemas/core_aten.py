"""Operators that only the graphs of `torch.export` and calls of `torch.ops.aten` name.

Those that take gradients, or work on complex tensors too, are in `frontend.standins.graphs`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorscript.dialects.dtypes import BOOL, UINT8, DType
from tensorscript.dialects.formula import Size, product
from tensorscript.dialects.operators.core import (
    Argument,
    Number,
    Result,
    Tensor,
    call,
    call_for_tuple,
    default_dtype,
    empty,
    forward,
    operator,
    signatures_of,
    stage,
)
from tensorscript.dialects.operators.schemas.dispatcher import embedding_bag
from tensorscript.dialects.operators.torch.normalization import group_norm, layer_norm, torch_batch_norm
from tensorscript.dialects.operators.torch.statistics import moments
from tensorscript.dialects.terms import Opaque

_FOR_BACKWARD = Opaque("this result serves only torch's own backward pass, and is not computed")


def _giving_a_list(name: str) -> None:
    @operator(f"schema.listed.{name}", takes=signatures_of(name))
    def body(*arguments: Argument, **keywords: Argument) -> Result:
        parts = forward(name, *arguments, **keywords)
        return list(parts) if isinstance(parts, tuple) else parts


for _name in ("split", "split_with_sizes", "chunk", "unbind", "tensor_split", "hsplit", "vsplit", "dsplit"):
    _giving_a_list(_name)


def _statistics(input: Tensor, dims: Sequence[int], eps: Number) -> tuple[Tensor, Tensor]:
    """The mean and the reciprocal of the deviation, which in eager carry no gradient."""
    with stage().no_grad():
        mean, variance = moments(input, dims, input.dtype.computed_as)
        return mean.to(input.dtype), (variance + eps).rsqrt().to(input.dtype)


@operator()
def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[Size], weight: Tensor | None, bias: Tensor | None, eps: Number
) -> tuple[Tensor, ...]:
    output = layer_norm(input, normalized_shape, weight, bias, eps)
    return output, *_statistics(input, range(input.rank - len(normalized_shape), input.rank), eps)


@operator()
def native_group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, N: Size, C: Size, HxW: Size, group: int, eps: Number
) -> tuple[Tensor, ...]:
    output, groups = group_norm(input, group, weight, bias, eps), input.unflatten(1, [group, C // group])
    return output, *(each.reshape([N, group]) for each in _statistics(groups, range(2, groups.rank), eps))


@operator("native_batch_norm", "_native_batch_norm_legit")
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: Number,
    eps: Number,
) -> tuple[Tensor, ...]:
    output = torch_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)
    if not training:
        return output, input.new_empty([0]), input.new_empty([0])
    return output, *(each.flatten() for each in _statistics(input, [0, *range(2, input.rank)], eps))


@operator("_native_batch_norm_legit")
def without_running_statistics(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: Number, eps: Number
) -> tuple[Tensor, ...]:
    return native_batch_norm(input, weight, bias, None, None, training, momentum, eps)


@operator("schema._native_batch_norm_legit_no_training")
def in_eval_mode(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, var: Tensor, momentum: Number, eps: Number
) -> tuple[Tensor, ...]:
    return native_batch_norm(input, weight, bias, mean, var, False, momentum, eps)


@operator("schema._batch_norm_no_update", takes=signatures_of("schema._native_batch_norm_legit_no_training"))
def with_reserve(input: Tensor, *options: Argument) -> tuple[Tensor, ...]:
    return *call_for_tuple("schema._native_batch_norm_legit_no_training", input, *options), empty([0], UINT8)


@operator("schema._native_batch_norm_legit_functional")
def with_new_running_statistics(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: Number,
    eps: Number,
) -> tuple[Tensor, ...]:
    mean, variance = running_mean.clone(), running_var.clone()
    return *native_batch_norm(input, weight, bias, mean, variance, training, momentum, eps), mean, variance


@operator()
def native_dropout(input: Tensor, p: Number, train: bool | None) -> tuple[Tensor, Tensor]:
    factors = call("dropout", input.new_ones(input.shape), p, train is not False)
    return input * factors, factors.to(BOOL)


@operator("schema._safe_softmax")
def safe_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """A row that is masked throughout gives zeros."""
    is_masked = input.eq(-math.inf).all(dim, True)
    return input.masked_fill(is_masked, 0).softmax(dim, dtype=dtype).masked_fill(is_masked, 0)


@operator("schema._scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Result:
    operands = (query, key, value, attn_mask, dropout_p, is_causal)
    output = call("scaled_dot_product_attention", *operands, scale=scale, enable_gqa=True)
    # The graph goes on to view it, for which the heads must lie inside the positions, as they do in eager.
    return output.transpose(1, 2).contiguous().transpose(1, 2), _FOR_BACKWARD


@operator("schema._embedding_bag", "schema._embedding_bag_forward_only")
def embedding_bag_and_more(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Result:
    options = (mode, sparse, per_sample_weights, include_last_offset, None if padding_idx < 0 else padding_idx)
    return embedding_bag(weight, indices, offsets, scale_grad_by_freq, *options)[0], *[_FOR_BACKWARD] * 3


@operator("schema._cdist_forward")
def cdist_forward(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    return call("cdist", x1, x2, p, "donot_use_mm_for_euclid_dist")


@operator("schema._pdist_forward")
def pdist_forward(input: Tensor, p: float = 2.0) -> Tensor:
    return call("pdist", input, p)


@operator()
def empty_permuted(size: Sequence[Size], physical_layout: Sequence[int], *, dtype: DType | None = None) -> Tensor:
    return empty(size, dtype or default_dtype(), physical_layout)


@operator()
def empty_strided(size: Sequence[Size], stride: Sequence[int], *, dtype: DType | None = None) -> Tensor:
    reach = 1 + sum((count - 1) * step for count, step in zip(size, stride))
    if product(size) == 0:
        return empty(size, dtype or default_dtype())
    return empty([reach], dtype or default_dtype()).as_strided(size, stride)
