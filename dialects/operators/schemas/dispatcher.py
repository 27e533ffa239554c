"""Operators of torch's dispatcher that no Python function spells alike. TorchScript's archives call them."""

# mypy: warn-return-any=False
from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Size
from tensorscript.dialects.operators.core import (
    Number,
    Tensor,
    Unsupported,
    Value,
    broadcast_shapes,
    call,
    default_dtype,
    operator,
    require,
    result_type,
)
from tensorscript.dialects.operators.torch.activations import exponential_unit
from tensorscript.dialects.operators.torch.pooling import unpooled

_REDUCTIONS = ("none", "mean", "sum")


def _spelling(name: str, target: str, *parameters: str, **fixed: Any) -> None:
    """`target` of the same arguments. The last ones are called `parameters` there, if they are given."""
    leading = parameters.count("")

    @operator(f"schema.{name}")
    def body(*arguments: Any, **keywords: Any) -> Any:
        named = dict(zip(parameters[leading:], arguments[leading:])) if parameters else {}
        if "reduction" in named:
            named["reduction"] = _REDUCTIONS[named["reduction"]]
        return call(target, *arguments[: leading or None], **fixed, **named, **keywords)


for _name, _parameters in {
    **dict.fromkeys(["l1_loss", "mse_loss", "soft_margin_loss", "multilabel_margin_loss"], ",,reduction"),
    "smooth_l1_loss": ",,reduction,beta",
    "huber_loss": ",,reduction,delta",
    "kl_div": ",,reduction",
    "binary_cross_entropy": ",,weight,reduction",
    "binary_cross_entropy_with_logits": ",,weight,pos_weight,reduction",
    "poisson_nll_loss": ",,log_input,full,eps,reduction",
    "hinge_embedding_loss": ",,margin,reduction",
    "margin_ranking_loss": ",,,margin,reduction",
    "cosine_embedding_loss": ",,,margin,reduction",
    "triplet_margin_loss": ",,,margin,p,eps,swap,reduction",
    "ctc_loss": ",,,,blank,reduction,zero_infinity",
    "multi_margin_loss": ",,p,margin,weight,reduction",
}.items():
    _spelling(_name, f"functional.{_name}", *_parameters.split(","))
for _name, _target in {
    "__interpolate": "functional.interpolate",
    "pad_sequence": "functional.pad_sequence",
    "_unsafe_view": "reshape",
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_no_grad_fill_": "fill_",
    "_no_grad_zero_": "zero_",
    "_no_grad_normal_": "normal_",
    "_no_grad_uniform_": "uniform_",
    "_tensor_to_list": "tolist",
    "_list_to_tensor": "tensor",
    "lift_fresh": "alias",
    "nonzero_numpy": "where",
    "unsafe_split_with_sizes": "split_with_sizes",
}.items():
    _spelling(_name, _target)
for _name in ("_softmax", "_log_softmax"):
    _spelling(_name, _name[1:], "", "")
for _name in ("Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short"):
    _spelling(f"_cast_{_name}", f"tensor.{_name.lower()}", "")
_spelling("_pad_circular", "functional.pad", "", "", mode="circular")
_spelling("__upsample_nearest", "functional.interpolate", mode="nearest")
_spelling("__upsample_bilinear", "functional.interpolate", mode="bilinear", align_corners=True)
_spelling("frobenius_norm", "linalg_vector_norm", "", "dim", "keepdim")
_spelling("cdist", "cdist", "", "", "p", "compute_mode")


@operator("schema.elu", in_place=True)
def elu(input: Tensor, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Tensor:
    return exponential_unit(input, alpha, scale, input_scale)


@operator("schema._add_relu", in_place=True)
def add_relu(input: Tensor, other: Value, *, alpha: Number = 1) -> Tensor:
    return call("add", input, other, alpha=alpha).relu()


@operator("schema.einsum")
def einsum(equation: str, tensors: Sequence[Tensor], *, path: Any = None) -> Tensor:
    return call("einsum", equation, tensors)


@operator("schema.block_diag")
def block_diag(tensors: Sequence[Tensor]) -> Tensor:
    return call("block_diag", *tensors)


@operator("schema.cartesian_prod")
def cartesian_prod(tensors: Sequence[Tensor]) -> Tensor:
    return call("cartesian_prod", *tensors)


@operator("schema.unique_dim")
def unique_dim(input: Tensor, dim: int, sorted: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    return call("unique", input, sorted, True, True, dim)


@operator("schema.unique_consecutive")
def unique_consecutive(input: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    return call("unique_consecutive", input, True, True, dim)


@operator("schema.embedding_renorm_", "schema._no_grad_embedding_renorm_")
def embedding_renorm_(weight: Tensor, indices: Tensor, max_norm: Number, norm_type: float) -> Tensor:
    call("functional.embedding", indices, weight, None, max_norm, norm_type)
    return weight


@operator("schema.stft")
def stft(input: Tensor, n_fft: int, *options: Any) -> Any:
    """Python's function has centred the signal already. Only the overload with a `pad_mode` does that itself."""
    pads = any(isinstance(option, str) for option in options)
    windows, rest = (
        [*options[:3], *[None] * (3 - len(options))],
        options[3:] if pads else (False, "reflect", *options[3:]),
    )
    if len(rest) > 5 and rest[5]:
        raise Unsupported("stft does not support align_to_window")
    return call("stft", input, n_fft, *windows, *rest[:5])


@operator("schema.tensordot")
def tensordot(a: Tensor, b: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]) -> Tensor:
    return call("tensordot", a, b, [dims_self, dims_other])


@operator("schema._infer_size")
def infer_size(a: Sequence[Size], b: Sequence[Size]) -> Any:
    return tuple(broadcast_shapes(a, b))


@operator("schema._convolution_mode")
def convolution_mode(input: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return call(f"conv{weight.rank - 2}d", input, weight, *options)


@operator("schema.nll_loss_nd", "schema.nll_loss", "schema.nll_loss2d")
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1, ignore_index: Number = -100
) -> Tensor:
    return call("functional.nll_loss_nd", input, target, weight, reduction, ignore_index)


@operator("schema.cross_entropy_loss")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: Number = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    return call("functional.cross_entropy_loss", input, target, weight, reduction, ignore_index, label_smoothing)


@operator("schema.embedding_bag")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    """The other results serve the backward pass only."""
    options = (("sum", "mean", "max")[mode], sparse, per_sample_weights, include_last_offset, padding_idx)
    return call("functional.embedding_bag", indices, weight, offsets, None, 2.0, False, *options), None, None, None


def _pooling(n: int) -> None:
    @operator(f"schema.max_unpool{n}d")
    def unpool(input: Tensor, indices: Tensor, output_size: Sequence[Size], *windows: Any) -> Tensor:
        return unpooled(input, indices, output_size)

    @operator(f"schema.fractional_max_pool{n}d")
    def fractional(input: Tensor, kernel_size: Any, output_size: Any, random_samples: Tensor) -> Any:
        name = f"functional.fractional_max_pool{n}d_with_indices"
        return call(name, input, kernel_size, output_size, _random_samples=random_samples)


_pooling(2)
_pooling(3)


# The fast paths of attention, which frozen and traced archives have taken for good.


@operator("schema._native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """A mask hides the places where it is not zero. Type 1 has one row for each sequence."""
    require(query.rank == 3, f"expected 3-D `query`, got {query.rank}-D tensor")
    if query is key is value:
        projected = call("linear", query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        projected = [
            call("linear", *parts) for parts in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
        ]
    q, k, v = (part.unflatten(-1, [num_head, embed_dim // num_head]).transpose(1, 2) for part in projected)
    scores = q.matmul(k.transpose(-2, -1)) / math.sqrt(embed_dim // num_head)
    if mask is not None:
        hidden = mask.to(BOOL)
        scores = scores.masked_fill(hidden.unsqueeze(1).unsqueeze(1) if mask_type == 1 else hidden, -math.inf)
    weights = scores.softmax(-1)
    output = call("linear", weights.matmul(v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    return output, (weights.mean(1) if average_attn_weights else weights) if need_weights else None


@operator("schema._transformer_encoder_layer_fwd")
def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, proj_weight, proj_bias)
        return multi_head_attention(x, x, x, embed_dim, num_heads, *weights, mask, False, True, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = call("gelu" if use_gelu else "relu", call("linear", x, ffn_weight_1, ffn_bias_1))
        return call("linear", hidden, ffn_weight_2, ffn_bias_2)

    for step, weight, bias in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            src = src + step(call("layer_norm", src, [embed_dim], weight, bias, eps))
        else:
            src = call("layer_norm", src + step(src), [embed_dim], weight, bias, eps)
    return src


# What operators meant in older versions of the format.


@operator("schema.old_div", in_place=True)
def old_div(input: Value, other: Value, *, rounding_mode: str | None = None) -> Tensor:
    is_integral = not result_type(input, other).is_floating_point
    return call("div", input, other, rounding_mode=rounding_mode or ("trunc" if is_integral else None))


@operator("schema.old_full")
def old_full(size: Sequence[Size], fill_value: Number, *, dtype: DType | None = None) -> Tensor:
    return call("full", size, fill_value, dtype=dtype or default_dtype())


def _hundred_steps(name: str) -> None:
    @operator(f"schema.old_{name}")
    def body(
        start: Number, end: Number, steps: Size | None = None, *base: Number, dtype: DType | None = None
    ) -> Tensor:
        return call(name, start, end, 100 if steps is None else steps, *base, dtype=dtype)


_hundred_steps("linspace")
_hundred_steps("logspace")
