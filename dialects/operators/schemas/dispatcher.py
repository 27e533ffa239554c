"""Operators of torch's dispatcher that no Python function spells alike. TorchScript's archives call them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from inspect import Parameter, Signature

from tensorscript.dialects.dtypes import BOOL, DType
from tensorscript.dialects.formula import Size
from tensorscript.dialects.operators.core import (
    Argument,
    Number,
    Result,
    Tensor,
    Unchecked,
    Unsupported,
    Value,
    broadcast_shapes,
    call,
    call_for_tuple,
    default_dtype,
    forward,
    operator,
    require,
    result_type,
    signatures_of,
    stage,
)
from tensorscript.dialects.operators.core.arguments import convert
from tensorscript.dialects.operators.torch.activations import exponential_unit
from tensorscript.dialects.operators.torch.pooling import unpooled

_REDUCTIONS = ("none", "mean", "sum")


_LEGACY_OPTIONS = ("size_average", "reduce")
"""Python's losses still take these, and the dispatcher's never did."""


def _spelling(name: str, target: str, leading: int | None = None, *named: str, **fixed: Argument) -> None:
    """`target` under another name, with the `fixed` arguments.

    The `leading` arguments are passed on in their places, and the next ones as the keywords `named`. Any others are
    dropped. Without `leading`, all keep their places.
    """

    def reorder(signature: Signature) -> Signature:
        if leading is None and not fixed:
            return signature
        known = dict(signature.parameters)
        if "reduction" in named:
            known["reduction"] = known["reduction"].replace(default=_REDUCTIONS.index("mean"))
        count = min(map(list(known).index, fixed)) if leading is None else leading
        positional = [*list(known)[:count], *named]
        others = [each for each in known if each not in (*positional, *fixed, *_LEGACY_OPTIONS)]
        keywords = [known[each].replace(kind=Parameter.KEYWORD_ONLY) for each in others]
        return Signature([known[each] for each in positional] + keywords)

    @operator(f"schema.{name}", takes=lambda: [reorder(signature) for signature in signatures_of(target)()])
    def body(*arguments: Argument, **keywords: Argument) -> Result:
        options = dict(zip(named, arguments[leading:]))
        if "reduction" in options:
            options["reduction"] = _REDUCTIONS[convert(options["reduction"], int)]
        return forward(target, *arguments[:leading], **fixed, **options, **keywords)


def _unrecorded(name: str) -> None:
    """What `torch.nn.init` does to a parameter."""

    @operator(f"schema._no_grad_{name}", takes=signatures_of(name))
    def body(input: Tensor, *arguments: Argument, **keywords: Argument) -> Tensor:
        with stage().no_grad():
            return call(name, input, *arguments, **keywords)


def _loss(name: str, tensors: int, *named: str) -> None:
    _spelling(name, f"functional.{name}", tensors, *named)


for _name in ("l1_loss", "mse_loss", "soft_margin_loss", "multilabel_margin_loss", "kl_div"):
    _loss(_name, 2, "reduction")
_loss("smooth_l1_loss", 2, "reduction", "beta")
_loss("huber_loss", 2, "reduction", "delta")
_loss("binary_cross_entropy", 2, "weight", "reduction")
_loss("binary_cross_entropy_with_logits", 2, "weight", "pos_weight", "reduction")
_loss("poisson_nll_loss", 2, "log_input", "full", "eps", "reduction")
_loss("hinge_embedding_loss", 2, "margin", "reduction")
_loss("margin_ranking_loss", 3, "margin", "reduction")
_loss("cosine_embedding_loss", 3, "margin", "reduction")
_loss("triplet_margin_loss", 3, "margin", "p", "eps", "swap", "reduction")
_loss("ctc_loss", 4, "blank", "reduction", "zero_infinity")
_loss("multi_margin_loss", 2, "p", "margin", "weight", "reduction")
for _name, _target in {
    "__interpolate": "functional.interpolate",
    "pad_sequence": "functional.pad_sequence",
    "_unsafe_view": "reshape",
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_tensor_to_list": "tolist",
    "_list_to_tensor": "tensor",
    "lift_fresh": "alias",
    "nonzero_numpy": "where",
    "unsafe_split_with_sizes": "split_with_sizes",
}.items():
    _spelling(_name, _target)
for _name in ("fill_", "zero_", "normal_", "uniform_"):
    _unrecorded(_name)
for _name in ("_softmax", "_log_softmax"):
    _spelling(_name, _name[1:], 2)
for _name in ("Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short"):
    _spelling(f"_cast_{_name}", f"tensor.{_name.lower()}", 1)
_spelling("_pad_circular", "functional.pad", 2, mode="circular")
_spelling("__upsample_nearest", "functional.interpolate", mode="nearest")
_spelling("__upsample_bilinear", "functional.interpolate", mode="bilinear", align_corners=True)
_spelling("frobenius_norm", "linalg_vector_norm", 1, "dim", "keepdim")
_spelling("cdist", "cdist", 2, "p", "compute_mode")


@operator("schema.elu", in_place=True)
def elu(input: Tensor, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Tensor:
    return exponential_unit(input, alpha, scale, input_scale)


@operator("schema._add_relu", in_place=True)
def add_relu(input: Tensor, other: Value, *, alpha: Number = 1) -> Tensor:
    return call("add", input, other, alpha=alpha).relu()


@operator("schema.einsum")
def einsum(equation: str, tensors: Sequence[Tensor], *, path: Argument = None) -> Tensor:
    return call("einsum", equation, tensors)


@operator("schema.block_diag")
def block_diag(tensors: Sequence[Tensor]) -> Tensor:
    return call("block_diag", *tensors)


@operator("schema.cartesian_prod")
def cartesian_prod(tensors: Sequence[Tensor]) -> Tensor:
    return call("cartesian_prod", *tensors)


@operator("schema.unique_dim")
def unique_dim(input: Tensor, dim: int, sorted: bool = True, inverse: bool = False, counts: bool = False) -> Result:
    return forward("unique", input, sorted, True, True, dim)


@operator("schema.unique_consecutive")
def unique_consecutive(input: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Result:
    return forward("unique_consecutive", input, True, True, dim)


@operator("schema.embedding_renorm_", "schema._no_grad_embedding_renorm_")
def embedding_renorm_(weight: Tensor, indices: Tensor, max_norm: Number, norm_type: float) -> Tensor:
    call("functional.embedding", indices, weight, None, max_norm, norm_type)
    return weight


def _stft_signatures() -> list[Signature]:
    (padding,) = signatures_of("stft")()
    rest = [each for each in padding.parameters.values() if each.name not in ("center", "pad_mode")]
    return [Signature(rest), padding]


@operator("schema.stft", takes=_stft_signatures)
def stft(input: Tensor, n_fft: int, *options: Argument) -> Result:
    """Python's function has centred the signal already. Only the overload with a `pad_mode` does that itself."""
    pads = any(isinstance(option, str) for option in options)
    windows, rest = (
        [*options[:3], *[None] * (3 - len(options))],
        options[3:] if pads else (False, "reflect", *options[3:]),
    )
    if len(rest) > 5 and rest[5]:
        raise Unsupported("stft does not support align_to_window")
    return forward("stft", input, n_fft, *windows, *rest[:5])


@operator("schema.tensordot")
def tensordot(a: Tensor, b: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]) -> Tensor:
    return call("tensordot", a, b, [dims_self, dims_other])


@operator("schema._infer_size")
def infer_size(a: Sequence[Size], b: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(broadcast_shapes(a, b))


@operator("schema._convolution_mode", takes=signatures_of("conv2d"))
def convolution_mode(input: Tensor, weight: Tensor, *options: Argument) -> Tensor:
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
) -> tuple[Tensor, None, None, None]:
    """The other results serve the backward pass only."""
    options = (("sum", "mean", "max")[mode], sparse, per_sample_weights, include_last_offset, padding_idx)
    bags = call("functional.embedding_bag", indices, weight, offsets, None, 2.0, scale_grad_by_freq, *options)
    return bags, None, None, None


def _pooling(n: int) -> None:
    @operator(f"schema.max_unpool{n}d")
    def unpool(input: Tensor, indices: Tensor, output_size: Sequence[Size], *windows: Argument) -> Tensor:
        return unpooled(input, indices, output_size)

    @operator(f"schema.fractional_max_pool{n}d")
    def fractional(
        input: Tensor,
        kernel_size: Unchecked[Sequence[int]],
        output_size: Unchecked[Sequence[Size]],
        random_samples: Tensor,
    ) -> Result:
        name = f"functional.fractional_max_pool{n}d_with_indices"
        return forward(name, input, kernel_size, output_size, _random_samples=random_samples)


_pooling(2)
_pooling(3)


# The fast paths of attention, which frozen and traced archives have taken for good.


@operator("schema._native_multi_head_attention", "_native_multi_head_attention")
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
) -> tuple[Tensor, Tensor | None]:
    """A mask hides the places where it is not zero. Type 1 has one row for each sequence."""
    require(query.rank == 3, f"expected 3-D `query`, got {query.rank}-D tensor")
    if query is key is value:
        projected = call_for_tuple("chunk", call("linear", query, qkv_weight, qkv_bias), 3, -1)
    else:
        matrices, biases = (call_for_tuple("chunk", whole, 3) for whole in (qkv_weight, qkv_bias))
        projected = tuple(call("linear", *parts) for parts in zip((query, key, value), matrices, biases))
    q, k, v = (part.unflatten(-1, [num_head, embed_dim // num_head]).transpose(1, 2) for part in projected)
    scores = q.matmul(k.transpose(-2, -1)) / math.sqrt(embed_dim // num_head)
    if mask is not None:
        hidden = mask.to(BOOL)
        scores = scores.masked_fill(hidden.unsqueeze(1).unsqueeze(1) if mask_type == 1 else hidden, -math.inf)
    weights = scores.softmax(-1)
    output = call("linear", weights.matmul(v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return output, None
    return output, weights.mean(1) if average_attn_weights else weights


@operator("schema._transformer_encoder_layer_fwd", "_transformer_encoder_layer_fwd")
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
